# The whole program, with one file that takes the place of some of its functions.
function(bailiff_variant name source)
    add_executable(${name} ${PROJECT_SOURCE_DIR}/proxy/cli/main.c ${source})
    bailiff_target(${name})
    target_include_directories(${name} PRIVATE ${PROJECT_BINARY_DIR}/proxy/cli)
    target_link_libraries(${name} PRIVATE bailiff_cli)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

bailiff_variant(bailiff_failing failing_memory.c) # an allocator that a test can make fail
target_sources(bailiff_failing PRIVATE drained_log.c)
target_link_options(bailiff_failing PRIVATE
    LINKER:--wrap=log_append,--wrap=admin_open,--wrap=handover_open,--wrap=export_run
    LINKER:--wrap=writeback_run,--wrap=notifier_post,--wrap=secret_request_read,--wrap=secret_runner_receive)
bailiff_variant(bailiff_stopped stopped_clock.c) # a clock that a test moves

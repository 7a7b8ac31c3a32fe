# One program holds every target. With libFuzzer it searches; otherwise it is a test that replays.
file(GLOB sources CONFIGURE_DEPENDS targets/*.c)
add_executable(fuzz ${sources} authenticator.c fuzz.c origin.c scanning.c secrets.c stand.c ../unit/check.c
    ../unit/certs/forger.c ../unit/certs/world.c ../unit/dlp/sample.c ../unit/dlp/trial.c
    ../unit/dlp/wrap.c)
bailiff_target(fuzz)
target_compile_definitions(fuzz PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(fuzz PRIVATE bailiff_cli bailiff_console)
# Each has a mock in one target, named __wrap_NAME.
foreach(name die git_run http_client_new http_client_send sandbox_create server_loop server_record
        stdio_call_fail stdio_call_finish stdio_call_pass stdio_call_release
        stdio_process_send stdio_process_start stdio_server_find)
    target_link_options(fuzz PRIVATE LINKER:--wrap=${name})
endforeach()

if(BAILIFF_SANITIZE MATCHES fuzzer-no-link)
    target_sources(fuzz PRIVATE search.c)
    target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
    # libFuzzer brings main(), and saves the input when a failed check leaves through exit().
    set_source_files_properties(../unit/check.c PROPERTIES
        COMPILE_DEFINITIONS "main=check_main;_exit=exit" COMPILE_OPTIONS -Wno-missing-prototypes)
    # Tracing comparisons took a third of the scanner's time, in loops where it guides nothing.
    file(GLOB hot ${PROJECT_SOURCE_DIR}/dlp/match/*.c ${PROJECT_SOURCE_DIR}/dlp/view/*.c
        ${PROJECT_SOURCE_DIR}/dlp/places/*.c ${PROJECT_SOURCE_DIR}/dlp/scan.c ${PROJECT_SOURCE_DIR}/base/buf.c)
    set_source_files_properties(${hot} scanning.c ../unit/dlp/trial.c TARGET_DIRECTORY fuzz bailiff_base bailiff_dlp
        PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
else()
    target_sources(fuzz PRIVATE replay.c)
    add_test(NAME fuzz/replay COMMAND fuzz)
endif()

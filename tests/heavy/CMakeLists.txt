# The whole program, with an allocator that a test can make fail. It takes the place of base/memory.c.
add_executable(bailiff_failing ${PROJECT_SOURCE_DIR}/proxy/cli/main.c failing_memory.c)
bailiff_target(bailiff_failing)
target_include_directories(bailiff_failing PRIVATE ${PROJECT_BINARY_DIR}/proxy/cli)
target_link_libraries(bailiff_failing PRIVATE bailiff_cli)
set_target_properties(bailiff_failing PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

bailiff_library(cli)
bailiff_embed(bailiff_cli sandbox_api sandbox/sandbox_api.json)

# Each command_NAME.c defines `const struct command command_NAME`.
file(GLOB commands CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} command_*.c)
list(TRANSFORM commands REPLACE "(.*)\\.c" "COMMAND(\\1)\n")
list(JOIN commands "" commands)
file(CONFIGURE OUTPUT commands.inc CONTENT "${commands}")

add_executable(bailiff main.c)
bailiff_target(bailiff)
target_include_directories(bailiff PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(bailiff PRIVATE bailiff_cli)
set_target_properties(bailiff PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS bailiff)

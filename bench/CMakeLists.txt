# Each folder of C files here is a program, build/bench/<folder>, which may call any of Bailiff's libraries.
# Only `./do bench` builds them, when a row asks.
pkg_check_modules(bench_packages REQUIRED IMPORTED_TARGET libssl libnghttp2)
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*.c)
foreach(file IN LISTS files)
    get_filename_component(name ${file} DIRECTORY)
    if(NOT TARGET bench_${name})
        add_executable(bench_${name} EXCLUDE_FROM_ALL)
        bailiff_target(bench_${name})
        set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
        target_link_libraries(bench_${name} PRIVATE bailiff_cli llhttp PkgConfig::bench_packages)
    endif()
    target_sources(bench_${name} PRIVATE ${file})
endforeach()

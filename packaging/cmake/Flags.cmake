if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 17)
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include(CheckPIESupported)
check_pie_supported()

set(BAILIFF_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(BAILIFF_WERROR "Treat warnings as errors" OFF)
option(BAILIFF_COVERAGE "Count the lines that run; needs clang" OFF)

add_compile_options(-fstack-protector-strong -fstack-clash-protection)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack)
if(BAILIFF_SANITIZE)
    add_compile_options(-g1 -O1 -fno-omit-frame-pointer -fsanitize=${BAILIFF_SANITIZE} -fno-sanitize-recover=all)
    add_link_options(-fsanitize=${BAILIFF_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
    add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
    # Keeps the checkout's path out of the binary.
    add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
endif()

# Counters are mapped from a file whose path is built in, since a process under test may change its user,
# load a seccomp filter, have no environment and end by SIGKILL.
if(BAILIFF_COVERAGE)
    set(profile -fprofile-instr-generate=${PROJECT_BINARY_DIR}/profiles/%m%c.profraw)
    set(BAILIFF_COUNTERS ${profile} -fcoverage-mapping -fprofile-update=atomic
        "SHELL:-mllvm -runtime-counter-relocation")
    add_compile_options(-O1)
    add_link_options(${profile})
endif()

set(BAILIFF_WARNINGS -Wall -Wextra -Wshadow -Wformat=2 -Wvla -Wstrict-prototypes -Wmissing-prototypes
    -Wimplicit-fallthrough -Wno-missing-field-initializers -Wno-format-nonliteral
    $<$<BOOL:${BAILIFF_WERROR}>:-Werror>)

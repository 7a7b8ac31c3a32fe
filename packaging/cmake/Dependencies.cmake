# Leaves mbedTLS's source in mbedtls_SOURCE_DIR, and defines the target llhttp.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

set(mbedtls_SOURCE_DIR $ENV{FETCHCONTENT_SOURCE_DIR_MBEDTLS})
set(llhttp_SOURCE_DIR $ENV{FETCHCONTENT_SOURCE_DIR_LLHTTP})

add_library(llhttp STATIC ${llhttp_SOURCE_DIR}/src/api.c ${llhttp_SOURCE_DIR}/src/http.c
    ${llhttp_SOURCE_DIR}/src/llhttp.c)
target_include_directories(llhttp SYSTEM PUBLIC ${llhttp_SOURCE_DIR}/include)

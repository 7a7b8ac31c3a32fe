bailiff_library(certs)

# Only mbedTLS's handshake is built. hooks/ answers its calls for cryptography and certificates.
set(parts ssl_ciphersuites ssl_client ssl_msg ssl_tls ssl_tls12_client ssl_tls12_server ssl_tls13_client
    ssl_tls13_generic ssl_tls13_keys ssl_tls13_server constant_time md platform_util psa_util)
list(TRANSFORM parts REPLACE "(.+)" "${mbedtls_SOURCE_DIR}/library/\\1.c")
add_library(mbedtls OBJECT ${parts})
target_include_directories(mbedtls PRIVATE ${PROJECT_SOURCE_DIR})
foreach(target mbedtls bailiff_certs)
    target_include_directories(${target} SYSTEM PRIVATE ${mbedtls_SOURCE_DIR}/include
        ${mbedtls_SOURCE_DIR}/library)
    target_compile_definitions(${target} PRIVATE MBEDTLS_CONFIG_FILE="certs/hooks/config.h")
endforeach()
target_compile_definitions(bailiff_certs PRIVATE MBEDTLS_ALLOW_PRIVATE_ACCESS=)
target_sources(bailiff_certs PRIVATE $<TARGET_OBJECTS:mbedtls>)

# md.c and psa_util.c also hold functions that the handshake never calls, and whose callees are not built.
target_compile_options(mbedtls PRIVATE -ffunction-sections)
target_link_options(bailiff_certs INTERFACE -Wl,--gc-sections)

bailiff_library(net PACKAGES libuv libcares)

bailiff_library(base PACKAGES libcrypto libidn2 jansson)

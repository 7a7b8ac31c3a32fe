bailiff_library(pep PACKAGES libpcre2-8 libutf8proc LINK m)

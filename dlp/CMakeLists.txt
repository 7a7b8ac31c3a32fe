bailiff_library(dlp PACKAGES libpcre2-8 zlib libzstd liblzma libbrotlidec LINK bz2)
bailiff_embed(bailiff_dlp builtin_patterns patterns.txt)

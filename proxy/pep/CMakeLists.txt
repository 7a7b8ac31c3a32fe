bailiff_library(pep PACKAGES libcmark-gfm libpcre2-8 libutf8proc LINK m)
bailiff_embed(bailiff_pep schema_formats formats.txt)
bailiff_embed(bailiff_pep key_files key_files.txt)

bailiff_library(dlp PACKAGES libpcre2-8 libisal zlib libzstd liblzma libbrotlidec LINK bz2)
bailiff_embed(bailiff_dlp builtin_patterns patterns.txt personal.txt)
bailiff_embed(bailiff_dlp secret_names places/names.txt)
bailiff_embed(bailiff_dlp injection_cues injection/english.txt injection/languages.txt)

# BIP 39 fixes its list of words, so any copy will do.
find_file(BAILIFF_BIP39_WORDS english.txt PATHS /usr/lib/python3/dist-packages/mnemonic/wordlist NO_DEFAULT_PATH)
if(BAILIFF_BIP39_WORDS)
    file(SHA256 ${BAILIFF_BIP39_WORDS} digest)
endif()
if(NOT digest STREQUAL "2f5eed53a4727b4bf8880d8f3f199efc90e58503646d9ff8eff3a2ed3b24dbda")
    message(FATAL_ERROR "Install python3-mnemonic, or set BAILIFF_BIP39_WORDS to a copy of BIP 39's english.txt")
endif()
bailiff_embed(bailiff_dlp bip39_english ${BAILIFF_BIP39_WORDS})

bailiff_library(store)

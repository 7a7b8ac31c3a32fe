bailiff_library(audit)

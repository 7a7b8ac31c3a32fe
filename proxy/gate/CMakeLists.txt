bailiff_library(gate)

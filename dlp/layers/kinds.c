#include "dlp/layers/kinds.h"

const struct layer_kind *const layer_kinds[] = {
    &layer_gzip, &layer_zlib, &layer_deflate, &layer_zstd, &layer_xz, &layer_bzip2, &layer_brotli, NULL,
};

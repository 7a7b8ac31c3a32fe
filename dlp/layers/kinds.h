/* The compressed and container layers. */
#pragma once
#include "dlp/layer.h"

/* A slice that can initialise static data. */
#define MAGIC(literal) { (const uint8_t *)(literal), sizeof(literal) - 1 }

extern const struct layer_kind layer_gzip, layer_zlib, layer_deflate, layer_zstd, layer_xz, layer_bzip2,
    layer_brotli;

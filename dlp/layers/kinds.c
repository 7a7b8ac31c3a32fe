#include "dlp/layers/kinds.h"

const struct layer_kind *const layer_kinds[] = {
    &layer_gzip,
    &layer_zlib,
    &layer_deflate,
    &layer_zstd,
    &layer_xz,
    &layer_bzip2,
    &layer_brotli,
    &layer_multipart,
    &layer_tar,
    &layer_zip_packed,
    &layer_zip_stored,
    &layer_git_pack,
    &layer_unopened_inner,
    &layer_unopened_archive,
    &layer_unopened_stream,
    NULL,
};

/* Encoders for the tests. Each appends to `out`; a container's one member is named WRAP_MEMBER. */
#pragma once
#include "base/buf.h"

#define WRAP_MEMBER "app/deploy.env"

typedef void wrapper(slice in, struct buf *out);

wrapper wrap_gzip, wrap_zlib, wrap_deflate, wrap_zstd, wrap_xz, wrap_bzip2, wrap_brotli;
wrapper wrap_tar, wrap_zip, wrap_zip_stored, wrap_multipart, wrap_git_pack;
wrapper wrap_base64, wrap_base32, wrap_hex, wrap_percent;

void wrap_tar_sum(uint8_t *header); /* mends its checksum */

/* A pack is a header, entries and 20 bytes. `base` is a delta's offset or id, as it is written. */
void wrap_pack_header(uint8_t count, struct buf *out);
void wrap_pack_entry(int type, slice base, slice content, struct buf *out);

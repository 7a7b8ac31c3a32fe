/* Makes the certificates that clients are shown. */
#pragma once
#include "base/host.h"
#include "certs/material.h"

#define DAY ((int64_t)24 * 60 * 60)

/* Appends a leaf for `host` as DER: valid from two days before `now` to a week after, or to the CA's end. */
MUST_USE result mint_leaf(const struct material *material, const struct host *host, int64_t now,
                          struct buf *out);

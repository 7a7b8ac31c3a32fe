/* What a worker remembers between handshakes. */
#pragma once
#include "certs/cache.h"
#include "certs/material.h"
#include "certs/tls.h"
#include "certs/verify.h"

/* How long a verdict on an origin's chain stands, in the cache and through resumptions, in seconds. */
#define TRUST_LIFETIME 3600

struct tls_context {
    struct keyring *keyring;
    struct material *material;
    struct cache leaves;   /* of struct buf */
    struct cache chains;   /* of struct origin_key */
    struct cache sessions; /* of struct resumption */
};

struct origin_key {
    EVP_PKEY *key;
    int64_t trusted_until;
};

struct material *context_material(struct tls_context *context); /* the current one, borrowed */

/* A cache key that differs if any part does. */
struct digest context_key(const struct material *material, const struct host *host, const slice *parts,
                          size_t count);

/* Appends a leaf for `host` as DER, minting it if need be. */
MUST_USE result context_leaf(struct tls_context *context, const struct material *material,
                             const struct host *host, int64_t now, struct buf *out);

/* Verifies an origin's chain, unless the same bytes passed for `host` lately. The caller frees `out->key`.
 * On failure `*error` is an X509_V_ERR_ code. */
MUST_USE result context_verify_origin(struct tls_context *context, const struct material *material,
                                      const struct host *host, const slice *chain, size_t count, int64_t now,
                                      struct origin_key *out, int *error);

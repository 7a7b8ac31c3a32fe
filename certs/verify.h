/* Judges a peer's certificates, with libcrypto's verifier. */
#pragma once
#include "base/host.h"
#include "certs/pem.h"

struct verified {
    X509 *leaf;     /* the caller frees it; NULL on failure */
    int64_t expiry; /* the earliest in the chain */
    int error;      /* an X509_V_ERR_ code on failure */
};

/* `chain` is DER, leaf first. It must be a server's for `host`, or a client's if `host` is NULL. */
MUST_USE result verify_chain(X509_STORE *roots, const slice *chain, size_t count, const struct host *host,
                             int64_t now, struct verified *out);

/* Appends the leaf's SPIFFE id, if it has one. Fails if it has one and is no valid X.509-SVID. */
MUST_USE result verify_spiffe_id(X509 *leaf, struct buf *out);

/* SHA-2 and the key derivations of TLS. A hash is named by its size in bytes: 32, 48 or 64. Nothing here
 * allocates or locks, which libcrypto's own HMAC and KDFs would do some fifty times in a handshake. */
#pragma once
#include "base/bytes.h"

#include <openssl/sha.h>

#define SHA2_MAX 64

struct sha2 {
    size_t size;
    union {
        SHA256_CTX narrow;
        SHA512_CTX wide;
    };
};

void sha2_start(struct sha2 *hash, size_t size);
void sha2_feed(struct sha2 *hash, slice bytes);
void sha2_finish(struct sha2 *hash, uint8_t *out); /* wipes `hash` */

/* HMAC of `parts` joined. `out` may be one of them. */
void derive_hmac(size_t size, slice key, const slice *parts, size_t count, uint8_t *out);

void derive_expand(size_t size, slice secret, slice info, uint8_t *out, size_t len); /* RFC 5869 */

/* HKDF-Expand-Label (RFC 8446, 7.1), with the hash that is as long as `secret`. */
void derive_label(slice secret, slice label, slice context, uint8_t *out, size_t len);

void derive_prf(size_t size, slice secret, slice label, slice seed, uint8_t *out, size_t len); /* RFC 5246 */

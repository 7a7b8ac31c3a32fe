/* The three ciphers of TLS, from libcrypto. */
#pragma once
#include "base/bytes.h"

#include <openssl/evp.h>

#define AEAD_NONCE_SIZE 12
#define AEAD_TAG_SIZE 16
#define AEAD_KEY_MAX 32

enum aead_kind {
    AEAD_AES_128_GCM,
    AEAD_AES_256_GCM,
    AEAD_CHACHA20_POLY1305,
};

struct aead {
    EVP_CIPHER_CTX *state; /* NULL until it has a key */
};

size_t aead_key_size(enum aead_kind kind);
MUST_USE result aead_set_key(struct aead *aead, enum aead_kind kind, const uint8_t *key);
void aead_free(struct aead *aead); /* suits CLEANUP */

/* Writes `plain` and `suffix` encrypted, then the tag. `out` may be `plain.ptr`. */
MUST_USE result aead_seal(struct aead *aead, const uint8_t *nonce, slice associated, slice plain,
                          slice suffix, uint8_t *out);

/* Writes all but the tag of `sealed`, which means nothing on failure. `out` may be `sealed.ptr`. */
MUST_USE result aead_open(struct aead *aead, const uint8_t *nonce, slice associated, slice sealed,
                          uint8_t *out);

/* A WebAuthn authenticator with fixed keys. */
#pragma once
#include "proxy/pep/approval/passkey.h"
#include "tests/fuzz/fuzz.h"

#include <openssl/evp.h>

#define ORIGIN "https://approve.test"
#define RELYING_PARTY "approve.test"

EVP_PKEY *authenticator_key(uint8_t number); /* the caller frees it */
struct passkey authenticator_passkey(EVP_PKEY *key, struct arena *arena);

/* Both append an assertion by key 0: of any data, and a valid one of the SHA-256 of `text`. */
void authenticator_assert(slice authenticator_data, slice client_data, struct buf *out);
void authenticator_sign(slice text, struct buf *out);

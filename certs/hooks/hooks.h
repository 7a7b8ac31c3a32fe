/* What mbedTLS's handshake calls in place of its own cryptography, certificates and clock: libcrypto's.
 * State is per thread, so a handshake stays on the thread that began it. */
#pragma once
#include "base/bytes.h"
#include "certs/aead.h"

#include <mbedtls/x509_crt.h>

#define PEER_CHAIN_MAX 16 /* of a longer chain only one more is kept, for the verify callback to refuse */

void hooks_set_time(int64_t now_ms); /* what mbedTLS takes for the time, on this thread */

/* PSA names keys and operations by 32-bit numbers. Each stands for zeroed memory, and 0 for none. */
MUST_USE void *handle_new(size_t size, uint32_t *handle); /* NULL on failure */
void *handle_get(uint32_t handle);                        /* NULL for none */
void handle_free(uint32_t handle);                        /* wipes the memory */

/* The bytes of a symmetric key, until it is destroyed; empty if there is no such key. */
slice hooks_key_bytes(mbedtls_svc_key_id_t id);
enum aead_kind hooks_key_cipher(mbedtls_svc_key_id_t id);

/* Lets mbedTLS sign or verify with `key`, which it borrows. A peer's certificate is only bytes to mbedTLS
 * until the verify callback, which gets the whole chain at once, has lent it a key. */
void hooks_lend_key(mbedtls_pk_context *pk, EVP_PKEY *key);
bool hooks_can_use_key(EVP_PKEY *key); /* RSA, P-256, P-384 or P-521 */

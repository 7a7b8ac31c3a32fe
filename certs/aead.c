#include "certs/aead.h"

#include <openssl/core_names.h>
#include <pthread.h>

static EVP_CIPHER *ciphers[3];

/* Once, since looking a cipher up by name takes a lock. */
static void fetch_ciphers(void)
{
    ciphers[AEAD_AES_128_GCM] = EVP_CIPHER_fetch(NULL, "AES-128-GCM", NULL);
    ciphers[AEAD_AES_256_GCM] = EVP_CIPHER_fetch(NULL, "AES-256-GCM", NULL);
    ciphers[AEAD_CHACHA20_POLY1305] = EVP_CIPHER_fetch(NULL, "ChaCha20-Poly1305", NULL);
}

size_t aead_key_size(enum aead_kind kind)
{
    return kind == AEAD_AES_128_GCM ? 16 : 32;
}

result aead_set_key(struct aead *aead, enum aead_kind kind, const uint8_t *key)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_ciphers);
    aead_free(aead);
    aead->state = EVP_CIPHER_CTX_new();
    if (aead->state && EVP_CipherInit_ex2(aead->state, ciphers[kind], key, NULL, 1, NULL))
        return OK;
    aead_free(aead);
    return FAIL(ERR_SYSTEM);
}

void aead_free(struct aead *aead)
{
    EVP_CIPHER_CTX_free(aead->state);
    aead->state = NULL;
}

static bool update(struct aead *aead, slice bytes, uint8_t *out)
{
    int len;
    return bytes.len == 0 || EVP_CipherUpdate(aead->state, out, &len, bytes.ptr, (int)bytes.len);
}

result aead_seal(struct aead *aead, const uint8_t *nonce, slice associated, slice plain, slice suffix,
                 uint8_t *out)
{
    int len;
    uint8_t *tag = out + plain.len + suffix.len;
    OSSL_PARAM get_tag[] = { OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, AEAD_TAG_SIZE),
                             OSSL_PARAM_END };
    bool done = EVP_CipherInit_ex2(aead->state, NULL, NULL, nonce, 1, NULL) &&
                update(aead, associated, NULL) && update(aead, plain, out) &&
                update(aead, suffix, out + plain.len) && EVP_CipherFinal_ex(aead->state, tag, &len) &&
                EVP_CIPHER_CTX_get_params(aead->state, get_tag);
    return done ? OK : FAIL(ERR_SYSTEM);
}

result aead_open(struct aead *aead, const uint8_t *nonce, slice associated, slice sealed, uint8_t *out)
{
    if (sealed.len < AEAD_TAG_SIZE)
        return FAIL(ERR_INVALID);
    int len;
    slice body = slice_take(sealed, sealed.len - AEAD_TAG_SIZE);
    uint8_t tag[AEAD_TAG_SIZE];
    memcpy(tag, sealed.ptr + body.len, sizeof tag);
    OSSL_PARAM set_tag[] = { OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, sizeof tag),
                             OSSL_PARAM_END };
    bool done = EVP_CipherInit_ex2(aead->state, NULL, NULL, nonce, 0, NULL) &&
                EVP_CIPHER_CTX_set_params(aead->state, set_tag) && update(aead, associated, NULL) &&
                update(aead, body, out) && EVP_CipherFinal_ex(aead->state, out + body.len, &len) > 0;
    return done ? OK : FAIL(ERR_INVALID);
}

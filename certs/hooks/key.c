/* PSA's keys, AEAD and key agreement, as far as the handshake uses them. */
#include "certs/hooks/hooks.h"

#include <openssl/core_names.h>

struct key {
    psa_key_attributes_t attributes;
    struct aead aead; /* keyed at first use */
    EVP_PKEY *share;
    size_t len;
    uint8_t bytes[];
};

slice hooks_key_bytes(mbedtls_svc_key_id_t id)
{
    const struct key *key = handle_get(id);
    return key ? slice_at(key->bytes, key->len) : (slice){ 0 };
}

enum aead_kind hooks_key_cipher(mbedtls_svc_key_id_t id)
{
    const struct key *key = handle_get(id);
    INVARIANT(key);
    if (psa_get_key_type(&key->attributes) == PSA_KEY_TYPE_CHACHA20)
        return AEAD_CHACHA20_POLY1305;
    return key->len == 16 ? AEAD_AES_128_GCM : AEAD_AES_256_GCM;
}

/* A transform imports its key to encrypt and then its key to decrypt, and under TLS 1.3 loses the first if
 * the second fails. So the room for both is taken with the first. */
static struct key *key_new(psa_key_usage_t usage, size_t size, mbedtls_svc_key_id_t *id)
{
    static _Thread_local mbedtls_svc_key_id_t second;
    static _Thread_local size_t second_size;
    if (second) {
        INVARIANT(usage == PSA_KEY_USAGE_DECRYPT && size == second_size);
        *id = second;
        second = 0;
        return handle_get(*id);
    }
    second_size = size;
    if (usage == PSA_KEY_USAGE_ENCRYPT && !handle_new(size, &second))
        return NULL;
    struct key *made = handle_new(size, id);
    if (!made) {
        handle_free(second);
        second = 0;
    }
    return made;
}

psa_status_t psa_import_key(const psa_key_attributes_t *attributes, const uint8_t *data, size_t data_length,
                            mbedtls_svc_key_id_t *key)
{
    *key = MBEDTLS_SVC_KEY_ID_INIT;
    if (data_length == 0 || PSA_KEY_TYPE_IS_ASYMMETRIC(psa_get_key_type(attributes)))
        return PSA_ERROR_NOT_SUPPORTED;
    struct key *made = key_new(psa_get_key_usage_flags(attributes), sizeof *made + data_length, key);
    if (!made)
        return PSA_ERROR_INSUFFICIENT_MEMORY;
    made->attributes = *attributes;
    psa_set_key_bits(&made->attributes, data_length * 8);
    made->len = data_length;
    memcpy(made->bytes, data, data_length);
    return PSA_SUCCESS;
}

psa_status_t psa_export_key(mbedtls_svc_key_id_t key, uint8_t *data, size_t data_size, size_t *data_length)
{
    slice bytes = hooks_key_bytes(key);
    if (bytes.len == 0 || bytes.len > data_size)
        return PSA_ERROR_INVALID_ARGUMENT;
    memcpy(data, bytes.ptr, bytes.len);
    *data_length = bytes.len;
    return PSA_SUCCESS;
}

psa_status_t psa_get_key_attributes(mbedtls_svc_key_id_t key, psa_key_attributes_t *attributes)
{
    const struct key *found = handle_get(key);
    if (!found)
        return PSA_ERROR_INVALID_HANDLE;
    *attributes = found->attributes;
    return PSA_SUCCESS;
}

void psa_reset_key_attributes(psa_key_attributes_t *attributes)
{
    *attributes = psa_key_attributes_init();
}

psa_status_t psa_destroy_key(mbedtls_svc_key_id_t key)
{
    struct key *found = handle_get(key);
    if (found) {
        aead_free(&found->aead);
        EVP_PKEY_free(found->share);
    }
    handle_free(key);
    return PSA_SUCCESS;
}

static struct aead *aead_of(mbedtls_svc_key_id_t id, psa_algorithm_t algorithm, size_t nonce_length)
{
    struct key *key = handle_get(id);
    if (!key || nonce_length != AEAD_NONCE_SIZE || key->len != aead_key_size(hooks_key_cipher(id)) ||
        (algorithm != PSA_ALG_GCM && algorithm != PSA_ALG_CHACHA20_POLY1305))
        return NULL;
    if (!key->aead.state && failed(aead_set_key(&key->aead, hooks_key_cipher(id), key->bytes)))
        return NULL;
    return &key->aead;
}

psa_status_t psa_aead_encrypt(mbedtls_svc_key_id_t key, psa_algorithm_t alg, const uint8_t *nonce,
                              size_t nonce_length, const uint8_t *additional_data,
                              size_t additional_data_length, const uint8_t *plaintext,
                              size_t plaintext_length, uint8_t *ciphertext, size_t ciphertext_size,
                              size_t *ciphertext_length)
{
    struct aead *aead = aead_of(key, alg, nonce_length);
    if (!aead || ciphertext_size < plaintext_length + AEAD_TAG_SIZE ||
        failed(aead_seal(aead, nonce, slice_at(additional_data, additional_data_length),
                         slice_at(plaintext, plaintext_length), S(""), ciphertext)))
        return PSA_ERROR_GENERIC_ERROR;
    *ciphertext_length = plaintext_length + AEAD_TAG_SIZE;
    return PSA_SUCCESS;
}

psa_status_t psa_aead_decrypt(mbedtls_svc_key_id_t key, psa_algorithm_t alg, const uint8_t *nonce,
                              size_t nonce_length, const uint8_t *additional_data,
                              size_t additional_data_length, const uint8_t *ciphertext,
                              size_t ciphertext_length, uint8_t *plaintext, size_t plaintext_size,
                              size_t *plaintext_length)
{
    struct aead *aead = aead_of(key, alg, nonce_length);
    if (!aead || plaintext_size + AEAD_TAG_SIZE < ciphertext_length)
        return PSA_ERROR_GENERIC_ERROR;
    if (failed(aead_open(aead, nonce, slice_at(additional_data, additional_data_length),
                         slice_at(ciphertext, ciphertext_length), plaintext)))
        return PSA_ERROR_INVALID_SIGNATURE;
    *plaintext_length = ciphertext_length - AEAD_TAG_SIZE;
    return PSA_SUCCESS;
}

static EVP_PKEY *share_generate(psa_key_type_t type, size_t bits)
{
    if (type == PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_MONTGOMERY) && bits == 255)
        return EVP_PKEY_Q_keygen(NULL, NULL, "X25519");
    const char *curve = bits == 256 ? "P-256" : bits == 384 ? "P-384" : bits == 521 ? "P-521" : NULL;
    if (type == PSA_KEY_TYPE_ECC_KEY_PAIR(PSA_ECC_FAMILY_SECP_R1) && curve)
        return EVP_PKEY_Q_keygen(NULL, NULL, "EC", curve);
    return NULL;
}

psa_status_t psa_generate_key(const psa_key_attributes_t *attributes, mbedtls_svc_key_id_t *key)
{
    *key = MBEDTLS_SVC_KEY_ID_INIT;
    EVP_PKEY *share = share_generate(psa_get_key_type(attributes), psa_get_key_bits(attributes));
    struct key *made = share ? handle_new(sizeof *made, key) : NULL;
    if (!made) {
        EVP_PKEY_free(share);
        return PSA_ERROR_INSUFFICIENT_MEMORY;
    }
    made->attributes = *attributes;
    made->share = share;
    return PSA_SUCCESS;
}

psa_status_t psa_export_public_key(mbedtls_svc_key_id_t key, uint8_t *data, size_t data_size,
                                   size_t *data_length)
{
    const struct key *found = handle_get(key);
    bool done = found && found->share &&
                EVP_PKEY_get_octet_string_param(found->share, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, data,
                                                data_size, data_length);
    return done ? PSA_SUCCESS : PSA_ERROR_INVALID_ARGUMENT;
}

/* Decoding checks that a point is on its curve, which is all that curves of prime order need; deriving
 * refuses the point at infinity and X25519's points of small order. */
psa_status_t psa_raw_key_agreement(psa_algorithm_t alg, mbedtls_svc_key_id_t private_key,
                                   const uint8_t *peer_key, size_t peer_key_length, uint8_t *output,
                                   size_t output_size, size_t *output_length)
{
    const struct key *own = handle_get(private_key);
    if (alg != PSA_ALG_ECDH || !own || !own->share ||
        output_size < PSA_BITS_TO_BYTES(psa_get_key_bits(&own->attributes)))
        return PSA_ERROR_INVALID_ARGUMENT;
    if (EVP_PKEY_get_base_id(own->share) == EVP_PKEY_EC &&
        !slice_starts(slice_at(peer_key, peer_key_length), S("\4")))
        return PSA_ERROR_INVALID_ARGUMENT; /* libcrypto takes compressed points, which PSA and TLS do not */
    EVP_PKEY *peer = EVP_PKEY_new();
    EVP_PKEY_CTX *agreement = EVP_PKEY_CTX_new_from_pkey(NULL, own->share, NULL);
    *output_length = output_size;
    bool done = peer && agreement && EVP_PKEY_copy_parameters(peer, own->share) > 0 &&
                EVP_PKEY_set1_encoded_public_key(peer, peer_key, peer_key_length) > 0 &&
                EVP_PKEY_derive_init(agreement) > 0 && EVP_PKEY_derive_set_peer_ex(agreement, peer, 0) > 0 &&
                EVP_PKEY_derive(agreement, output, output_length) > 0;
    EVP_PKEY_CTX_free(agreement);
    EVP_PKEY_free(peer);
    return done ? PSA_SUCCESS : PSA_ERROR_INVALID_ARGUMENT;
}

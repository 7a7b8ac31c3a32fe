/* PSA's hashes, HMAC and key derivation, as far as the handshake uses them. */
#include "certs/derive.h"
#include "certs/hooks/hooks.h"

#define INPUT_MAX 320 /* above the longest info string of TLS 1.3 */

struct input {
    size_t len;
    uint8_t bytes[INPUT_MAX];
};

struct derivation {
    psa_algorithm_t algorithm;
    struct input secret;
    struct input label;
    struct input seed; /* or the salt, or the info */
};

static size_t sha2_size(psa_algorithm_t algorithm) /* 0 unless it is built on SHA-2 */
{
    switch (PSA_ALG_HMAC_GET_HASH(algorithm)) {
    case PSA_ALG_SHA_256:
        return 32;
    case PSA_ALG_SHA_384:
        return 48;
    case PSA_ALG_SHA_512:
        return 64;
    default:
        return 0;
    }
}

psa_status_t psa_hash_setup(psa_hash_operation_t *operation, psa_algorithm_t alg)
{
    if (!sha2_size(alg) || operation->handle)
        return PSA_ERROR_NOT_SUPPORTED;
    struct sha2 *hash = handle_new(sizeof *hash, &operation->handle);
    if (!hash)
        return PSA_ERROR_INSUFFICIENT_MEMORY;
    sha2_start(hash, sha2_size(alg));
    return PSA_SUCCESS;
}

psa_status_t psa_hash_update(psa_hash_operation_t *operation, const uint8_t *input, size_t input_length)
{
    struct sha2 *hash = handle_get(operation->handle);
    if (!hash)
        return PSA_ERROR_BAD_STATE;
    sha2_feed(hash, slice_at(input, input_length));
    return PSA_SUCCESS;
}

psa_status_t psa_hash_clone(const psa_hash_operation_t *source_operation,
                            psa_hash_operation_t *target_operation)
{
    const struct sha2 *hash = handle_get(source_operation->handle);
    if (!hash || target_operation->handle)
        return PSA_ERROR_BAD_STATE;
    struct sha2 *copy = handle_new(sizeof *copy, &target_operation->handle);
    if (!copy)
        return PSA_ERROR_INSUFFICIENT_MEMORY;
    *copy = *hash;
    return PSA_SUCCESS;
}

psa_status_t psa_hash_abort(psa_hash_operation_t *operation)
{
    handle_free(operation->handle);
    operation->handle = 0;
    return PSA_SUCCESS;
}

psa_status_t psa_hash_finish(psa_hash_operation_t *operation, uint8_t *hash, size_t hash_size,
                             size_t *hash_length)
{
    struct sha2 *state = handle_get(operation->handle);
    if (!state || hash_size < state->size)
        return PSA_ERROR_BAD_STATE;
    *hash_length = state->size;
    sha2_finish(state, hash);
    return psa_hash_abort(operation);
}

psa_status_t psa_hash_compute(psa_algorithm_t alg, const uint8_t *input, size_t input_length, uint8_t *hash,
                              size_t hash_size, size_t *hash_length)
{
    *hash_length = sha2_size(alg);
    if (*hash_length == 0 || hash_size < *hash_length)
        return PSA_ERROR_NOT_SUPPORTED;
    struct sha2 state;
    sha2_start(&state, *hash_length);
    sha2_feed(&state, slice_at(input, input_length));
    sha2_finish(&state, hash);
    return PSA_SUCCESS;
}

psa_status_t psa_mac_compute(mbedtls_svc_key_id_t key, psa_algorithm_t alg, const uint8_t *input,
                             size_t input_length, uint8_t *mac, size_t mac_size, size_t *mac_length)
{
    slice secret = hooks_key_bytes(key), message = slice_at(input, input_length);
    *mac_length = sha2_size(alg);
    if (!PSA_ALG_IS_HMAC(alg) || secret.len == 0 || *mac_length == 0 || mac_size < *mac_length)
        return PSA_ERROR_NOT_SUPPORTED;
    derive_hmac(*mac_length, secret, &message, 1, mac);
    return PSA_SUCCESS;
}

psa_status_t psa_key_derivation_setup(psa_key_derivation_operation_t *operation, psa_algorithm_t alg)
{
    if (!sha2_size(alg) || operation->handle)
        return PSA_ERROR_NOT_SUPPORTED;
    struct derivation *derivation = handle_new(sizeof *derivation, &operation->handle);
    if (!derivation)
        return PSA_ERROR_INSUFFICIENT_MEMORY;
    derivation->algorithm = alg;
    return PSA_SUCCESS;
}

static struct input *input_for(struct derivation *derivation, psa_key_derivation_step_t step)
{
    switch (step) {
    case PSA_KEY_DERIVATION_INPUT_SECRET:
        return &derivation->secret;
    case PSA_KEY_DERIVATION_INPUT_LABEL:
        return &derivation->label;
    case PSA_KEY_DERIVATION_INPUT_SEED:
    case PSA_KEY_DERIVATION_INPUT_SALT:
    case PSA_KEY_DERIVATION_INPUT_INFO:
        return &derivation->seed;
    default:
        return NULL;
    }
}

psa_status_t psa_key_derivation_input_bytes(psa_key_derivation_operation_t *operation,
                                            psa_key_derivation_step_t step, const uint8_t *data,
                                            size_t data_length)
{
    struct derivation *derivation = handle_get(operation->handle);
    struct input *input = derivation ? input_for(derivation, step) : NULL;
    if (!input || data_length > INPUT_MAX)
        return PSA_ERROR_INVALID_ARGUMENT;
    if (data_length > 0)
        memcpy(input->bytes, data, data_length);
    input->len = data_length;
    return PSA_SUCCESS;
}

psa_status_t psa_key_derivation_input_key(psa_key_derivation_operation_t *operation,
                                          psa_key_derivation_step_t step, mbedtls_svc_key_id_t key)
{
    slice secret = hooks_key_bytes(key);
    return secret.len ? psa_key_derivation_input_bytes(operation, step, secret.ptr, secret.len)
                      : PSA_ERROR_INVALID_HANDLE;
}

/* A derivation here gives output once, so there is no capacity to keep count of. */
psa_status_t psa_key_derivation_set_capacity(psa_key_derivation_operation_t *operation, size_t capacity)
{
    (void)capacity;
    return handle_get(operation->handle) ? PSA_SUCCESS : PSA_ERROR_BAD_STATE;
}

psa_status_t psa_key_derivation_output_bytes(psa_key_derivation_operation_t *operation, uint8_t *output,
                                             size_t output_length)
{
    const struct derivation *from = handle_get(operation->handle);
    if (!from || from->secret.len == 0)
        return PSA_ERROR_BAD_STATE;
    size_t size = sha2_size(from->algorithm);
    slice secret = slice_at(from->secret.bytes, from->secret.len);
    slice seed = slice_at(from->seed.bytes, from->seed.len);
    if (PSA_ALG_IS_HKDF_EXTRACT(from->algorithm) && output_length == size)
        derive_hmac(size, seed, &secret, 1, output);
    else if (PSA_ALG_IS_HKDF_EXPAND(from->algorithm))
        derive_expand(size, secret, seed, output, output_length);
    else if (PSA_ALG_IS_TLS12_PRF(from->algorithm))
        derive_prf(size, secret, slice_at(from->label.bytes, from->label.len), seed, output, output_length);
    else
        return PSA_ERROR_NOT_SUPPORTED;
    return psa_key_derivation_abort(operation);
}

psa_status_t psa_key_derivation_abort(psa_key_derivation_operation_t *operation)
{
    handle_free(operation->handle);
    operation->handle = 0;
    return PSA_SUCCESS;
}

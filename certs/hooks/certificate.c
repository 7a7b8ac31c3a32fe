/* mbedTLS's certificates and signatures. Its own X.509 code ignores name constraints and cannot read some
 * valid certificates, so none of it is built: libcrypto alone ever parses one. */
#include "base/memory.h"
#include "certs/hooks/hooks.h"

#include <openssl/rsa.h>

/* The TLS layer passes these on to mbedtls_x509_crt_verify_restartable(), and reads nothing in them. */
const mbedtls_x509_crt_profile mbedtls_x509_crt_profile_default = { 0 };
const mbedtls_x509_crt_profile mbedtls_x509_crt_profile_suiteb = { 0 };

void mbedtls_x509_crt_init(mbedtls_x509_crt *crt)
{
    memset(crt, 0, sizeof *crt);
}

void mbedtls_x509_crt_free(mbedtls_x509_crt *crt)
{
    for (mbedtls_x509_crt *link = crt, *next; link; link = next) {
        next = link->next;
        memory_free(link->raw.p);
        mbedtls_x509_crt_init(link);
        if (link != crt)
            memory_free(link);
    }
}

int mbedtls_x509_crt_parse_der(mbedtls_x509_crt *chain, const unsigned char *buf, size_t buflen)
{
    for (size_t count = 1; chain->next; chain = chain->next)
        if (++count > PEER_CHAIN_MAX)
            return 0;
    if (chain->raw.p) {
        chain->next = NEW(mbedtls_x509_crt);
        chain = chain->next;
    }
    uint8_t *copy = chain ? memory_new(buflen) : NULL;
    if (!copy)
        return MBEDTLS_ERR_X509_ALLOC_FAILED;
    chain->raw = (mbedtls_x509_buf){ .p = memcpy(copy, buf, buflen), .len = buflen };
    chain->version = 3;
    return 0;
}

/* The error is one that mbedTLS does not excuse where a certificate is optional. */
int mbedtls_x509_crt_verify_restartable(mbedtls_x509_crt *crt, mbedtls_x509_crt *trust_ca,
                                        mbedtls_x509_crl *ca_crl, const mbedtls_x509_crt_profile *profile,
                                        const char *cn, uint32_t *flags,
                                        int (*f_vrfy)(void *, mbedtls_x509_crt *, int, uint32_t *),
                                        void *p_vrfy, mbedtls_x509_crt_restart_ctx *rs_ctx)
{
    (void)trust_ca, (void)ca_crl, (void)profile, (void)cn, (void)rs_ctx;
    *flags = MBEDTLS_X509_BADCERT_NOT_TRUSTED;
    if (!crt || !f_vrfy || f_vrfy(p_vrfy, crt, 0, flags) != 0)
        return MBEDTLS_ERR_X509_FATAL_ERROR;
    *flags = 0;
    return 0;
}

/* A certificate gets a key only once libcrypto has found it fit for its purpose. */
int mbedtls_x509_crt_check_key_usage(const mbedtls_x509_crt *crt, unsigned int usage)
{
    (void)usage;
    return crt && crt->pk.pk_ctx ? 0 : MBEDTLS_ERR_X509_BAD_INPUT_DATA;
}

int mbedtls_x509_crt_check_extended_key_usage(const mbedtls_x509_crt *crt, const char *usage_oid,
                                              size_t usage_len)
{
    (void)usage_oid, (void)usage_len;
    return mbedtls_x509_crt_check_key_usage(crt, 0);
}

bool hooks_can_use_key(EVP_PKEY *key)
{
    char curve[32];
    if (EVP_PKEY_get_base_id(key) == EVP_PKEY_RSA)
        return EVP_PKEY_get_size(key) <= MBEDTLS_PK_SIGNATURE_MAX_SIZE;
    if (EVP_PKEY_get_base_id(key) != EVP_PKEY_EC || !EVP_PKEY_get_group_name(key, curve, sizeof curve, NULL))
        return false;
    int nid = OBJ_sn2nid(curve);
    return nid == NID_X9_62_prime256v1 || nid == NID_secp384r1 || nid == NID_secp521r1;
}

void hooks_lend_key(mbedtls_pk_context *pk, EVP_PKEY *key)
{
    pk->pk_ctx = key;
    pk->ec_family = EVP_PKEY_get_base_id(key) == EVP_PKEY_EC ? PSA_ECC_FAMILY_SECP_R1 : 0;
    pk->ec_bits = (size_t)EVP_PKEY_get_bits(key);
}

mbedtls_pk_type_t mbedtls_pk_get_type(const mbedtls_pk_context *ctx)
{
    if (!ctx || !ctx->pk_ctx)
        return MBEDTLS_PK_NONE;
    return ctx->ec_family ? MBEDTLS_PK_ECKEY : MBEDTLS_PK_RSA;
}

size_t mbedtls_pk_get_bitlen(const mbedtls_pk_context *ctx)
{
    return ctx ? ctx->ec_bits : 0;
}

int mbedtls_pk_can_do(const mbedtls_pk_context *ctx, mbedtls_pk_type_t type)
{
    if (type == MBEDTLS_PK_RSA || type == MBEDTLS_PK_RSASSA_PSS)
        return mbedtls_pk_get_type(ctx) == MBEDTLS_PK_RSA;
    return (type == MBEDTLS_PK_ECKEY || type == MBEDTLS_PK_ECDSA) &&
           mbedtls_pk_get_type(ctx) == MBEDTLS_PK_ECKEY;
}

int mbedtls_pk_can_do_ext(const mbedtls_pk_context *ctx, psa_algorithm_t alg, psa_key_usage_t usage)
{
    (void)usage;
    if (PSA_ALG_IS_RSA_PSS(alg) || PSA_ALG_IS_RSA_PKCS1V15_SIGN(alg))
        return mbedtls_pk_can_do(ctx, MBEDTLS_PK_RSA);
    return PSA_ALG_IS_ECDSA(alg) && mbedtls_pk_can_do(ctx, MBEDTLS_PK_ECDSA);
}

static EVP_PKEY_CTX *operation_new(mbedtls_pk_context *pk, mbedtls_pk_type_t type, mbedtls_md_type_t hash,
                                   int (*start)(EVP_PKEY_CTX *))
{
    const EVP_MD *digest = hash == MBEDTLS_MD_SHA256   ? EVP_sha256()
                           : hash == MBEDTLS_MD_SHA384 ? EVP_sha384()
                           : hash == MBEDTLS_MD_SHA512 ? EVP_sha512()
                                                       : NULL;
    if (!digest || !mbedtls_pk_can_do(pk, type))
        return NULL;
    EVP_PKEY_CTX *operation = EVP_PKEY_CTX_new_from_pkey(NULL, pk->pk_ctx, NULL);
    bool ready = operation && start(operation) > 0 && EVP_PKEY_CTX_set_signature_md(operation, digest) > 0;
    if (ready && type == MBEDTLS_PK_RSASSA_PSS)
        ready = EVP_PKEY_CTX_set_rsa_padding(operation, RSA_PKCS1_PSS_PADDING) > 0 &&
                EVP_PKEY_CTX_set_rsa_pss_saltlen(operation, RSA_PSS_SALTLEN_DIGEST) > 0;
    if (ready)
        return operation;
    EVP_PKEY_CTX_free(operation);
    return NULL;
}

/* In TLS, PSS's `options` always follow from the hash. */
int mbedtls_pk_verify_ext(mbedtls_pk_type_t type, const void *options, mbedtls_pk_context *ctx,
                          mbedtls_md_type_t md_alg, const unsigned char *hash, size_t hash_len,
                          const unsigned char *sig, size_t sig_len)
{
    (void)options;
    if (hash_len == 0) /* as TLS 1.2's check of a client leaves it */
        hash_len = mbedtls_md_get_size_from_type(md_alg);
    EVP_PKEY_CTX *operation = operation_new(ctx, type, md_alg, EVP_PKEY_verify_init);
    bool valid = operation && EVP_PKEY_verify(operation, sig, sig_len, hash, hash_len) == 1;
    EVP_PKEY_CTX_free(operation);
    return valid ? 0 : MBEDTLS_ERR_PK_BAD_INPUT_DATA;
}

int mbedtls_pk_verify(mbedtls_pk_context *ctx, mbedtls_md_type_t md_alg, const unsigned char *hash,
                      size_t hash_len, const unsigned char *sig, size_t sig_len)
{
    return mbedtls_pk_verify_ext(mbedtls_pk_get_type(ctx), NULL, ctx, md_alg, hash, hash_len, sig, sig_len);
}

int mbedtls_pk_verify_restartable(mbedtls_pk_context *ctx, mbedtls_md_type_t md_alg,
                                  const unsigned char *hash, size_t hash_len, const unsigned char *sig,
                                  size_t sig_len, mbedtls_pk_restart_ctx *rs_ctx)
{
    (void)rs_ctx;
    return mbedtls_pk_verify(ctx, md_alg, hash, hash_len, sig, sig_len);
}

int mbedtls_pk_sign_ext(mbedtls_pk_type_t pk_type, mbedtls_pk_context *ctx, mbedtls_md_type_t md_alg,
                        const unsigned char *hash, size_t hash_len, unsigned char *sig, size_t sig_size,
                        size_t *sig_len, mbedtls_f_rng_t *f_rng, void *p_rng)
{
    (void)f_rng, (void)p_rng;
    EVP_PKEY_CTX *operation = operation_new(ctx, pk_type, md_alg, EVP_PKEY_sign_init);
    *sig_len = sig_size;
    bool done = operation && EVP_PKEY_sign(operation, sig, sig_len, hash, hash_len) == 1;
    EVP_PKEY_CTX_free(operation);
    return done ? 0 : MBEDTLS_ERR_PK_BAD_INPUT_DATA;
}

int mbedtls_pk_sign(mbedtls_pk_context *ctx, mbedtls_md_type_t md_alg, const unsigned char *hash,
                    size_t hash_len, unsigned char *sig, size_t sig_size, size_t *sig_len,
                    mbedtls_f_rng_t *f_rng, void *p_rng)
{
    return mbedtls_pk_sign_ext(mbedtls_pk_get_type(ctx), ctx, md_alg, hash, hash_len, sig, sig_size, sig_len,
                               f_rng, p_rng);
}

int mbedtls_pk_sign_restartable(mbedtls_pk_context *ctx, mbedtls_md_type_t md_alg, const unsigned char *hash,
                                size_t hash_len, unsigned char *sig, size_t sig_size, size_t *sig_len,
                                mbedtls_f_rng_t *f_rng, void *p_rng, mbedtls_pk_restart_ctx *rs_ctx)
{
    (void)rs_ctx;
    return mbedtls_pk_sign(ctx, md_alg, hash, hash_len, sig, sig_size, sig_len, f_rng, p_rng);
}

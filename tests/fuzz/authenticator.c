#include "tests/fuzz/authenticator.h"

#include "base/encoding.h"
#include "proxy/pep/approval/approvers.h"

#include <openssl/x509.h>

#define CREDENTIAL "AAEC"

struct passkey authenticator_passkey(EVP_PKEY *key, struct arena *arena)
{
    BYTES text = { 0 };
    uint8_t *der = NULL;
    int len = i2d_PUBKEY(key, &der);
    CHECK(len > 0);
    CHECK_OK(base64url_encode(slice_at(der, (size_t)len), &text));
    OPENSSL_free(der);
    struct passkey passkey;
    CHECK_OK(passkey_make(S(CREDENTIAL), S(ORIGIN), buf_slice(&text), arena, &passkey, NULL));
    return passkey;
}

EVP_PKEY *authenticator_key(uint8_t number)
{
    const uint8_t bytes[32] = { number };
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, bytes, sizeof bytes);
}

void authenticator_assert(slice authenticator_data, slice client_data, struct buf *out)
{
    BYTES message = { 0 };
    struct digest client_hash = hash_sha256(client_data);
    CHECK_OK(buf_put(&message, authenticator_data));
    CHECK_OK(buf_put(&message, digest_slice(&client_hash)));
    struct signature signature;
    size_t len = sizeof signature.bytes;
    EVP_PKEY *key = authenticator_key(0);
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    CHECK(EVP_DigestSignInit(context, NULL, NULL, NULL, key) == 1 &&
          EVP_DigestSign(context, signature.bytes, &len, message.ptr, message.len) == 1);
    EVP_MD_CTX_free(context);
    EVP_PKEY_free(key);
    const slice parts[] = { authenticator_data, client_data, slice_at(signature.bytes, len) };
    CHECK_OK(buf_put(out, S(ASSERTION_PREFIX CREDENTIAL)));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        CHECK_OK(buf_put_byte(out, '.'));
        CHECK_OK(base64url_encode(parts[i], out));
    }
}

void authenticator_sign(slice text, struct buf *out)
{
    BYTES data = { 0 }, client = { 0 };
    struct digest site = hash_sha256(S(RELYING_PARTY)), challenge = hash_sha256(text);
    CHECK_OK(buf_put(&data, digest_slice(&site)));
    CHECK_OK(buf_put(&data, S("\5\0\0\0\0"))); /* present and verified, with no counter */
    CHECK_OK(buf_put(&client, S("{\"type\":\"webauthn.get\",\"origin\":\"" ORIGIN "\",\"challenge\":\"")));
    CHECK_OK(base64url_encode(digest_slice(&challenge), &client));
    CHECK_OK(buf_put(&client, S("\"}")));
    authenticator_assert(buf_slice(&data), buf_slice(&client), out);
}

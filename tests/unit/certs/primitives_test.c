#include "base/encoding.h"
#include "certs/aead.h"
#include "certs/cache.h"
#include "certs/derive.h"
#include "tests/unit/check.h"

#include <openssl/core_names.h>
#include <openssl/kdf.h>

static void check_hex(const uint8_t *bytes, const char *want)
{
    char text[257];
    hex_write(slice_at(bytes, strlen(want) / 2), text);
    CHECK_TEXT(slice_of(text), want);
}

TEST(hashes_give_the_answers_of_fips_180)
{
    static const struct {
        size_t size;
        const char *start;
    } rows[] = { { 32, "ba7816bf8f01cfea414140de5dae2223" },
                 { 48, "cb00753f45a35e8bb5a03d699ac65007" },
                 { 64, "ddaf35a193617abacc417349ae204131" } };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        struct sha2 hash;
        uint8_t out[SHA2_MAX];
        sha2_start(&hash, rows[i].size);
        sha2_feed(&hash, S("abc"));
        sha2_finish(&hash, out);
        check_hex(out, rows[i].start);
    }
}

TEST(hmac_gives_the_answers_of_rfc_4231)
{
    uint8_t out[SHA2_MAX];
    slice parts[] = { S("what do ya want "), S("for nothing?") };
    derive_hmac(32, S("Jefe"), parts, 2, out);
    check_hex(out, "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    derive_hmac(48, S("Jefe"), parts, 2, out);
    check_hex(out, "af45d2e376484031617f78d2b58a6b1b9c7ef464f5a01b47e42ec3736322445e");
}

TEST(the_key_schedule_starts_as_in_rfc_8448)
{
    uint8_t zeros[32] = { 0 }, early[32], derived[32];
    derive_hmac(32, S(""), &(slice){ zeros, 32 }, 1, early);
    check_hex(early, "33ad0a1c607ec03b09e6cd9893680ce210adf300aa1f2660e1b22e10f170f92a");
    struct digest empty = hash_sha256(S(""));
    derive_label(slice_at(early, 32), S("derived"), digest_slice(&empty), derived, 32);
    check_hex(derived, "6f2615a108c702c5678f54fc9dbab69716c076189c48250cebeac3576c3611ba");
}

static void reference(const char *name, size_t size, slice secret, slice seed, uint8_t *out, size_t len)
{
    int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
    bool is_hkdf = strcmp(name, "HKDF") == 0;
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, size == 32 ? "SHA256" : "SHA384", 0),
        OSSL_PARAM_construct_octet_string(is_hkdf ? "key" : "secret", (void *)secret.ptr, secret.len),
        OSSL_PARAM_construct_octet_string(is_hkdf ? "info" : "seed", (void *)seed.ptr, seed.len),
        OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
        OSSL_PARAM_construct_end(),
    };
    EVP_KDF *kdf = EVP_KDF_fetch(NULL, name, NULL);
    EVP_KDF_CTX *context = EVP_KDF_CTX_new(kdf);
    CHECK(EVP_KDF_derive(context, out, len, parameters) == 1);
    EVP_KDF_CTX_free(context);
    EVP_KDF_free(kdf);
}

TEST(derivations_agree_with_libcrypto)
{
    for (int round = 0; round < 300; round++) {
        check_case("round %d", round);
        uint8_t input[400], got[200], want[200];
        for (size_t i = 0; i < sizeof input; i++)
            input[i] = (uint8_t)check_random(256);
        size_t size = round % 2 ? 32 : 48, len = 1 + check_random(sizeof got);
        slice secret = slice_at(input, 1 + check_random(200)),
              seed = slice_at(input + 200, 1 + check_random(200));
        derive_expand(size, secret, seed, got, len);
        reference("HKDF", size, secret, seed, want, len);
        CHECK_SLICE(slice_at(got, len), slice_at(want, len));
        derive_prf(size, secret, slice_take(seed, 13), slice_skip(seed, 13), got, len);
        reference("TLS1-PRF", size, secret, seed, want, len);
        CHECK_SLICE(slice_at(got, len), slice_at(want, len));
    }
}

/* Test cases 2 and 14 of GCM's specification; for ChaCha20, block 1 of the zero key (RFC 8439, A.1). */
TEST(ciphers_give_the_known_answers)
{
    static const char *const answers[] = {
        [AEAD_AES_128_GCM] = "0388dace60b6a392f328c2b971b2fe78ab6e47d42cec13bdf53a67b21257bddf",
        [AEAD_AES_256_GCM] = "cea7403d4d606b6e074ec5d3baf39d18d0d1c8a799996bf0265b98b5d48ab919",
        [AEAD_CHACHA20_POLY1305] = "9f07e7be5551387a98ba977c732d080d",
    };
    for (enum aead_kind kind = 0; kind < COUNT_OF(answers); kind++) {
        check_case("cipher %d", kind);
        uint8_t zeros[32] = { 0 }, sealed[32], opened[16];
        CLEANUP(aead_free) struct aead aead = { 0 };
        CHECK_OK(aead_set_key(&aead, kind, zeros));
        CHECK_OK(aead_seal(&aead, zeros, S(""), slice_at(zeros, 15), slice_at(zeros, 1), sealed));
        check_hex(sealed, answers[kind]);
        CHECK_FAILS(aead_open(&aead, zeros, S("x"), slice_at(sealed, 32), opened), ERR_INVALID);
        CHECK_OK(aead_open(&aead, zeros, S(""), slice_at(sealed, 32), opened));
        CHECK_SLICE(slice_at(opened, 16), slice_at(zeros, 16));
    }
}

static void mark_released(void *value)
{
    *(bool *)value = true;
}

TEST(a_full_cache_drops_what_was_used_longest_ago)
{
    static struct cache cache = { mark_released };
    bool released[CACHE_WAYS + 1] = { 0 };
    for (uint8_t i = 0; i <= CACHE_WAYS; i++) {
        cache_put(&cache, &(struct digest){ { 0, i } }, &released[i], (struct validity){ 10, 20 });
        CHECK(cache_get(&cache, &(struct digest){ { 0, 0 } }, 15) == &released[0]);
    }
    for (size_t i = 0; i <= CACHE_WAYS; i++)
        CHECK(released[i] == (i == 1));
    CHECK(!cache_get(&cache, &(struct digest){ 0 }, 9) && !cache_get(&cache, &(struct digest){ 0 }, 21));
    cache_clear(&cache);
}

TEST(a_cache_holds_1024_values)
{
    static struct cache cache = { mark_released };
    bool released[1025] = { 0 };
    for (size_t i = 0; i < COUNT_OF(released); i++) {
        CHECK(!memchr(released, true, sizeof released));
        cache_put(&cache, &(struct digest){ { i, i >> 8 } }, &released[i], (struct validity){ 10, 20 });
    }
    CHECK(released[0]);
    cache_clear(&cache);
}

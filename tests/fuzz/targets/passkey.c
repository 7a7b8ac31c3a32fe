/* An approver's file and a WebAuthn assertion. An input is the file, the authenticator's data and the
 * client's data. The first is also tried as a whole assertion; the other two are signed with a known key. */
#include "proxy/pep/approval/approvers.h"
#include "proxy/pep/json/value.h"
#include "tests/fuzz/authenticator.h"

#define PRESENT_AND_VERIFIED 0x05

static const struct digest challenge; /* zeros, which are As in base64url */
#define CHALLENGE                                                                                            \
    "AAAAAAAAAAA"                                                                                            \
    "AAAAAAAAAAA"                                                                                            \
    "AAAAAAAAAAA"                                                                                            \
    "AAAAAAAAAA"
#define CLIENT_DATA "{\"type\":\"webauthn.get\",\"challenge\":\"" CHALLENGE "\",\"origin\":\"" ORIGIN "\""

static void try_file(struct arena *arena, slice text, slice assertion)
{
    struct approver approver = { "fuzz" };
    struct signed_by by;
    struct problem problem;
    if (failed(approver_read(text, arena, &approver, &problem)))
        return;
    (void)failed(approvers_verify(&(struct approvers){ &approver, 1 }, &challenge, assertion, &by, &problem));
    if (!approver.has_passkey)
        return;
    BYTES written = { 0 };
    struct passkey again;
    CHECK_OK(passkey_write(&approver.passkey, &written));
    CHECK_OK(passkey_read(buf_slice(&written), arena, &again, NULL));
    CHECK_SLICE(digest_slice(&again.fingerprint), digest_slice(&approver.passkey.fingerprint));
}

static void check_accepted(struct arena *arena, slice authenticator_data, slice client_data)
{
    struct digest site = hash_sha256(S(RELYING_PARTY));
    const struct value *client;
    CHECK(authenticator_data.len >= 37 && slice_starts(authenticator_data, digest_slice(&site)));
    CHECK((authenticator_data.ptr[32] & PRESENT_AND_VERIFIED) == PRESENT_AND_VERIFIED);
    CHECK_OK(value_parse(client_data, arena, &client, NULL));
    CHECK_TEXT(value_string(value_get(client, S("type"))), "webauthn.get");
    CHECK_TEXT(value_string(value_get(client, S("challenge"))), CHALLENGE);
    CHECK_TEXT(value_string(value_get(client, S("origin"))), ORIGIN);
}

static bool is_accepted(struct arena *arena, slice assertion, const struct digest *digest)
{
    EVP_PKEY *key = authenticator_key(0);
    struct passkey passkey = authenticator_passkey(key, arena);
    EVP_PKEY_free(key);
    uint32_t counter;
    struct problem problem;
    return !failed(assertion_verify(fenced(arena, assertion), digest, &passkey, &counter, &problem));
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    BYTES assertion = { 0 };
    slice first = fenced(&arena, stretched(&arena, take_part(&input)));
    slice authenticator_data = take_part(&input), client_data = stretched(&arena, input);
    authenticator_assert(authenticator_data, client_data, &assertion);
    try_file(&arena, first, buf_slice(&assertion));
    (void)is_accepted(&arena, first, &challenge);
    if (!is_accepted(&arena, buf_slice(&assertion), &challenge))
        return;
    check_accepted(&arena, authenticator_data, client_data);
    CHECK(!is_accepted(&arena, buf_slice(&assertion), &(struct digest){ { 1 } }));
}

static void sow(void)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    BYTES data = { 0 }, rest = { 0 }, assertion = { 0 };
    struct digest site = hash_sha256(S(RELYING_PARTY));
    CHECK_OK(buf_put(&data, digest_slice(&site)));
    CHECK_OK(buf_put(&data, S("\5\0\0\0\7")));
    authenticator_assert(buf_slice(&data), S(CLIENT_DATA "}"), &assertion);
    CHECK(is_accepted(&arena, buf_slice(&assertion), &challenge));
    seed(buf_slice(&assertion));

    CHECK_OK(buf_put(&rest, S(PART)));
    CHECK_OK(buf_put(&rest, buf_slice(&data)));
    CHECK_OK(buf_put(&rest, S(PART CLIENT_DATA ",\"crossOrigin\":false}")));
    EVP_PKEY *keys[] = { authenticator_key(0), EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256"),
                         EVP_PKEY_Q_keygen(NULL, NULL, "RSA", (size_t)2048) };
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        BYTES file = { 0 };
        struct passkey passkey = authenticator_passkey(keys[i], &arena);
        EVP_PKEY_free(keys[i]);
        CHECK_OK(passkey_write(&passkey, &file));
        seed_after(buf_slice(&file), buf_slice(&rest));
    }
}

TARGET(passkey)

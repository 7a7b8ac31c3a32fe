#include "base/memory.h"
#include "certs/context.h"
#include "certs/derive.h"
#include "certs/session.h"
#include "tests/unit/certs/world.h"

#include <malloc.h>
#include <openssl/ec.h>

#define PARTIES                                                                                              \
    CLEANUP(party_free) struct party server = party_new((struct keyring_files){ 0 });                        \
    CLEANUP(party_free) struct party client = party_trusting(&server)

static const struct call plain_call = { "a.test", "a.test" };

static void check_carries(struct pair *pair, struct end *from, struct end *to, size_t len, size_t step)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    while (text.len < len)
        CHECK_OK(buf_put_byte(&text, (uint8_t)check_random(3))); /* zeros look like TLS 1.3's padding */
    CHECK_OK(tls_write(from->tls, buf_slice(&text), &from->sent));
    pair_pump(pair, step);
    CHECK_SLICE(buf_slice(&to->plain), buf_slice(&text));
    CHECK(to->tls->partial.ptr == NULL && to->tls->handshake == NULL);
    buf_free(&to->plain);
}

TEST(bytes_arrive_however_the_stream_is_cut)
{
    PARTIES;
    static const size_t steps[] = { 0, 1, 4, 5, 6, 1000, 16406, 20000 };
    static const size_t sizes[] = { 0, 1, 16383, 16384, 16385, 40000 };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        check_case("step %zu", steps[i]);
        CLEANUP(pair_free) struct pair pair =
            pair_connect(&client, &server, (struct call){ "a.test", "a.test", .step = steps[i] });
        CHECK(pair_is_established(&pair));
        CHECK_TEXT(tls_alpn(pair.client.tls), "h2");
        CHECK_TEXT(tls_alpn(pair.server.tls), "h2");
        CHECK_TEXT(slice_of(tls_version(pair.client.tls)), "1.3");
        for (size_t k = 0; k < COUNT_OF(sizes); k++) {
            check_carries(&pair, &pair.client, &pair.server, sizes[k], steps[i]);
            check_carries(&pair, &pair.server, &pair.client, sizes[k], steps[i]);
        }
    }
}

TEST(closing_ends_one_direction)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair = pair_connect(&client, &server, plain_call);
    CHECK_OK(tls_close(pair.client.tls, &pair.client.sent));
    CHECK_FAILS(tls_write(pair.client.tls, S("late"), &pair.client.sent), ERR_INVALID);
    pair_pump(&pair, 0);
    CHECK(tls_peer_closed(pair.server.tls) && !tls_peer_closed(pair.client.tls));
    check_carries(&pair, &pair.server, &pair.client, 100, 0);
}

TEST(a_changed_byte_yields_nothing)
{
    PARTIES;
    for (size_t at = 0; at < 5 + 3 + 1 + 16; at++) {
        check_case("byte %zu", at);
        CLEANUP(pair_free) struct pair pair = pair_connect(&client, &server, plain_call);
        CHECK_OK(tls_write(pair.client.tls, S("abc"), &pair.client.sent));
        pair.client.sent.ptr[at] ^= 4;
        CHECK_OK(tls_write(pair.client.tls, slice_at((uint8_t[2000]){ 0 }, 2000), &pair.client.sent));
        pair_pump(&pair, 0);
        CHECK(pair.server.failed && pair.client.failed);
        CHECK_NUMBER(pair.server.plain.len, 0);
    }
}

TEST(a_worn_key_is_replaced)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair = pair_connect(&client, &server, plain_call);
    pair.client.tls->out.sequence = pair.server.tls->in.sequence = (1 << 24) - 1;
    check_carries(&pair, &pair.client, &pair.server, 40000, 7000);
    CHECK_NUMBER(pair.server.tls->in.sequence, 2);
}

TEST(many_requests_for_a_key_update_get_one_answer)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair = pair_connect(&client, &server, plain_call);
    struct direction *out = &pair.client.tls->out;
    for (int i = 0; i < 10; i++) {
        CHECK_OK(record_seal(out, RECORD_HANDSHAKE, S("\x18\0"), &pair.client.sent));
        CHECK_OK(record_seal(out, RECORD_HANDSHAKE, S("\0\1\1"), &pair.client.sent));
        CHECK_OK(direction_update(out));
    }
    check_carries(&pair, &pair.client, &pair.server, 10, 0);
    CHECK_OK(tls_write(pair.server.tls, S("x"), &pair.server.sent));
    CHECK_NUMBER(pair.server.sent.len, (22 + 5) + (22 + 1));
    pair_pump(&pair, 0);
    CHECK_TEXT(buf_slice(&pair.client.plain), "x");
}

TEST(messages_out_of_place_end_the_session)
{
    PARTIES;
    const slice messages[] = {
        S(""),           S("\x18\0\0\1\2"), S("\x18\0\0\2\0\0"), S("\x18\0\0\1\0\x18"),
        S("\x0d\0\0\0"), S("\4\0\0\1\0"),   S("\4\2\0\0"),       S("\4\0\0\x0d\0\0\0\1\0\0\0\0\0\0\0\0\0"),
        S("\x18\0"), /* data follows this last one */
    };
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        check_case("message %zu", i);
        CLEANUP(pair_free) struct pair pair = pair_connect(&client, &server, plain_call);
        CHECK_OK(record_seal(&pair.server.tls->out, RECORD_HANDSHAKE, messages[i], &pair.server.sent));
        CHECK_OK(tls_write(pair.server.tls, S("x"), &pair.server.sent));
        pair_pump(&pair, 0);
        CHECK(pair.client.failed && pair.client.plain.len == 0);
    }
}

static bool resumes(const struct party *client, const struct party *server, const char *host, const char *key,
                    int64_t later)
{
    CLEANUP(pair_free) struct pair pair =
        pair_connect(client, server, (struct call){ host, host, key, later });
    CHECK(pair_is_established(&pair));
    CHECK(tls_is_resumed(pair.client.tls) == tls_is_resumed(pair.server.tls));
    check_carries(&pair, &pair.client, &pair.server, 10, 0);
    return tls_is_resumed(pair.client.tls);
}

TEST(a_session_resumes_only_for_its_task_and_host_and_for_an_hour)
{
    PARTIES;
    CHECK(!resumes(&client, &server, "a.test", "one", 0));
    CHECK(resumes(&client, &server, "a.test", "one", 1));
    CHECK(!resumes(&client, &server, "a.test", "two", 1));
    CHECK(!resumes(&client, &server, "b.test", "one", 1));
    CHECK(!resumes(&client, &server, "a.test", "", 1));
    CHECK(!resumes(&client, &server, "a.test", "", 1));
    CHECK(resumes(&client, &server, "a.test", "one", HOUR - 1));
    CHECK(!resumes(&client, &server, "a.test", "one", HOUR + 1));
    CHECK(!resumes(&client, &server, "10.0.0.1", "one", 0));
    CHECK(resumes(&client, &server, "10.0.0.1", "one", 0));
}

TEST(a_session_that_ended_in_a_fatal_alert_is_not_resumed)
{
    const struct {
        uint8_t type;
        slice content;
        bool is_kept;
    } rows[] = {
        { RECORD_ALERT, S("\1\0"), true },
        { RECORD_ALERT, S("\2\x50") },
        { RECORD_HANDSHAKE, S("\x0d\0\0\0") }, /* which Bailiff answers with one */
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("row %zu", i);
        PARTIES;
        CLEANUP(pair_free) struct pair pair =
            pair_connect(&client, &server, (struct call){ "a.test", "a.test", "one" });
        CHECK_OK(record_seal(&pair.server.tls->out, rows[i].type, rows[i].content, &pair.server.sent));
        pair_pump(&pair, 0);
        CHECK(resumes(&client, &server, "a.test", "one", 0) == rows[i].is_kept);
    }
}

/* As a client would that ignores a ticket's stated lifetime. */
static void keep_sessions_for_ever(struct cache *sessions)
{
    const uint32_t stated = 2 * HOUR, longer = DAYS(1);
    for (size_t set = 0; set < CACHE_SETS; set++) {
        struct cache_entry *entry = &sessions->entries[set][0];
        if (!entry->value)
            continue;
        entry->validity.until = INT64_MAX;
        void *lifetime = memmem(entry->value, malloc_usable_size(entry->value), &stated, sizeof stated);
        CHECK(lifetime);
        memcpy(lifetime, &longer, sizeof longer);
    }
}

TEST(a_spiffe_id_counts_only_once_the_handshake_has_proved_the_key)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair = { 0 };
    struct host host = host_of("a.test");
    CHECK_OK(tls_accept(server.context, &host, NULL, NOW_MS, &pair.server.tls));
    CHECK_OK(buf_put(&pair.server.tls->spiffe_id, S("spiffe://a.test/b")));
    CHECK_TEXT(tls_spiffe_id(pair.server.tls), "");
}

TEST(a_clients_ticket_lasts_two_hours)
{
    for (int64_t later = 2 * HOUR; later <= 2 * HOUR + 1; later++) {
        PARTIES;
        CHECK(!resumes(&client, &server, "a.test", "one", 0));
        keep_sessions_for_ever(&client.context->sessions);
        CHECK(resumes(&client, &server, "a.test", "one", later) == (later == 2 * HOUR));
    }
}

TEST(a_kept_session_cannot_decrypt_its_connection)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair =
        pair_connect(&client, &server, (struct call){ "a.test", "a.test", "k" });
    struct host host = host_of("a.test");
    struct digest key = context_key(context_material(client.context), &host, &S("k"), 1);
    void *kept = cache_get(&client.context->sessions, &key, NOW);
    CHECK(kept && !pair.client.tls->resumption);
    slice memory = slice_at(kept, malloc_usable_size(kept));
    CHECK(!slice_contains(memory, slice_at(pair.client.tls->in.secret, 32)));
    CHECK(!slice_contains(memory, slice_at(pair.client.tls->out.secret, 32)));
}

TEST(a_ticket_for_one_host_does_not_open_another)
{
    PARTIES;
    CHECK(!resumes(&client, &server, "a.test", "one", 0));
    CLEANUP(pair_free) struct pair pair =
        pair_connect(&client, &server, (struct call){ "a.test", "b.test", "one" });
    CHECK(slice_contains(slice_of(tls_failure(pair.client.tls)), S("another name")));
}

TEST(every_allocation_may_fail)
{
    PARTIES;
    struct host host = host_of("a.test");
    for (size_t count = 1, left = 0; left == 0; count += 1 + count / 40) {
        check_case("allocation %zu", count);
        CLEANUP(pair_free) struct pair pair = { 0 };
        memory_fail_after(count);
        if (!failed(tls_accept(server.context, &host, NULL, NOW_MS, &pair.server.tls)) &&
            !failed(tls_connect(client.context, &host, NULL, S("key"), NOW_MS, &pair.client.sent,
                                &pair.client.tls)))
            pair_pump(&pair, 0);
        left = memory_fail_after(0);
        CHECK(left == 0 || pair_is_established(&pair));
    }
}

/* The version on a record's header is the only part of a hello that the handshake does not sign. */
TEST(a_changed_hello_never_leads_to_a_session)
{
    PARTIES;
    struct host host = host_of("a.test");
    CHECK(!resumes(&client, &server, "a.test", "key", 0));
    for (int round = 0; round < 400; round++) {
        check_case("round %d", round);
        CLEANUP(pair_free) struct pair pair = { 0 };
        struct buf *hello = &pair.client.sent;
        if (round % 2)
            resumes(&client, &server, "a.test", "key", 0);
        CHECK_OK(tls_accept(server.context, &host, NULL, NOW_MS, &pair.server.tls));
        CHECK_OK(tls_connect(client.context, &host, NULL, round % 2 ? S("key") : S(""), NOW_MS, hello,
                             &pair.client.tls));
        hello->ptr[3 + check_random(hello->len - 3)] ^= (uint8_t)(1 + check_random(255));
        pair_pump(&pair, 0);
        CHECK(!tls_is_established(pair.client.tls) && !tls_is_established(pair.server.tls));
    }
}

/* A TLS 1.3 hello whose one key share is P-256's generator. */
static void write_hello(point_conversion_form_t form, struct buf *out)
{
    uint8_t point[65], zeros[32] = { 0 };
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    size_t len = EC_POINT_point2oct(curve, EC_GROUP_get0_generator(curve), form, point, sizeof point, NULL);
    EC_GROUP_free(curve);
    const slice parts[] = {
        slice_at((uint8_t[]){ 22, 3, 3, 0, (uint8_t)(len + 80), 1, 0, 0, (uint8_t)(len + 76), 3, 3 }, 11),
        slice_at(zeros, sizeof zeros),
        slice_at((uint8_t[]){ 0, 0, 2, 0x13, 1, 1, 0, 0, (uint8_t)(len + 33) }, 9), /* AES-128-GCM */
        slice_at((uint8_t[]){ 0, 43, 0, 3, 2, 3, 4 }, 7),                           /* versions */
        slice_at((uint8_t[]){ 0, 10, 0, 4, 0, 2, 0, 23 }, 8),                       /* groups */
        slice_at((uint8_t[]){ 0, 13, 0, 4, 0, 2, 4, 3 }, 8),                        /* signatures */
        slice_at((uint8_t[]){ 0, 51, 0, (uint8_t)(len + 6), 0, (uint8_t)(len + 4), 0, 23, 0, (uint8_t)len },
                 10),
        slice_at(point, len),
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        CHECK_OK(buf_put(out, parts[i]));
}

TEST(a_key_share_is_an_uncompressed_point)
{
    PARTIES;
    struct host host = host_of("a.test");
    static const point_conversion_form_t forms[] = { POINT_CONVERSION_UNCOMPRESSED,
                                                     POINT_CONVERSION_COMPRESSED, POINT_CONVERSION_HYBRID };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        check_case("form %d", forms[i]);
        CLEANUP(pair_free) struct pair pair = { 0 };
        write_hello(forms[i], &pair.client.sent);
        CHECK_OK(tls_accept(server.context, &host, NULL, NOW_MS, &pair.server.tls));
        result outcome =
            tls_read(pair.server.tls, buf_slice(&pair.client.sent), &pair.server.plain, &pair.server.sent);
        CHECK_NUMBER(failed(outcome), forms[i] != POINT_CONVERSION_UNCOMPRESSED);
    }
}

/* Answers a TLS 1.3 hello, and gives the keys for the rest of the server's flight. Its share is X25519's base
 * point, so the shared secret is the client's share. */
static void answer_hello(slice hello, struct buf *out, struct direction *keys)
{
    uint8_t zeros[32] = { 0 }, base[32] = { 9 }, secret[32], key[16], id_len = hello.ptr[43];
    const slice parts[] = {
        slice_at((uint8_t[]){ 22, 3, 3, 0, (uint8_t)(90 + id_len), 2, 0, 0, (uint8_t)(86 + id_len), 3, 3 },
                 11),
        slice_at(zeros, 32),
        slice_at(hello.ptr + 43, 1 + (size_t)id_len),
        S("\x13\1\0\0\x2e\0\x2b\0\2\3\4\0\x33\0\x24\0\x1d\0\x20"),
        slice_at(base, 32),
    };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        CHECK_OK(buf_put(out, parts[i]));
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, slice_skip(hello, RECORD_HEADER_SIZE));
    hasher_feed(&hasher, slice_skip(buf_slice(out), RECORD_HEADER_SIZE));
    struct digest transcript = hasher_finish(&hasher), empty = hash_sha256(S(""));
    slice share = slice_at(hello.ptr + slice_find(hello, S("\0\x24\0\x1d\0\x20")) + 6, 32),
          last = slice_at(secret, 32);
    derive_hmac(32, parts[1], &parts[1], 1, secret);
    derive_label(last, S("derived"), digest_slice(&empty), secret, 32);
    derive_hmac(32, last, &share, 1, secret);
    derive_label(last, S("s hs traffic"), digest_slice(&transcript), secret, 32);
    derive_label(last, S("key"), S(""), key, sizeof key);
    *keys = (struct direction){ .kind = AEAD_AES_128_GCM, .secret_size = 32 };
    derive_label(last, S("iv"), S(""), keys->iv, sizeof keys->iv);
    CHECK_OK(aead_set_key(&keys->aead, keys->kind, key));
}

TEST(an_empty_certificate_list_is_named_as_the_cause)
{
    PARTIES;
    CLEANUP(pair_free) struct pair pair = { 0 };
    struct host host = host_of("a.test");
    struct direction keys;
    CHECK_OK(tls_connect(client.context, &host, NULL, S(""), NOW_MS, &pair.client.sent, &pair.client.tls));
    answer_hello(buf_slice(&pair.client.sent), &pair.server.sent, &keys);
    CHECK_OK(record_seal(&keys, RECORD_HANDSHAKE, S("\x08\0\0\2\0\0\x0b\0\0\4\0\0\0\0"), &pair.server.sent));
    aead_free(&keys.aead);
    CHECK_FAILS(
        tls_read(pair.client.tls, buf_slice(&pair.server.sent), &pair.client.plain, &pair.client.sent),
        ERR_INVALID);
    CHECK_TEXT(slice_of(tls_failure(pair.client.tls)), "the origin showed no certificate");
}

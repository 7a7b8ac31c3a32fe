/* What an established session takes, and the alert with which it refuses the rest. */
#include "certs/session.h"
#include "tests/unit/certs/world.h"

#define PARTIES                                                                                              \
    CLEANUP(party_free) struct party server = party_new((struct keyring_files){ 0 });                        \
    CLEANUP(party_free) struct party client = party_trusting(&server)

enum {
    ACCEPTED = -1,
};

/* With `old`, the keys are used as TLS 1.2 uses them. The tests against OpenSSL and GnuTLS show that it does.
 */
static struct pair established(const struct party *client, const struct party *server, bool old)
{
    struct pair pair = pair_connect(client, server, (struct call){ "a.test", "a.test" });
    CHECK_OK(tls_write(pair.server.tls, S("."), &pair.server.sent));
    pair_pump(&pair, 0);
    buf_free(&pair.client.plain);
    struct tls *ends[] = { pair.client.tls, pair.server.tls };
    for (size_t i = 0; old && i < COUNT_OF(ends); i++)
        ends[i]->in.secret_size = ends[i]->out.secret_size = 0;
    return pair;
}

static void send_record(struct pair *pair, uint8_t type, slice content)
{
    CHECK_OK(record_seal(&pair->server.tls->out, type, content, &pair->server.sent));
}

/* Has the client read what the server sent, and returns its alert. */
static int verdict(struct pair *pair)
{
    struct end *client = &pair->client;
    result outcome = tls_read(client->tls, buf_slice(&pair->server.sent), &client->plain, &client->sent);
    buf_free(&pair->server.sent);
    if (!failed(outcome))
        return ACCEPTED;
    CHECK_FAILS(tls_write(client->tls, S("x"), &client->sent), ERR_INVALID);
    uint8_t type;
    slice alert;
    CHECK_OK(
        record_open(&pair->server.tls->in, buf_slice(&client->sent), &pair->server.plain, &type, &alert));
    CHECK(type == RECORD_ALERT && alert.len == 2 && alert.ptr[0] == 2);
    return alert.ptr[1];
}

TEST(a_record_holds_16_kib_with_its_padding)
{
    PARTIES;
    static uint8_t content[TLS_RECORD_PLAIN_MAX + 1] = { 'x', RECORD_DATA };
    for (unsigned row = 0; row < 6; row++) {
        check_case("row %u", row);
        bool over = row % 2, old = row / 2 == 1, padded = row / 2 == 2;
        CLEANUP(pair_free) struct pair pair = established(&client, &server, old);
        send_record(&pair, padded ? 0 : RECORD_DATA, slice_at(content, TLS_RECORD_PLAIN_MAX + over));
        CHECK_NUMBER(verdict(&pair), over ? ALERT_RECORD_OVERFLOW : ACCEPTED);
        CHECK_NUMBER(pair.client.plain.len, over ? 0 : padded ? 1 : TLS_RECORD_PLAIN_MAX);
    }
}

TEST(a_ticket_may_have_66_kib)
{
    PARTIES;
    enum {
        TICKET = 65000,
        EXTENSIONS_AT = 15 + TICKET
    };
    for (size_t size = 66 * KIB; size <= 66 * KIB + 1; size++) {
        static uint8_t message[66 * KIB + 1];
        size_t len = size - 4, extensions = size - EXTENSIONS_AT - 2, padding = extensions - 4;
        memcpy(message, (uint8_t[]){ 4, len >> 16, len >> 8, len, [13] = TICKET >> 8, TICKET & 0xff }, 15);
        memcpy(message + EXTENSIONS_AT,
               (uint8_t[]){ extensions >> 8, extensions, 0x0a, 0x0a, padding >> 8, padding }, 6);
        CLEANUP(pair_free) struct pair pair = established(&client, &server, false);
        for (slice rest = slice_at(message, size); rest.len > 0;
             rest = slice_skip(rest, TLS_RECORD_PLAIN_MAX))
            send_record(&pair, RECORD_HANDSHAKE, slice_take(rest, TLS_RECORD_PLAIN_MAX));
        CHECK_NUMBER(verdict(&pair), size > 66 * KIB ? ALERT_UNEXPECTED_MESSAGE : ACCEPTED);
    }
}

TEST(only_64_records_in_a_row_may_hold_no_data)
{
    PARTIES;
    const struct {
        uint8_t type;
        slice content;
        bool old;
    } kinds[] = {
        { RECORD_DATA, S("") },
        { RECORD_DATA, S(""), true },
        { RECORD_ALERT, S("\1\x5a") },
        { RECORD_ALERT, S("\1\x64"), true },
        { RECORD_HANDSHAKE, S("\x18\0\0\1\1") },
        { RECORD_HANDSHAKE, S("\4\0\0\x0e\0\0\1\0\0\0\0\0\0\0\1t\0\0") },
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        check_case("kind %zu", i);
        CLEANUP(pair_free) struct pair pair = established(&client, &server, kinds[i].old);
        for (int round = 0; round < 3; round++) {
            for (int count = 0; count < (round < 2 ? 64 : 65); count++) {
                send_record(&pair, kinds[i].type, kinds[i].content);
                if (slice_starts(kinds[i].content, S("\x18")))
                    CHECK_OK(direction_update(&pair.server.tls->out));
            }
            send_record(&pair, RECORD_DATA, S("x"));
            CHECK_NUMBER(verdict(&pair), round < 2 ? ACCEPTED : ALERT_UNEXPECTED_MESSAGE);
        }
        CHECK_TEXT(buf_slice(&pair.client.plain), "xx");
    }
}

TEST(a_record_counts_only_once_and_in_its_place)
{
    PARTIES;
    for (unsigned row = 0; row < 4; row++) {
        check_case("row %u", row);
        bool replays = row / 2;
        CLEANUP(pair_free) struct pair pair = established(&client, &server, row % 2);
        send_record(&pair, RECORD_DATA, S("a"));
        if (replays)
            pair.server.tls->out.sequence--;
        else
            pair.server.tls->out.sequence++;
        send_record(&pair, RECORD_DATA, S("b"));
        CHECK_NUMBER(verdict(&pair), ALERT_BAD_RECORD_MAC);
        CHECK_TEXT(buf_slice(&pair.client.plain), "a");
    }
}

TEST(no_two_records_share_a_nonce)
{
    PARTIES;
    for (int old = 0; old < 2; old++) {
        CLEANUP(pair_free) struct pair pair = established(&client, &server, old);
        const slice same = S("the same sixteen");
        send_record(&pair, RECORD_DATA, same);
        size_t size = pair.server.sent.len, start = RECORD_HEADER_SIZE + (old ? 8 : 0);
        send_record(&pair, RECORD_DATA, same);
        CHECK(memcmp(pair.server.sent.ptr + start, pair.server.sent.ptr + size + start, same.len) != 0);
    }
}

TEST(what_is_out_of_place_gets_its_alert)
{
    PARTIES;
    const struct {
        bool old;
        uint8_t type;
        slice content, then_alert, then_raw;
        int alert;
    } rows[] = {
        { false, 0, S("\0\0"), .alert = ALERT_UNEXPECTED_MESSAGE }, /* all padding */
        { false, 20, S("\1"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { true, 20, S("\1"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { false, RECORD_ALERT, S("\1"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { false, RECORD_HANDSHAKE, S("\x18\0"), S("\1\0"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { false, RECORD_HANDSHAKE, S("\x18\0\0\1\0\x18"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { false, RECORD_HANDSHAKE, S("\4\1\7\xfc"), .alert = ACCEPTED }, /* the start of 66 KiB */
        { false, RECORD_HANDSHAKE, S("\4\1\7\xfd"), .alert = ALERT_UNEXPECTED_MESSAGE },
        { true, RECORD_HANDSHAKE, S("\0\0\0\0"), .alert = ALERT_HANDSHAKE_FAILURE }, /* renegotiation */
        { false, RECORD_DATA, S(""), .then_raw = S("\x15\3\3\0\2\1\0"), ALERT_BAD_RECORD_MAC },
        { true, RECORD_DATA, S(""), .then_raw = S("\x15\3\3\0\2\1\0"), ALERT_BAD_RECORD_MAC },
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        check_case("row %zu", i);
        CLEANUP(pair_free) struct pair pair = established(&client, &server, rows[i].old);
        send_record(&pair, rows[i].type, rows[i].content);
        if (rows[i].then_alert.len > 0)
            send_record(&pair, RECORD_ALERT, rows[i].then_alert);
        CHECK_OK(buf_put(&pair.server.sent, rows[i].then_raw));
        CHECK_NUMBER(verdict(&pair), rows[i].alert);
        CHECK(pair.client.plain.len == 0 && !tls_peer_closed(pair.client.tls));
    }
}

TEST(nothing_is_read_after_close_notify_or_a_fatal_alert)
{
    PARTIES;
    for (int fatal = 0; fatal < 2; fatal++) {
        CLEANUP(pair_free) struct pair pair = established(&client, &server, false);
        send_record(&pair, RECORD_ALERT, fatal ? S("\1\x50") : S("\1\0")); /* TLS 1.3 ignores the level */
        send_record(&pair, RECORD_DATA, S("late"));
        pair_pump(&pair, 10);
        CHECK(pair.client.plain.len == 0 && pair.client.failed == fatal);
        CHECK(tls_peer_closed(pair.client.tls) == !fatal);
    }
}

TEST(a_tls_12_key_seals_256_gib)
{
    PARTIES;
    for (int old = 0; old < 2; old++) {
        CLEANUP(pair_free) struct pair pair = established(&client, &server, old);
        struct end *end = &pair.client;
        end->tls->wear = ((uint64_t)256 << 30) - 32 - 1;
        CHECK_OK(tls_write(end->tls, S("a"), &end->sent));
        CHECK_FAILS(tls_write(end->tls, S("b"), &end->sent), old ? ERR_INVALID : ERR_NONE);
        pair_pump(&pair, 0);
        CHECK_TEXT(buf_slice(&pair.server.plain), old ? "a" : "ab");
        CHECK(pair.server.failed == old && !tls_peer_closed(pair.server.tls));
    }
}

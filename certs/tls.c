/* An established session: records in and out, alerts, and the messages that follow a handshake. */
#include "certs/tls.h"

#include "base/memory.h"
#include "certs/context.h"
#include "certs/resume.h"
#include "certs/session.h"

#define RECORDS_PER_KEY ((uint64_t)1 << 24) /* under AES-GCM's limit (RFC 8446, 5.5) */
#define WEAR_MAX ((uint64_t)256 << 30)      /* as many full records; that limit really counts cipher blocks */
#define WEAR_PER_RECORD 32                  /* the tag's block, and the rest of the last one */
#define BARREN_RECORDS_MAX 64               /* in a row: they cost work, and no budget counts them */
#define MESSAGE_HEADER_SIZE 4
#define MESSAGE_MAX (66 * KIB)

enum message_type {
    MESSAGE_NEW_SESSION_TICKET = 4,
    MESSAGE_KEY_UPDATE = 24,
};

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    handshake_free(tls->handshake);
    resumption_free(tls->resumption);
    aead_free(&tls->in.aead);
    aead_free(&tls->out.aead);
    buf_free(&tls->partial);
    buf_wipe(&tls->messages);
    buf_free(&tls->spiffe_id);
    buf_free(&tls->failure);
    explicit_bzero(tls, sizeof *tls);
    memory_free(tls);
}

static void send_fatal(struct tls *tls, enum alert alert, struct buf *cipher_out)
{
    uint8_t fatal[] = { 2, (uint8_t)alert };
    if (!(tls->facts & FACT_CLOSED))
        (void)failed(record_seal(&tls->out, RECORD_ALERT, slice_at(fatal, sizeof fatal), cipher_out));
}

/* Ends the session, because the peer sent `what`. */
static result refuse(struct tls *tls, enum alert alert, const char *what, struct buf *cipher_out)
{
    send_fatal(tls, alert, cipher_out);
    return session_fail(tls, "the %s sent %s", session_peer(tls), what);
}

/* Ends the session unless `outcome` is a success. ERR_INVALID stands for input that breaks the protocol. */
static result settle(struct tls *tls, result outcome, struct buf *cipher_out)
{
    if (!failed(outcome))
        return outcome;
    if (tls->facts & FACT_SESSION_CACHED) /* RFC 5246, 7.2.2 */
        cache_remove(&tls->context->sessions, &tls->session_key);
    if (tls->state == TLS_FAILED)
        return outcome;
    if (outcome.code == ERR_INVALID)
        return refuse(tls, ALERT_UNEXPECTED_MESSAGE, "a TLS message out of place", cipher_out);
    return session_fail(tls, "TLS with the %s failed: %s", session_peer(tls), error_text(outcome.code));
}

/* The cache has one place for a session, so later tickets are only checked. */
static result read_ticket(struct tls *tls, slice body)
{
    result outcome = resumption_take_ticket(tls->resumption, body, &tls->context->sessions);
    tls->resumption = NULL;
    return outcome;
}

/* A request to update is answered before the next data, so a run of them gets one answer. */
static result read_message(struct tls *tls, uint8_t type, slice body, bool ends_record)
{
    if (type == MESSAGE_NEW_SESSION_TICKET && tls->faces_origin)
        return read_ticket(tls, body);
    if (type != MESSAGE_KEY_UPDATE || body.len != 1 || body.ptr[0] > 1 || !ends_record)
        return FAIL(ERR_INVALID);
    if (body.ptr[0] == 1)
        tls->facts |= FACT_UPDATE_OWED;
    return direction_update(&tls->in);
}

static result read_messages(struct tls *tls, slice content)
{
    if (content.len == 0)
        return FAIL(ERR_INVALID);
    struct buf *held = &tls->messages;
    TRY(buf_put(held, content));
    while (held->len >= MESSAGE_HEADER_SIZE) {
        size_t len = (size_t)held->ptr[1] << 16 | (size_t)held->ptr[2] << 8 | held->ptr[3];
        size_t size = MESSAGE_HEADER_SIZE + len;
        if (size > MESSAGE_MAX)
            return FAIL(ERR_INVALID);
        if (size > held->len)
            return OK;
        TRY(read_message(tls, held->ptr[0], slice_at(held->ptr + MESSAGE_HEADER_SIZE, len),
                         size == held->len));
        buf_consume(held, size);
    }
    if (held->len == 0)
        buf_wipe(held);
    return OK;
}

static result read_alert(struct tls *tls, slice content)
{
    if (content.len != 2)
        return FAIL(ERR_INVALID);
    bool is_warning = tls->in.secret_size ? content.ptr[1] == ALERT_USER_CANCELED : content.ptr[0] == 1;
    if (content.ptr[1] == ALERT_CLOSE_NOTIFY)
        tls->facts |= FACT_PEER_CLOSED;
    else if (!is_warning)
        return session_fail_alert(tls, content.ptr[1]);
    return OK;
}

static result read_record(struct tls *tls, slice record, struct buf *plain, struct buf *cipher_out)
{
    uint8_t type;
    slice content;
    result opened = record_open(&tls->in, record, plain, &type, &content);
    if (opened.code == ERR_INVALID)
        return refuse(tls, ALERT_BAD_RECORD_MAC, "a damaged TLS record", cipher_out);
    TRY(opened);
    if (tls->messages.len > 0 && type != RECORD_HANDSHAKE) /* RFC 8446, 5.1 */
        return FAIL(ERR_INVALID);
    if (type == RECORD_DATA && content.len > 0) {
        buf_commit(plain, content.len);
        tls->facts |= FACT_DATA_RECEIVED;
        tls->barren_records = 0;
        return OK;
    }
    if (++tls->barren_records > BARREN_RECORDS_MAX)
        return refuse(tls, ALERT_UNEXPECTED_MESSAGE, "a flood of TLS records with no data", cipher_out);
    if (type == RECORD_HANDSHAKE && tls->in.secret_size == 0) {
        send_fatal(tls, ALERT_HANDSHAKE_FAILURE, cipher_out);
        return session_fail_renegotiation(tls);
    }
    if (type == RECORD_HANDSHAKE)
        return read_messages(tls, content);
    if (type == RECORD_ALERT)
        return read_alert(tls, content);
    return type == RECORD_DATA ? OK : FAIL(ERR_INVALID);
}

/* Moves bytes from `*in` until `held` has `size`, or they run out. */
static result gather(struct buf *held, size_t size, slice *in)
{
    if (held->len >= size)
        return OK;
    TRY(buf_reserve(held, size - held->len));
    slice part = slice_take(*in, size - held->len);
    *in = slice_skip(*in, part.len);
    return buf_put(held, part);
}

/* Only a record that the end of the input cuts is copied. */
static result read_next(struct tls *tls, slice *in, struct buf *plain, struct buf *cipher_out)
{
    struct buf *held = &tls->partial;
    size_t size = held->len == 0 && in->len >= RECORD_HEADER_SIZE ? record_size(in->ptr) : 0;
    if (size > 0 && size <= in->len && size <= record_size_max(&tls->in)) {
        slice record = slice_take(*in, size);
        *in = slice_skip(*in, size);
        return read_record(tls, record, plain, cipher_out);
    }
    TRY(gather(held, RECORD_HEADER_SIZE, in));
    if (held->len < RECORD_HEADER_SIZE)
        return OK;
    size = record_size(held->ptr);
    if (size == 0)
        return refuse(tls, ALERT_UNEXPECTED_MESSAGE, "something that is no TLS record", cipher_out);
    if (size > record_size_max(&tls->in))
        return refuse(tls, ALERT_RECORD_OVERFLOW, "a TLS record over 16 KiB", cipher_out);
    TRY(gather(held, size, in));
    if (held->len < size)
        return OK;
    TRY(read_record(tls, buf_slice(held), plain, cipher_out));
    buf_truncate(held, 0);
    return OK;
}

result tls_read(struct tls *tls, slice cipher_in, struct buf *plain, struct buf *cipher_out)
{
    if (tls->state == TLS_FAILED)
        return FAIL(ERR_INVALID);
    if (tls->state == TLS_HANDSHAKING)
        TRY(handshake_read(tls, &cipher_in, cipher_out));
    while (cipher_in.len > 0 && !tls_peer_closed(tls))
        TRY(settle(tls, read_next(tls, &cipher_in, plain, cipher_out), cipher_out));
    if (tls->partial.len == 0)
        buf_free(&tls->partial);
    return OK;
}

/* Makes sure that the key may seal `len` more bytes. Only TLS 1.3 can get a new one. */
static result prepare_key(struct tls *tls, size_t len, struct buf *cipher_out)
{
    static const uint8_t update[] = { MESSAGE_KEY_UPDATE, 0, 0, 1, 0 };
    if (tls->out.secret_size == 0) {
        tls->wear += len + WEAR_PER_RECORD;
        if (tls->wear <= WEAR_MAX)
            return OK;
        send_fatal(tls, ALERT_INTERNAL_ERROR, cipher_out);
        return session_fail(tls,
                            "the connection to the %s has carried the 256 GiB that one TLS 1.2 key safely "
                            "can; connect again, or use TLS 1.3",
                            session_peer(tls));
    }
    if (!(tls->facts & FACT_UPDATE_OWED) && tls->out.sequence < RECORDS_PER_KEY)
        return OK;
    TRY(record_seal(&tls->out, RECORD_HANDSHAKE, slice_at(update, sizeof update), cipher_out));
    tls->facts &= ~(unsigned)FACT_UPDATE_OWED;
    return direction_update(&tls->out);
}

static result write_records(struct tls *tls, slice plain, struct buf *cipher_out)
{
    for (; plain.len > 0; plain = slice_skip(plain, TLS_RECORD_PLAIN_MAX)) {
        slice part = slice_take(plain, TLS_RECORD_PLAIN_MAX);
        TRY(prepare_key(tls, part.len, cipher_out));
        TRY(record_seal(&tls->out, RECORD_DATA, part, cipher_out));
    }
    return OK;
}

result tls_write(struct tls *tls, slice plain, struct buf *cipher_out)
{
    if (tls->state != TLS_ESTABLISHED || tls->facts & FACT_CLOSED)
        return FAIL(ERR_INVALID);
    return settle(tls, write_records(tls, plain, cipher_out), cipher_out);
}

result tls_close(struct tls *tls, struct buf *cipher_out)
{
    if (tls->state != TLS_ESTABLISHED || tls->facts & FACT_CLOSED)
        return OK;
    static const uint8_t notify[] = { 1, ALERT_CLOSE_NOTIFY };
    tls->facts |= FACT_CLOSED;
    return record_seal(&tls->out, RECORD_ALERT, slice_at(notify, sizeof notify), cipher_out);
}

bool tls_is_established(const struct tls *tls)
{
    return tls->state == TLS_ESTABLISHED;
}

bool tls_peer_closed(const struct tls *tls)
{
    return tls->facts & FACT_PEER_CLOSED;
}

bool tls_offered_session(const struct tls *tls)
{
    return tls->facts & FACT_SESSION_OFFERED;
}

bool tls_is_resumed(const struct tls *tls)
{
    return tls->facts & FACT_RESUMED;
}

slice tls_alpn(const struct tls *tls)
{
    return slice_of(tls->alpn);
}

const char *tls_version(const struct tls *tls)
{
    return tls->in.secret_size ? "1.3" : "1.2";
}

/* The client has shown that it holds the certificate's key only once the handshake is over. */
slice tls_spiffe_id(const struct tls *tls)
{
    return tls_is_established(tls) ? buf_slice(&tls->spiffe_id) : S("");
}

/* An ordinary request body, and a git push, whose refusal git shows only in its own side-band. */
#include "dlp/coding.h"
#include "proxy/decision/token_scope.h"
#include "proxy/exchange/filters/aws_signing.h"
#include "proxy/exchange/filters/redaction/conversation.h"
#include "proxy/wire/git.h"

struct body_protocol {
    struct protocol base;
    struct scan *scan; /* this or the next is made with the first byte */
    struct conversation *conversation;
    const struct compiled_policy *compiled;
    struct git_push *push;
    uint64_t size, flushed_size;

    /* What a flush has cleared, while it may be the start of a secret. The scan clears nothing more before it
     * has ruled that out. */
    struct buf withheld;
    size_t withheld_len;
    bool is_flushing, passes_word, has_finished;
};

static struct body_protocol *body_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct body_protocol, base.filter);
}

static struct buf *cleared_of(struct body_protocol *body, struct buf *out)
{
    return body->is_flushing || body->withheld.len > 0 ? &body->withheld : out;
}

static result release_withheld(struct body_protocol *body, struct buf *out)
{
    TRY(buf_put(out, buf_slice(&body->withheld)));
    buf_free(&body->withheld);
    body->withheld_len = 0;
    return OK;
}

static result review_withheld(struct body_protocol *body, struct buf *out)
{
    if (body->is_flushing && !body->base.filter.is_paused) {
        body->is_flushing = false;
        bool is_open = scan_end_is_open(body->scan, !body->passes_word);
        body->withheld_len = is_open ? body->withheld.len : 0;
    }
    bool is_clear = body->withheld.len > body->withheld_len ||
                    (body->withheld.len > 0 && body->has_finished && !body->base.filter.is_paused);
    return is_clear && !body->is_flushing ? release_withheld(body, out) : OK;
}

static result scanned(struct body_protocol *body, result outcome, struct buf *out)
{
    struct http_head *head = body->base.http->head;
    TRY(protocol_scanned(body->base.http, body->scan, outcome, "body"));
    body->base.filter.is_paused = scan_is_pending(body->scan);
    uint64_t length = 0;
    if (scan_is_recoded(body->scan, &length) && http_head_find(head, S("content-encoding"))) {
        http_head_remove(head, S("content-encoding"));
        head->length = length;
    }
    protocol_pace(&body->base, body->base.filter.is_paused);
    if (body->has_finished && !body->base.filter.is_paused)
        protocol_end_pace(&body->base);
    return review_withheld(body, out);
}

/* A body that pauses is a stream, and no conversation. */
static result leave_conversation(struct body_protocol *body, struct buf *out)
{
    CLEANUP(buf_wipe) struct buf unscanned = { 0 };
    TRY(conversation_hand_over(body->conversation, &body->scan, &body->compiled, &unscanned));
    conversation_free(body->conversation);
    body->conversation = NULL;
    return scanned(body, scan_feed(body->scan, buf_slice(&unscanned), out), out);
}

static result flush(struct body_protocol *body, struct buf *out)
{
    bool takes_all = body->base.flush == FLUSH_ALL;
    body->passes_word = body->base.flush == FLUSH_WORD;
    body->base.flush = FLUSH_NONE;
    if (body->conversation)
        TRY(leave_conversation(body, out));
    if (takes_all)
        TRY(release_withheld(body, out));
    if (body->size == 0 || body->base.filter.is_paused ||
        (takes_all ? !scan_can_end_message(body->scan) : scan_is_unpacking(body->scan)))
        return OK;
    if (body->size == body->flushed_size) { /* nothing new has come, but a longer pause may release more */
        body->is_flushing = body->withheld.len > 0;
        return review_withheld(body, out);
    }
    body->flushed_size = body->size;
    body->is_flushing = !takes_all;
    return scanned(body, scan_boundary(body->scan, cleared_of(body, out)), out);
}

static result conversed(struct body_protocol *body, result outcome)
{
    body->base.filter.is_paused = conversation_is_pending(body->conversation);
    return outcome;
}

/* Other hosts may check a coded body's digest, so only a model's API gets a clean one decoded. */
static result start_scan(struct body_protocol *body)
{
    struct http_decision *http = body->base.http;
    slice encoding;
    TRY(http_head_join(http->head, S("content-encoding"), &encoding));
    if (coding_is_identity(encoding))
        encoding = S("");
    if (encoding.len == 0 ? http->verdict.treatment.redact : conversation_is_with_model(http)) {
        TRY(conversation_new(&body->base, "body", &body->conversation));
        result outcome = encoding.len > 0 ? conversation_decode(body->conversation, http->head) : OK;
        if (outcome.code != ERR_UNSCANNABLE)
            return outcome;
        conversation_free(body->conversation); /* the scan words the refusal */
        body->conversation = NULL;
    }
    body->compiled = compiled_policy_hold(gate_latest(http));
    return protocol_scan_new(&body->base, encoding, &body->scan);
}

/* Firebase's SDK labels its plain JSON as gzip. The label goes, so that every reader takes the same bytes. */
static void drop_false_label(struct http_head *head, slice start)
{
    if (slice_starts(start, S("{")) &&
        slice_equal_folded(http_head_get(head, S("content-encoding")), S("gzip")) &&
        slice_equal_folded(http_head_media_type(head), S("application/json")))
        http_head_remove(head, S("content-encoding"));
}

static result feed(struct filter *filter, slice data, struct buf *out)
{
    struct body_protocol *body = body_of(filter);
    struct http_decision *http = body->base.http;
    if (body->base.flush != FLUSH_NONE)
        return flush(body, out);
    if (body->push)
        git_push_feed(body->push, data);
    TRY(token_see_body(http, body->size, data));
    body->size += data.len;
    if (!body->scan && !body->conversation) {
        drop_false_label(http->head, data);
        TRY(start_scan(body));
    }
    if (body->conversation)
        return conversed(body, conversation_feed(body->conversation, data, out));
    TRY(buf_reserve(out, data.len)); /* the scan clears it block by block, and each growth would copy */
    return scanned(body, scan_feed(body->scan, data, cleared_of(body, out)), out);
}

static result finish(struct filter *filter, struct buf *out)
{
    struct body_protocol *body = body_of(filter);
    if (body->conversation)
        return conversed(body, conversation_finish(body->conversation, out));
    body->has_finished = true;
    return body->scan ? scanned(body, scan_finish(body->scan, cleared_of(body, out)), out) : OK;
}

static result resume(struct filter *filter, struct buf *out)
{
    struct body_protocol *body = body_of(filter);
    if (body->conversation)
        return conversed(body, conversation_resume(body->conversation, out));
    return scanned(body, scan_resume(body->scan, cleared_of(body, out)), out);
}

/* A 200 that comes while git is still sending makes it hang, so a refused push is read to its end, up to a
 * limit. */
static bool drain(struct protocol *protocol, slice data)
{
    struct body_protocol *body = body_of(&protocol->filter);
    if (!body->push || denial_status(&protocol->http->base.denial) == 407)
        return true;
    git_push_feed(body->push, data);
    body->size += data.len;
    return body->size > MAX_DRAINED_BYTES;
}

static result answer(struct protocol *protocol, uint64_t event_id, bool under_way, struct answer *out)
{
    const struct git_push *push = body_of(&protocol->filter)->push;
    const struct denial *denial = &protocol->http->base.denial;
    if (under_way || !push || !protocol->has_ended || !git_push_can_refuse(push) ||
        denial_status(denial) == 407)
        return OK;
    CLEANUP(answer_free) struct answer plain = { 0 };
    TRY(denial_answer(denial, event_id, &plain));
    TRY(git_push_refuse(push, slice_of(denial->message), buf_slice(&plain.body), &out->body));
    TRY(answer_head(out, 200, S("OK"), S(GIT_RESULT_TYPE)));
    return denial_mark(denial, event_id, out->head);
}

static void destroy(struct filter *filter)
{
    struct body_protocol *body = body_of(filter);
    protocol_end_pace(&body->base);
    buf_wipe(&body->withheld);
    scan_free(body->scan);
    conversation_free(body->conversation);
    compiled_policy_release(body->compiled);
    git_push_free(body->push);
}

static result start(struct protocol *protocol)
{
    const struct http_head *head = protocol->http->head;
    bool is_push = head->has_body && git_is_push(head);
    protocol->can_flush = head->has_body && !is_push && !http_head_find(head, S("content-encoding")) &&
                          !conversation_is_with_model(protocol->http);
    return is_push ? git_push_new(&body_of(&protocol->filter)->push) : OK;
}

const struct protocol_kind body_protocol = {
    { feed, finish, destroy, resume },
    sizeof(struct body_protocol),
    .start = start,
    .frame_filter = aws_events_frame_filter,
    .drain = drain,
    .answer = answer,
};

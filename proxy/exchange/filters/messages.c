#include "proxy/exchange/filters/messages.h"

enum {
    STEPS_PER_TURN = 1024,
    PIECE_BYTES = 64 * KIB,
    TAIL_BYTES = 512,
    CATCH_UP_STEPS = 8,
};

static result charge(struct messages *messages, struct message_stream *stream)
{
    struct quota *quota = task_memory(gate_task(messages->base.http));
    if (stream->held.len > stream->charged)
        TRY(quota_take(quota, stream->held.len - stream->charged));
    else
        quota_give(quota, stream->charged - stream->held.len);
    stream->charged = stream->held.len;
    return OK;
}

static result scanned(struct messages *messages, result outcome)
{
    const struct message_stream *stream = messages->active;
    TRY(stream->conversation ? outcome
                             : protocol_scanned(messages->base.http, stream->scan, outcome, "message"));
    return charge(messages, messages->active);
}

/* Takes the result of a call on the scan, and says whether it completes within a few steps with no finding.
 */
static bool ends_clean(struct scan *scan, result outcome, struct buf *cleared)
{
    const struct finding *findings = NULL;
    for (size_t steps = 0; steps < CATCH_UP_STEPS && !failed(outcome) && scan_is_pending(scan); steps++)
        outcome = scan_resume(scan, cleared);
    return !failed(outcome) && !scan_is_pending(scan) && scan_findings(scan, &findings) == 0;
}

/* Feeds a new scan the end of what was already sent. If that fails, the scan must be replaced. */
static bool catch_up(struct message_stream *stream)
{
    CLEANUP(buf_wipe) struct buf sent = { 0 };
    return ends_clean(stream->scan, scan_feed(stream->scan, buf_slice(&stream->tail), &sent), &sent) &&
           ends_clean(stream->scan, scan_boundary(stream->scan, &sent), &sent);
}

static result replace_scan(struct messages *messages, struct message_stream *stream)
{
    scan_free(stream->scan);
    stream->scan = NULL;
    compiled_policy_release(stream->compiled);
    stream->compiled = compiled_policy_hold(gate_latest(messages->base.http));
    TRY(protocol_scan_new(&messages->base, S(""), &stream->scan));
    return scanned(messages, scan_boundary(stream->scan, &stream->held));
}

/* A stream may outlive many reloads. Each message is scanned under the latest, and a secret that is split
 * across one is still found. */
static result renew_scan(struct messages *messages, struct message_stream *stream)
{
    if (stream->scan && stream->compiled == gate_latest(messages->base.http))
        return OK;
    TRY(replace_scan(messages, stream));
    return stream->tail.len == 0 || catch_up(stream) ? OK : replace_scan(messages, stream);
}

static result keep_tail(struct message_stream *stream)
{
    slice message = buf_slice(&stream->held);
    TRY(buf_put(&stream->tail, slice_skip(message, message.len - size_min(message.len, TAIL_BYTES))));
    buf_consume(&stream->tail, stream->tail.len - size_min(stream->tail.len, TAIL_BYTES));
    return OK;
}

/* A model's API takes only whole JSON objects, so no secret runs from one message into the next. */
static result start_message(struct messages *messages, struct message_stream *stream)
{
    conversation_free(stream->conversation);
    stream->conversation = NULL;
    if (stream->check_kind && conversation_is_with_model(messages->base.http))
        return conversation_new(&messages->base, "message", &stream->conversation);
    return renew_scan(messages, stream);
}

result messages_feed(struct messages *messages, struct message_stream *stream, slice payload)
{
    if (payload.len == 0)
        return OK;
    messages->active = stream;
    if (stream->size == 0)
        TRY(start_message(messages, stream));
    stream->size += payload.len;
    messages->turn_bytes += payload.len;
    stream->held.limit = SIZE_MAX / 2; /* limits.request_bytes and the quota bound it */
    TRY(protocol_check_size(messages->base.http, stream->size));
    return scanned(messages, stream->conversation
                                 ? conversation_feed(stream->conversation, payload, &stream->held)
                                 : scan_feed(stream->scan, payload, &stream->held));
}

void messages_end(struct messages *messages, struct message_stream *stream)
{
    messages->active = stream;
    messages->state = MESSAGE_ENDED;
}

void message_stream_free(struct messages *messages, struct message_stream *stream)
{
    if (stream->charged > 0)
        quota_give(task_memory(gate_task(messages->base.http)), stream->charged);
    scan_free(stream->scan);
    conversation_free(stream->conversation);
    body_check_free(stream->check);
    compiled_policy_release(stream->compiled);
    buf_wipe(&stream->held);
    buf_wipe(&stream->tail);
}

static result write_piece(struct messages *messages, struct buf *out)
{
    struct message_stream *stream = messages->active;
    slice piece = slice_take(slice_skip(buf_slice(&stream->held), messages->written), PIECE_BYTES);
    TRY(messages->write_frame(messages, piece, out));
    messages->written += piece.len;
    if (messages->written < stream->held.len)
        return OK;
    messages->state = MESSAGE_READING;
    messages->base.is_stream |= ++messages->count > 1;
    messages->written = stream->size = 0;
    TRY(keep_tail(stream));
    buf_free(&stream->held);
    return charge(messages, stream);
}

static result apply_edits(struct messages *messages, struct message_stream *stream)
{
    CLEANUP(buf_wipe) struct buf unedited = stream->held;
    stream->held = (struct buf){ .limit = unedited.limit };
    TRY(body_check_copy(stream->check, buf_slice(&unedited), &stream->held));
    return charge(messages, stream);
}

static result check_piece(struct messages *messages)
{
    struct message_stream *stream = messages->active;
    if (!stream->check)
        TRY(body_check_new(stream->check_kind, messages->base.http, &stream->check));
    slice piece = slice_take(slice_skip(buf_slice(&stream->held), stream->check->size), PIECE_BYTES);
    messages->turn_bytes += piece.len;
    TRY(body_check_feed(stream->check, piece));
    if (stream->check->size < stream->held.len)
        return OK;
    TRY(body_check_finish(stream->check));
    if (body_check_has_edits(stream->check))
        TRY(apply_edits(messages, stream));
    body_check_free(stream->check);
    stream->check = NULL;
    messages->state = MESSAGE_WRITING;
    return OK;
}

static result read_piece(struct messages *messages)
{
    slice rest = buf_slice(&messages->in);
    bool is_stuck = false;
    TRY(messages->read_frame(messages, &rest, &is_stuck));
    buf_consume(&messages->in, messages->in.len - rest.len);
    messages->base.filter.is_paused = !is_stuck;
    return OK;
}

static result step(struct messages *messages, struct buf *out)
{
    struct message_stream *stream = messages->active;
    switch (messages->state) {
    case MESSAGE_READING:
        return read_piece(messages);
    case MESSAGE_ENDED:
        messages->state = MESSAGE_CLEARING;
        if (stream->size == 0)
            return OK;
        return scanned(messages, stream->conversation
                                     ? conversation_finish(stream->conversation, &stream->held)
                                     : scan_boundary(stream->scan, &stream->held));
    case MESSAGE_CLEARING:
        if (stream->check_kind)
            return check_piece(messages);
        messages->state = MESSAGE_WRITING;
        return OK;
    default:
        return write_piece(messages, out);
    }
}

static bool scan_has_work(const struct messages *messages)
{
    const struct message_stream *stream = messages->active;
    if (stream && stream->conversation)
        return conversation_is_pending(stream->conversation);
    return stream && stream->scan && scan_is_pending(stream->scan);
}

static result resume_scan(struct messages *messages)
{
    struct message_stream *stream = messages->active;
    return scanned(messages, stream->conversation ? conversation_resume(stream->conversation, &stream->held)
                                                  : scan_resume(stream->scan, &stream->held));
}

result messages_resume(struct filter *filter, struct buf *out)
{
    struct messages *messages = CONTAINER_OF(filter, struct messages, base.filter);
    filter->is_paused = true;
    if (scan_has_work(messages))
        TRY(resume_scan(messages));
    messages->turn_bytes = 0;
    for (size_t steps = 0; steps < STEPS_PER_TURN && filter->is_paused && !scan_has_work(messages) &&
                           out->len <= PIECE_BYTES && messages->turn_bytes < 4 * PIECE_BYTES;
         steps++)
        TRY(step(messages, out));
    if (messages->in.len == 0)
        buf_free(&messages->in);
    return OK;
}

result messages_take(struct filter *filter, slice data, struct buf *out)
{
    TRY(buf_put(&CONTAINER_OF(filter, struct messages, base.filter)->in, data));
    return messages_resume(filter, out);
}

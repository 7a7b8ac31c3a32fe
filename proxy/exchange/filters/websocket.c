/* A WebSocket. The client's messages are unmasked, scanned and framed anew, under masks of our own: a
 * client's could carry bytes that no scan sees. */
#include "proxy/wire/websocket.h"
#include "proxy/exchange/filters/messages.h"

enum {
    CLOSE_GOING_AWAY = 1001,
    CLOSE_PROTOCOL_ERROR = 1002,
    CLOSE_POLICY_VIOLATION = 1008,
    FRAGMENT_BYTES = 64 * KIB
};

/* Runs the mask of echoes over the payloads of the origin's frames, one message at a time. */
struct frame_filter {
    struct filter base;
    struct filter *inner;
    struct filter *inner_control; /* made for the first control frame, which may interrupt a message */
    struct websocket_reader reader;
    struct buf data, control;
    enum websocket_opcode opcode; /* of the next fragment */
};

struct websocket_protocol {
    struct messages messages;
    struct websocket_reader from_client, from_origin;
    struct message_stream data, control; /* a control frame may come between a message's fragments */
    enum websocket_opcode data_opcode;
    struct websocket_frame outgoing;
    struct frame_filter response;
};

static struct websocket_protocol *websocket_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct websocket_protocol, messages.base.filter);
}

static result read_frame(struct messages *messages, slice *in, bool *is_stuck)
{
    struct websocket_protocol *websocket = websocket_of(&messages->base.filter);
    const struct websocket_frame *frame = &websocket->from_client.frame;
    struct websocket_piece piece;
    struct problem problem = { "a client's frame is not masked" };
    if (failed(websocket_read(&websocket->from_client, in, &piece, &problem)) ||
        (piece.is_present && !frame->is_masked))
        return decision_refuse(&messages->base.http->base, REASON_BAD_REQUEST, NULL,
                               "malformed WebSocket: %s", problem.text);
    *is_stuck = !piece.is_present;
    if (*is_stuck)
        return OK;
    struct message_stream *stream = websocket_is_control(frame) ? &websocket->control : &websocket->data;
    if (frame->opcode == WEBSOCKET_TEXT || frame->opcode == WEBSOCKET_BINARY)
        websocket->data_opcode = frame->opcode;
    uint64_t size = stream->size + frame->length;
    if (piece.offset == 0 && size > protocol_size_limit(messages->base.http))
        return protocol_refuse_size(messages->base.http, size, frame->is_final);
    CLEANUP(buf_free) struct buf payload = { 0 };
    TRY(websocket_put_masked(frame, piece.offset, piece.payload, &payload));
    TRY(messages_feed(messages, stream, buf_slice(&payload)));
    if (piece.ends_frame && frame->is_final)
        messages_end(messages, stream);
    return OK;
}

static result write_frame(struct messages *messages, slice piece, struct buf *out)
{
    struct websocket_protocol *websocket = websocket_of(&messages->base.filter);
    struct websocket_frame *frame = &websocket->outgoing;
    if (messages->written == 0) {
        bool is_data = messages->active == &websocket->data;
        *frame = (struct websocket_frame){
            is_data ? websocket->data_opcode : websocket->from_client.frame.opcode,
            true,
            true,
            .length = messages->active->held.len,
        };
        random_fill(frame->mask, sizeof frame->mask);
        TRY(websocket_write_header(frame, out));
    }
    return websocket_put_masked(frame, messages->written, piece, out);
}

static result see_response(struct protocol *protocol, slice data, struct buf *cleared)
{
    (void)cleared;
    struct websocket_piece piece;
    struct problem problem;
    while (protocol->http->is_upgraded && data.len > 0)
        if (failed(websocket_read(&websocket_of(&protocol->filter)->from_origin, &data, &piece, &problem)))
            return decision_refuse(&protocol->http->base, REASON_UPSTREAM_ERROR, NULL,
                                   "the origin's WebSocket is malformed: %s", problem.text);
    return OK;
}

static result answer(struct protocol *protocol, uint64_t event_id, bool under_way, struct answer *out)
{
    (void)event_id;
    const struct denial *denial = &protocol->http->base.denial;
    if (!under_way || !protocol->http->is_upgraded || denial->reason == REASON_UPSTREAM_ERROR ||
        !websocket_is_between_frames(&websocket_of(&protocol->filter)->from_origin))
        return OK;
    CLEANUP(buf_free) struct buf reason = { 0 };
    TRY(buf_format(&reason, "%s: ", reason_name(denial->reason)));
    TRY(denial_line(denial, &reason));
    uint16_t code = denial_status(denial) == 503 ? CLOSE_GOING_AWAY : CLOSE_POLICY_VIOLATION;
    return websocket_write_close(denial->reason == REASON_BAD_REQUEST ? CLOSE_PROTOCOL_ERROR : code,
                                 buf_slice(&reason), &out->body);
}

static result put_frame(enum websocket_opcode opcode, bool is_final, struct buf *payload, struct buf *out)
{
    TRY(websocket_write_header(&(struct websocket_frame){ opcode, is_final, .length = payload->len }, out));
    TRY(buf_put(out, buf_slice(payload)));
    buf_free(payload);
    return OK;
}

static result filter_control(struct frame_filter *filter, const struct websocket_piece *piece,
                             struct buf *out)
{
    const struct protocol *protocol =
        &CONTAINER_OF(filter, struct websocket_protocol, response)->messages.base;
    if (!filter->inner_control)
        TRY(broker_filter_new(&protocol->http->broker, &filter->inner_control));
    TRY(filter_feed(filter->inner_control, piece->payload, &filter->control));
    if (!piece->ends_frame)
        return OK;
    TRY(filter_finish(filter->inner_control, &filter->control));
    return put_frame(filter->reader.frame.opcode, true, &filter->control, out);
}

static result filter_data(struct frame_filter *filter, const struct websocket_piece *piece, struct buf *out)
{
    const struct websocket_frame *frame = &filter->reader.frame;
    if (piece->offset == 0 && frame->opcode != WEBSOCKET_CONTINUATION)
        filter->opcode = frame->opcode;
    TRY(filter_feed(filter->inner, piece->payload, &filter->data));
    bool is_last = piece->ends_frame && frame->is_final;
    if (is_last)
        TRY(filter_finish(filter->inner, &filter->data));
    if (!is_last && filter->data.len < FRAGMENT_BYTES)
        return OK;
    TRY(put_frame(filter->opcode, is_last, &filter->data, out));
    filter->opcode = WEBSOCKET_CONTINUATION;
    return OK;
}

static result feed_response(struct filter *base, slice in, struct buf *out)
{
    struct frame_filter *filter = CONTAINER_OF(base, struct frame_filter, base);
    while (in.len > 0) {
        struct websocket_piece piece;
        TRY(websocket_read(&filter->reader, &in, &piece, NULL));
        if (piece.is_present && filter->reader.frame.is_masked)
            return FAIL(ERR_INVALID);
        if (piece.is_present)
            TRY(websocket_is_control(&filter->reader.frame) ? filter_control(filter, &piece, out)
                                                            : filter_data(filter, &piece, out));
    }
    return OK;
}

static void destroy_response(struct filter *base)
{
    struct frame_filter *filter = CONTAINER_OF(base, struct frame_filter, base);
    filter_free(filter->inner);
    if (filter->inner_control)
        filter_free(filter->inner_control);
    buf_free(&filter->data);
    buf_free(&filter->control);
}

static struct filter *frame_filter(struct protocol *protocol, const struct http_head *response,
                                   struct filter *inner)
{
    static const struct filter_kind kind = { feed_response, .destroy = destroy_response };
    struct frame_filter *filter = &websocket_of(&protocol->filter)->response;
    if (response->status != 101)
        return inner;
    *filter = (struct frame_filter){ { &kind }, inner };
    return &filter->base;
}

static void destroy(struct filter *filter)
{
    struct websocket_protocol *websocket = websocket_of(filter);
    message_stream_free(&websocket->messages, &websocket->data);
    message_stream_free(&websocket->messages, &websocket->control);
    buf_free(&websocket->messages.in);
}

static result start(struct protocol *protocol)
{
    websocket_of(&protocol->filter)->messages.read_frame = read_frame;
    websocket_of(&protocol->filter)->messages.write_frame = write_frame;
    return OK;
}

/* In either direction, a message that never ended is dropped, as its receiver would drop it. */
const struct protocol_kind websocket_protocol = {
    .filter = { messages_take, NULL, destroy, messages_resume },
    .size = sizeof(struct websocket_protocol),
    .start = start,
    .name = "websocket",
    .is_two_way = true,
    .see_response = see_response,
    .frame_filter = frame_filter,
    .answer = answer,
};

void websocket_check_messages(struct protocol *protocol, const struct body_check_kind *check)
{
    INVARIANT(protocol->kind == &websocket_protocol);
    websocket_of(&protocol->filter)->data.check_kind = check;
}

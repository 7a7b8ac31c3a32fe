/* HTTP/2, on nghttp2: bytes to each stream's flow events and back. Nothing here calls its owner. The owner
 * feeds it, asks which streams have news, and takes what there is to send. */
#pragma once
#include "base/flow.h"
#include "base/quota.h"

#define HTTP2_MAX_STREAMS 128
#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n"

struct http2;
struct http2_stream;

/* Queued data, and each request to a server, draws on `quota`, which may be NULL and must outlive the
 * session. */
MUST_USE result http2_new(bool is_server, struct quota *quota, struct http2 **out);
void http2_free(struct http2 *http2); /* with its streams; accepts NULL */

MUST_USE result http2_receive(struct http2 *http2, slice in); /* a failure is final */
MUST_USE result http2_send(struct http2 *http2, struct buf *out, size_t enough);

/* For a session that is ending: what the peer did wrong that no stream has told of, or NULL. */
const char *http2_complaint(const struct http2 *http2);

/* A stream that is new, or has gained input or room, or was marked; NULL when there is no more. */
struct http2_stream *http2_next_news(struct http2 *http2);
bool http2_has_news(const struct http2 *http2);

void http2_go_away(struct http2 *http2); /* open streams go on */
bool http2_is_finished(const struct http2 *http2);
bool http2_is_in_head(const struct http2 *http2);
bool http2_wants_send(const struct http2 *http2);

/* For a client session. */
bool http2_can_open(const struct http2 *http2);
bool http2_is_going_away(const struct http2 *http2);
MUST_USE result http2_open(struct http2 *http2, struct http2_stream **out);

void **http2_stream_owner(struct http2_stream *stream); /* a place for the owner's pointer, NULL at first */
void http2_stream_mark(struct http2_stream *stream);

/* The next event, or FLOW_NONE. The caller owns its head. Taking DATA returns window to the peer. */
struct flow_event http2_stream_next(struct http2_stream *stream);

struct http2_fault {
    const char *text;  /* NULL if the stream has none */
    bool is_malformed; /* and not a reset */
    bool is_too_large, is_unseen;
    bool is_ours; /* there was no room for what it brought */
};

/* Why no more will come. A stream that had ended properly is broken only by a reset that is an error. */
struct http2_fault http2_stream_fault(const struct http2_stream *stream);
bool http2_stream_asked_for_head(const struct http2_stream *stream); /* even if no head was given */

MUST_USE result http2_stream_send(struct http2_stream *stream, const struct flow_event *event);
bool http2_stream_has_room(struct http2_stream *stream); /* if not, it has news when it has */

/* The owner is done with it. It is reset, unless it was sent an END, which still goes out. */
void http2_stream_release(struct http2_stream *stream);

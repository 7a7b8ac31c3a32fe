#include "base/buf.h"
#include "bench/load/client.h"

#include <err.h>

#define MOST_STREAMS 100
#define WINDOW (16 << 20)

/* A stream's user data is what is left of its expected body; the session's, how many streams are open. */

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags, void *open)
{
    (void)session, (void)frame, (void)flags, (void)open;
    if (slice_equal((slice){ name, name_length }, S(":status")) &&
        !slice_equal((slice){ value, value_length }, S("200")))
        errx(1, "an answer had status %s", value);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t length, void *open)
{
    (void)flags, (void)open;
    expect_body(nghttp2_session_get_stream_user_data(session, stream), bytes, length);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *open)
{
    if (error != NGHTTP2_NO_ERROR)
        errx(1, "a stream was reset: %s", nghttp2_http2_strerror(error));
    expect_end(*(slice *)nghttp2_session_get_stream_user_data(session, stream));
    --*(size_t *)open;
    return 0;
}

void http2_open(struct client *client)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks))
        errx(1, "out of memory");
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_client_new(&client->http2, callbacks, NULL) ||
        nghttp2_submit_settings(client->http2, NGHTTP2_FLAG_NONE, NULL, 0) ||
        nghttp2_session_set_local_window_size(client->http2, NGHTTP2_FLAG_NONE, 0, WINDOW))
        errx(1, "out of memory");
    nghttp2_session_callbacks_del(callbacks);
}

/* In one write, as real clients do. */
static void send_frames(struct client *client)
{
    CLEANUP(buf_free) struct buf frames = { 0 };
    const uint8_t *bytes;
    for (ssize_t length; (length = nghttp2_session_mem_send(client->http2, &bytes)) != 0;)
        if (length < 0 || failed(buf_put(&frames, (slice){ bytes, (size_t)length })))
            errx(1, "out of memory");
    client_send(client, buf_slice(&frames));
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0 };
}

void http2_exchange(struct client *client, const struct script *script)
{
    const nghttp2_nv fields[] = {
        field(":method", "GET"),
        field(":scheme", "https"),
        field(":authority", script->authority),
        field(":path", script->path),
        field("user-agent", "bench/1.0"),
        field("accept", "*/*"),
    };
    slice left[MOST_STREAMS];
    size_t open = script->streams;
    if (open > MOST_STREAMS)
        errx(2, "a connection takes at most %d streams", MOST_STREAMS);
    nghttp2_session_set_user_data(client->http2, &open);
    for (size_t i = 0; i < open; i++) {
        left[i] = script->expected_body;
        if (nghttp2_submit_request(client->http2, NULL, fields, COUNT_OF(fields), NULL, &left[i]) < 0)
            errx(1, "cannot open a stream");
    }
    while (open > 0) {
        uint8_t bytes[16 * KIB];
        send_frames(client);
        size_t got = client_receive(client, bytes, sizeof bytes);
        if (nghttp2_session_mem_recv(client->http2, bytes, got) < 0)
            errx(1, "an answer was malformed");
    }
}

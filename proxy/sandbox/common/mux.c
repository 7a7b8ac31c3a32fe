#include "proxy/sandbox/common/mux.h"

#include "proxy/store/descriptor_passing.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

struct stream {
    uint32_t id;
    int socket;
    bool is_session;
    struct buf unwritten;
    size_t credit; /* how much more the peer takes */
    size_t owed;   /* written to the socket, and not yet credited to the peer */
    bool read_ended, peer_ended, write_ended;
};

struct mux_listener {
    int socket;
    uint16_t port;
};

static size_t stream_count(const struct mux *mux)
{
    return mux->streams.len / sizeof(struct stream);
}

static struct stream *stream_at(const struct mux *mux, size_t index)
{
    return (struct stream *)mux->streams.ptr + index;
}

static size_t listener_count(const struct mux *mux)
{
    return mux->listeners.len / sizeof(struct mux_listener);
}

static const struct mux_listener *listener_at(const struct mux *mux, size_t index)
{
    return (const struct mux_listener *)mux->listeners.ptr + index;
}

void mux_listen(struct mux *mux, int listener, uint16_t port)
{
    struct mux_listener added = { listener, port };
    need_ok(buf_put(&mux->listeners, VALUE_SLICE(added)));
}

void mux_attach(struct mux *mux, uint32_t id, int socket)
{
    if (socket < 0) {
        channel_put(mux->channel, FRAME_STREAM_RESET, VALUE_SLICE(id), S(""));
        return;
    }
    struct stream stream = { id, socket, .credit = MUX_WINDOW_BYTES };
    fcntl(socket, F_SETFL, O_NONBLOCK);
    need_ok(buf_put(&mux->streams, VALUE_SLICE(stream)));
}

uint32_t mux_add(struct mux *mux, int socket)
{
    mux_attach(mux, ++mux->last_id, socket);
    return mux->last_id;
}

static void open_stream(struct mux *mux, int socket, uint16_t port)
{
    uint32_t id = mux_add(mux, socket);
    channel_put(mux->channel, FRAME_STREAM_OPEN, VALUE_SLICE(id), VALUE_SLICE(port));
}

bool mux_open_session(struct mux *mux, int socket)
{
    if (stream_count(mux) >= MUX_STREAMS_MAX) {
        close(socket);
        return false;
    }
    open_stream(mux, socket, 0);
    stream_at(mux, stream_count(mux) - 1)->is_session = true;
    return true;
}

static void write_stream(struct mux *mux, struct stream *stream)
{
    if (stream->unwritten.len > 0 && !stream->write_ended) {
        ssize_t count = send(stream->socket, stream->unwritten.ptr, stream->unwritten.len, MSG_NOSIGNAL);
        stream->write_ended = count < 0 && errno != EAGAIN && errno != EINTR;
        buf_consume(&stream->unwritten, count < 0 ? 0 : (size_t)count);
        stream->owed += count < 0 ? 0 : (size_t)count;
    }
    if (stream->owed >= FRAME_CHUNK) {
        uint32_t credit = (uint32_t)stream->owed;
        channel_put(mux->channel, FRAME_STREAM_CREDIT, VALUE_SLICE(stream->id), VALUE_SLICE(credit));
        stream->owed = 0;
    }
    if (stream->peer_ended && stream->unwritten.len == 0 && !stream->write_ended) {
        shutdown(stream->socket, SHUT_WR);
        stream->write_ended = true;
    }
}

static bool may_read(const struct mux *mux, const struct stream *stream)
{
    return !stream->read_ended && stream->credit > 0 && mux->channel->out.len < MUX_WINDOW_BYTES;
}

static bool read_stream(struct mux *mux, struct stream *stream)
{
    static uint8_t chunk[FRAME_CHUNK];
    ssize_t count = read(stream->socket, chunk, size_min(sizeof chunk, stream->credit));
    if (count > 0) {
        stream->credit -= (size_t)count;
        mux->last_active_ms = clock_ms();
        channel_put(mux->channel, FRAME_STREAM_DATA, VALUE_SLICE(stream->id), slice_at(chunk, (size_t)count));
    } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
        stream->read_ended = true;
        channel_put(mux->channel, FRAME_STREAM_END, VALUE_SLICE(stream->id), S(""));
    }
    return count > 0;
}

static struct stream *find_stream(const struct mux *mux, uint32_t id)
{
    for (size_t i = 0; i < stream_count(mux); i++)
        if (stream_at(mux, i)->id == id)
            return stream_at(mux, i);
    return NULL;
}

/* False if the peer has broken the protocol. A frame may cross the closing of its stream. */
static bool obey(struct mux *mux, struct frame *frame)
{
    uint32_t id, credit;
    uint16_t port;
    if (frame->kind == FRAME_STREAM_PASS) {
        if (mux->adopt && mux->channel->passed > 0)
            mux->adopt(mux->context, mux->channel->passed);
        mux->channel->passed = 0;
        return mux->adopt != NULL;
    }
    if (!frame_pull(frame, &id, sizeof id))
        return false;
    if (frame->kind == FRAME_STREAM_OPEN) {
        if (!mux->open || !frame_pull(frame, &port, sizeof port))
            return false;
        mux->open(mux->context, id, port);
        return true;
    }
    struct stream *stream = find_stream(mux, id);
    if (!stream)
        return true;
    if (frame->kind == FRAME_STREAM_DATA) {
        if (frame->body.len > MUX_WINDOW_BYTES - stream->unwritten.len)
            return false;
        need_ok(buf_put(&stream->unwritten, frame->body));
        mux->last_active_ms = clock_ms();
    } else if (frame->kind == FRAME_STREAM_CREDIT) {
        if (!frame_pull(frame, &credit, sizeof credit) || credit > MUX_WINDOW_BYTES - stream->credit)
            return false;
        stream->credit += credit;
    } else {
        stream->peer_ended = true;
        stream->read_ended |= frame->kind == FRAME_STREAM_RESET;
    }
    write_stream(mux, stream);
    return true;
}

bool mux_take(struct mux *mux, struct frame *frame)
{
    while (channel_take(mux->channel, frame)) {
        if (frame->kind < FRAME_STREAM_OPEN || frame->kind > FRAME_STREAM_RESET)
            return true;
        if (!obey(mux, frame)) {
            mux->channel->is_over = true;
            break;
        }
    }
    return false;
}

static void close_finished(struct mux *mux)
{
    for (size_t i = stream_count(mux); i-- > 0;) {
        struct stream *stream = stream_at(mux, i);
        if (!stream->read_ended || !stream->write_ended)
            continue;
        channel_put(mux->channel, FRAME_STREAM_RESET, VALUE_SLICE(stream->id), S(""));
        close(stream->socket);
        buf_free(&stream->unwritten);
        *stream = *stream_at(mux, stream_count(mux) - 1);
        buf_truncate(&mux->streams, mux->streams.len - sizeof *stream);
        mux->last_active_ms = clock_ms();
    }
}

/* A socket that has no more to read is still watched, for its peer's hang-up. */
static struct pollfd stream_wait(const struct mux *mux, const struct stream *stream)
{
    bool has_output = stream->unwritten.len > 0 && !stream->write_ended;
    short events = (short)((may_read(mux, stream) ? POLLIN : 0) | (has_output ? POLLOUT : 0));
    return (struct pollfd){ events || stream->read_ended ? stream->socket : -1, events };
}

static void attend_stream(struct mux *mux, struct stream *stream, int events)
{
    if (events & ~POLLOUT && may_read(mux, stream))
        read_stream(mux, stream);
    if (events & ~POLLIN)
        write_stream(mux, stream);
    stream->write_ended |= stream->read_ended && events & (POLLHUP | POLLERR);
}

static void accept_connection(struct mux *mux, const struct mux_listener *listener)
{
    int socket = -1;
    if (listener->port)
        socket = accept4(listener->socket, NULL, NULL, SOCK_CLOEXEC);
    else
        descriptors_receive(listener->socket, &(char){ 0 }, 1, &socket, 1);
    if (socket < 0)
        return;
    if (!listener->port && mux->passes_sockets && channel_pass(mux->channel, socket)) {
        close(socket);
        return;
    }
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    open_stream(mux, socket, listener->port);
}

void mux_poll(struct mux *mux, struct pollfd *waits, size_t count, int timeout_ms)
{
    close_finished(mux);
    size_t streams = stream_count(mux), listeners = streams < MUX_CONNECTIONS_MAX ? listener_count(mux) : 0;
    size_t total = 1 + count + streams + listeners;
    need_ok(buf_reserve(&mux->waits, total * sizeof *waits));
    struct pollfd *all = (struct pollfd *)mux->waits.ptr, *own = all + 1 + count;
    all[0] = (struct pollfd){ mux->channel->out.len ? mux->channel->descriptor : -1, POLLOUT };
    for (size_t i = 0; i < count; i++)
        all[1 + i] = (struct pollfd){ waits[i].fd, waits[i].events };
    for (size_t i = 0; i < streams; i++)
        own[i] = stream_wait(mux, stream_at(mux, i));
    for (size_t i = 0; i < listeners; i++)
        own[streams + i] = (struct pollfd){ listener_at(mux, i)->socket, POLLIN };
    poll(all, total, timeout_ms);
    memcpy(waits, all + 1, count * sizeof *waits);
    for (size_t i = 0; i < streams; i++) { /* each in turn is first, for when the channel has little room */
        size_t at = (i + mux->turn) % streams;
        attend_stream(mux, stream_at(mux, at), own[at].revents);
    }
    mux->turn++;
    for (size_t i = 0; i < listeners; i++)
        if (own[streams + i].revents)
            accept_connection(mux, listener_at(mux, i));
}

void mux_drain(struct mux *mux)
{
    for (size_t i = 0; i < stream_count(mux); i++)
        while (channel_flush(mux->channel) && may_read(mux, stream_at(mux, i)) &&
               read_stream(mux, stream_at(mux, i)))
            continue;
}

bool mux_has_sessions(const struct mux *mux)
{
    for (size_t i = 0; i < stream_count(mux); i++)
        if (stream_at(mux, i)->is_session)
            return true;
    return false;
}

void mux_close(struct mux *mux)
{
    for (size_t i = 0; i < stream_count(mux); i++) {
        close(stream_at(mux, i)->socket);
        buf_free(&stream_at(mux, i)->unwritten);
    }
    for (size_t i = 0; i < listener_count(mux); i++)
        close(listener_at(mux, i)->socket);
    buf_free(&mux->streams);
    buf_free(&mux->listeners);
    buf_free(&mux->waits);
}

#include "proxy/sandbox/common/channel.h"

#include "proxy/store/descriptor_passing.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

struct header {
    uint32_t kind, len;
};

void channel_open(struct channel *channel, int descriptor)
{
    *channel = (struct channel){ descriptor };
    need(fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0, "cannot set up the agent's channel");
}

void channel_close(struct channel *channel)
{
    if (channel->descriptor >= 0)
        close(channel->descriptor);
    buf_free(&channel->in);
    buf_free(&channel->out);
    *channel = (struct channel){ .descriptor = -1, .is_over = true };
}

void channel_put(struct channel *channel, enum frame_kind kind, slice head, slice rest)
{
    if (head.len + rest.len > FRAME_MAX)
        die("an argument or variable is longer than %zu KiB", FRAME_MAX / KIB);
    struct header header = { kind, (uint32_t)(head.len + rest.len) };
    need_ok(buf_put(&channel->out, VALUE_SLICE(header)));
    need_ok(buf_put(&channel->out, head));
    need_ok(buf_put(&channel->out, rest));
}

void channel_write(struct channel *channel)
{
    if (channel->out.len == 0)
        return;
    ssize_t count = write(channel->descriptor, channel->out.ptr, channel->out.len);
    if (count >= 0)
        buf_consume(&channel->out, (size_t)count);
    else if (errno != EAGAIN && errno != EINTR)
        buf_free(&channel->out); /* what the peer sent before it closed can still be read */
}

bool channel_pass(struct channel *channel, int socket)
{
    struct header header = { FRAME_STREAM_PASS };
    channel_write(channel);
    return channel->out.len == 0 && descriptors_send(channel->descriptor, VALUE_SLICE(header), &socket, 1);
}

void channel_read(struct channel *channel)
{
    need_ok(buf_reserve(&channel->in, FRAME_MAX));
    int passed = -1;
    ssize_t count = channel->takes_sockets ? descriptors_receive(channel->descriptor, buf_end(&channel->in),
                                                                 FRAME_MAX, &passed, 1)
                                           : read(channel->descriptor, buf_end(&channel->in), FRAME_MAX);
    if (passed >= 0)
        channel->passed = passed;
    if (count > 0)
        buf_commit(&channel->in, (size_t)count);
    else if (count == 0 || (errno != EAGAIN && errno != EINTR))
        channel->is_over = true;
}

bool channel_take(struct channel *channel, struct frame *frame)
{
    struct header header;
    if (channel->in.len < sizeof header)
        return false;
    memcpy(&header, channel->in.ptr, sizeof header);
    if (header.kind > FRAME_END || header.len > FRAME_MAX) {
        channel->is_over = true;
        return false;
    }
    if (channel->in.len - sizeof header < header.len)
        return false;
    *frame = (struct frame){ header.kind, slice_at(channel->in.ptr + sizeof header, header.len) };
    buf_consume(&channel->in, sizeof header + header.len);
    return true;
}

bool channel_flush(struct channel *channel)
{
    for (channel_write(channel); channel->out.len > 0; channel_write(channel))
        poll(&(struct pollfd){ channel->descriptor, POLLOUT }, 1, -1);
    return !channel->is_over;
}

bool channel_await(struct channel *channel, struct frame *frame)
{
    while (!channel_take(channel, frame)) {
        if (channel->is_over)
            return false;
        poll(&(struct pollfd){ channel->descriptor, POLLIN }, 1, -1);
        channel_read(channel);
    }
    return true;
}

bool frame_pull(struct frame *frame, void *value, size_t size)
{
    if (frame->body.len < size)
        return false;
    memcpy(value, frame->body.ptr, size);
    frame->body = slice_skip(frame->body, size);
    return true;
}

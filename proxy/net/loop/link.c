#include "proxy/net/loop/link.h"

#include "base/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define LONG_STREAK MIB
#define POLLS_TOLERATED                                                                                      \
    16 /* that report the same input; so many cost about as much as to stop and start polling */

static void on_poll(uv_poll_t *poll, int status, int events);

/* Always polls for urgent data, which is never used, so that libuv reports errors even when neither reading
 * nor writing is wanted. */
static void watch(struct link *link, bool input)
{
    int interest = UV_PRIORITIZED | (input ? UV_READABLE : 0) | (link->blocked ? UV_WRITABLE : 0);
    if (interest == link->interest || link->hung_up)
        return;
    link->interest = interest;
    uv_poll_start(&link->poll, interest, on_poll);
}

static void damage(struct link *link, int error)
{
    if (!link->damaged)
        link->error = error;
    link->ended = link->damaged = true;
}

static void set_low_water(struct link *link, int bytes)
{
    setsockopt(link->descriptor, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static void end_streak(struct link *link)
{
    if (link->streak >= LONG_STREAK)
        set_low_water(link, 1);
    link->streak = 0;
    deadline_cancel(&link->batch);
}

static void on_batch_due(struct deadline *deadline)
{
    end_streak(CONTAINER_OF(deadline, struct link, batch));
}

/* Waking for each TLS record costs more than relaying it. So a long one-way transfer sets SO_RCVLOWAT and is
 * read in batches. Only its last bytes are delayed, by WAIT_BATCH at most. */
static void note_read(struct link *link, ssize_t got)
{
    link->is_bulky = got >= (ssize_t)TLS_RECORD_PLAIN_MAX;
    if (!link->is_bulky) {
        end_streak(link);
        return;
    }
    if (link->streak < LONG_STREAK && (link->streak += (size_t)got) >= LONG_STREAK)
        set_low_water(link, (int)LINK_READ_SIZE);
    if (link->streak >= LONG_STREAK)
        deadline_set(link->scheduler, &link->batch, WAIT_BATCH);
}

static void finish_dial(struct link *link, bool hung_up)
{
    int error = 0;
    getsockopt(link->descriptor, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    if (error || hung_up)
        damage(link, error ? error : ECONNRESET);
    else
        link->is_connected = true;
}

static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct link *link = CONTAINER_OF(poll, struct link, poll);
    bool hung_up = status < 0 || (events & UV_PRIORITIZED);
    if (!link->is_connected)
        finish_dial(link, hung_up);
    if (hung_up) {
        uv_poll_stop(poll);
        link->hung_up = link->readable = true;
        link->was_reset = status < 0;
        link->blocked = false;
    } else {
        /* Stop polling for input only once the owner has left some unread: most links never pause. An owner
         * that is waiting for its task's time slice has not done so yet. */
        bool unread = (events & UV_READABLE) && link->readable;
        link->repeats = unread ? link->repeats + 1 : 0;
        unread &= !list_is_linked(&link->job->node) || link->repeats > POLLS_TOLERATED;
        link->readable |= (events & UV_READABLE) != 0;
        link->blocked &= !(events & UV_WRITABLE);
        watch(link, !unread && (link->interest & UV_READABLE));
    }
    scheduler_soon(link->scheduler, link->job);
}

static result adopt(struct scheduler *scheduler, int descriptor, struct job *job, bool connected,
                    struct link **out)
{
    struct link *link = NEW(struct link);
    if (!link || uv_poll_init(&scheduler->loop, &link->poll, descriptor) != 0) {
        memory_free(link);
        close(descriptor);
        errno = ENOMEM;
        return FAIL(ERR_MEMORY);
    }
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    link->scheduler = scheduler;
    link->descriptor = descriptor;
    link->job = job;
    link->batch.expire = on_batch_due;
    link->is_connected = connected;
    link->blocked = !connected;
    watch(link, true);
    *out = link;
    return OK;
}

result link_new(struct scheduler *scheduler, int descriptor, struct job *job, struct link **out)
{
    return adopt(scheduler, descriptor, job, true, out);
}

result link_dial(struct scheduler *scheduler, const struct endpoint *to, struct job *job, struct link **out)
{
    struct sockaddr_storage address;
    socklen_t size = endpoint_to_socket(to, &address);
    int descriptor = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return FAIL(ERR_SYSTEM);
    if (connect(descriptor, (struct sockaddr *)&address, size) != 0 && errno != EINPROGRESS) {
        int error = errno;
        close(descriptor);
        errno = error;
        return FAIL(ERR_SYSTEM);
    }
    return adopt(scheduler, descriptor, job, false, out);
}

static void on_closed(uv_handle_t *handle)
{
    memory_free(CONTAINER_OF(handle, struct link, poll));
}

/* Queues `bytes` for the socket, wrapped in the outermost `depth` layers. */
static result seal(struct link *link, size_t depth, slice bytes)
{
    if (bytes.len == 0 || depth == 0)
        return buf_put(&link->wire, bytes);
    if (depth == 1)
        return tls_write(link->layers[0], bytes, &link->wire);
    CLEANUP(buf_free) struct buf records = { 0 };
    TRY(tls_write(link->layers[1], bytes, &records));
    return tls_write(link->layers[0], buf_slice(&records), &link->wire);
}

static result seal_close_notify(struct link *link)
{
    for (size_t depth = link->layer_count; depth-- > 0 && !link->omits_close_notify;) {
        CLEANUP(buf_free) struct buf alert = { 0 };
        if (!failed(tls_close(link->layers[depth], &alert)))
            TRY(seal(link, depth, buf_slice(&alert)));
    }
    return OK;
}

/* RFC 9112, 9.8. Best effort: the link is closing, so a short write is not retried. */
static void send_close_notify(struct link *link)
{
    if (!failed(seal_close_notify(link)) && link->wire.len > 0)
        (void)send(link->descriptor, link->wire.ptr, link->wire.len, MSG_NOSIGNAL);
}

void link_close(struct link *link, bool cut)
{
    if (!link)
        return;
    deadline_cancel(&link->batch);
    uv_close((uv_handle_t *)&link->poll, on_closed);
    if (cut || link->cannot_send || !link_is_flushed(link))
        setsockopt(link->descriptor, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
    else if (!link->damaged)
        send_close_notify(link);
    close(link->descriptor);
    for (size_t i = 0; i < link->layer_count; i++)
        tls_free(link->layers[i]);
    buf_free(&link->in);
    buf_free(&link->out);
    buf_free(&link->wire);
}

/* A failed send() clears the socket's error, so the next recv() would report a clean end. The error is kept
 * here for link_receive(). */
static void stop_sending(struct link *link, int error)
{
    link->cannot_send = true;
    link->blocked = false;
    buf_free(&link->wire);
    if (error == ENOMEM)
        damage(link, error);
    else if (error != EPIPE && !link->damaged) /* EPIPE follows a clean close by the peer */
        link->error = error;
    scheduler_soon(link->scheduler, link->job);
}

static void seal_output(struct link *link)
{
    if (link->layer_count == 0 && link->wire.len == 0 && !link->cannot_send) {
        buf_free(&link->wire);
        link->wire = link->out;
        link->out = (struct buf){ 0 };
        return;
    }
    if (!link->cannot_send && failed(seal(link, link->layer_count, buf_slice(&link->out))))
        stop_sending(link, ENOMEM);
    buf_free(&link->out);
}

static void open_layer(struct link *link, size_t depth, slice records, struct buf *plain)
{
    struct tls *tls = link->layers[depth];
    CLEANUP(buf_free) struct buf reply = { 0 };
    if (failed(tls_read(tls, records, plain, &reply)) && !link->damaged) {
        link->failed_layer = tls;
        damage(link, EPROTO);
    }
    link->ended |= tls_peer_closed(tls);
    if (!link->cannot_send && failed(seal(link, depth, buf_slice(&reply))))
        stop_sending(link, ENOMEM);
}

static void take_input(struct link *link, slice bytes)
{
    CLEANUP(buf_free) struct buf inner = { 0 };
    if (link->layer_count == 2) {
        open_layer(link, 0, bytes, &inner);
        bytes = buf_slice(&inner);
    }
    if (link->layer_count > 0)
        open_layer(link, link->layer_count - 1, bytes, &link->in);
    else if (failed(buf_put(&link->in, bytes)))
        damage(link, ENOMEM);
}

/* TLS replies to some records by itself. Stop reading from a peer that never reads, or those replies would
 * grow without limit. */
static bool is_clogged(const struct link *link)
{
    return link->wire.len > 8 * LINK_READ_SIZE;
}

void link_look_again(struct link *link)
{
    link->readable = true;
}

bool link_receive(struct link *link)
{
    if (!link->readable || link->ended || is_clogged(link))
        return false;
    static _Thread_local uint8_t scratch[LINK_READ_SIZE];
    bool is_direct =
        link->is_bulky && link->layer_count == 0 && !failed(buf_reserve(&link->in, sizeof scratch));
    ssize_t got = recv(link->descriptor, is_direct ? buf_end(&link->in) : scratch, sizeof scratch, 0);
    int error = errno;
    note_read(link, got);
    errno = error;
    if (got > 0 && is_direct)
        buf_commit(&link->in, (size_t)got);
    else if (got > 0)
        take_input(link, slice_at(scratch, (size_t)got));
    else if (got == 0 && link->error)
        damage(link, link->error);
    else if (got == 0)
        link->ended = true;
    else if (errno != EAGAIN || link->hung_up)
        damage(link, errno);
    link->readable = false;
    watch(link, !link->ended);
    if (link->hung_up && !link->ended) {
        link->readable = true; /* polling has stopped, so schedule the next read */
        scheduler_later(link->scheduler, link->job);
    }
    return true;
}

/* Sends `wire` and then `more`, and queues what is left. */
static bool transmit(struct link *link, slice more)
{
    end_streak(link);
    struct iovec parts[] = { { link->wire.ptr, link->wire.len }, { (void *)more.ptr, more.len } };
    ssize_t sent = more.len > 0 ? sendmsg(link->descriptor,
                                          &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 }, MSG_NOSIGNAL)
                                : send(link->descriptor, link->wire.ptr, link->wire.len, MSG_NOSIGNAL);
    size_t taken = sent > 0 ? (size_t)sent : 0, queued = size_min(taken, link->wire.len);
    if (taken > 0 && is_clogged(link)) /* reading was paused, and no poll event will resume it */
        scheduler_soon(link->scheduler, link->job);
    buf_consume(&link->wire, queued);
    if (sent < 0 && errno != EAGAIN)
        stop_sending(link, errno);
    else if (failed(buf_put(&link->wire, slice_skip(more, taken - queued))))
        stop_sending(link, ENOMEM);
    else if (link->wire.len > 0 && link->hung_up)
        stop_sending(link, EPIPE);
    link->blocked = link->wire.len > 0;
    watch(link, link->interest & UV_READABLE);
    return taken > 0;
}

result link_write(struct link *link, slice bytes)
{
    if (bytes.len < TLS_RECORD_PLAIN_MAX)
        return buf_put(&link->out, bytes);
    seal_output(link);
    /* Records are sent while they are still in the processor's cache. */
    while (link->layer_count > 0 && bytes.len > 2 * LINK_READ_SIZE && !link->blocked && !link->cannot_send) {
        TRY(seal(link, link->layer_count, slice_take(bytes, LINK_READ_SIZE)));
        bytes = slice_skip(bytes, LINK_READ_SIZE);
        transmit(link, S(""));
    }
    if (link->cannot_send)
        return OK;
    if (link->layer_count > 0 || link->blocked)
        return seal(link, link->layer_count, bytes);
    transmit(link, bytes);
    return OK;
}

bool link_flush(struct link *link)
{
    if (link->out.ptr)
        seal_output(link);
    bool moved = link->wire.len > 0 && !link->blocked && transmit(link, S(""));
    if (link->wire.len == 0) {
        buf_free(&link->wire);
        if (link->wants_shutdown && !link->cannot_send)
            shutdown(link->descriptor, SHUT_WR);
        link->wants_shutdown = false;
    }
    if (link->in.len == 0)
        buf_free(&link->in);
    return moved;
}

void splice_pipe_close(struct splice_pipe *splice_pipe)
{
    if (splice_pipe->is_open) {
        close(splice_pipe->ends[0]);
        close(splice_pipe->ends[1]);
    }
    splice_pipe->is_open = false;
}

size_t link_splice_in(struct link *from, const struct link *to, struct splice_pipe *splice_pipe)
{
    if (!from->is_bulky || !from->readable || from->ended || from->hung_up || from->in.len > 0 ||
        from->layer_count + to->layer_count > 0 || !link_is_flushed(to) || to->cannot_send)
        return 0;
    if (!splice_pipe->is_open) {
        if (pipe2(splice_pipe->ends, O_NONBLOCK | O_CLOEXEC) != 0)
            return 0;
        splice_pipe->is_open = true;
        fcntl(splice_pipe->ends[0], F_SETPIPE_SZ, (int)(2 * LINK_READ_SIZE));
    }
    ssize_t got =
        splice(from->descriptor, NULL, splice_pipe->ends[1], NULL, 2 * LINK_READ_SIZE, SPLICE_F_NONBLOCK);
    if (got < 0 && (errno == ECONNRESET || errno == ETIMEDOUT || errno == EHOSTUNREACH))
        damage(from, errno);
    if (got <= 0)
        return 0;
    note_read(from, got);
    from->readable = false;
    watch(from, true);
    return (size_t)got;
}

void link_splice_out(struct link *to, struct splice_pipe *splice_pipe, size_t count)
{
    end_streak(to);
    ssize_t sent = splice(splice_pipe->ends[0], NULL, to->descriptor, NULL, count, SPLICE_F_NONBLOCK);
    size_t left = count - (sent > 0 ? (size_t)sent : 0);
    if (left == 0)
        return;
    int error = sent < 0 && errno != EAGAIN ? errno : 0;
    if (!error && !failed(buf_reserve(&to->wire, left)) &&
        read(splice_pipe->ends[0], buf_end(&to->wire), left) == (ssize_t)left) {
        buf_commit(&to->wire, left);
        to->blocked = !to->hung_up;
        watch(to, to->interest & UV_READABLE);
    } else {
        splice_pipe_close(splice_pipe);
        stop_sending(to, error ? error : ENOMEM);
    }
    scheduler_soon(to->scheduler, to->job);
}

static bool is_held_by_tls(const struct link *link)
{
    for (size_t i = 0; i < link->layer_count; i++)
        if (tls_is_holding_writes(link->layers[i]))
            return true;
    return false;
}

bool link_has_room(const struct link *link)
{
    return !link->blocked && link->out.len + link->wire.len < 2 * LINK_READ_SIZE && !is_held_by_tls(link);
}

bool link_ask_room(struct link *link)
{
    bool has_room = link_has_room(link);
    link->was_full |= !has_room;
    return has_room;
}

bool link_regained_room(struct link *link)
{
    if (!link->was_full || !link_has_room(link))
        return false;
    link->was_full = false;
    return true;
}

bool link_is_flushed(const struct link *link)
{
    return link->out.len == 0 && link->wire.len == 0 && !is_held_by_tls(link);
}

bool link_is_acknowledged(const struct link *link)
{
    int unacknowledged = 0; /* a FIN counts as one */
    return link_is_flushed(link) && !link->cannot_send && !link->was_reset &&
           ioctl(link->descriptor, TIOCOUTQ, &unacknowledged) == 0 && unacknowledged <= 1;
}

void link_shutdown(struct link *link)
{
    seal_output(link);
    if (!link->cannot_send && failed(seal_close_notify(link)))
        stop_sending(link, ENOMEM);
    link->wants_shutdown = true;
}

void link_watch_peer(struct link *link)
{
    if (link->in.len == 0)
        link_receive(link);
    if (!link->ended || link->is_probed)
        return;
    link->is_probed = true;
    int seconds = 5;
    setsockopt(link->descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
    setsockopt(link->descriptor, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
    setsockopt(link->descriptor, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
}

bool link_peer_has_closed(const struct link *link)
{
    struct tcp_info info = { 0 };
    getsockopt(link->descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof info });
    return link->ended || info.tcpi_state == TCP_CLOSE_WAIT;
}

void link_start_tls(struct link *link, struct tls *tls)
{
    INVARIANT(link->layer_count < COUNT_OF(link->layers));
    seal_output(link);
    link->layers[link->layer_count++] = tls;
    CLEANUP(buf_free) struct buf early = link->in;
    link->in = (struct buf){ 0 };
    if (early.len > 0)
        open_layer(link, link->layer_count - 1, buf_slice(&early), &link->in);
}

struct tls *link_tls(const struct link *link)
{
    return link->layer_count > 0 ? link->layers[link->layer_count - 1] : NULL;
}

const char *link_failure(const struct link *link)
{
    struct tls *tls = link->failed_layer ? link->failed_layer : link_tls(link);
    if (link->failed_layer || (tls && !tls_is_established(tls)))
        return tls_failure(tls);
    return link->error ? strerrordesc_np(link->error) : "the connection was closed";
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, struct sockaddr_storage *out)
{
    *out = (struct sockaddr_storage){ .ss_family = endpoint->address.family == 4 ? AF_INET : AF_INET6 };
    if (out->ss_family == AF_INET) {
        struct sockaddr_in *four = (struct sockaddr_in *)out;
        four->sin_port = htons(endpoint->port);
        memcpy(&four->sin_addr, endpoint->address.bytes, 4);
        return sizeof *four;
    }
    struct sockaddr_in6 *six = (struct sockaddr_in6 *)out;
    six->sin6_port = htons(endpoint->port);
    memcpy(&six->sin6_addr, endpoint->address.bytes, 16);
    return sizeof *six;
}

struct endpoint endpoint_from_socket(const struct sockaddr_storage *address)
{
    struct endpoint endpoint = { .address.family = 4 };
    if (address->ss_family == AF_INET) {
        const struct sockaddr_in *four = (const struct sockaddr_in *)address;
        endpoint.port = ntohs(four->sin_port);
        memcpy(endpoint.address.bytes, &four->sin_addr, 4);
        return endpoint;
    }
    const struct sockaddr_in6 *six = (const struct sockaddr_in6 *)address;
    bool mapped = IN6_IS_ADDR_V4MAPPED(&six->sin6_addr);
    endpoint.port = ntohs(six->sin6_port);
    endpoint.address.family = mapped ? 4 : 6;
    memcpy(endpoint.address.bytes, six->sin6_addr.s6_addr + (mapped ? 12 : 0), mapped ? 4 : 16);
    return endpoint;
}

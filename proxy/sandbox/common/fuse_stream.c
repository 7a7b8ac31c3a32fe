#include "proxy/sandbox/common/fuse_stream.h"

#include "proxy/sandbox/common/import_cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mount.h>
#include <unistd.h>

static struct {
    int device, stream;
    bool reports_closes;
    struct import_cache cache; /* if it has a clock */
    pthread_mutex_t lock;      /* for the cache */
} relay = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Requests and answers both begin with their own length. */
slice fuse_message_read(int stream, struct buf *in)
{
    for (;;) {
        uint32_t len = FUSE_MESSAGE_BYTES;
        if (in->len >= sizeof len)
            memcpy(&len, in->ptr, sizeof len);
        if (len <= sizeof len || len > FUSE_MESSAGE_BYTES)
            return S("");
        if (in->len >= len) {
            slice message = slice_at(in->ptr, len);
            buf_consume(in, len);
            return message;
        }
        size_t room = FUSE_MESSAGE_BYTES - in->len;
        need_ok(buf_reserve(in, room));
        ssize_t count = TEMP_FAILURE_RETRY(read(stream, buf_end(in), room));
        if (count <= 0)
            return S("");
        buf_commit(in, (size_t)count);
    }
}

void fuse_message_put(struct buf *out, uint64_t unique, int error, slice body)
{
    struct fuse_out_header head = { (uint32_t)(sizeof head + body.len), error, unique };
    need_ok(buf_put(out, VALUE_SLICE(head)));
    need_ok(buf_put(out, body));
}

bool fuse_has_answer(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT &&
           opcode != FUSE_RELEASE;
}

void fuse_notice_put(struct buf *out, uint64_t node)
{
    struct fuse_notify_inval_inode_out notice = { node, .off = -1 };
    fuse_message_put(out, 0, FUSE_NOTIFY_INVAL_INODE, VALUE_SLICE(notice));
}

size_t fuse_entry_size(slice name)
{
    return FUSE_NAME_OFFSET_DIRENTPLUS + FUSE_DIRENT_ALIGN(name.len);
}

void fuse_entry_put(struct buf *out, const struct fuse_entry_out *entry, uint64_t next, slice name)
{
    static const uint8_t padding[sizeof(uint64_t)];
    struct fuse_dirent head = { entry->attr.ino, next, (uint32_t)name.len, IFTODT(entry->attr.mode) };
    need_ok(buf_put(out, VALUE_SLICE(*entry)));
    need_ok(buf_put(out, VALUE_SLICE(head)));
    need_ok(buf_put(out, name));
    need_ok(buf_put(out, slice_at(padding, FUSE_DIRENT_ALIGN(name.len) - name.len)));
}

struct fuse_attr fuse_attributes(const struct stat *status, uint64_t inode)
{
    return (struct fuse_attr){
        .ino = inode,
        .size = (uint64_t)status->st_size,
        .blocks = (uint64_t)status->st_blocks,
        .atime = (uint64_t)status->st_mtim.tv_sec,
        .mtime = (uint64_t)status->st_mtim.tv_sec,
        .ctime = (uint64_t)status->st_ctim.tv_sec,
        .mtimensec = (uint32_t)status->st_mtim.tv_nsec,
        .ctimensec = (uint32_t)status->st_ctim.tv_nsec,
        .mode = status->st_mode & (S_IFMT | ACCESSPERMS),
        .nlink = 1,
        .uid = GUEST_USER,
        .gid = GUEST_USER,
    };
}

int fuse_mount(const char *path, mode_t type, bool is_writable)
{
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    need(device >= 0 &&
             mount("bailiff", path, "fuse", MS_NOSUID | MS_NODEV | (is_writable ? 0 : MS_RDONLY),
                   process_format("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,max_read=%zu", device,
                                  type, SERVED_READ_BYTES)) == 0,
         "cannot mount %s through FUSE", path);
    return device;
}

static void answer_kernel(slice answer)
{
    need(write(relay.device, answer.ptr, answer.len) > 0 ||
             errno == ENOENT, /* nobody waits for it any more */
         "cannot take the file server's answer");
}

/* Returns the request's opcode. */
static uint32_t take_request(uint8_t *request, size_t len, struct buf *unsent, struct buf *answer)
{
    struct fuse_in_header head;
    memcpy(&head, request, sizeof head);
    pthread_mutex_lock(&relay.lock);
    bool is_cached = relay.cache.clock && import_cache_ask(&relay.cache, request, len, answer);
    pthread_mutex_unlock(&relay.lock);
    if (!is_cached)
        need_ok(buf_put(unsent, slice_at(request, len)));
    if (head.opcode == FUSE_RELEASE)
        fuse_message_put(answer, head.unique, 0, S(""));
    return head.opcode;
}

static void *relay_requests(void *unused)
{
    static uint8_t request[FUSE_MESSAGE_BYTES];
    for (struct buf unsent = { 0 }, answer = { 0 };; buf_truncate(&answer, 0)) {
        ssize_t len = read(relay.device, request, sizeof request);
        need(len > 0 || errno != ENODEV, "cannot ask for a file");
        if (len <= 0)
            continue;
        uint32_t opcode = take_request(request, (size_t)len, &unsent, &answer);
        if (answer.len > 0)
            answer_kernel(buf_slice(&answer));
        if (opcode == FUSE_RELEASE && !relay.reports_closes && unsent.len < FRAME_CHUNK)
            continue;
        need(write_all(relay.stream, buf_slice(&unsent)), "cannot ask for a file");
        buf_truncate(&unsent, 0);
    }
    return unused;
}

static void *relay_answers(void *unused)
{
    struct buf in = { 0 };
    for (slice answer; (answer = fuse_message_read(relay.stream, &in)).len > 0;) {
        pthread_mutex_lock(&relay.lock);
        if (relay.cache.clock)
            import_cache_note(&relay.cache, answer);
        pthread_mutex_unlock(&relay.lock);
        answer_kernel(answer);
    }
    die("the task's files are no longer served");
    return unused;
}

void fuse_relay_start(int device, int stream)
{
    relay.device = device;
    relay.stream = stream;
    fcntl(stream, F_SETFL, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    need(pthread_create(&thread, NULL, relay_requests, NULL) == 0 &&
             pthread_create(&thread, NULL, relay_answers, NULL) == 0,
         "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void fuse_relay_fork(int device, int stream, uid_t user, gid_t group, struct import_clock *clock)
{
    if (process_fork() == 0) {
        descriptors_keep((int[]){ device, stream }, 2);
        process_become(user, group);
        relay.reports_closes = true; /* or the task could not run a program that was just written */
        relay.cache.clock = clock;
        fuse_relay_start(device, stream);
        for (;;)
            pause();
    }
    close(device);
    close(stream);
}

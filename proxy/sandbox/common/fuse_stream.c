#include "proxy/sandbox/common/fuse_stream.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mount.h>
#include <unistd.h>

static struct {
    int device, stream;
    _Atomic int64_t *answered_ms;
} relay;

static bool read_exactly(int stream, uint8_t *into, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(stream, into + done, len - done));
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

/* Requests and answers both begin with their own length. */
size_t fuse_message_read(int stream, uint8_t *message, size_t room)
{
    uint32_t len;
    if (!read_exactly(stream, message, sizeof len))
        return 0;
    memcpy(&len, message, sizeof len);
    return len > sizeof len && len <= room && read_exactly(stream, message + sizeof len, len - sizeof len)
               ? len
               : 0;
}

void fuse_message_put(struct buf *out, uint64_t unique, int error, slice body)
{
    struct fuse_out_header head = { (uint32_t)(sizeof head + body.len), error, unique };
    need_ok(buf_put(out, VALUE_SLICE(head)));
    need_ok(buf_put(out, body));
}

bool fuse_has_answer(uint32_t opcode)
{
    return opcode != FUSE_FORGET && opcode != FUSE_BATCH_FORGET && opcode != FUSE_INTERRUPT;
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

static void *relay_requests(void *unused)
{
    static uint8_t request[FUSE_MESSAGE_BYTES];
    for (;;) {
        ssize_t len = read(relay.device, request, sizeof request);
        need(len > 0 ? write_all(relay.stream, slice_at(request, (size_t)len)) : errno != ENODEV,
             "cannot ask for a file");
    }
    return unused;
}

static void *relay_answers(void *unused)
{
    static uint8_t answer[FUSE_MESSAGE_BYTES];
    for (size_t len; (len = fuse_message_read(relay.stream, answer, sizeof answer)) > 0;) {
        if (relay.answered_ms)
            *relay.answered_ms = clock_ms();
        need(write(relay.device, answer, len) > 0 || errno == ENOENT, /* nobody waits for it any more */
             "cannot take the file server's answer");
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

void fuse_relay_fork(int device, int stream, uid_t user, gid_t group, _Atomic int64_t *answered_ms)
{
    if (process_fork() == 0) {
        descriptors_keep((int[]){ device, stream }, 2);
        process_become(user, group);
        relay.answered_ms = answered_ms;
        fuse_relay_start(device, stream);
        for (;;)
            pause();
    }
    close(device);
    close(stream);
}

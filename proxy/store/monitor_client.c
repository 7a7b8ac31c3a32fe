#include "proxy/store/monitor_client.h"

#include "proxy/store/descriptor_passing.h"
#include "proxy/store/monitor_protocol.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

static int monitor = -1;
static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
static struct buf *reads;

void monitor_note_reads(struct buf *paths)
{
    reads = paths;
}

void monitor_connect(int socket)
{
    reads = NULL;
    monitor = socket;
}

bool monitor_has_ended(void)
{
    struct pollfd watched = { monitor };
    return poll(&watched, 1, 0) == 1 && (watched.revents & POLLHUP);
}

result monitor_send(int socket, void *message, size_t size, int descriptor)
{
    return descriptors_send(socket, slice_at(message, size), &descriptor, descriptor >= 0) ? OK
                                                                                           : FAIL(ERR_SYSTEM);
}

result monitor_receive(int socket, void *message, size_t size, int *descriptor)
{
    return descriptors_receive(socket, message, size, descriptor, 1) == (ssize_t)size ? OK : FAIL(ERR_SYSTEM);
}

static bool needs_monitor(int value)
{
    return value < 0 && monitor >= 0 && (errno == EACCES || errno == EPERM);
}

struct query {
    enum monitor_verb verb;
    const char *path, *second_path;
    uint32_t flags, mode;
    const int *descriptor;
    struct stat *status;
};

/* The kernel has already refused paths that are too long. If the monitor has exited, the original EACCES is
 * returned. */
static int ask(struct query query)
{
    struct monitor_request request = { .verb = query.verb, .flags = query.flags, .mode = query.mode };
    (void)snprintf(request.path, PATH_MAX, "%s", query.path);
    (void)snprintf(request.second_path, PATH_MAX, "%s", query.second_path ? query.second_path : "");
    struct monitor_reply reply = { 0 };
    int opened = -1;
    pthread_mutex_lock(&one_at_a_time);
    if (failed(monitor_send(monitor, &request, sizeof request, query.descriptor ? *query.descriptor : -1)) ||
        failed(monitor_receive(monitor, &reply, sizeof reply, &opened)))
        reply = (struct monitor_reply){ .value = -1, .error = EACCES };
    pthread_mutex_unlock(&one_at_a_time);
    if (query.status)
        *query.status = reply.status;
    /* A descriptor is lost in transit only at the descriptor limit. */
    errno = reply.value < 0 ? reply.error : EMFILE;
    return query.verb == MONITOR_OPEN ? opened : reply.value;
}

int monitor_open(const char *path, int flags, mode_t mode)
{
    if (reads && (flags & O_ACCMODE) == O_RDONLY &&
        failed(buf_put(reads, slice_at(path, strlen(path) + 1)))) {
        errno = ENOMEM;
        return -1;
    }
    int value = open(path, flags | O_CLOEXEC, mode);
    return needs_monitor(value)
               ? ask((struct query){ MONITOR_OPEN, path, .flags = (uint32_t)flags, .mode = mode })
               : value;
}

DIR *monitor_opendir(const char *path)
{
    int descriptor = monitor_open(path, O_RDONLY | O_DIRECTORY, 0);
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (descriptor >= 0 && !folder)
        close(descriptor);
    return folder;
}

int monitor_stat(const char *path, struct stat *status)
{
    int value = stat(path, status);
    return needs_monitor(value) ? ask((struct query){ MONITOR_STAT, path, .status = status }) : value;
}

int monitor_watch(int inotify, const char *path, uint32_t mask)
{
    int value = inotify_add_watch(inotify, path, mask);
    return needs_monitor(value)
               ? ask((struct query){ MONITOR_WATCH, path, .flags = mask, .descriptor = &inotify })
               : value;
}

int monitor_mkdir(const char *path, mode_t mode)
{
    int value = mkdir(path, mode);
    return needs_monitor(value) ? ask((struct query){ MONITOR_MKDIR, path, .mode = mode }) : value;
}

int monitor_rename(const char *from, const char *to)
{
    int value = rename(from, to);
    return needs_monitor(value) ? ask((struct query){ MONITOR_RENAME, from, to }) : value;
}

int monitor_link(const char *from, const char *to)
{
    int value = link(from, to);
    return needs_monitor(value) ? ask((struct query){ MONITOR_LINK, from, to }) : value;
}

int monitor_unlink(const char *path)
{
    int value = unlink(path);
    return needs_monitor(value) ? ask((struct query){ MONITOR_UNLINK, path }) : value;
}

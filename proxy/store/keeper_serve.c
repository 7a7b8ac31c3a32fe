/* The keeper's side. It takes the proxy for an attacker. */
#include "proxy/store/file.h"
#include "proxy/store/keeper_private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#define READ_FLAGS (O_DIRECTORY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
#define LOG_FLAGS (O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_CLOEXEC)
#define STATE_FLAGS (READ_FLAGS | LOG_FLAGS | O_RDWR | O_EXCL | O_TRUNC | O_TMPFILE)
#define MODE_BITS 0755

static int refuse(void)
{
    errno = EACCES;
    return -1;
}

const char *keeper_within_state(const struct keeper_rights *rights, const char *path)
{
    size_t len = strlen(rights->paths->state);
    while (len > 1 && rights->paths->state[len - 1] == '/')
        len--;
    if (strncmp(path, rights->paths->state, len) != 0 || (path[len] != '/' && path[len] != '\0'))
        return NULL;
    return path + len;
}

/* A name in a folder that was reached from the state folder through no link and no "..". */
struct spot {
    int folder; /* -1 on failure, with errno set */
    const char *name;
};

static void spot_close(struct spot *spot)
{
    int error = errno;
    descriptor_close(&spot->folder);
    errno = error;
}

/* Cuts `path` up. */
static struct spot find_spot(const struct keeper_rights *rights, char *path, bool will_write)
{
    char *rest = (char *)keeper_within_state(rights, path);
    if (!rest)
        return (struct spot){ refuse() };
    struct spot spot = { open(rights->paths->state, O_PATH | O_DIRECTORY | O_CLOEXEC), "." };
    for (const char *name; spot.folder >= 0 && (name = strsep(&rest, "/"));) {
        if (name[0] == '\0')
            continue;
        bool is_closed = strcmp(name, "..") == 0 || (will_write && strcmp(name, KEEPER_VOUCHERS) == 0);
        int inner = is_closed ? refuse() : openat(spot.folder, spot.name, O_PATH | O_DIRECTORY | O_NOFOLLOW);
        spot_close(&spot);
        spot = (struct spot){ inner, name };
    }
    return spot;
}

static int serve_open(struct keeper_rights *rights, struct keeper_request *request)
{
    int flags = (int)request->flags;
    bool only_reads = (flags & ~READ_FLAGS) == 0;
    if (rights->paths->log && strcmp(request->path, rights->paths->log) == 0 &&
        (only_reads || (flags & ~LOG_FLAGS) == 0))
        return keeper_open_plainly(rights, request->path, only_reads ? flags : LOG_FLAGS, 0640);
    char cut[PATH_MAX];
    CLEANUP(spot_close) struct spot spot =
        find_spot(rights, memcpy(cut, request->path, PATH_MAX), !only_reads);
    int opened = -1;
    if (spot.folder >= 0 && (flags & ~STATE_FLAGS) == 0)
        opened = openat(spot.folder, spot.name, flags | O_NOFOLLOW | O_NONBLOCK, request->mode & MODE_BITS);
    else if (spot.folder >= 0)
        return refuse();
    bool lies_elsewhere = opened < 0 && (errno == EACCES || errno == ELOOP || errno == ENOTDIR);
    return only_reads && lies_elsewhere ? keeper_open_granted(rights, request->path, flags) : opened;
}

static int serve_change(const struct keeper_rights *rights, struct keeper_request *request)
{
    CLEANUP(spot_close) struct spot from = find_spot(rights, request->path, request->verb != KEEPER_UNLINK);
    if (from.folder < 0)
        return -1;
    if (request->verb == KEEPER_UNLINK)
        return unlinkat(from.folder, from.name, 0);
    if (request->verb == KEEPER_MKDIR)
        return mkdirat(from.folder, from.name, request->mode & MODE_BITS);
    CLEANUP(spot_close) struct spot to = find_spot(rights, request->second_path, true);
    if (to.folder < 0)
        return -1;
    return request->verb == KEEPER_RENAME ? renameat(from.folder, from.name, to.folder, to.name)
                                          : linkat(from.folder, from.name, to.folder, to.name, 0);
}

static int serve(struct keeper_rights *rights, struct keeper_request *request, int inotify,
                 struct stat *status)
{
    request->path[PATH_MAX - 1] = request->second_path[PATH_MAX - 1] = '\0';
    switch (request->verb) {
    case KEEPER_OPEN:
        return serve_open(rights, request);
    case KEEPER_STAT: /* these two go anywhere, as a policy's links may: they show no content */
        return stat(request->path, status);
    case KEEPER_WATCH:
        return inotify_add_watch(inotify, request->path, request->flags);
    case KEEPER_MKDIR:
    case KEEPER_RENAME:
    case KEEPER_LINK:
    case KEEPER_UNLINK:
        return serve_change(rights, request);
    default:
        return refuse();
    }
}

void keeper_serve(struct keeper_rights *rights, int socket)
{
    for (;;) {
        struct keeper_request request;
        CLEANUP(descriptor_close) int inotify = -1;
        if (failed(keeper_receive(socket, &request, sizeof request, &inotify)))
            return;
        struct keeper_reply reply = { 0 };
        reply.value = serve(rights, &request, inotify, &reply.status);
        reply.error = errno;
        CLEANUP(descriptor_close) int opened = request.verb == KEEPER_OPEN ? reply.value : -1;
        if (failed(keeper_send(socket, &reply, sizeof reply, opened)))
            return;
    }
}

#include "proxy/sandbox/common/tree.h"

#include "proxy/sandbox/common/sparse.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LINKS_MAX = 40,
    REMOVAL_DEPTH = 32
};

bool path_within(const char *path, const char *folder)
{
    size_t len = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    return strncmp(path, folder, len) == 0 && (path[len] == '/' || path[len] == '\0');
}

bool path_within_any(const char *path, const struct strings *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_within(path, folders->items[i]))
            return true;
    return false;
}

const char *path_below(const char *path, const char *folder)
{
    const char *rest = path + strnlen(path, strlen(folder)); /* "" counts as within "/" */
    return *rest == '/' ? rest + 1 : rest;
}

bool path_is_plain(const char *path)
{
    slice rest = slice_of(path);
    if (rest.len == 0 || slice_ends(rest, S("/")))
        return false;
    while (rest.len > 0) {
        slice part = slice_split(&rest, '/');
        if (part.len == 0 || slice_equal(part, S(".")) || slice_equal(part, S("..")))
            return false;
    }
    return true;
}

void path_add_route(struct strings *route, const char *path)
{
    const char *reached = "";
    slice rest = slice_of(path);
    for (int links = 0; rest.len > 0 && links < LINKS_MAX;) {
        slice part = slice_split(&rest, '/');
        if (slice_equal(part, S("..")) && *reached)
            reached = process_format("%.*s", (int)(strrchr(reached, '/') - reached), reached);
        if (part.len == 0 || slice_equal(part, S(".")) || slice_equal(part, S("..")))
            continue;
        const char *next = process_format("%s/%.*s", reached, SLICE_ARGS(part));
        char target[PATH_MAX];
        ssize_t len = readlink(next, target, sizeof target);
        if (len <= 0) {
            reached = next;
            continue;
        }
        links++;
        strings_push(route, next);
        rest = slice_of(process_format("%.*s/%.*s", (int)len, target, SLICE_ARGS(rest)));
        if (target[0] == '/')
            reached = "";
    }
    if (*reached)
        strings_push(route, reached);
}

bool link_stays_within(const char *target, unsigned depth, const char *top)
{
    if (*target == '/' && !path_within(target, top))
        return false;
    if (*target == '/')
        depth = 0;
    for (slice rest = slice_of(target); rest.len > 0;) {
        slice part = slice_split(&rest, '/');
        if (slice_equal(part, S("..")) && depth-- == 0)
            return false;
        if (part.len > 0 && !slice_equal(part, S("..")) && !slice_equal(part, S(".")))
            depth = 0; /* a name may be a link itself, so ".." after it could lead anywhere */
    }
    return true;
}

int tree_open(int folder, const char *name)
{
    return openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int tree_resolve(int top, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                            .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS };
    return (int)syscall(SYS_openat2, top, *path ? path : ".", &how, sizeof how);
}

void tree_unlock(int folder, const char *name, mode_t mode)
{
    mode_t needed = S_ISDIR(mode) ? S_IRWXU : S_ISREG(mode) ? S_IRUSR : 0;
    if ((mode & needed) != needed && fchmodat(folder, name, (mode | needed) & ALLPERMS, 0) != 0)
        errno = EACCES;
}

bool tree_has(int folder, const char *name)
{
    struct stat status;
    return folder != -1 && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

bool tree_make_parents(int top, const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        if (mkdirat(top, process_format("%.*s", (int)(slash - path), path), 0755) != 0 && errno != EEXIST)
            return false;
    return true;
}

bool tree_read(int folder, const char *name, size_t limit, slice *content)
{
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    errno = EFBIG;
    int file = S_ISREG(status.st_mode) && (uint64_t)status.st_size <= limit
                   ? openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                   : -1;
    if (file < 0)
        return false;
    size_t size = (size_t)status.st_size, len = 0;
    uint8_t *bytes = process_alloc(size + 1, 1);
    ssize_t count = 0;
    while (len < size && (count = read(file, bytes + len, size - len)) > 0)
        len += (size_t)count;
    close(file);
    if (count >= 0)
        *content = slice_at(bytes, len);
    return count >= 0;
}

bool tree_write(int folder, const char *name, slice content)
{
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    bool is_written = file >= 0 && write_all(file, content);
    return file >= 0 && close(file) == 0 && is_written;
}

slice tree_read_link(int folder, const char *name)
{
    char target[PATH_MAX];
    ssize_t len = readlinkat(folder, name, target, sizeof target);
    return process_slice(slice_at(target, len < 0 ? 0 : (size_t)len));
}

const char *tree_draft_name(pid_t writer)
{
    return process_format(".bailiff-%d", writer);
}

/* A disk image or a database may be mostly holes, which would fill the disk if they were written out. */
static bool copy_content(int from, int to)
{
    struct stat status;
    if (fstat(from, &status) == 0 && status.st_size - status.st_blocks * S_BLKSIZE >= (off_t)MIB)
        return file_copy_sparse(from, to);
    ssize_t count = 1;
    while (count > 0)
        count = sendfile(to, from, NULL, 1 << 30);
    return count == 0;
}

bool tree_copy_file(int source, const struct stat *status, int folder, const char *name)
{
    const char *draft = tree_draft_name(getpid());
    int file = openat(folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return false;
    bool copied = copy_content(source, file) && fchmod(file, status->st_mode & ACCESSPERMS) == 0 &&
                  futimens(file, (struct timespec[]){ status->st_mtim, status->st_mtim }) == 0;
    if (close(file) == 0 && copied && renameat(folder, draft, folder, name) == 0)
        return true;
    int cause = errno;
    unlinkat(folder, draft, 0);
    errno = cause;
    return false;
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* The first `len` bytes of `path` are the folder's path. False if something in it could not be reached. */
static bool walk(int folder, char path[PATH_MAX], size_t len, unsigned depth,
                 const struct tree_visitor *visitor)
{
    struct dirent **names;
    int count = scandirat(folder, ".", &names, is_child, alphasort);
    if (count < 0)
        return false;
    bool whole = true;
    for (int i = 0; i < count; free(names[i++])) {
        struct tree_entry entry = { folder, names[i]->d_name, path, .depth = depth };
        size_t end = len + (size_t)snprintf(path + len, PATH_MAX - len, "%s%s", len ? "/" : "", entry.name);
        if (end >= PATH_MAX || depth >= TREE_DEPTH_MAX) {
            whole = false;
            continue;
        }
        if (fstatat(folder, entry.name, &entry.status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !visitor->visit(visitor->context, &entry) || !S_ISDIR(entry.status.st_mode))
            continue;
        int child = tree_open(folder, entry.name);
        if ((child < 0 || !walk(child, path, end, depth + 1, visitor)) && visitor->missed)
            visitor->missed(visitor->context, &entry);
        if (child >= 0)
            close(child);
        if (visitor->leave)
            visitor->leave(visitor->context, &entry);
    }
    free(names);
    path[len] = '\0';
    errno = ENAMETOOLONG;
    return whole;
}

void tree_walk(int top, const struct tree_visitor *visitor)
{
    char path[PATH_MAX] = "";
    walk(top, path, 0, 0, visitor);
}

bool tree_is_empty(int top)
{
    DIR *folder = fdopendir(tree_open(top, "."));
    need(folder, "cannot read a folder");
    const struct dirent *entry = readdir(folder);
    while (entry && !is_child(entry))
        entry = readdir(folder);
    closedir(folder);
    return entry == NULL;
}

/* Entries that lie too deep are moved up into `top` for the next pass, so that any depth needs few
 * descriptors. */
static bool remove_pass(int folder, const char *name, int top, unsigned depth, unsigned *moved)
{
    if (unlinkat(folder, name, 0) == 0 || errno == ENOENT)
        return true;
    if (errno != EISDIR)
        return false;
    tree_unlock(folder, name, S_IFDIR);
    if (depth == REMOVAL_DEPTH) {
        char spare[32];
        do
            snprintf(spare, sizeof spare, ".deep-%u", ++*moved);
        while (tree_has(top, spare));
        return renameat(folder, name, top, spare) == 0;
    }
    DIR *children = fdopendir(tree_open(folder, name));
    if (!children)
        return false;
    int own = dirfd(children);
    for (const struct dirent *child; (child = readdir(children));)
        if (is_child(child))
            remove_pass(own, child->d_name, depth == 0 ? own : top, depth + 1, moved);
    closedir(children);
    return unlinkat(folder, name, AT_REMOVEDIR) == 0;
}

bool tree_remove(int folder, const char *name)
{
    for (unsigned moved = 0, before = 0; !remove_pass(folder, name, -1, 0, &moved); before = moved)
        if (moved == before || moved > 1U << 24)
            return false;
    return true;
}

static bool give(void *context, const struct tree_entry *entry)
{
    const struct stat *owner = context;
    return fchownat(entry->folder, entry->name, owner->st_uid, owner->st_gid, AT_SYMLINK_NOFOLLOW) == 0;
}

void tree_give(int top, uid_t user, gid_t group)
{
    struct stat owner = { .st_uid = user, .st_gid = group };
    need(fchown(top, user, group) == 0, "cannot change a folder's owner");
    tree_walk(top, &(struct tree_visitor){ give, .context = &owner });
}

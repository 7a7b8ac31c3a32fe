/* Locks and change notifications stay within each sandbox. */
#include "proxy/sandbox/common/file_export.h"

#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/common/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statfs.h>
#include <unistd.h>

#define SAFELY (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

/* A handler appends the body of its answer to `body`, and returns 0 or an errno. */
struct request {
    struct file_export *server;
    struct export_nodes *nodes;
    struct export_node *node;
    union {
        struct fuse_forget_in forget;
        struct fuse_batch_forget_in batch;
        struct fuse_setattr_in setattr;
        struct fuse_access_in access;
        struct fuse_mkdir_in mkdir;
        struct fuse_rename2_in rename; /* starts as fuse_rename_in does */
        struct fuse_link_in link;
        struct fuse_create_in create; /* starts as fuse_open_in does */
        struct fuse_read_in read;
        struct fuse_write_in write;
    } in;
    slice rest; /* after `in` */
    struct buf body;
    bool has_changed; /* the client must forget the node's attributes */
};

static uint32_t cache_ns(const struct request *request)
{
    return (request->server->grant.has_cache ? EXPORT_BRIEF_CACHE_MS : EXPORT_CACHE_MS) * 1000 * 1000;
}

static int answer_with(struct request *request, slice body)
{
    need_ok(buf_put(&request->body, body));
    return 0;
}

static const char *take_text(struct request *request)
{
    const char *text = (const char *)request->rest.ptr;
    if (slice_find_byte(request->rest, '\0') == NOT_FOUND)
        return NULL;
    request->rest = slice_skip(request->rest, strlen(text) + 1);
    return text;
}

/* The entry of `folder`, which may be NULL, that the request names next. */
static struct export_place take_entry(struct request *request, const struct export_node *folder)
{
    const char *name = take_text(request);
    errno = EINVAL;
    if (!folder || !name || strchr(name, '/') || !path_is_plain(name))
        return (struct export_place){ -1, "" };
    return export_place_find(request->nodes, folder, name);
}

static bool is_exported(mode_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

static int stat_place(const struct export_place *place, struct stat *status)
{
    if (place->folder < 0 || fstatat(place->folder, place->name, status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno ? errno : EIO;
    return is_exported(status->st_mode) ? 0 : ENOENT;
}

/* An open file stays what it was, even if the task replaces it. */
static int stat_node(const struct request *request, struct stat *status)
{
    const struct export_node *node = request->node;
    if (node->opens > 0)
        return fstat(node->file, status) == 0 ? 0 : EIO;
    struct export_place place = export_place_find(request->nodes, node, NULL);
    int error = stat_place(&place, status);
    return error ? error : (status->st_mode & S_IFMT) == node->type ? 0 : ESTALE;
}

static bool is_replaced(const struct export_node *node, const struct stat *now)
{
    struct stat opened;
    return node->type != (now->st_mode & S_IFMT) ||
           (node->opens > 0 && (fstat(node->file, &opened) != 0 || opened.st_ino != now->st_ino ||
                                opened.st_dev != now->st_dev));
}

static struct fuse_attr attributes_of(const struct request *request, const struct stat *status)
{
    struct fuse_attr attributes = fuse_attributes(status, status->st_ino);
    attributes.nlink = (uint32_t)status->st_nlink;
    attributes.uid = request->server->grant.user;
    attributes.gid = request->server->grant.group;
    /* The client keeps a listing until the folder's time changes, which a second change within one tick of
     * the clock would not do. */
    if (S_ISDIR(status->st_mode) && time(NULL) <= status->st_mtime + 1)
        attributes.mtimensec = (uint32_t)(request->server->answers % 999999999);
    return attributes;
}

/* Counts a lookup of an entry of the request's node. */
static int look_up(const struct request *request, const struct export_place *place,
                   struct fuse_entry_out *entry)
{
    struct stat status;
    int error = stat_place(place, &status);
    if (error)
        return error;
    struct export_node *node = export_node_child(request->nodes, request->node->id, place->name);
    if (!node || is_replaced(node, &status)) {
        export_node_move(request->nodes, node, 0, "");
        node = export_node_add(request->nodes, request->node->id, place->name, status.st_mode & S_IFMT);
    }
    node->lookups++;
    node->reported = attributes_of(request, &status);
    *entry = (struct fuse_entry_out){ node->id, .entry_valid_nsec = cache_ns(request),
                                      .attr_valid_nsec = cache_ns(request), .attr = node->reported };
    return 0;
}

/* The entry's node then replaces the request's. */
static int answer_entry(struct request *request, const struct export_place *place)
{
    struct fuse_entry_out entry;
    int error = look_up(request, place, &entry);
    if (error)
        return error;
    request->node = export_node_find(request->nodes, entry.nodeid);
    return answer_with(request, VALUE_SLICE(entry));
}

static int answer_init(struct request *request)
{
    struct fuse_init_out init = {
        .major = FUSE_KERNEL_VERSION,
        .minor = 31,
        .max_readahead = SERVED_READ_BYTES,
        .flags = FUSE_ASYNC_READ | FUSE_AUTO_INVAL_DATA | FUSE_BIG_WRITES | FUSE_PARALLEL_DIROPS |
                 FUSE_DO_READDIRPLUS,
        .max_write = SERVED_READ_BYTES,
    };
    return answer_with(request, VALUE_SLICE(init));
}

static int answer_statfs(struct request *request)
{
    struct statfs own;
    if (fstatfs(request->nodes->top, &own) != 0)
        return errno;
    struct fuse_statfs_out status = { { own.f_blocks, own.f_bfree, own.f_bavail, own.f_files, own.f_ffree,
                                        (uint32_t)own.f_bsize, NAME_MAX, (uint32_t)own.f_frsize } };
    return answer_with(request, VALUE_SLICE(status));
}

static int answer_lookup(struct request *request)
{
    struct export_place place = take_entry(request, request->node);
    int error = answer_entry(request, &place);
    struct fuse_entry_out absent = { .entry_valid_nsec = cache_ns(request) };
    return error == ENOENT && place.folder >= 0 ? answer_with(request, VALUE_SLICE(absent)) : error;
}

static void forget(struct export_nodes *nodes, struct export_node *node, uint64_t count)
{
    if (!node || node->id == FUSE_ROOT_ID)
        return;
    if (count < node->lookups)
        node->lookups -= count;
    else
        export_node_remove(nodes, node);
}

static int answer_forget(struct request *request)
{
    forget(request->nodes, request->node, request->in.forget.nlookup);
    return 0;
}

static int answer_batch_forget(struct request *request)
{
    struct fuse_forget_one one;
    for (slice rest = request->rest; rest.len >= sizeof one; rest = slice_skip(rest, sizeof one)) {
        memcpy(&one, rest.ptr, sizeof one);
        forget(request->nodes, export_node_find(request->nodes, one.nodeid), one.nlookup);
    }
    return 0;
}

static int answer_getattr(struct request *request)
{
    struct stat status;
    int error = stat_node(request, &status);
    if (error)
        return error;
    request->node->reported = attributes_of(request, &status);
    struct fuse_attr_out out = { .attr_valid_nsec = cache_ns(request), .attr = request->node->reported };
    return answer_with(request, VALUE_SLICE(out));
}

static int answer_access(struct request *request)
{
    struct stat status;
    int error = stat_node(request, &status);
    return error ? error : request->in.access.mask & ~(status.st_mode >> 6) & S_IRWXO ? EACCES : 0;
}

static struct timespec time_to_set(uint32_t valid, uint32_t is_given, uint32_t is_now, uint64_t seconds,
                                   uint32_t nanoseconds)
{
    long special = valid & is_now ? UTIME_NOW : UTIME_OMIT;
    return (valid & (is_given | is_now)) == is_given ? (struct timespec){ (time_t)seconds, nanoseconds }
                                                     : (struct timespec){ 0, special };
}

static bool is_open_to_write(const struct export_node *node)
{
    return node->opens > 0 && (fcntl(node->file, F_GETFL) & O_ACCMODE) == O_RDWR;
}

static bool resize(const struct export_node *node, const struct export_place *place, off_t size)
{
    if (is_open_to_write(node))
        return ftruncate(node->file, size) == 0;
    int file = openat(place->folder, place->name, O_WRONLY | SAFELY);
    return file >= 0 && (ftruncate(file, size) | close(file)) == 0;
}

/* A change of owner is ignored. */
static int answer_setattr(struct request *request)
{
    const struct fuse_setattr_in *in = &request->in.setattr;
    const struct export_node *node = request->node;
    struct export_place place = export_place_find(request->nodes, node, NULL);
    if (place.folder < 0 && node->opens == 0)
        return errno;
    mode_t mode = in->mode & ACCESSPERMS;
    struct timespec times[] = {
        time_to_set(in->valid, FATTR_ATIME, FATTR_ATIME_NOW, in->atime, in->atimensec),
        time_to_set(in->valid, FATTR_MTIME, FATTR_MTIME_NOW, in->mtime, in->mtimensec),
    };
    if (in->valid & FATTR_MODE &&
        (node->opens ? fchmod(node->file, mode)
                     : fchmodat(place.folder, place.name, mode, AT_SYMLINK_NOFOLLOW)) != 0)
        return errno;
    if (in->valid & FATTR_SIZE && !resize(node, &place, (off_t)in->size))
        return errno;
    if (in->valid & (FATTR_ATIME | FATTR_MTIME) &&
        (node->opens ? futimens(node->file, times)
                     : utimensat(place.folder, place.name, times, AT_SYMLINK_NOFOLLOW)) != 0)
        return errno;
    return answer_getattr(request);
}

/* The client resolves a link in its own sandbox, where the task must not steer it. */
static int answer_readlink(struct request *request)
{
    char target[PATH_MAX + 1] = "";
    struct export_place place = export_place_find(request->nodes, request->node, NULL);
    if (place.folder < 0 || readlinkat(place.folder, place.name, target, PATH_MAX) < 0)
        return errno;
    const struct strings *folders = &request->server->link_folders;
    for (size_t i = 0; i < folders->count; i++)
        if (link_stays_within(target, place.depth, folders->items[i]))
            return answer_with(request, slice_of(target));
    return EACCES;
}

static int answer_symlink(struct request *request)
{
    struct export_place place = take_entry(request, request->node);
    if (place.folder < 0)
        return errno;
    const char *target = take_text(request);
    if (!target)
        return EINVAL;
    return symlinkat(target, place.folder, place.name) != 0 ? errno : answer_entry(request, &place);
}

static int answer_mkdir(struct request *request)
{
    struct export_place place = take_entry(request, request->node);
    if (place.folder < 0 || mkdirat(place.folder, place.name, request->in.mkdir.mode & ACCESSPERMS) != 0)
        return errno;
    return answer_entry(request, &place);
}

static int answer_mknod(struct request *request)
{
    (void)request;
    return EPERM;
}

static int answer_link(struct request *request)
{
    const struct export_node *old = export_node_find(request->nodes, request->in.link.oldnodeid);
    if (!old)
        return ESTALE;
    struct export_place from = export_place_find(request->nodes, old, NULL);
    if (from.folder < 0)
        return errno;
    struct export_place to = take_entry(request, request->node);
    if (to.folder < 0 || linkat(from.folder, from.name, to.folder, to.name, 0) != 0)
        return errno;
    return answer_entry(request, &to);
}

static int remove_entry(struct request *request, int flags)
{
    struct export_place place = take_entry(request, request->node);
    if (place.folder < 0 || unlinkat(place.folder, place.name, flags) != 0)
        return errno;
    export_node_move(request->nodes, export_node_child(request->nodes, request->node->id, place.name), 0, "");
    return 0;
}

static int answer_unlink(struct request *request)
{
    return remove_entry(request, 0);
}

static int answer_rmdir(struct request *request)
{
    return remove_entry(request, AT_REMOVEDIR);
}

static int answer_rename(struct request *request)
{
    const struct fuse_rename2_in *in = &request->in.rename;
    struct export_nodes *nodes = request->nodes;
    if (in->flags & ~(uint32_t)RENAME_NOREPLACE)
        return EINVAL;
    struct export_place from = take_entry(request, request->node);
    if (from.folder < 0)
        return errno;
    struct export_place to = take_entry(request, export_node_find(nodes, in->newdir));
    if (to.folder < 0 || renameat2(from.folder, from.name, to.folder, to.name, in->flags) != 0)
        return errno;
    struct export_node *moved = export_node_child(nodes, request->node->id, from.name);
    export_node_move(nodes, export_node_child(nodes, in->newdir, to.name), 0, "");
    export_node_move(nodes, moved, in->newdir, to.name);
    return 0;
}

/* All the client's handles on a node share one descriptor, the widest. */
static int answer_handle(struct request *request)
{
    request->node->opens++;
    struct fuse_open_out opened = { 0 };
    return answer_with(request, VALUE_SLICE(opened));
}

/* Takes `file`. */
static int answer_opened(struct request *request, int file)
{
    struct export_node *node = request->node;
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || is_replaced(node, &status)) {
        close(file);
        return ESTALE;
    }
    if (node->opens > 0)
        close(node->file);
    node->file = file;
    struct fuse_attr now = attributes_of(request, &status);
    request->has_changed = memcmp(&now, &node->reported, sizeof now) != 0;
    return answer_handle(request);
}

static int answer_open(struct request *request)
{
    bool writes = (request->in.create.flags & O_ACCMODE) != O_RDONLY;
    if (writes && !request->server->grant.is_writable)
        return EROFS;
    /* gVisor opens a new file a second time to write it, even if its mode forbids that. */
    if (writes ? is_open_to_write(request->node) : request->node->opens > 0)
        return answer_handle(request);
    struct export_place place = export_place_find(request->nodes, request->node, NULL);
    int file =
        place.folder < 0 ? -1 : openat(place.folder, place.name, (writes ? O_RDWR : O_RDONLY) | SAFELY);
    return file < 0 ? errno : answer_opened(request, file);
}

static int answer_create(struct request *request)
{
    const struct fuse_create_in *in = &request->in.create;
    struct export_place place = take_entry(request, request->node);
    int flags = O_RDWR | O_CREAT | SAFELY | (int)(in->flags & (O_EXCL | O_TRUNC));
    int file = place.folder < 0 ? -1 : openat(place.folder, place.name, flags, in->mode & ACCESSPERMS);
    if (file < 0)
        return errno;
    int error = answer_entry(request, &place);
    if (error)
        close(file);
    return error ? error : answer_opened(request, file);
}

static int answer_read(struct request *request)
{
    size_t size = size_min(request->in.read.size, SERVED_READ_BYTES);
    if (request->node->opens == 0)
        return EBADF;
    need_ok(buf_reserve(&request->body, size));
    ssize_t count = pread(request->node->file, buf_end(&request->body), size, (off_t)request->in.read.offset);
    if (count < 0)
        return errno;
    buf_commit(&request->body, (size_t)count);
    return 0;
}

/* The client does not know where a file ends if the task appends to it too. */
static int answer_write(struct request *request)
{
    const struct fuse_write_in *in = &request->in.write;
    int file = request->node->opens > 0 ? request->node->file : -1;
    bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
    if (appends && fcntl(file, F_SETFL, O_APPEND) != 0)
        return errno;
    ssize_t count = appends ? write(file, request->rest.ptr, request->rest.len)
                            : pwrite(file, request->rest.ptr, request->rest.len, (off_t)in->offset);
    int error = count < 0 ? errno : 0;
    if (appends)
        fcntl(file, F_SETFL, 0);
    struct fuse_write_out written = { (uint32_t)count };
    return error ? error : answer_with(request, VALUE_SLICE(written));
}

static int answer_release(struct request *request)
{
    if (request->node->opens > 0 && --request->node->opens == 0)
        close(request->node->file);
    return 0;
}

static int list_folder(int place, struct buf *listing)
{
    int opened = tree_open(place, ".");
    if (opened < 0)
        return errno;
    DIR *folder = fdopendir(opened);
    need(folder, "cannot list a folder");
    buf_truncate(listing, 0);
    for (const struct dirent *entry; (entry = readdir(folder));)
        need_ok(buf_put(listing, slice_at(entry->d_name, strlen(entry->d_name) + 1)));
    closedir(folder);
    return 0;
}

/* The listing is kept until it has been read, so that its offsets hold still. "." and ".." get no node, and
 * any inode number but 0, which would hide them. */
static int answer_readdirplus(struct request *request)
{
    const struct fuse_read_in *in = &request->in.read;
    struct buf *listing = &request->node->listing;
    struct export_place place = export_place_find(request->nodes, request->node, ".");
    if (place.folder < 0)
        return errno;
    int error = in->offset == 0 || listing->len == 0 ? list_folder(place.folder, listing) : 0;
    slice rest = slice_skip(buf_slice(listing), in->offset ? size_min(in->offset - 1, listing->len) : 0);
    if (in->offset > 0) /* normally the end of the name before */
        slice_split(&rest, '\0');
    while (!error && rest.len > 0) {
        slice name = slice_split(&rest, '\0');
        if (request->body.len + fuse_entry_size(name) > size_min(in->size, SERVED_READ_BYTES))
            break;
        place.name = (const char *)name.ptr;
        struct fuse_entry_out entry = { .attr = { request->node->reported.ino | 1, .mode = S_IFDIR } };
        if (!path_is_plain(place.name) || look_up(request, &place, &entry) == 0)
            fuse_entry_put(&request->body, &entry, listing->len - rest.len, name);
    }
    if (request->body.len == 0)
        buf_free(listing);
    return error;
}

/* The rest get ENOSYS, after which the client does without them. */
static const struct handler {
    int (*answer)(struct request *request);
    size_t in_size;
    bool writes;
} handlers[] = {
    [FUSE_INIT] = { answer_init },
    [FUSE_STATFS] = { answer_statfs },
    [FUSE_LOOKUP] = { answer_lookup },
    [FUSE_FORGET] = { answer_forget, sizeof(struct fuse_forget_in) },
    [FUSE_BATCH_FORGET] = { answer_batch_forget, sizeof(struct fuse_batch_forget_in) },
    [FUSE_GETATTR] = { answer_getattr },
    [FUSE_ACCESS] = { answer_access, sizeof(struct fuse_access_in) },
    [FUSE_READLINK] = { answer_readlink },
    [FUSE_OPEN] = { answer_open, sizeof(struct fuse_open_in) },
    [FUSE_READ] = { answer_read, sizeof(struct fuse_read_in) },
    [FUSE_RELEASE] = { answer_release },
    [FUSE_READDIRPLUS] = { answer_readdirplus, sizeof(struct fuse_read_in) },
    [FUSE_SETATTR] = { answer_setattr, sizeof(struct fuse_setattr_in), true },
    [FUSE_CREATE] = { answer_create, sizeof(struct fuse_create_in), true },
    [FUSE_WRITE] = { answer_write, sizeof(struct fuse_write_in), true },
    [FUSE_MKDIR] = { answer_mkdir, sizeof(struct fuse_mkdir_in), true },
    [FUSE_MKNOD] = { answer_mknod, 0, true },
    [FUSE_SYMLINK] = { answer_symlink, 0, true },
    [FUSE_LINK] = { answer_link, sizeof(struct fuse_link_in), true },
    [FUSE_UNLINK] = { answer_unlink, 0, true },
    [FUSE_RMDIR] = { answer_rmdir, 0, true },
    [FUSE_RENAME] = { answer_rename, sizeof(struct fuse_rename_in), true },
    [FUSE_RENAME2] = { answer_rename, sizeof(struct fuse_rename2_in), true },
};

static int dispatch(struct request *request, uint32_t opcode)
{
    if (opcode >= COUNT_OF(handlers) || !handlers[opcode].answer)
        return ENOSYS;
    const struct handler *handler = &handlers[opcode];
    if (!request->node)
        return ESTALE;
    if (handler->writes && !request->server->grant.is_writable)
        return EROFS;
    if (request->rest.len < handler->in_size)
        return EINVAL;
    memcpy(&request->in, request->rest.ptr, handler->in_size);
    request->rest = slice_skip(request->rest, handler->in_size);
    return handler->answer(request);
}

void file_export_answer(struct file_export *server, slice message, struct buf *out)
{
    struct fuse_in_header head;
    if (message.len < sizeof head)
        return;
    memcpy(&head, message.ptr, sizeof head);
    struct request request = { server, &server->nodes,
                               export_node_find(&server->nodes, head.nodeid ? head.nodeid : FUSE_ROOT_ID),
                               .rest = slice_skip(message, sizeof head) };
    memset(&request.in, 0, sizeof request.in);
    server->answers++;
    uint64_t epoch = server->grant.has_cache ? head.pid : (uint64_t)clock_ms() / EXPORT_CACHE_MS;
    if (epoch != server->epoch)
        export_nodes_expire(&server->nodes);
    server->epoch = epoch;
    int error = dispatch(&request, head.opcode);
    if (request.has_changed)
        fuse_notice_put(out, request.node->id);
    if (fuse_has_answer(head.opcode))
        fuse_message_put(out, head.unique, -error, error ? S("") : buf_slice(&request.body));
    buf_free(&request.body);
}

bool file_export_open(struct file_export *server, struct frame_export grant, slice paths)
{
    *server = (struct file_export){ grant };
    server->nodes.top = open(process_copy(slice_split(&paths, '\0')), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (server->nodes.top < 0)
        return false;
    struct export_node *root = export_node_add(&server->nodes, 0, process_copy(slice_split(&paths, '\0')), 0);
    while (paths.len > 0)
        strings_push(&server->link_folders, process_copy(slice_split(&paths, '\0')));
    struct stat status = { 0 };
    struct export_place place = export_place_find(&server->nodes, root, NULL);
    int error = stat_place(&place, &status);
    root->type = status.st_mode & S_IFMT;
    errno = error ? error : ELOOP;
    return !error && !S_ISLNK(root->type);
}

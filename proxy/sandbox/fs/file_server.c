/* A folder is listed once, when the guest first looks into it, and the guest caches all that it learns. So
 * the overlay that it mounts on top never sees an entry come or go. A file is checked again when opened. */
#include "proxy/sandbox/fs/file_server.h"

#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FOREVER ((uint64_t)1 << 31) /* seconds */

struct node {
    const char *name; /* first, for compare_names() */
    const char *path; /* within its share */
    const struct served_share *share;
    struct fuse_attr attributes; /* `ino` is the node's id */
    uint8_t sources;             /* a bit for each that it is read from: several only for a folder */
    bool is_listed;
    bool is_changing; /* the host has resized the file, so the guest does not cache its attributes */
    int file;         /* while `opens` is not 0 */
    uint64_t opens;
    struct node **children; /* by name */
    size_t child_count;
};

static struct node *node_find(const struct file_server *server, uint64_t id)
{
    size_t count = server->nodes.len / sizeof(struct node *);
    return id >= FUSE_ROOT_ID && id <= count ? ((struct node **)server->nodes.ptr)[id - FUSE_ROOT_ID] : NULL;
}

static struct node *node_add(struct file_server *server, struct node content)
{
    struct node *node = process_alloc(1, sizeof *node);
    *node = content;
    node->attributes.ino = FUSE_ROOT_ID + server->nodes.len / sizeof(struct node *);
    server->nodes.limit = SIZE_MAX / 2;
    need_ok(buf_put(&server->nodes, slice_at((const void *)&node, sizeof(struct node *))));
    return node;
}

static struct fuse_attr served_attributes(const struct stat *status, uint64_t id)
{
    struct fuse_attr attributes = fuse_attributes(status, id);
    attributes.mode |= S_ISDIR(status->st_mode) ? S_IRWXU : 0;
    return attributes;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int compare_names_then_sources(const void *a, const void *b)
{
    int order = compare_names(a, b);
    return order ? order : ((const struct node *)a)->sources - ((const struct node *)b)->sources;
}

struct listing {
    const struct node *folder;
    int source;
    struct buf found; /* struct node, from every source */
};

static bool note_entry(void *context, const struct tree_entry *entry)
{
    struct listing *listing = context;
    const struct node *folder = listing->folder;
    const struct served_share *share = folder->share;
    char host[2 * PATH_MAX];
    const char *path = process_format("%s%s%s", folder->path, *folder->path ? "/" : "", entry->name);
    snprintf(host, sizeof host, "%s/%s", share->folder, path);
    if (path_within_any(host, &share->absent) || (*share->only && strcmp(path, share->only) != 0))
        return false;
    struct node node = { path + strlen(path) - strlen(entry->name), path, share,
                         served_attributes(&entry->status, 0), (uint8_t)(1 << listing->source) };
    need_ok(buf_put(&listing->found, VALUE_SLICE(node)));
    return false;
}

static void list_sources(struct listing *listing)
{
    const struct node *folder = listing->folder;
    for (int source = 0; source <= SOURCE_HOST; source++) {
        if (!(folder->sources >> source & 1))
            continue;
        CLEANUP(descriptor_close) int opened =
            tree_resolve(folder->share->sources[source], folder->path, O_RDONLY | O_DIRECTORY);
        listing->source = source;
        tree_walk(opened, &(struct tree_visitor){ note_entry, .context = listing });
        if (source != SOURCE_HOST && folder_is_opaque(opened))
            return;
    }
}

/* The topmost entry of a name wins, and a folder merges with the folders directly beneath it. */
static void list_folder(struct file_server *server, struct node *folder)
{
    if (folder->is_listed || !S_ISDIR(folder->attributes.mode))
        return;
    folder->is_listed = true;
    struct listing listing = { folder, .found.limit = SIZE_MAX / 2 };
    list_sources(&listing);
    struct node *found = (struct node *)listing.found.ptr;
    size_t count = listing.found.len / sizeof *found;
    if (count > 0)
        qsort(found, count, sizeof *found, compare_names_then_sources);
    folder->children = (struct node **)process_alloc(count + 1, sizeof(struct node *));
    for (size_t first = 0, next; first < count; first = next) {
        mode_t mode = found[first].attributes.mode;
        bool merges = S_ISDIR(mode);
        for (next = first + 1; next < count && compare_names(&found[first], &found[next]) == 0; next++) {
            merges = merges && S_ISDIR(found[next].attributes.mode);
            found[first].sources |= merges ? found[next].sources : 0;
        }
        if (S_ISDIR(mode) || S_ISREG(mode) || S_ISLNK(mode))
            folder->children[folder->child_count++] = node_add(server, found[first]);
    }
    buf_free(&listing.found);
}

static void add_root(struct file_server *server)
{
    struct node folder = { .path = "",
                           .attributes = served_attributes(&(struct stat){ .st_mode = S_IFDIR }, 0) };
    struct node *root = node_add(server, folder);
    root->is_listed = true;
    root->children = (struct node **)process_alloc(PLAN_SHARES_MAX, sizeof(struct node *));
    for (unsigned i = 0; i < PLAN_SHARES_MAX; i++) {
        if (!(folder.share = server->shares[i]))
            continue;
        folder.name = process_format(SERVED_SHARE_NAME, i);
        folder.sources = 0;
        for (int source = 0; source <= SOURCE_HOST; source++)
            folder.sources |= (uint8_t)((folder.share->sources[source] >= 0) << source);
        root->children[root->child_count++] = node_add(server, folder);
    }
}

/* One request. A handler appends the body of its answer to `body`, and returns 0 or an errno. */
struct request {
    struct file_server *server;
    struct node *node;
    slice arguments;
    struct buf body;
    bool has_changed; /* the guest must forget the node's attributes */
};

static int answer_with(struct request *request, slice body)
{
    need_ok(buf_put(&request->body, body));
    return 0;
}

static struct fuse_entry_out entry_of(const struct node *node)
{
    struct fuse_entry_out entry = { .entry_valid = FOREVER, .attr_valid = FOREVER };
    if (node) { /* or else the guest caches the absence */
        entry.nodeid = node->attributes.ino;
        entry.attr = node->attributes;
        entry.attr_valid = node->is_changing ? 0 : FOREVER;
    }
    return entry;
}

static int answer_init(struct request *request)
{
    struct fuse_init_out init = {
        .major = FUSE_KERNEL_VERSION,
        .minor = 31,
        .max_readahead = SERVED_READ_BYTES,
        .flags = FUSE_ASYNC_READ | FUSE_AUTO_INVAL_DATA | FUSE_DO_READDIRPLUS | FUSE_PARALLEL_DIROPS |
                 FUSE_CACHE_SYMLINKS,
    };
    return answer_with(request, VALUE_SLICE(init));
}

static int answer_statfs(struct request *request)
{
    struct fuse_statfs_out status = { { .bsize = 4 * KIB, .namelen = NAME_MAX } };
    return answer_with(request, VALUE_SLICE(status));
}

static int open_source(const struct node *node, int flags)
{
    return tree_resolve(node->share->sources[__builtin_ctz(node->sources)], node->path, flags | O_NOFOLLOW);
}

static bool refresh_attributes(struct node *node, int file)
{
    struct stat status;
    bool is_file = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
    if (is_file)
        node->attributes = served_attributes(&status, node->attributes.ino);
    return is_file;
}

static int answer_getattr(struct request *request)
{
    struct node *node = request->node;
    if (node->is_changing) {
        CLEANUP(descriptor_close) int file = node->opens ? -1 : open_source(node, O_PATH);
        refresh_attributes(node, node->opens ? node->file : file);
    }
    struct fuse_attr_out status = { .attr_valid = node->is_changing ? 0 : FOREVER, .attr = node->attributes };
    return answer_with(request, VALUE_SLICE(status));
}

static int compare_with_child(const void *name, const void *child)
{
    return strcmp(name, (*(struct node *const *)child)->name);
}

static int answer_lookup(struct request *request)
{
    struct node *folder = request->node;
    slice name = request->arguments;
    if (!S_ISDIR(folder->attributes.mode) || name.len == 0 || name.ptr[name.len - 1] != '\0')
        return EINVAL;
    list_folder(request->server, folder);
    struct node *const *child =
        (struct node *const *)bsearch(name.ptr, (const void *)folder->children, folder->child_count,
                                      sizeof(struct node *), compare_with_child);
    struct fuse_entry_out entry = entry_of(child ? *child : NULL);
    return answer_with(request, VALUE_SLICE(entry));
}

static struct fuse_read_in range_of(const struct request *request)
{
    struct fuse_read_in range = { 0 };
    if (request->arguments.len >= sizeof range)
        memcpy(&range, request->arguments.ptr, sizeof range);
    range.size = (uint32_t)size_min(range.size, SERVED_READ_BYTES);
    return range;
}

/* Offsets 0 and 1 are "." and "..". */
static int answer_readdirplus(struct request *request)
{
    struct node *folder = request->node;
    struct fuse_read_in range = range_of(request);
    list_folder(request->server, folder);
    for (uint64_t at = range.offset; at < folder->child_count + 2; at++) {
        const struct node *child = at < 2 ? NULL : folder->children[at - 2];
        slice name = child ? slice_of(child->name) : slice_take(S(".."), at + 1);
        struct fuse_entry_out entry = entry_of(child);
        entry.attr = (child ? child : folder)->attributes;
        if (request->body.len + fuse_entry_size(name) > range.size)
            break;
        fuse_entry_put(&request->body, &entry, at + 1, name);
    }
    return 0;
}

static int answer_readlink(struct request *request)
{
    if (!S_ISLNK(request->node->attributes.mode))
        return EINVAL;
    char target[PATH_MAX];
    CLEANUP(descriptor_close) int link = open_source(request->node, O_PATH);
    ssize_t len = readlinkat(link, "", target, sizeof target - 1);
    return len < 0 ? ENOENT : answer_with(request, slice_at(target, (size_t)len));
}

/* An overlay notes a file's size before it opens the file to copy it up, and would cut or pad the copy to
 * that size. After ESTALE the guest's kernel starts the system call again. It does so only once, so from then
 * on it must ask for the size each time. */
static int check_version(struct request *request)
{
    struct node *node = request->node;
    struct fuse_attr before = node->attributes;
    if (!refresh_attributes(node, node->file))
        return ENOENT;
    request->has_changed = node->is_changing || memcmp(&before, &node->attributes, sizeof before) != 0;
    if (node->is_changing || before.size == node->attributes.size)
        return 0;
    node->is_changing = true;
    return ESTALE;
}

/* While the guest has a file open it keeps that version, even if the host replaces the file. */
static int answer_open(struct request *request)
{
    struct node *node = request->node;
    if (!S_ISREG(node->attributes.mode))
        return EINVAL;
    if (node->opens == 0 && (node->file = open_source(node, O_RDONLY | O_NONBLOCK)) < 0)
        return errno;
    int error = check_version(request);
    if (error && node->opens == 0)
        close(node->file);
    if (error)
        return error;
    node->opens++;
    struct fuse_open_out opened = { .open_flags = request->has_changed ? 0 : FOPEN_KEEP_CACHE };
    return answer_with(request, VALUE_SLICE(opened));
}

static int answer_read(struct request *request)
{
    struct fuse_read_in range = range_of(request);
    if (request->node->opens == 0)
        return EBADF;
    need_ok(buf_reserve(&request->body, range.size));
    ssize_t count = pread(request->node->file, buf_end(&request->body), range.size, (off_t)range.offset);
    if (count < 0)
        return errno;
    buf_commit(&request->body, (size_t)count);
    return 0;
}

static int answer_release(struct request *request)
{
    if (request->node->opens > 0 && --request->node->opens == 0)
        close(request->node->file);
    return 0;
}

/* An overlay asks for a file's flags before it copies the file up, and expects this error. */
static int answer_ioctl(struct request *request)
{
    (void)request;
    return ENOTTY;
}

/* The rest get ENOSYS, after which the guest does without them. */
static int (*const handlers[])(struct request *request) = {
    [FUSE_INIT] = answer_init,       [FUSE_STATFS] = answer_statfs,
    [FUSE_GETATTR] = answer_getattr, [FUSE_LOOKUP] = answer_lookup,
    [FUSE_OPEN] = answer_open,       [FUSE_READLINK] = answer_readlink,
    [FUSE_READ] = answer_read,       [FUSE_READDIRPLUS] = answer_readdirplus,
    [FUSE_RELEASE] = answer_release, [FUSE_IOCTL] = answer_ioctl,
};

void file_server_answer(struct file_server *server, slice message, struct buf *out)
{
    struct fuse_in_header head;
    if (message.len < sizeof head)
        return;
    memcpy(&head, message.ptr, sizeof head);
    if (server->nodes.len == 0)
        add_root(server);
    struct request request = { server,
                               node_find(server, head.opcode == FUSE_INIT ? FUSE_ROOT_ID : head.nodeid),
                               slice_skip(message, sizeof head) };
    bool is_known = head.opcode < COUNT_OF(handlers) && handlers[head.opcode];
    int error = !is_known ? ENOSYS : request.node ? handlers[head.opcode](&request) : ENOENT;
    if (request.has_changed)
        fuse_notice_put(out, head.nodeid);
    if (fuse_has_answer(head.opcode))
        fuse_message_put(out, head.unique, -error, buf_slice(&request.body));
    buf_free(&request.body);
}

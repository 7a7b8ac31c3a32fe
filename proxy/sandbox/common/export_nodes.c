#include "proxy/sandbox/common/export_nodes.h"

#include "base/memory.h"
#include "proxy/sandbox/common/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <unistd.h>

#include <linux/fuse.h>

static int compare_ids(const void *a, const void *b)
{
    const struct export_node *left = a, *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

static int compare_names(const void *a, const void *b)
{
    const struct export_node *left = a, *right = b;
    if (left->parent != right->parent)
        return left->parent > right->parent ? 1 : -1;
    return strcmp(left->name, right->name);
}

struct export_node *export_node_find(const struct export_nodes *nodes, uint64_t id)
{
    void *found = tfind(&(struct export_node){ id }, &nodes->by_id, compare_ids);
    return found ? *(struct export_node **)found : NULL;
}

struct export_node *export_node_child(const struct export_nodes *nodes, uint64_t parent, const char *name)
{
    void *found = tfind(&(struct export_node){ 0, parent, (char *)name }, &nodes->by_name, compare_names);
    return found ? *(struct export_node **)found : NULL;
}

void export_node_move(struct export_nodes *nodes, struct export_node *node, uint64_t parent, const char *name)
{
    if (!node)
        return;
    if (node->parent)
        tdelete(node, &nodes->by_name, compare_names);
    char *copy = memory_new(strlen(name) + 1);
    need(copy, "cannot name a file");
    memcpy(copy, name, strlen(name) + 1);
    memory_free(node->name);
    node->name = copy;
    node->parent = parent;
    need(!parent || tsearch(node, &nodes->by_name, compare_names), "cannot name a file");
}

struct export_node *export_node_add(struct export_nodes *nodes, uint64_t parent, const char *name,
                                    mode_t type)
{
    struct export_node *node = NEW(struct export_node);
    need(node, "cannot note a file");
    *node = (struct export_node){ ++nodes->last_id, .type = type, .listing.limit = SIZE_MAX / 2 };
    need(tsearch(node, &nodes->by_id, compare_ids), "cannot note a file");
    export_node_move(nodes, node, parent, name);
    return node;
}

void export_node_remove(struct export_nodes *nodes, struct export_node *node)
{
    if (node->parent)
        tdelete(node, &nodes->by_name, compare_names);
    tdelete(node, &nodes->by_id, compare_ids);
    if (node->opens > 0)
        close(node->file);
    buf_free(&node->listing);
    memory_free(node->name);
    memory_free(node);
}

static void forget_recent(struct export_nodes *nodes)
{
    if (nodes->recent_id)
        close(nodes->recent_folder);
    nodes->recent_id = 0;
}

void export_nodes_clear(struct export_nodes *nodes)
{
    forget_recent(nodes);
    for (; nodes->last_id > 0; nodes->last_id--) {
        struct export_node *node = export_node_find(nodes, nodes->last_id);
        if (node)
            export_node_remove(nodes, node);
    }
}

/* Older releases of gVisor lack openat2(). */
static int open_folder(int top, char *path)
{
    int folder = tree_resolve(top, path, O_PATH | O_DIRECTORY);
    if (folder >= 0 || errno != ENOSYS)
        return folder;
    folder = dup(top);
    for (char *part; folder >= 0 && (part = strsep(&path, "/")) && *part;) {
        int child = openat(folder, part, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), error = errno;
        close(folder);
        folder = child;
        errno = error;
    }
    return folder;
}

/* On gVisor, a walk costs more than the rest of a request. `id` is the folder's node, or 0. */
static int open_recent(struct export_nodes *nodes, uint64_t id, char *path)
{
    if (id == 0)
        return open_folder(nodes->top, path);
    if (id != nodes->recent_id || clock_ms() - nodes->recent_ms >= EXPORT_CACHE_MS) {
        forget_recent(nodes);
        nodes->recent_ms = clock_ms();
        nodes->recent_folder = open_folder(nodes->top, path);
        if (nodes->recent_folder < 0)
            return -1;
        nodes->recent_id = id;
    }
    return dup(nodes->recent_folder);
}

/* Writes the node's path so that it ends at `end`, and returns its start; or NULL, with errno. */
static char *write_path(const struct export_nodes *nodes, const struct export_node *node, const char *start,
                        char *end, unsigned *depth)
{
    for (; node; node = export_node_find(nodes, node->parent), ++*depth) {
        size_t len = strlen(node->name);
        errno = ENAMETOOLONG;
        if (len + 1 > (size_t)(end - start))
            return NULL;
        end = memcpy(end - len, node->name, len);
        if (node->id == FUSE_ROOT_ID)
            return end;
        *--end = '/';
    }
    errno = ESTALE;
    return NULL;
}

struct export_place export_place_open(struct export_nodes *nodes, const struct export_node *node,
                                      const char *entry)
{
    struct export_place place = { -1, entry ? entry : node->name };
    char text[PATH_MAX], *end = text + sizeof text - 1;
    *end = '\0';
    char *path = write_path(nodes, node, text, end, &place.depth);
    if (!path)
        return place;
    if (!entry) {
        const char *own = strrchr(node->name, '/');
        char *slash = strrchr(path, '/');
        place.name = own ? own + 1 : node->name;
        place.depth -= place.depth > 0;
        *(slash ? slash : path) = '\0';
    }
    place.folder = open_recent(nodes, entry ? node->id : node->parent, path);
    /* The client took a link or a file for a folder. ESTALE makes it look the path up again. */
    if (place.folder < 0 && (errno == ELOOP || errno == ENOTDIR))
        errno = ESTALE;
    return place;
}

void export_place_close(struct export_place *place)
{
    int error = errno;
    if (place->folder >= 0)
        close(place->folder);
    errno = error;
}

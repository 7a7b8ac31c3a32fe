#include "proxy/sandbox/common/export_nodes.h"

#include "base/memory.h"
#include "proxy/sandbox/common/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <unistd.h>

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

void export_nodes_expire(struct export_nodes *nodes)
{
    while (nodes->recent_count > 0)
        close(nodes->recent[--nodes->recent_count].descriptor);
}

void export_nodes_clear(struct export_nodes *nodes)
{
    export_nodes_expire(nodes);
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

static int put_first(struct export_nodes *nodes, size_t from, struct export_folder folder)
{
    memmove(nodes->recent + 1, nodes->recent, from * sizeof folder);
    nodes->recent[0] = folder;
    return folder.descriptor;
}

static int find_recent(struct export_nodes *nodes, uint64_t id)
{
    for (size_t i = 0; i < nodes->recent_count; i++)
        if (nodes->recent[i].id == id)
            return put_first(nodes, i, nodes->recent[i]);
    return -1;
}

/* `id` is the folder's node, or 0 for the folder that holds the root. */
static int open_recent(struct export_nodes *nodes, uint64_t id, char *path)
{
    int folder = find_recent(nodes, id);
    if (folder >= 0)
        return folder;
    const struct export_node *node = export_node_find(nodes, id);
    int parent = node && node->parent ? find_recent(nodes, node->parent) : -1;
    folder = parent >= 0 ? openat(parent, node->name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
                         : open_folder(nodes->top, path);
    if (folder < 0)
        return -1;
    if (nodes->recent_count == EXPORT_FOLDERS_KEPT)
        close(nodes->recent[--nodes->recent_count].descriptor);
    return put_first(nodes, nodes->recent_count++, (struct export_folder){ id, folder });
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

struct export_place export_place_find(struct export_nodes *nodes, const struct export_node *node,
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

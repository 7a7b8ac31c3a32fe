/* The nodes of an exported folder. A node is a name in a parent, and its path is resolved anew, following no
 * link. So it means what the task sees there now, and never leaves the export. */
#pragma once
#include "proxy/sandbox/common/process.h"

#include <linux/fuse.h>

/* How long the client's kernel may cache a name or attributes. See imports_expire(). */
#define EXPORT_CACHE_MS 100
#define EXPORT_BRIEF_CACHE_MS 20 /* where its relay has a cache too */

#define EXPORT_FOLDERS_KEPT 16

struct export_node {
    uint64_t id;
    uint64_t parent;  /* 0 for the root, and for a node that has lost its name */
    char *name;       /* the root's is its path from `top`, or "." */
    mode_t type;      /* S_IFREG, S_IFDIR or S_IFLNK */
    uint64_t lookups; /* that the client has not forgotten */
    uint64_t opens;
    int file; /* while `opens` is not 0 */
    struct fuse_attr reported;
    struct buf listing; /* names, each with its NUL */
};

struct export_nodes {
    int top;
    void *by_id, *by_name; /* for tsearch() */
    uint64_t last_id;

    /* Open folders, the latest first. On gVisor, a walk costs more than the rest of a request. */
    struct export_folder {
        uint64_t id;
        int descriptor;
    } recent[EXPORT_FOLDERS_KEPT];
    size_t recent_count;
};

/* The first node is the root. With a `parent`, the name must be free. */
struct export_node *export_node_add(struct export_nodes *nodes, uint64_t parent, const char *name,
                                    mode_t type);
void export_node_remove(struct export_nodes *nodes, struct export_node *node);
void export_nodes_clear(struct export_nodes *nodes);

/* Every path is resolved anew after this. */
void export_nodes_expire(struct export_nodes *nodes);

/* Both may return NULL. */
struct export_node *export_node_find(const struct export_nodes *nodes, uint64_t id);
struct export_node *export_node_child(const struct export_nodes *nodes, uint64_t parent, const char *name);

/* Gives a node a free name, or with a `parent` of 0 takes its name away. Accepts NULL. */
void export_node_move(struct export_nodes *nodes, struct export_node *node, uint64_t parent,
                      const char *name);

/* Where a node is now, or an entry in it. */
struct export_place {
    int folder; /* or -1, with errno. It stays open while another place is found */
    const char *name;
    unsigned depth; /* 0 directly in the root */
};

/* `entry` is NULL for the node itself. */
struct export_place export_place_find(struct export_nodes *nodes, const struct export_node *node,
                                      const char *entry);

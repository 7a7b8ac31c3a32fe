#include "proxy/sandbox/common/import_cache.h"

#include "base/memory.h"
#include "proxy/sandbox/common/export_nodes.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>

#define VALID_NS (EXPORT_BRIEF_CACHE_MS * 1000 * 1000)

/* An entry of a folder; or, with an empty name, a node. */
struct item {
    uint64_t node;
    const char *name;
    uint64_t writes; /* it is out of date unless the cache's count is the same */
    uint64_t child;  /* 0 if there is no such entry */
    struct fuse_attr attributes;
    bool is_open;            /* the export holds it open */
    uint64_t lookups, opens; /* a debt: answered here, so the export must not hear of their end */
};

static int compare_items(const void *a, const void *b)
{
    const struct item *left = a, *right = b;
    if (left->node != right->node)
        return left->node > right->node ? 1 : -1;
    return strcmp(left->name, right->name);
}

static struct item *item_find(void *const *tree, uint64_t node, const char *name)
{
    void *found = tfind(&(struct item){ node, name }, tree, compare_items);
    return found ? *(struct item **)found : NULL;
}

static struct item *item_get(void **tree, uint64_t node, const char *name)
{
    struct item *item = item_find(tree, node, name);
    if (item)
        return item;
    item = memory_new(sizeof *item + strlen(name) + 1);
    need(item, "cannot note a file");
    *item = (struct item){ node, memcpy(item + 1, name, strlen(name) + 1) };
    need(tsearch(item, tree, compare_items), "cannot note a file");
    return item;
}

static void empty(struct import_cache *cache)
{
    tdestroy(cache->known, memory_free);
    cache->known = NULL;
    cache->epoch++;
    cache->emptied_ms = clock_ms();
}

void import_cache_free(struct import_cache *cache)
{
    empty(cache);
    tdestroy(cache->debts, memory_free);
    cache->debts = NULL;
}

/* The launcher counts an input and then reads the time, so one of the two notices the other. */
static void keep_time(struct import_cache *cache)
{
    int64_t now = clock_ms();
    cache->clock->answered_ms = now;
    uint64_t inputs = cache->clock->inputs;
    if (inputs != cache->inputs || now - cache->emptied_ms >= IMPORT_CACHE_MS)
        empty(cache);
    cache->inputs = inputs;
}

static bool is_current(const struct import_cache *cache, const struct item *item)
{
    return item && item->writes == cache->writes;
}

/* A folder keeps its name through writes, though not its attributes. */
static bool find_entry(struct import_cache *cache, uint64_t folder, const char *name,
                       struct fuse_entry_out *out)
{
    const struct item *entry = *name ? item_find(&cache->known, folder, name) : NULL;
    *out = (struct fuse_entry_out){ .entry_valid_nsec = VALID_NS };
    if (!entry || !entry->child)
        return is_current(cache, entry);
    const struct item *node = item_find(&cache->known, entry->child, "");
    if (!node || !(is_current(cache, entry) || S_ISDIR(node->attributes.mode)))
        return false;
    out->nodeid = entry->child;
    out->attr = node->attributes;
    out->attr_valid_nsec = is_current(cache, node) ? VALID_NS : 0;
    item_get(&cache->debts, entry->child, "")->lookups++;
    return true;
}

static void drop_if_paid(struct import_cache *cache, struct item *debt)
{
    if (debt->lookups > 0 || debt->opens > 0)
        return;
    tdelete(debt, &cache->debts, compare_items);
    memory_free(debt);
}

/* `count` points into the request. */
static void forget(struct import_cache *cache, uint64_t node, uint8_t *count)
{
    uint64_t lookups;
    memcpy(&lookups, count, sizeof lookups);
    struct item *debt = item_find(&cache->debts, node, "");
    if (debt) {
        uint64_t paid = lookups < debt->lookups ? lookups : debt->lookups;
        debt->lookups -= paid;
        lookups -= paid;
        memcpy(count, &lookups, sizeof lookups);
        drop_if_paid(cache, debt);
    }
    if (lookups > 0)
        empty(cache);
}

static void forget_batch(struct import_cache *cache, uint8_t *body, size_t len)
{
    struct fuse_forget_one one;
    for (size_t at = sizeof(struct fuse_batch_forget_in); at + sizeof one <= len; at += sizeof one) {
        memcpy(&one, body + at, sizeof one);
        forget(cache, one.nodeid, body + at + offsetof(struct fuse_forget_one, nlookup));
    }
}

/* True if the export never heard that the handle was opened. */
static bool release(struct import_cache *cache, uint64_t id)
{
    struct item *debt = item_find(&cache->debts, id, ""), *node = item_find(&cache->known, id, "");
    if (debt && debt->opens > 0) {
        debt->opens--;
        drop_if_paid(cache, debt);
        return true;
    }
    if (node)
        node->is_open = false;
    return false;
}

static bool opens_to_read(slice body)
{
    struct fuse_open_in in = { O_RDWR };
    memcpy(&in, body.ptr, size_min(body.len, sizeof in));
    return (in.flags & O_ACCMODE) == O_RDONLY;
}

static bool reply(struct buf *out, const struct fuse_in_header *head, int error, slice body)
{
    fuse_message_put(out, head->unique, -error, body);
    return true;
}

static bool answer(struct import_cache *cache, const struct import_pending *request, slice body,
                   struct buf *out)
{
    const struct fuse_in_header *head = &request->head;
    const struct item *node = item_find(&cache->known, head->nodeid, "");
    struct fuse_entry_out entry;
    if (head->opcode == FUSE_LOOKUP && find_entry(cache, head->nodeid, request->name, &entry))
        return reply(out, head, 0, VALUE_SLICE(entry));
    if (head->opcode == FUSE_GETATTR && is_current(cache, node)) {
        struct fuse_attr_out status = { .attr_valid_nsec = VALID_NS, .attr = node->attributes };
        return reply(out, head, 0, VALUE_SLICE(status));
    }
    if (head->opcode == FUSE_OPEN && node && node->is_open && opens_to_read(body)) {
        struct fuse_open_out opened = { 0 };
        item_get(&cache->debts, head->nodeid, "")->opens++;
        return reply(out, head, 0, VALUE_SLICE(opened));
    }
    if (head->opcode == FUSE_IOCTL) /* as isatty() asks of each file */
        return reply(out, head, ENOTTY, S(""));
    return head->opcode == FUSE_RELEASE && release(cache, head->nodeid);
}

static void note_effect(struct import_cache *cache, const struct fuse_in_header *head, uint8_t *body,
                        size_t len)
{
    switch (head->opcode) {
    case FUSE_FORGET:
        if (len >= sizeof(struct fuse_forget_in))
            forget(cache, head->nodeid, body);
        break;
    case FUSE_BATCH_FORGET:
        forget_batch(cache, body, len);
        break;
    case FUSE_RENAME:
    case FUSE_RENAME2:
    case FUSE_RMDIR:
        empty(cache);
        break;
    case FUSE_LOOKUP:
    case FUSE_GETATTR:
    case FUSE_ACCESS:
    case FUSE_READLINK:
    case FUSE_OPEN:
    case FUSE_READ:
    case FUSE_RELEASE:
    case FUSE_READDIRPLUS:
    case FUSE_STATFS:
    case FUSE_INTERRUPT:
        break;
    default:
        cache->writes++;
    }
}

static struct import_pending *pending_for(struct import_cache *cache, uint64_t unique)
{
    return &cache->pending[unique / 2 % IMPORT_PENDING_MAX]; /* the kernel counts in twos */
}

bool import_cache_ask(struct import_cache *cache, uint8_t *request, size_t len, struct buf *out)
{
    struct import_pending asked = { 0 };
    if (len < sizeof asked.head)
        return false;
    memcpy(&asked.head, request, sizeof asked.head);
    slice body = slice_skip(slice_at(request, len), sizeof asked.head);
    if (asked.head.opcode == FUSE_LOOKUP && body.len <= sizeof asked.name && body.len > 0)
        memcpy(asked.name, body.ptr, body.len - 1);
    keep_time(cache);
    if (answer(cache, &asked, body, out))
        return true;
    note_effect(cache, &asked.head, request + sizeof asked.head, body.len);
    asked.head.pid = cache->epoch;
    asked.writes = cache->writes;
    memcpy(request, &asked.head, sizeof asked.head);
    if (fuse_has_answer(asked.head.opcode))
        *pending_for(cache, asked.head.unique) = asked;
    return false;
}

static void note_node(struct import_cache *cache, uint64_t id, const struct fuse_attr *attributes)
{
    struct item *node = item_get(&cache->known, id, "");
    node->writes = cache->writes;
    node->attributes = *attributes;
}

static void note_entry(struct import_cache *cache, uint64_t folder, const char *name,
                       const struct fuse_entry_out *found)
{
    if (!*name)
        return;
    struct item *entry = item_get(&cache->known, folder, name);
    entry->writes = cache->writes;
    entry->child = found->nodeid;
    if (found->nodeid)
        note_node(cache, found->nodeid, &found->attr);
}

static bool pull(slice *body, void *value, size_t size)
{
    if (body->len < size)
        return false;
    memcpy(value, body->ptr, size);
    *body = slice_skip(*body, size);
    return true;
}

static void note_listing(struct import_cache *cache, uint64_t folder, slice body)
{
    struct fuse_entry_out entry;
    struct fuse_dirent head;
    while (pull(&body, &entry, sizeof entry) && pull(&body, &head, sizeof head)) {
        char name[NAME_MAX + 1] = "";
        if (head.namelen > NAME_MAX || !pull(&body, name, FUSE_DIRENT_ALIGN(head.namelen)))
            return;
        name[head.namelen] = '\0';
        if (entry.nodeid)
            note_entry(cache, folder, name, &entry);
    }
}

static void note_answer(struct import_cache *cache, const struct import_pending *request, slice body)
{
    const struct fuse_in_header *head = &request->head;
    struct item *node = item_find(&cache->known, head->nodeid, "");
    struct fuse_entry_out entry;
    struct fuse_attr_out status;
    if (head->opcode == FUSE_LOOKUP && pull(&body, &entry, sizeof entry))
        note_entry(cache, head->nodeid, request->name, &entry);
    else if (head->opcode == FUSE_GETATTR && pull(&body, &status, sizeof status))
        note_node(cache, head->nodeid, &status.attr);
    else if (head->opcode == FUSE_READDIRPLUS)
        note_listing(cache, head->nodeid, body);
    else if (head->opcode == FUSE_OPEN && node)
        node->is_open = true;
}

/* A notice, or one of these errors, shows that the task has changed something that is kept here. */
void import_cache_note(struct import_cache *cache, slice message)
{
    struct fuse_out_header head;
    if (!pull(&message, &head, sizeof head))
        return;
    keep_time(cache);
    struct import_pending *request = pending_for(cache, head.unique);
    if (head.unique == 0 || head.error == -ESTALE || head.error == -ENOENT || head.error == -EEXIST)
        empty(cache);
    if (request->head.unique != head.unique)
        return;
    if (head.error == 0 && request->head.pid == cache->epoch && request->writes == cache->writes)
        note_answer(cache, request, message);
    request->head.unique = 0;
}

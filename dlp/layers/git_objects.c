#define OPENSSL_SUPPRESS_DEPRECATED /* SHA1_* allocates nothing, so it cannot fail */
#include "dlp/layers/git_objects.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "base/memory.h"
#include "dlp/layers/object_spool.h"

#include <openssl/sha.h>
#include <stdio.h>

enum {
    FIRST_ROOM = 64,
    KEY_WORDS = GIT_SHA256_BYTES / 4,
    MAX_INSTRUCTION = 128,
    MAX_SIZES_BYTES = 18, /* of the two sizes that a delta starts with */
    INSTRUCTION_BYTES = 4096,
    MISS_COST = 256, /* what a short copy's read of the spool counts as, in decoded bytes */
};

/* What a delta waits for: an object's id, or its offset in the pack. */
struct key {
    uint32_t words[KEY_WORDS];
};

/* Rows are linked by their number from 1, so that 0 is none. */
struct row {
    struct key base;
    uint64_t offset;   /* in the pack */
    uint64_t at, size; /* on the object spool: a delta's instructions, until it is built */
    uint32_t next;     /* in the ready list, or in a hash bucket of waiting deltas */
    uint32_t base_row;
    enum git_type type;
    bool is_revision; /* a delta that does not multiply its base */
};

struct git_objects {
    struct layer_resources resources;
    struct object_spool object_spool;
    uint64_t total; /* what counts toward the limit, once every delta so far is built */
    struct row *rows;
    uint32_t count, room, finished;
    uint32_t *buckets; /* `room` of them, of the deltas that wait */
    uint64_t seeds[KEY_WORDS];
    uint32_t queued; /* how many rows have entered the ready list or a bucket */
    uint32_t ready;
    uint64_t entries_end; /* on the object spool; built objects follow */
    bool has_id_deltas;
    uint64_t previewed; /* on the object spool */
    uint32_t previewed_rows;

    /* The current object. */
    enum {
        CHOOSING,
        HASHING,
        BUILDING,
        WRITING
    } phase;
    struct row *row;
    uint64_t done, built_at, built_size;
    uint64_t copy_at, copy_left;
    uint8_t instructions[INSTRUCTION_BYTES]; /* a window on a delta's instructions */
    slice unread;
    size_t id_len;
    SHA_CTX sha1;
    struct hasher sha256;
};

static const char *const type_names[] = {
    [GIT_COMMIT] = "commit", [GIT_TREE] = "tree", [GIT_BLOB] = "blob", [GIT_TAG] = "tag"
};

static result refuse_delta(struct problem *problem)
{
    return problem_set(problem, ERR_UNSCANNABLE, "a git pack has a damaged delta");
}

static size_t table_bytes(size_t room)
{
    return room * (sizeof(struct row) + sizeof(uint32_t));
}

result git_objects_new(const struct layer_resources *resources, struct git_objects **out)
{
    *out = NEW(struct git_objects);
    if (!*out)
        return FAIL(ERR_MEMORY);
    (*out)->resources = *resources;
    (*out)->object_spool.resources = &(*out)->resources;
    return OK;
}

void git_objects_free(struct git_objects *objects)
{
    if (!objects)
        return;
    object_spool_free(&objects->object_spool);
    quota_give(objects->resources.quota, table_bytes(objects->room));
    memory_free(objects->rows);
    memory_free(objects->buckets);
    explicit_bzero(objects->instructions, sizeof objects->instructions);
    memory_free(objects);
}

static result count_bytes(struct git_objects *self, uint64_t more, struct problem *problem)
{
    if (more > self->resources.decoded_limit - self->total)
        return problem_set(problem, ERR_UNSCANNABLE, "a git pack unpacks to more than limits.decoded_bytes");
    self->total += more;
    return OK;
}

static result spool_object(struct git_objects *self, slice bytes, struct problem *problem)
{
    result outcome = object_spool_append(&self->object_spool, bytes);
    if (outcome.code == ERR_MISSING)
        return problem_set(problem, ERR_UNSCANNABLE, "a git pack of this size is opened only in a body");
    return outcome;
}

result git_objects_append(struct git_objects *objects, slice bytes, struct problem *problem)
{
    TRY(count_bytes(objects, bytes.len, problem));
    return spool_object(objects, bytes, problem);
}

static bool take_byte(slice *bytes, uint8_t *byte)
{
    if (bytes->len == 0)
        return false;
    *byte = bytes->ptr[0];
    *bytes = slice_skip(*bytes, 1);
    return true;
}

static bool take_size(slice *bytes, uint64_t *size)
{
    *size = 0;
    uint8_t byte = 0;
    for (unsigned shift = 0; shift < 63 && take_byte(bytes, &byte); shift += 7) {
        *size |= (uint64_t)(byte & 0x7f) << shift;
        if (!(byte & 0x80))
            return true;
    }
    return false;
}

/* A delta says what it will build, so a pack that is too large is refused before any is built. */
static result count_delta(struct git_objects *self, struct row *row, struct problem *problem)
{
    uint8_t start[MAX_SIZES_BYTES];
    slice sizes = slice_at(start, size_min(sizeof start, row->size));
    uint64_t base_size = 0, size = 0;
    TRY(object_spool_read(&self->object_spool, row->at, start, sizes.len));
    if (!take_size(&sizes, &base_size) || !take_size(&sizes, &size))
        return refuse_delta(problem);
    row->is_revision = size / 2 <= base_size;
    return count_bytes(self, row->is_revision ? size / LAYER_REVISION_SHARE : size, problem);
}

static struct key offset_key(uint64_t offset)
{
    return (struct key){ { (uint32_t)offset, (uint32_t)(offset >> 32), [KEY_WORDS - 1] = UINT32_MAX } };
}

static result grow(struct git_objects *self)
{
    uint32_t room = self->room ? self->room * 2 : FIRST_ROOM;
    TRY(quota_take(self->resources.quota, table_bytes(room - self->room)));
    struct row *rows = memory_resize(self->rows, room * sizeof *rows);
    if (!rows) {
        quota_give(self->resources.quota, table_bytes(room - self->room));
        return FAIL(ERR_MEMORY);
    }
    self->rows = rows;
    self->room = room;
    return OK;
}

result git_objects_add(struct git_objects *objects, const struct git_entry *entry, struct problem *problem)
{
    if (objects->count == objects->room)
        TRY(grow(objects));
    struct row *row = &objects->rows[objects->count++];
    *row = (struct row){ .base = offset_key(entry->base_offset),
                         .offset = entry->offset,
                         .at = objects->object_spool.size - entry->size,
                         .size = entry->size,
                         .type = entry->type };
    objects->entries_end = objects->object_spool.size;
    objects->has_id_deltas |= entry->type == GIT_ID_DELTA;
    if (entry->type == GIT_ID_DELTA)
        memcpy(&row->base, entry->base_id, sizeof row->base);
    return entry->type >= GIT_OFFSET_DELTA ? count_delta(objects, row, problem) : OK;
}

result git_objects_preview(struct git_objects *objects, struct layer_step *step)
{
    const struct row *row =
        objects->previewed_rows < objects->count ? &objects->rows[objects->previewed_rows] : NULL;
    uint64_t end = row ? row->at + row->size : objects->object_spool.size;
    step->produced = size_min(step->room, end - objects->previewed);
    TRY(object_spool_read(&objects->object_spool, objects->previewed, step->out, step->produced));
    objects->previewed += step->produced;
    if (row && objects->previewed == end) {
        objects->previewed_rows++;
        step->status = LAYER_MEMBER;
    } else if (step->produced > 0) {
        step->status = LAYER_HAS_MORE;
    }
    return OK;
}

/* The sender chooses the keys, so the hash is seeded. */
static uint32_t *bucket_of(struct git_objects *self, const struct key *key)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < KEY_WORDS; i++)
        sum += self->seeds[i] * key->words[i];
    return &self->buckets[(sum >> 32) * self->room >> 32];
}

static void push(struct git_objects *self, uint32_t *list, uint32_t number)
{
    self->rows[number - 1].next = *list;
    *list = number;
}

/* Goes from last to first, so that the ready list is in the pack's order. */
static result queue_rows(struct git_objects *self, size_t most)
{
    if (!self->buckets) {
        self->buckets = memory_zeroed(self->room, sizeof *self->buckets);
        if (!self->buckets)
            return FAIL(ERR_MEMORY);
        random_fill(self->seeds, sizeof self->seeds);
    }
    for (; most > 0 && self->queued < self->count; most--) {
        uint32_t number = self->count - self->queued++;
        struct row *row = &self->rows[number - 1];
        push(self, row->type < GIT_OFFSET_DELTA ? &self->ready : bucket_of(self, &row->base), number);
    }
    return OK;
}

/* Moves to the ready list each delta whose base is the current object, under `key`. */
static void release_deltas(struct git_objects *self, struct key key)
{
    for (uint32_t *link = bucket_of(self, &key); *link;) {
        uint32_t number = *link;
        struct row *waiting = &self->rows[number - 1];
        if (memcmp(&waiting->base, &key, sizeof key) != 0) {
            link = &waiting->next;
            continue;
        }
        *link = waiting->next;
        waiting->base_row = (uint32_t)(self->row - self->rows) + 1;
        push(self, &self->ready, number);
    }
}

static void hash_more(struct git_objects *self, slice bytes)
{
    if (self->id_len == GIT_SHA1_BYTES)
        SHA1_Update(&self->sha1, bytes.ptr, bytes.len);
    else
        hasher_feed(&self->sha256, bytes);
}

static void hash_start(struct git_objects *self, uint64_t size)
{
    char header[32];
    int len =
        snprintf(header, sizeof header, "%s %llu", type_names[self->row->type], (unsigned long long)size);
    SHA1_Init(&self->sha1);
    hasher_start(&self->sha256);
    hash_more(self, slice_at(header, (size_t)len + 1));
}

/* Once its id is known, the object gets its member name and can serve as a base. */
static void name_object(struct git_objects *self, struct layer *layer, struct layer_step *step)
{
    struct digest id = { 0 };
    if (self->id_len == GIT_SHA1_BYTES)
        SHA1_Final(id.bytes, &self->sha1);
    else
        id = hasher_finish(&self->sha256);
    struct key key;
    memcpy(&key, id.bytes, sizeof key);
    if (self->has_id_deltas)
        release_deltas(self, key);
    release_deltas(self, offset_key(self->row->offset));

    char hex[9];
    hex_write(slice_take(digest_slice(&id), 4), hex);
    snprintf(layer->member, sizeof layer->member, "%s %.7s", type_names[self->row->type], hex);
    step->status = LAYER_MEMBER;
    self->phase = WRITING;
    self->done = 0;
}

/* Reads up to `room` more bytes of the current row from the object spool. */
static result read_spooled(struct git_objects *self, uint8_t *out, size_t room, size_t *len)
{
    *len = size_min(room, self->row->size - self->done);
    TRY(object_spool_read(&self->object_spool, self->row->at + self->done, out, *len));
    self->done += *len;
    return OK;
}

/* Ensures that the next instruction, if there is one, is whole in `unread`. */
static result refill(struct git_objects *self, struct layer_step *step)
{
    size_t kept = self->unread.len, len = 0;
    if (kept >= MAX_INSTRUCTION || self->done == self->row->size)
        return OK;
    if (kept > 0)
        memmove(self->instructions, self->unread.ptr, kept);
    TRY(read_spooled(self, self->instructions + kept, sizeof self->instructions - kept, &len));
    self->unread = slice_at(self->instructions, kept + len);
    step->unseen += len;
    return OK;
}

static result start_delta(struct git_objects *self, struct layer_step *step)
{
    const struct row *base = &self->rows[self->row->base_row - 1];
    uint64_t base_size = 0;
    self->unread = S("");
    TRY(refill(self, step));
    if (!take_size(&self->unread, &base_size) || !take_size(&self->unread, &self->built_size) ||
        base_size != base->size)
        return refuse_delta(step->problem);
    self->row->type = base->type;
    self->built_at = self->object_spool.size;
    self->phase = BUILDING;
    hash_start(self, self->built_size);
    return OK;
}

/* Each low bit of `code` says that one byte of the offset, or of the length, follows. */
static result start_copy(struct git_objects *self, uint8_t code, struct layer_step *step)
{
    const struct row *base = &self->rows[self->row->base_row - 1];
    uint64_t fields = 0;
    for (unsigned i = 0; i < 7; i++) {
        uint8_t byte = 0;
        if ((code >> i & 1) && !take_byte(&self->unread, &byte))
            return refuse_delta(step->problem);
        fields |= (uint64_t)byte << 8 * i;
    }
    uint64_t offset = fields & UINT32_MAX, len = fields >> 32 ? fields >> 32 : 0x10000;
    if (offset + len > base->size)
        return refuse_delta(step->problem);
    self->copy_at = base->at + offset;
    self->copy_left = len;
    return OK;
}

/* Carries out one instruction, or some of a long copy, at `step->out + *made`. */
static result apply_instruction(struct git_objects *self, struct layer_step *step, size_t *made)
{
    uint8_t code = 0;
    if (self->copy_left > 0) {
        size_t len = size_min(self->copy_left, step->room - *made);
        uint64_t misses = self->object_spool.misses;
        TRY(object_spool_read(&self->object_spool, self->copy_at, step->out + *made, len));
        if (self->object_spool.misses > misses && len < MISS_COST)
            step->unseen += MISS_COST - len;
        self->copy_at += len;
        self->copy_left -= len;
        *made += len;
        return OK;
    }
    if (take_byte(&self->unread, &code) && (code & 0x80))
        return start_copy(self, code, step);
    if (code == 0 || code > self->unread.len)
        return refuse_delta(step->problem);
    memcpy(step->out + *made, self->unread.ptr, code);
    self->unread = slice_skip(self->unread, code);
    *made += code;
    return OK;
}

/* Deltas are built depth first, so the bases that are still needed form a stack, with that of the next ready
 * delta on top. Dropping the rest keeps a chain of revisions in memory. */
static uint64_t needed_end(const struct git_objects *self)
{
    uint32_t number = self->ready ? self->rows[self->ready - 1].base_row : 0;
    const struct row *base = number ? &self->rows[number - 1] : NULL;
    return size_max(self->entries_end, base ? base->at + base->size : 0);
}

static result build(struct git_objects *self, struct layer *layer, struct layer_step *step)
{
    size_t made = 0;
    bool is_whole = false;
    while (!is_whole && made + step->unseen + MAX_INSTRUCTION <= step->room) {
        if (self->unread.len > 0 || self->copy_left > 0)
            TRY(apply_instruction(self, step, &made));
        TRY(refill(self, step));
        is_whole = self->unread.len == 0 && self->copy_left == 0;
    }
    hash_more(self, slice_at(step->out, made));
    TRY(spool_object(self, slice_at(step->out, made), step->problem));
    uint64_t built = self->object_spool.size - self->built_at;
    if (built > self->built_size || (is_whole && built < self->built_size))
        return refuse_delta(step->problem);
    if (is_whole) {
        self->row->at = object_spool_erase(&self->object_spool, needed_end(self), self->built_at);
        self->row->size = built;
        name_object(self, layer, step);
    }
    return OK;
}

static result choose(struct git_objects *self, struct layer_step *step)
{
    if (self->finished == self->count) {
        step->status = LAYER_DONE;
        return OK;
    }
    if (!self->ready)
        return problem_set(step->problem, ERR_UNSCANNABLE,
                           "a git pack is thin: it has deltas against objects that it does not hold; "
                           "push with --no-thin");
    self->row = &self->rows[self->ready - 1];
    self->ready = self->row->next;
    self->done = 0;
    if (self->row->base_row)
        return start_delta(self, step);
    self->phase = HASHING;
    hash_start(self, self->row->size);
    return OK;
}

result git_objects_step(struct git_objects *objects, size_t id_len, struct layer *layer,
                        struct layer_step *step)
{
    size_t len = 0;
    objects->id_len = id_len;
    step->status = LAYER_HAS_MORE;
    if (objects->queued < objects->count)
        return queue_rows(objects, step->room / sizeof(struct row));
    switch (objects->phase) {
    case CHOOSING:
        return choose(objects, step);
    case BUILDING:
        return build(objects, layer, step);
    case HASHING:
        TRY(read_spooled(objects, step->out, step->room, &len));
        hash_more(objects, slice_at(step->out, len));
        if (objects->done == objects->row->size)
            name_object(objects, layer, step);
        return OK;
    default:
        step->is_revision = objects->row->is_revision;
        TRY(read_spooled(objects, step->out, step->room, &step->produced));
        if (objects->done == objects->row->size) {
            objects->finished++;
            objects->phase = CHOOSING;
        }
        return OK;
    }
}

/* The objects of one git pack (gitformat-pack(5)). They lie inflated on an object spool, so memory holds only
 * a row for each. Once all are in, they are written one by one, each delta after its base. */
#pragma once
#include "dlp/layer.h"

#define GIT_MAX_OBJECTS 4000000
#define GIT_SHA1_BYTES 20
#define GIT_SHA256_BYTES 32

enum git_type {
    GIT_COMMIT = 1,
    GIT_TREE,
    GIT_BLOB,
    GIT_TAG,
    GIT_OFFSET_DELTA = 6,
    GIT_ID_DELTA,
};

struct git_entry {
    enum git_type type;
    uint64_t offset; /* in the pack */
    uint64_t size;   /* inflated */
    uint64_t base_offset;
    uint8_t base_id[GIT_SHA256_BYTES]; /* padded with zeros */
};

struct git_objects;

MUST_USE result git_objects_new(const struct layer_resources *resources, struct git_objects **out);
void git_objects_free(struct git_objects *objects); /* accepts NULL */

/* Each entry is added after all of its bytes have been appended. */
MUST_USE result git_objects_append(struct git_objects *objects, slice bytes, struct problem *problem);
MUST_USE result git_objects_add(struct git_objects *objects, const struct git_entry *entry,
                                struct problem *problem);

/* One step of writing what has been appended since the last preview, each entry as a member and a delta as
 * its instructions. It leaves the step's status alone once there is nothing more. */
MUST_USE result git_objects_preview(struct git_objects *objects, struct layer_step *step);

/* One step of writing the objects as members of `layer`. `id_len` identifies the repository's hash function.
 */
MUST_USE result git_objects_step(struct git_objects *objects, size_t id_len, struct layer *layer,
                                 struct layer_step *step);

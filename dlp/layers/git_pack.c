/* Reads a git pack's entries as it streams. A delta can spell a secret from bytes that are harmless apart, so
 * nothing is settled before the last object has been put out. */
#include "base/hash.h"
#include "base/memory.h"
#include "dlp/layers/git_objects.h"
#include "dlp/layers/kinds.h"
#include "dlp/layers/unpack.h"

enum {
    HEADER_BYTES = 12,
    MAX_NUMBER_BYTES = 8,
    MAX_ENTRY_HEADER = MAX_NUMBER_BYTES + GIT_SHA256_BYTES + 2,
};

struct pack {
    struct layer layer;
    enum {
        AT_HEADER,
        AT_ENTRY,
        IN_ENTRY,
        AT_CHECKSUM,
        PUTTING_OUT
    } state;
    struct git_objects *objects;
    struct codec *codec;
    struct git_entry entry;
    uint64_t consumed, inflated;
    uint32_t entry_count, entries_left;
    bool is_certain; /* something was inflated, so this is no false start */
    bool is_damaged;
    size_t id_len;        /* 0 until it is known */
    struct hasher sha256; /* of the pack */
};

static uint32_t entry_count(slice head)
{
    return (uint32_t)head.ptr[8] << 24 | head.ptr[9] << 16 | head.ptr[10] << 8 | head.ptr[11];
}

static bool pack_recognise(slice head)
{
    return head.len >= HEADER_BYTES && entry_count(head) > 0;
}

static void consume(struct pack *self, struct layer_step *step, size_t count)
{
    hasher_feed(&self->sha256, slice_take(step->in, count));
    step->in = slice_skip(step->in, count);
    self->consumed += count;
}

/* A damaged pack is not refused, since the scan also tries a valid pack's start with its bytes read as
 * escapes. What was inflated is still written, a partial entry as a blob. */
static result give_up(struct pack *self, struct layer_step *step)
{
    step->status = self->is_certain ? LAYER_HAS_MORE : LAYER_BROKEN;
    bool has_part = self->state == IN_ENTRY;
    self->is_damaged = true;
    self->id_len = self->id_len ? self->id_len : GIT_SHA1_BYTES;
    self->state = PUTTING_OUT;
    struct git_entry part = { .type = GIT_BLOB, .offset = self->entry.offset, .size = self->inflated };
    return has_part && self->is_certain ? git_objects_add(self->objects, &part, step->problem) : OK;
}

static result wait_for_input(struct pack *self, struct layer_step *step)
{
    step->status = LAYER_WANTS_INPUT;
    if (step->ended)
        return give_up(self, step);
    return step->is_flushing ? git_objects_preview(self->objects, step) : OK;
}

/* The bytes of a number run up to one whose high bit is clear. Empty if there is none in reach. */
static slice take_number(slice *rest)
{
    for (size_t i = 0; i < size_min(rest->len, MAX_NUMBER_BYTES); i++) {
        if (!(rest->ptr[i] & 0x80)) {
            slice number = slice_take(*rest, i + 1);
            *rest = slice_skip(*rest, i + 1);
            return number;
        }
    }
    return S("");
}

/* A pack does not say which hash its repository uses. After an id comes a zlib header. */
static size_t guess_id_len(slice rest)
{
    slice after_short = slice_skip(rest, GIT_SHA1_BYTES), after_long = slice_skip(rest, GIT_SHA256_BYTES);
    bool is_short = slice_starts(after_short, S("\x78")) && codec_is_zlib_header(after_short);
    return !is_short && codec_is_zlib_header(after_long) ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
}

static bool parse_entry(struct pack *self, slice *rest)
{
    slice number = take_number(rest);
    if (number.len == 0)
        return false;
    struct git_entry *entry = &self->entry;
    *entry = (struct git_entry){ .type = number.ptr[0] >> 4 & 7,
                                 .offset = self->consumed,
                                 .size = number.ptr[0] & 15 };
    for (size_t i = 1; i < number.len; i++)
        entry->size |= (uint64_t)(number.ptr[i] & 0x7f) << (7 * i - 3);
    if (entry->type == GIT_OFFSET_DELTA) {
        number = take_number(rest);
        uint64_t distance = 0;
        for (size_t i = 0; i < number.len; i++)
            distance = (distance + (i > 0)) << 7 | (number.ptr[i] & 0x7f);
        entry->base_offset = entry->offset - distance;
        return distance > 0 && distance <= entry->offset;
    }
    if (entry->type == GIT_ID_DELTA) {
        if (!self->id_len)
            self->id_len = guess_id_len(*rest);
        memcpy(entry->base_id, rest->ptr, size_min(rest->len, self->id_len));
        *rest = slice_skip(*rest, self->id_len);
        return true;
    }
    return entry->type >= GIT_COMMIT && entry->type <= GIT_TAG;
}

static result read_entry_header(struct pack *self, struct layer_step *step)
{
    if (step->in.len < MAX_ENTRY_HEADER && !step->ended)
        return wait_for_input(self, step);
    slice rest = step->in;
    if (!parse_entry(self, &rest))
        return give_up(self, step);
    consume(self, step, step->in.len - rest.len);
    self->inflated = 0;
    self->state = IN_ENTRY;
    return codec_reset(self->codec);
}

static result inflate_entry(struct pack *self, struct layer_step *step)
{
    slice in = unpack_offer(self->codec, step, self->entry.size / 2);
    size_t offered = in.len;
    struct codec_output out = { step->out, step->room };
    result outcome = codec_step(self->codec, &in, &out);
    slice made = slice_at(step->out, step->room - out.room);
    consume(self, step, offered - in.len);
    self->inflated += made.len;
    self->is_certain |= made.len > 0 || self->codec->has_ended;
    TRY(git_objects_append(self->objects, made, step->problem));
    if (outcome.code == ERR_INVALID || self->inflated > self->entry.size)
        return give_up(self, step);
    TRY(outcome);
    if (!self->codec->has_ended)
        return out.room > 0 && step->in.len == self->codec->read_ahead ? wait_for_input(self, step) : OK;
    if (self->inflated < self->entry.size)
        return give_up(self, step);
    self->state = --self->entries_left > 0 ? AT_ENTRY : AT_CHECKSUM;
    return git_objects_add(self->objects, &self->entry, step->problem);
}

/* The checksum tells the repository's hash. It is left in the input, to be scanned as it is. */
static result read_checksum(struct pack *self, struct layer_step *step)
{
    if (step->in.len < GIT_SHA1_BYTES && !step->ended)
        return wait_for_input(self, step);
    struct digest sum = hasher_finish(&self->sha256);
    if (!self->id_len)
        self->id_len =
            slice_starts(step->in, slice_at(sum.bytes, GIT_SHA1_BYTES)) ? GIT_SHA256_BYTES : GIT_SHA1_BYTES;
    self->state = PUTTING_OUT;
    return OK;
}

static result pack_step(struct layer *layer, struct layer_step *step)
{
    struct pack *self = CONTAINER_OF(layer, struct pack, layer);
    step->status = LAYER_HAS_MORE;
    switch (self->state) {
    case AT_HEADER:
        if (step->in.len < HEADER_BYTES)
            return wait_for_input(self, step);
        self->entries_left = self->entry_count = entry_count(step->in);
        consume(self, step, HEADER_BYTES);
        self->state = AT_ENTRY;
        return OK;
    case AT_ENTRY:
        if (self->is_certain && self->entry_count > GIT_MAX_OBJECTS)
            return problem_set(step->problem, ERR_UNSCANNABLE, "a git pack has more than %d objects",
                               GIT_MAX_OBJECTS);
        return read_entry_header(self, step);
    case IN_ENTRY:
        return inflate_entry(self, step);
    case AT_CHECKSUM:
        return read_checksum(self, step);
    default:
        TRY(git_objects_step(self->objects, self->id_len, layer, step));
        if (step->status == LAYER_DONE && self->is_damaged)
            step->status = LAYER_BROKEN;
        else if (step->status == LAYER_DONE)
            layer->settled = self->consumed;
        return OK;
    }
}

static void pack_close(struct layer *layer)
{
    struct pack *self = CONTAINER_OF(layer, struct pack, layer);
    git_objects_free(self->objects);
    codec_free(self->codec);
    memory_free(self);
}

static result pack_open(const struct layer_resources *resources, struct layer **out)
{
    struct pack *self = NEW(struct pack);
    if (!self)
        return FAIL(ERR_MEMORY);
    hasher_start(&self->sha256);
    result opened = git_objects_new(resources, &self->objects);
    if (!failed(opened))
        opened = codec_new(&codec_zlib, resources->quota, &self->codec);
    if (failed(opened))
        pack_close(&self->layer);
    else
        *out = &self->layer;
    return opened;
}

const struct layer_kind layer_git_pack = {
    .name = "git-pack",
    .magics = { { MAGIC("PACK\0\0\0\2") }, { MAGIC("PACK\0\0\0\3") } },
    .head_len = HEADER_BYTES,
    .recognise = pack_recognise,
    .open = pack_open,
    .step = pack_step,
    .close = pack_close,
};

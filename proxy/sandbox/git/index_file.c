#include "proxy/sandbox/git/index_file.h"

#include "proxy/sandbox/common/process.h"

#include <limits.h>
#include <openssl/evp.h>

enum {
    HEADER_BYTES = 12,
    STAT_BYTES = 40, /* of an entry, before its id */
    SHA1_BYTES = 20,
    SHA256_BYTES = 32,

    /* An entry's flags, and its extended flags. */
    HAS_EXTENDED_FLAGS = 0x4000,
    STAGE_BITS = 0x3000,
    PATH_LENGTH_BITS = 0xfff,
    SKIP_WORKTREE = 0x4000,
};

struct reader {
    slice rest;
    size_t id_bytes;
    bool is_compressed; /* version 4: a path starts as the one before it does, and has no padding */
    char path[PATH_MAX];
    size_t path_len;
};

struct entry {
    slice stat_and_id, name; /* the name as it is stored, with its NUL */
    uint32_t flags, extended_flags;
};

static slice take(slice *rest, size_t count)
{
    slice taken = slice_take(*rest, count);
    *rest = slice_skip(*rest, count);
    return taken;
}

static uint32_t big_endian(slice bytes)
{
    uint32_t number = 0;
    for (size_t i = 0; i < bytes.len; i++)
        number = number << 8 | bytes.ptr[i];
    return number;
}

static void put_flags(struct buf *out, uint32_t flags)
{
    need_ok(buf_put(out, slice_at((uint8_t[]){ (uint8_t)(flags >> 8), (uint8_t)flags }, 2)));
}

/* How much of the last path a version 4 entry keeps. */
static size_t take_shared_length(struct reader *reader)
{
    size_t dropped = 0;
    for (size_t byte = 0x80, count = 0; byte & 0x80 && count < 3; count++) {
        byte = big_endian(take(&reader->rest, 1));
        dropped = (count ? (dropped + 1) << 7 : 0) + (byte & 0x7f);
    }
    return reader->path_len - size_min(dropped, reader->path_len);
}

static bool take_entry(struct reader *reader, struct entry *entry)
{
    size_t len_before = reader->rest.len;
    entry->stat_and_id = take(&reader->rest, STAT_BYTES + reader->id_bytes);
    entry->flags = big_endian(take(&reader->rest, 2));
    entry->extended_flags = entry->flags & HAS_EXTENDED_FLAGS ? big_endian(take(&reader->rest, 2)) : 0;
    entry->name = reader->rest;
    size_t shared = reader->is_compressed ? take_shared_length(reader) : 0;
    size_t own = slice_find_byte(reader->rest, '\0');
    if (own >= sizeof reader->path - shared ||
        size_min(shared + own, PATH_LENGTH_BITS) != (entry->flags & PATH_LENGTH_BITS))
        return false;
    memcpy(reader->path + shared, take(&reader->rest, own + 1).ptr, own + 1);
    reader->path_len = shared + own;
    entry->name.len -= reader->rest.len;
    if (!reader->is_compressed)
        take(&reader->rest, -(len_before - reader->rest.len) % 8);
    return true;
}

static void put_entry(const struct reader *reader, const struct entry *entry, struct buf *out)
{
    size_t len_before = out->len;
    need_ok(buf_put(out, entry->stat_and_id));
    put_flags(out, entry->flags);
    if (entry->flags & HAS_EXTENDED_FLAGS)
        put_flags(out, entry->extended_flags);
    need_ok(buf_put(out, entry->name));
    if (!reader->is_compressed)
        need_ok(buf_put(out, slice_at((uint8_t[8]){ 0 }, -(out->len - len_before) % 8)));
}

/* An extension whose name starts with a capital is optional. Those that hold offsets or the host's file times
 * are dropped. */
static bool copy_extensions(struct reader *reader, struct buf *out)
{
    while (reader->rest.len > reader->id_bytes) {
        slice name = slice_take(reader->rest, 4);
        slice whole = take(&reader->rest, 8 + (size_t)big_endian(slice_take(slice_skip(reader->rest, 4), 4)));
        if (name.ptr[0] > 'Z' || slice_equal(name, S("TREE")) || slice_equal(name, S("REUC")))
            need_ok(buf_put(out, whole));
    }
    return reader->rest.len == reader->id_bytes;
}

/* Returns the number of entries that it marked, or -1 if the ids are not of this length. */
static long rewrite(slice index, size_t id_bytes, index_path_test *is_skipped, void *context, struct buf *out)
{
    uint32_t version = big_endian(slice_take(slice_skip(index, 4), 4));
    struct reader reader = { slice_skip(index, HEADER_BYTES), id_bytes, version == 4 };
    long marked = 0;
    if (!slice_starts(index, S("DIRC")) || index.len < HEADER_BYTES || version < 2 || version > 4)
        return -1;
    need_ok(buf_reserve(out, index.len + index.len / 8));
    need_ok(buf_put(out, slice_take(index, HEADER_BYTES)));
    out->ptr[7] = reader.is_compressed ? 4 : 3; /* version 2 has no extended flags */
    for (uint32_t count = big_endian(slice_take(slice_skip(index, 8), 4)); count > 0; count--) {
        struct entry entry;
        if (!take_entry(&reader, &entry))
            return -1;
        if (!(entry.flags & STAGE_BITS) && reader.path_len > 0 && is_skipped(context, reader.path)) {
            entry.flags |= HAS_EXTENDED_FLAGS;
            entry.extended_flags |= SKIP_WORKTREE;
            marked++;
        }
        put_entry(&reader, &entry, out);
    }
    return copy_extensions(&reader, out) ? marked : -1;
}

/* The file does not say which hash its repository uses, but only one length of id lets it be read to its end.
 */
bool index_file_skip(slice index, index_path_test *is_skipped, void *context, struct buf *out)
{
    for (size_t id_bytes = SHA1_BYTES; id_bytes <= SHA256_BYTES; id_bytes += SHA256_BYTES - SHA1_BYTES) {
        uint8_t checksum[EVP_MAX_MD_SIZE];
        buf_truncate(out, 0);
        long marked = rewrite(index, id_bytes, is_skipped, context, out);
        if (marked >= 0)
            return marked > 0 &&
                   EVP_Digest(out->ptr, out->len, checksum, NULL,
                              id_bytes == SHA1_BYTES ? EVP_sha1() : EVP_sha256(), NULL) &&
                   !failed(buf_put(out, slice_at(checksum, id_bytes)));
    }
    return false;
}

static bool skips_none(void *context, const char *path)
{
    (void)context;
    (void)path;
    return false;
}

static bool has_ids_of(slice index, size_t id_bytes)
{
    CLEANUP(buf_free) struct buf unused = { .limit = SIZE_MAX / 2 };
    return rewrite(index, id_bytes, skips_none, NULL, &unused) >= 0;
}

static uint32_t number_at(slice bytes, size_t offset)
{
    return big_endian(slice_take(slice_skip(bytes, offset), 4));
}

void index_file_each(slice index, index_entry_visitor *visit, void *context)
{
    size_t id_bytes = has_ids_of(index, SHA1_BYTES)     ? SHA1_BYTES
                      : has_ids_of(index, SHA256_BYTES) ? SHA256_BYTES
                                                        : 0;
    struct reader reader = { slice_skip(index, HEADER_BYTES), id_bytes, number_at(index, 4) == 4 };
    struct entry entry;
    for (uint32_t count = id_bytes ? number_at(index, 8) : 0; count > 0 && take_entry(&reader, &entry);
         count--) {
        slice status = entry.stat_and_id;
        if (reader.path_len > 0)
            visit(context, &(struct index_file_entry){ reader.path,
                                                       { number_at(status, 0), number_at(status, 4) },
                                                       number_at(status, STAT_BYTES - 4),
                                                       slice_skip(status, STAT_BYTES) });
    }
}

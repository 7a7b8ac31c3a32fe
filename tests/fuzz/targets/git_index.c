/* A git index, in which entries are marked "skip-worktree". What is written out can be read, and marking it
 * again changes nothing. */
#include "proxy/sandbox/git/index_file.h"
#include "tests/fuzz/fuzz.h"

#include <openssl/sha.h>

static bool is_skipped(void *context, const char *path)
{
    (void)context;
    return strlen(path) % 2;
}

/* Made-up bytes that were read with SHA-256's ids may, once rewritten, also read with SHA-1's, which come
 * first. */
static bool has_sha1(slice index)
{
    uint8_t checksum[SHA_DIGEST_LENGTH];
    return slice_ends(index,
                      slice_at(SHA1(index.ptr, index.len - sizeof checksum, checksum), sizeof checksum));
}

static void count_skipped(void *count, const struct index_file_entry *entry)
{
    CHECK(*entry->path && (entry->id.len == SHA_DIGEST_LENGTH || entry->id.len == SHA256_DIGEST_LENGTH));
    *(size_t *)count += is_skipped(NULL, entry->path);
}

static void run(slice input)
{
    size_t count = 0;
    index_file_each(input, count_skipped, &count);
    BYTES once = { 0 }, twice = { 0 };
    if (!index_file_skip(input, is_skipped, NULL, &once) || !has_sha1(buf_slice(&once)))
        return;
    CHECK(count > 0 && index_file_skip(buf_slice(&once), is_skipped, NULL, &twice));
    CHECK_SLICE(buf_slice(&twice), buf_slice(&once));
}

static void put_zeros(size_t count, struct buf *out)
{
    while (count-- > 0)
        CHECK_OK(buf_put_byte(out, 0));
}

static void sow_index(uint8_t version, size_t id_bytes)
{
    BYTES index = { 0 };
    CHECK_OK(buf_put(&index, slice_at((uint8_t[]){ 'D', 'I', 'R', 'C', 0, 0, 0, version, 0, 0, 0, 2 }, 12)));
    for (size_t i = 0; i < 2; i++) {
        size_t start = index.len;
        put_zeros(40 + id_bytes, &index);
        CHECK_OK(buf_put(&index, version < 4 ? S("\0\3a/b\0") : i == 0 ? S("\0\3\0a/b\0") : S("\0\3\1c\0")));
        put_zeros(version < 4 ? -(index.len - start) % 8 : 0, &index);
    }
    CHECK_OK(buf_put(&index, S("TREE\0\0\0\2abEOIE\0\0\0\1c")));
    put_zeros(id_bytes, &index);
    seed(buf_slice(&index));
}

static void sow(void)
{
    for (uint8_t version = 2; version <= 4; version++) {
        sow_index(version, 20);
        sow_index(version, 32);
    }
}

TARGET(git_index)

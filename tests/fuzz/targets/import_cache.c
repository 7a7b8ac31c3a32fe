/* An export's answers to the cache of an import. Each part is an opcode, a node, a request's arguments and,
 * after "|", the body of the answer. */
#include "proxy/sandbox/common/import_cache.h"

#include "tests/fuzz/fuzz.h"

static size_t count_answered(slice input)
{
    struct import_clock clock = { 0 };
    struct import_cache cache = { &clock };
    size_t answered = 0;
    for (uint64_t unique = 2; input.len > 0; unique += 2) {
        slice part = take_part(&input);
        struct fuse_in_header head = { .opcode = take_byte(&part), .unique = unique };
        head.nodeid = take_byte(&part);
        BYTES request = { 0 }, out = { 0 };
        CHECK_OK(buf_put(&request, VALUE_SLICE(head)));
        CHECK_OK(buf_put(&request, slice_split(&part, '|')));
        if (import_cache_ask(&cache, request.ptr, request.len, &out)) {
            CHECK(out.len <= sizeof(struct fuse_out_header) + sizeof(struct fuse_entry_out));
            answered++;
            continue;
        }
        CHECK(out.len == 0);
        fuse_message_put(&out, unique, 0, part);
        import_cache_note(&cache, buf_slice(&out));
    }
    import_cache_free(&cache);
    return answered;
}

static void run(slice input)
{
    count_answered(input);
}

static void put_part(struct buf *all, uint8_t opcode, uint8_t node, slice arguments, slice answer)
{
    CHECK_OK(buf_put(all, slice_at((uint8_t[]){ opcode, node }, 2)));
    CHECK_OK(buf_put(all, arguments));
    CHECK_OK(buf_put_byte(all, '|'));
    CHECK_OK(buf_put(all, answer));
    CHECK_OK(buf_put(all, S(PART)));
}

static void sow(void)
{
    struct fuse_entry_out entry = { 2, .attr.mode = S_IFREG };
    struct fuse_open_in reading = { 0 };
    const uint64_t forgets[] = { 1, 2, 2 };
    BYTES all = { 0 }, listing = { 0 };
    fuse_entry_put(&listing, &entry, 1, S("file"));
    put_part(&all, FUSE_READDIRPLUS, 1, S(""), buf_slice(&listing));
    for (int turn = 0; turn < 2; turn++) {
        put_part(&all, FUSE_LOOKUP, 1, S("file\0"), VALUE_SLICE(entry));
        put_part(&all, FUSE_OPEN, 2, VALUE_SLICE(reading), S(""));
        put_part(&all, FUSE_GETATTR, 2, S(""), S(""));
    }
    put_part(&all, FUSE_RELEASE, 2, S(""), S(""));
    put_part(&all, FUSE_BATCH_FORGET, 0, VALUE_SLICE(forgets), S(""));
    CHECK(count_answered(buf_slice(&all)) > 0);
    seed(buf_slice(&all));
}

TARGET(import_cache)

#include "dlp/layers/git_objects.h"
#include "dlp/layers/object_spool.h"
#include "tests/unit/check.h"
#include "tests/unit/dlp/trial.h"

TEST(an_object_spool_gives_back_any_range_of_what_was_appended)
{
    struct quota quota = { .limit = 2 * MIB };
    struct layer_resources resources = { &quota, trial_spooler() };
    struct object_spool object_spool = { &resources };
    CLEANUP(buf_free) struct buf all = { 0 };
    for (int round = 0; round < 4000; round++) {
        uint8_t bytes[8 * KIB];
        size_t len = check_random(1 << check_random(round % 3 ? 8 : 14));
        for (size_t i = 0; i < len; i++)
            bytes[i] = check_random(256);
        CHECK_OK(buf_put(&all, slice_at(bytes, len)));
        CHECK_OK(object_spool_append(&object_spool, slice_at(bytes, len)));
        size_t at = all.len - check_random(1 + size_min(all.len, 1 << check_random(22)));
        slice part = slice_take(slice_skip(buf_slice(&all), at), check_random(1 << check_random(14)));
        CHECK_OK(object_spool_read(&object_spool, at, bytes, part.len));
        CHECK_SLICE(slice_at(bytes, part.len), part);
    }
    CHECK(object_spool.misses > 0);
    object_spool_free(&object_spool);
    CHECK_NUMBER(quota.used, 0);
}

/* Three bytes for any size, as git reads them. */
static void put_size(size_t size, struct buf *out)
{
    CHECK_OK(buf_put(out, slice_at((uint8_t[]){ size | 0x80, size >> 7 | 0x80, size >> 14 }, 3)));
}

/* Adds an object that starts with its number: a blob of noise, or a delta that copies an earlier object. */
static void add_object(struct git_objects *objects, struct buf *contents, uint8_t number, size_t most)
{
    CLEANUP(buf_free) struct buf delta = { 0 };
    struct git_entry entry = { GIT_BLOB, .offset = number };
    struct buf *content = &contents[number];
    CHECK_OK(buf_put_byte(content, number));
    if (number == 0 || check_random(20) == 0) {
        put_noise(1 + check_random(most), content);
    } else {
        entry.type = GIT_OFFSET_DELTA;
        entry.base_offset = number - 1 - check_random(size_min(number, 4));
        size_t len = contents[entry.base_offset].len;
        CHECK_OK(buf_put(content, buf_slice(&contents[entry.base_offset])));
        put_size(len, &delta);
        put_size(len + 1, &delta);
        CHECK_OK(buf_put(&delta, slice_at((uint8_t[]){ 1, number, 0xf0, len, len >> 8, len >> 16 }, 6)));
    }
    slice bytes = buf_slice(delta.len > 0 ? &delta : content);
    entry.size = bytes.len;
    CHECK_OK(git_objects_append(objects, bytes, NULL));
    CHECK_OK(git_objects_add(objects, &entry, NULL));
}

TEST(each_object_in_a_tree_of_deltas_is_built_from_its_own_base)
{
    for (size_t most = 100; most < MIB; most *= 20) {
        struct buf contents[60] = { 0 }, member = { 0 };
        struct git_objects *objects = NULL;
        CHECK_OK(git_objects_new(&(struct layer_resources){ NULL, trial_spooler(), UINT32_MAX }, &objects));
        for (size_t number = 0; number < COUNT_OF(contents); number++)
            add_object(objects, contents, number, most);
        uint8_t out[16 * KIB];
        for (struct layer_step step = { 0 }; step.status != LAYER_DONE;) {
            step = (struct layer_step){ .out = out, .room = sizeof out };
            CHECK_OK(git_objects_step(objects, GIT_SHA1_BYTES, &(struct layer){ 0 }, &step));
            CHECK_OK(buf_put(&member, slice_at(out, step.produced)));
            if (step.status < LAYER_MEMBER || member.len == 0)
                continue;
            CHECK_SLICE(buf_slice(&member), buf_slice(&contents[member.ptr[0]]));
            buf_free(&contents[member.ptr[0]]);
            buf_free(&member);
        }
        for (size_t number = 0; number < COUNT_OF(contents); number++)
            CHECK_NUMBER(contents[number].len, 0);
        git_objects_free(objects);
    }
}

TEST(a_pack_in_a_short_text_is_refused_if_it_needs_a_spool)
{
    for (size_t len = KIB; len < MIB; len *= 32) {
        CLEANUP(buf_free) struct buf text = { 0 };
        struct finding found;
        put_prose(len, &text);
        rewrap(wrap_git_pack, &text);
        CHECK_FAILS(scanner_check(trial_scanner(), patterns_builtin(), buf_slice(&text), NULL, &found, NULL),
                    len == KIB ? ERR_NONE : ERR_UNSCANNABLE);
    }
}

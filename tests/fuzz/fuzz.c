#include "tests/fuzz/fuzz.h"

#include "proxy/sandbox/common/process.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

const struct target *targets;

void seed_after(slice prefix, slice rest)
{
    BYTES input = { 0 };
    CHECK_OK(buf_put(&input, prefix));
    CHECK_OK(buf_put(&input, rest));
    seed(buf_slice(&input));
}

void seed_files(const char *pattern, void (*take)(slice content))
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    CLEANUP(globfree) glob_t found = { 0 };
    glob(arena_format(&arena, "%s/%s", SOURCE_DIR, pattern), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        static uint8_t content[64 * KIB];
        check_case("%s", found.gl_pathv[i]);
        FILE *file = fopen(found.gl_pathv[i], "rb");
        CHECK(file);
        size_t len = fread(content, 1, sizeof content, file);
        CHECK(feof(file) && fclose(file) == 0);
        take(fenced(&arena, slice_at(content, len)));
    }
}

uint8_t take_byte(slice *input)
{
    uint8_t byte = input->len > 0 ? input->ptr[0] : 0;
    *input = slice_skip(*input, 1);
    return byte;
}

size_t take_piece_size(slice *input)
{
    size_t byte = take_byte(input);
    return byte < 128 ? 1 + byte : (byte - 120) * 16 + 1;
}

slice take_part(slice *input)
{
    slice part = slice_take(*input, slice_find(*input, S(PART)));
    *input = slice_skip(*input, part.len + S(PART).len);
    return part;
}

slice fenced(struct arena *arena, slice bytes)
{
    uint8_t *copy = arena_take(arena, bytes.len + 1);
    CHECK(copy);
    if (bytes.len > 0)
        memcpy(copy + 1, bytes.ptr, bytes.len);
    return slice_at(copy + 1, bytes.len);
}

slice stretched(struct arena *arena, slice input)
{
    BYTES out = { 0 };
    for (size_t at; (at = slice_find(input, S(STRETCH))) != NOT_FOUND && out.len < 80 * KIB;) {
        slice before = slice_take(input, at);
        input = slice_skip(input, at + S(STRETCH).len);
        slice unit = slice_skip(before, at - size_min(at, 1 + take_byte(&input) % 32));
        size_t root = take_byte(&input);
        CHECK_OK(buf_put(&out, before));
        for (size_t len = 0; unit.len > 0 && len < root * (root + 8); len += unit.len)
            CHECK_OK(buf_put(&out, unit));
    }
    CHECK_OK(buf_put(&out, input));
    return fenced(arena, buf_slice(&out));
}

static char temporary_folder[PATH_MAX];

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_temporary_folder(void)
{
    nftw(temporary_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *temporary_path(const char *name)
{
    static struct arena paths;
    if (!*temporary_folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(temporary_folder, sizeof temporary_folder, "%s/bailiff-fuzz-XXXXXX",
                 parent && *parent ? parent : "/tmp");
        CHECK(mkdtemp(temporary_folder) && atexit(remove_temporary_folder) == 0);
    }
    return arena_format(&paths, "%s/%s", temporary_folder, name);
}

void write_file(const char *path, slice content)
{
    remove(path); /* some file systems flush a file that is truncated and written again */
    FILE *file = fopen(path, "wb");
    CHECK(file && (content.len == 0 || fwrite(content.ptr, content.len, 1, file) == 1) && fclose(file) == 0);
}

int standard_replace(int standard, slice content)
{
    int saved = dup(standard), file = memory_file(content);
    CHECK(saved >= 0 && dup2(file, standard) == standard && close(file) == 0);
    return saved;
}

void check_one_line(slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] < ' ' || text.ptr[i] > '~')
            check_fail(__FILE__, __LINE__, "byte %d in \"%.*s\"", text.ptr[i], SLICE_ARGS(text));
}

void check_same_fields(const struct http_head *got, const struct http_head *want)
{
    CHECK_NUMBER(got->field_count, want->field_count);
    for (size_t i = 0; i < got->field_count; i++) {
        CHECK(slice_equal_folded(got->fields[i].name, want->fields[i].name));
        CHECK_SLICE(got->fields[i].value, want->fields[i].value);
    }
}

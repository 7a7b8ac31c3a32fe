#include "proxy/export/cursor.h"

#include "base/encoding.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>

#define HEADING "bailiff export cursor 1"
#define CURSOR_MAX (16 * MIB)
#define CURSOR_FILES 1024 /* more are kept only while they are all there */

static struct position *first_of(const struct cursor *cursor)
{
    return (struct position *)(void *)cursor->positions.ptr;
}

static size_t count_of(const struct cursor *cursor)
{
    return cursor->positions.len / sizeof(struct position);
}

struct position *cursor_find(const struct cursor *cursor, const struct digest *file)
{
    for (size_t i = 0; i < count_of(cursor); i++)
        if (slice_equal(digest_slice(&first_of(cursor)[i].file), digest_slice(file)))
            return &first_of(cursor)[i];
    return NULL;
}

result cursor_add(struct cursor *cursor, const struct digest *file, uint64_t offset)
{
    struct position position = { *file, offset, steady_clock_ms() };
    return buf_put(&cursor->positions, slice_at(&position, sizeof position));
}

void cursor_advance(struct cursor *cursor, struct position *position, size_t count)
{
    struct position moved = *position;
    moved.offset += count;
    *position = *first_of(cursor);
    *first_of(cursor) = moved;
}

static result parse(struct cursor *cursor, slice text)
{
    text = slice_trim(slice_skip(text, slice_bom_len(text)));
    if (!slice_equal(slice_trim(slice_split(&text, '\n')), S(HEADING)))
        return FAIL(ERR_INVALID);
    while (text.len > 0) {
        slice line = slice_trim(slice_split(&text, '\n'));
        struct digest file;
        uint64_t offset = 0;
        TRY(hex_read(slice_split(&line, ' '), file.bytes, sizeof file.bytes));
        TRY(slice_to_number(line, &offset));
        TRY(buf_put(&cursor->positions,
                    slice_at(&(struct position){ file, offset }, sizeof(struct position))));
    }
    return OK;
}

result cursor_open(struct cursor *cursor, const char *path, struct problem *problem)
{
    CLEANUP(buf_free) struct buf name = { 0 }, text = { 0 };
    *cursor = (struct cursor){ path, -1 };
    TRY(buf_format(&name, "%s.lock", path));
    TRY(buf_terminate(&name));
    cursor->lock = open((const char *)name.ptr, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (cursor->lock < 0 || flock(cursor->lock, LOCK_EX | LOCK_NB) != 0)
        return errno == EWOULDBLOCK
                   ? problem_set(problem, ERR_INVALID, "%s: another export uses this cursor", path)
                   : system_failed(path, problem);
    result outcome = file_read(path, CURSOR_MAX, &text, problem);
    cursor->is_new = outcome.code == ERR_MISSING || (!failed(outcome) && text.len == 0);
    if (failed(outcome) || cursor->is_new)
        return cursor->is_new ? OK : outcome;
    if (failed(parse(cursor, buf_slice(&text))))
        return problem_set(problem, ERR_INVALID,
                           "%s: not a cursor; without it the log is sent from its start", path);
    return OK;
}

const struct digest *cursor_last_file(const struct cursor *cursor)
{
    return count_of(cursor) > 0 ? &first_of(cursor)->file : NULL;
}

void cursor_close(struct cursor *cursor)
{
    descriptor_close(&cursor->lock);
    buf_free(&cursor->positions);
}

void cursor_forget(struct cursor *cursor, uint64_t now_ms)
{
    for (size_t count; (count = count_of(cursor)) > CURSOR_FILES;) {
        struct position *last = first_of(cursor) + count - 1, *oldest = last;
        for (struct position *position = first_of(cursor) + 1; position < last; position++)
            oldest = position->seen_ms < oldest->seen_ms ? position : oldest;
        if (oldest->seen_ms >= now_ms)
            return;
        *oldest = *last;
        buf_truncate(&cursor->positions, (count - 1) * sizeof *last);
    }
}

result cursor_save(const struct cursor *cursor, struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(buf_put(&text, S(HEADING "\n")));
    for (size_t i = 0; i < count_of(cursor); i++) {
        char file[2 * sizeof(struct digest) + 1];
        hex_write(digest_slice(&first_of(cursor)[i].file), file);
        TRY(buf_format(&text, "%s %" PRIu64 "\n", file, first_of(cursor)[i].offset));
    }
    return file_replace(cursor->path, buf_slice(&text), 0600, problem);
}

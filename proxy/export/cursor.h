/* How far each log file has been exported. A file is known by a digest of its first line, which stays the
 * same when it is renamed, copied or compressed, and changes when it is truncated. */
#pragma once
#include "base/buf.h"
#include "base/hash.h"

#define CURSOR_SKIPPED UINT64_MAX /* an offset: the file was already rotated when the export began */

struct position {
    struct digest file;
    uint64_t offset;
    uint64_t seen_ms; /* steady; when the file was last there */
};

struct cursor {
    const char *path;
    int lock;
    bool is_new;          /* there was no file */
    struct buf positions; /* of struct position; the file that was last read comes first */
};

/* Locks `path` against other exporters, and reads it. Borrows it. Close the cursor even after a failure. */
MUST_USE result cursor_open(struct cursor *cursor, const char *path, struct problem *problem);
void cursor_close(struct cursor *cursor);

MUST_USE result cursor_save(const struct cursor *cursor, struct problem *problem); /* atomic */
const struct digest *cursor_last_file(const struct cursor *cursor); /* that was read; or NULL */

/* A missing file may come back, so it is forgotten only when the cursor is full, the longest missing first.
 * The files that are there were seen at `now_ms` or later. */
void cursor_forget(struct cursor *cursor, uint64_t now_ms);

/* A pointer to a position is valid until the next call that changes the cursor. */
struct position *cursor_find(const struct cursor *cursor, const struct digest *file); /* or NULL */
MUST_USE result cursor_add(struct cursor *cursor, const struct digest *file, uint64_t offset);
void cursor_advance(struct cursor *cursor, struct position *position, size_t count); /* and moves it first */

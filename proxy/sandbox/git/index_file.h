/* Reads and marks an index file without running git, which takes ten times as long on a large one and would
 * delay the sandbox's start. The format is in gitformat-index(5). */
#pragma once
#include "base/buf.h"

#include <time.h>

typedef bool index_path_test(void *context, const char *path);

/* Fills `out` with the index with "skip-worktree" set on each merged entry that passes the test. False if
 * there is no such entry, or the file is not an index of version 2 to 4. Of a split index it sees only the
 * newer part. */
bool index_file_skip(slice index, index_path_test *is_skipped, void *context, struct buf *out);

/* What git saw of a file when it had the content of a blob. */
struct index_file_entry {
    const char *path;
    struct timespec changed; /* its ctime */
    uint32_t size;
    slice id; /* as bytes */
};

typedef void index_entry_visitor(void *context, const struct index_file_entry *entry);

/* Visits each entry that has a path; or none, if the file cannot be read to its end. */
void index_file_each(slice index, index_entry_visitor *visit, void *context);

#include "proxy/export/follower.h"

#include "base/memory.h"
#include "proxy/audit/parse.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define LINGER_MS 5000 /* a writer notices within a second that its file was moved */

/* An open file. */
struct source {
    struct source *next;
    char path[PATH_MAX];
    int descriptor;
    gzFile unpacked;    /* while a compressed file is being read */
    struct stat status; /* at the last look */
    bool is_named;      /* by the caller */
    bool is_compressed;
    bool has_id;     /* its first line is whole */
    bool is_drained; /* nothing was left when it had this status */
    struct digest id;
    uint64_t listed_ms; /* when a log's folder last listed it, or it last changed */
};

struct follower {
    char *const *paths;
    size_t count;
    struct cursor *cursor;
    struct source *sources;
    struct buf lines;
    uint64_t now_ms;
    bool has_warned;
};

/* ---- Finding the files ---- */

/* ".1", "-20270101", ".2027-01-01" or ".2.gz" */
static bool is_rotation_suffix(slice suffix)
{
    suffix.len -= slice_ends(suffix, S(".gz")) ? strlen(".gz") : 0;
    for (size_t i = 0; i < suffix.len; i++)
        if (!slice_contains(i == 0 ? S(".-_") : S("0123456789.-_"), slice_at(suffix.ptr + i, 1)))
            return false;
    return suffix.len > 1 && ascii_is_digit(suffix.ptr[1]);
}

slice log_name_stem(slice path)
{
    size_t len = 0;
    while (len < path.len && !is_rotation_suffix(slice_skip(path, len)))
        len++;
    return slice_take(path, len);
}

static result add_source(struct follower *follower, const char *path, bool is_named, struct problem *problem)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? OK : system_failed(path, problem);
    if (!S_ISREG(status.st_mode))
        return is_named ? problem_set(problem, ERR_INVALID, "%s: only a regular file can be followed", path)
                        : OK;
    struct source *source = follower->sources;
    while (source && (source->status.st_ino != status.st_ino || source->status.st_dev != status.st_dev))
        source = source->next;
    if (!source) {
        CLEANUP(descriptor_close) int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0 || fstat(descriptor, &status) != 0)
            return errno == ENOENT ? OK : system_failed(path, problem);
        source = NEW(struct source);
        if (!source)
            return FAIL(ERR_MEMORY);
        *source = (struct source){ follower->sources, .descriptor = descriptor, .status = status };
        source->status.st_size = -1;
        follower->sources = source;
        descriptor = -1;
    }
    (void)snprintf(source->path, sizeof source->path, "%s", path);
    source->is_named |= is_named;
    source->listed_ms = follower->now_ms;
    return OK;
}

/* An old file that cannot be opened must not hold up the log. It is tried again at each look. */
static result add_rotated(struct follower *follower, const char *path)
{
    struct problem problem = { "" };
    result outcome = add_source(follower, path, false, &problem);
    if (outcome.code != ERR_SYSTEM)
        return outcome;
    if (!follower->has_warned)
        (void)fprintf(stderr, "bailiff: not exported until it can be read: %s\n", problem.text);
    follower->has_warned = true;
    return OK;
}

/* The log comes first: if it is rotated meanwhile, the listing has the old file. */
static result list_log(struct follower *follower, const char *path, struct problem *problem)
{
    TRY(add_source(follower, path, true, problem));
    const char *slash = strrchr(path, '/');
    slice name = slice_of(slash ? slash + 1 : path);
    char sibling[PATH_MAX];
    (void)snprintf(sibling, sizeof sibling, "%.*s.", (int)(strlen(path) - name.len), path);
    DIR *folder = opendir(sibling);
    if (!folder)
        return errno == ENOENT ? OK : system_failed(sibling, problem);
    result outcome = OK;
    for (const struct dirent *entry; !failed(outcome) && (entry = readdir(folder));) {
        slice suffix = slice_skip(slice_of(entry->d_name), name.len);
        if (slice_starts(slice_of(entry->d_name), name) && is_rotation_suffix(suffix) &&
            snprintf(sibling, sizeof sibling, "%s%.*s", path, SLICE_ARGS(suffix)) < PATH_MAX)
            outcome = add_rotated(follower, sibling);
    }
    closedir(folder);
    return outcome;
}

static void close_unpacked(struct source *source)
{
    if (source->unpacked)
        gzclose(source->unpacked);
    source->unpacked = NULL;
}

static void source_free(struct source *source)
{
    close_unpacked(source);
    close(source->descriptor);
    memory_free(source);
}

/* ---- Reading one ---- */

static void open_unpacked(struct source *source)
{
    int descriptor = lseek(source->descriptor, 0, SEEK_SET) == 0 ? dup(source->descriptor) : -1;
    source->unpacked = descriptor < 0 ? NULL : gzdopen(descriptor, "rb");
    if (!source->unpacked)
        descriptor_close(&descriptor);
}

/* zlib seeks backwards by starting again, so this reads on to the end of a line. A file that is cut short
 * may still be being compressed. */
static result read_unpacked(struct source *source, uint64_t offset, size_t count, struct buf *out,
                            struct problem *problem)
{
    if (!source->unpacked)
        open_unpacked(source);
    if (!source->unpacked)
        return system_failed(source->path, problem);
    int got = gzseek(source->unpacked, (z_off_t)offset, SEEK_SET) < 0
                  ? -1
                  : gzread(source->unpacked, buf_end(out), (unsigned)count);
    buf_commit(out, got > 0 ? (size_t)got : 0);
    for (int byte = 0; got > 0 && byte != '\n' && out->len < count + PARSE_LINE_MAX;) {
        byte = gzgetc(source->unpacked);
        if (byte < 0)
            break;
        TRY(buf_put_byte(out, (uint8_t)byte));
    }
    if (got < 0)
        (void)fprintf(stderr, "bailiff: %s: the gzip data is damaged; the rest is passed over\n",
                      source->path);
    return OK;
}

/* Fills `follower->lines` with about `count` bytes, up to a newline unless a line is longer than that. */
static result read_lines(struct follower *follower, struct source *source, uint64_t offset, size_t count,
                         struct problem *problem)
{
    struct buf *out = &follower->lines;
    buf_truncate(out, 0);
    TRY(buf_reserve(out, count));
    if (source->is_compressed) {
        TRY(read_unpacked(source, offset, count, out, problem));
    } else {
        ssize_t got =
            pread(source->descriptor, buf_end(out), count, (off_t)size_min(offset, INT64_MAX - count));
        if (got < 0)
            return system_failed(source->path, problem);
        buf_commit(out, (size_t)got);
    }
    const uint8_t *newline = memrchr(out->ptr, '\n', out->len);
    if (newline || out->len < count)
        buf_truncate(out, newline ? (size_t)(newline + 1 - out->ptr) : 0);
    return OK;
}

/* A log that was copied and truncated starts with another line, so this runs after every change. */
static result identify(struct follower *follower, struct source *source, struct problem *problem)
{
    uint8_t magic[2] = { 0 };
    source->is_compressed =
        pread(source->descriptor, magic, 2, 0) == 2 && magic[0] == 0x1f && magic[1] == 0x8b;
    close_unpacked(source);
    TRY(read_lines(follower, source, 0, 2 * EVENT_LINE_MAX, problem));
    close_unpacked(source);
    slice start = slice_trim(buf_slice(&follower->lines));
    source->has_id = follower->lines.len > 0;
    source->id = hash_sha256(slice_trim(slice_split(&start, '\n')));
    return OK;
}

static result look_at(struct follower *follower, struct source *source, struct problem *problem)
{
    struct stat before = source->status;
    if (fstat(source->descriptor, &source->status) != 0)
        return system_failed(source->path, problem);
    if (source->status.st_size != before.st_size ||
        memcmp(&source->status.st_mtim, &before.st_mtim, sizeof before.st_mtim) != 0) {
        TRY(identify(follower, source, problem));
        source->is_drained = !source->has_id;
        source->listed_ms = follower->now_ms;
    }
    struct position *position = source->has_id ? cursor_find(follower->cursor, &source->id) : NULL;
    if (position && follower->cursor->is_new && source->is_named)
        position->offset = 0; /* a copy of it was met first */
    if (position)
        position->seen_ms = follower->now_ms;
    if (position || !source->has_id)
        return OK;
    bool is_skipped = follower->cursor->is_new && !source->is_named;
    return cursor_add(follower->cursor, &source->id, is_skipped ? CURSOR_SKIPPED : 0);
}

static result look(struct follower *follower, struct problem *problem)
{
    follower->now_ms = steady_clock_ms();
    for (size_t i = 0; i < follower->count; i++)
        TRY(list_log(follower, follower->paths[i], problem));
    for (struct source **link = &follower->sources, *source; (source = *link);) {
        TRY(look_at(follower, source, problem));
        if (source->is_drained && follower->now_ms - source->listed_ms > LINGER_MS) {
            *link = source->next;
            source_free(source);
        } else {
            link = &source->next;
        }
    }
    cursor_forget(follower->cursor, follower->now_ms);
    return OK;
}

/* Saves unpacking a file only to find its end: gzip's last four bytes are the length (RFC 1952). */
static bool is_known_to_end_at(const struct source *source, uint64_t offset)
{
    uint32_t length = 0;
    return offset == CURSOR_SKIPPED ||
           (source->is_compressed && offset > 0 &&
            pread(source->descriptor, &length, sizeof length, source->status.st_size - 4) == sizeof length &&
            le32toh(length) == (uint32_t)offset);
}

/* A plain file comes before its own compressed copy, which may be unfinished. */
static bool has_plain_copy(const struct follower *follower, const struct source *packed)
{
    for (const struct source *source = follower->sources; source; source = source->next)
        if (source->has_id && !source->is_compressed &&
            slice_equal(digest_slice(&source->id), digest_slice(&packed->id)))
            return true;
    return false;
}

static bool is_older(const struct source *one, const struct source *other)
{
    const struct timespec *a = &one->status.st_mtim, *b = &other->status.st_mtim;
    if (a->tv_sec == b->tv_sec && a->tv_nsec == b->tv_nsec)
        return strlen(one->path) > strlen(other->path);
    return a->tv_sec != b->tv_sec ? a->tv_sec < b->tv_sec : a->tv_nsec < b->tv_nsec;
}

static struct source *choose_source(const struct follower *follower)
{
    struct source *oldest = NULL;
    for (struct source *source = follower->sources; source; source = source->next)
        if (!source->is_drained && (!oldest || is_older(source, oldest)) &&
            !(source->is_compressed && has_plain_copy(follower, source)))
            oldest = source;
    return oldest;
}

result follower_read(struct follower *follower, slice *lines, struct problem *problem)
{
    *lines = S("");
    TRY(look(follower, problem));
    for (struct source *source; (source = choose_source(follower));) {
        struct position *position = cursor_find(follower->cursor, &source->id);
        INVARIANT(position);
        if (!is_known_to_end_at(source, position->offset)) {
            TRY(read_lines(follower, source, position->offset, FOLLOWER_READ_BYTES, problem));
            *lines = buf_slice(&follower->lines);
        }
        if (lines->len > 0) {
            cursor_advance(follower->cursor, position, lines->len);
            break;
        }
        source->is_drained = true;
        close_unpacked(source);
    }
    return OK;
}

static result start(struct follower *follower, bool waits, struct problem *problem)
{
    for (size_t i = 0; i < follower->count; i++) {
        bool is_there = access(follower->paths[i], F_OK) == 0;
        if (!is_there && !waits && follower->cursor->is_new)
            return system_failed(follower->paths[i], problem);
        if (!is_there && waits)
            (void)fprintf(stderr, "bailiff: waiting for %s\n", follower->paths[i]);
    }
    TRY(look(follower, problem));
    const struct digest *last = follower->cursor->is_new ? NULL : cursor_last_file(follower->cursor);
    follower->cursor->is_new = false;
    for (const struct source *source = follower->sources; source && last; source = source->next)
        if (source->has_id && slice_equal(digest_slice(&source->id), digest_slice(last)))
            last = NULL;
    if (last)
        (void)fputs("bailiff: the file that was last exported is gone, with any events added to it since\n",
                    stderr);
    return cursor_save(follower->cursor, problem);
}

result follower_new(char *const *paths, size_t count, bool waits, struct cursor *cursor,
                    struct follower **out, struct problem *problem)
{
    struct follower *follower = NEW(struct follower);
    if (!follower)
        return FAIL(ERR_MEMORY);
    *follower = (struct follower){ paths, count, cursor };
    result outcome = start(follower, waits, problem);
    if (failed(outcome))
        follower_free(follower);
    else
        *out = follower;
    return outcome;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    while (follower->sources) {
        struct source *source = follower->sources;
        follower->sources = source->next;
        source_free(source);
    }
    buf_free(&follower->lines);
    memory_free(follower);
}

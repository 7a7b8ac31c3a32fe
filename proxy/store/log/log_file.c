#include "proxy/store/log/log_file.h"

#include "base/arena.h"
#include "base/memory.h"
#include "proxy/audit/event.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define WRITE_BYTES (128 * KIB)
#define LOCK_PATIENCE_MS 500

struct log_file {
    struct arena arena;
    const char *path; /* NULL for stdout */
    int descriptor;
    int tail; /* the same file, open for reading; -1 unless it is a regular one */
    bool is_terminal;
    off_t size;     /* after our last write; -1 before the first */
    unsigned marks; /* for the next line */
    bool is_torn;   /* the last line has no newline */

    struct hmac_key key;
    struct checkpoint checkpoint;
    int checkpoints;
    off_t checkpoint_at;
    struct buf sealed;

    struct checkpoint_signer *signer;
    struct hasher unsigned_lines; /* as written */
    uint64_t signed_sequence;
    struct buf signed_line; /* not yet written; its sequence is signed, so nothing may go before it */
};

static const char *name_of(const struct log_file *file)
{
    return file->path ? file->path : "standard output";
}

result log_chain_key(const char *state, struct hmac_key *key, struct problem *problem)
{
    struct digest secret;
    TRY(state_key(state, LOG_KEY_PURPOSE, &secret, problem));
    hmac_key_init(key, digest_slice(&secret));
    explicit_bzero(&secret, sizeof secret);
    return OK;
}

static bool is_regular(int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

uint64_t log_destination(int descriptor)
{
    char path[PATH_MAX];
    return hash_quick(is_regular(descriptor) ? descriptor_path(descriptor, path) : S(""));
}

static void adopt(struct log_file *file, int descriptor)
{
    descriptor_close(&file->descriptor);
    descriptor_close(&file->tail);
    file->descriptor = descriptor;
    if (is_regular(descriptor))
        file->tail = monitor_open(file->path ? file->path : "/proc/self/fd/1", O_RDONLY, 0);
    file->size = -1;
    file->marks = CHAIN_STARTS_FILE;
    file->is_torn = false;
}

static int open_path(const char *path)
{
    return monitor_open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY, 0640);
}

/* The checkpoint is written now, so that later updates need no new space on a full disk. */
static result open_checkpoint(struct log_file *file, const char *state, struct problem *problem)
{
    char record[CHECKPOINT_SIZE];
    const char *path = arena_format(&file->arena, "%s/" LOG_CHECKPOINTS, state);
    if (!path)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    TRY(log_chain_key(state, &file->key, problem));
    if (file->signer)
        file->checkpoint.head.chain = file->signer->chain;
    else
        random_fill(&file->checkpoint.head.chain, sizeof file->checkpoint.head.chain);
    file->checkpoint.destination = log_destination(file->descriptor);
    checkpoint_write(&file->key, &file->checkpoint, record);
    file->checkpoints = monitor_open(path, O_WRONLY | O_APPEND | O_CREAT, 0600);
    if (file->checkpoints < 0 || write(file->checkpoints, record, sizeof record) != sizeof record ||
        fcntl(file->checkpoints, F_SETFL, 0) != 0)
        return system_failed(path, problem);
    file->checkpoint_at = lseek(file->checkpoints, 0, SEEK_CUR) - CHECKPOINT_SIZE;
    return OK;
}

static result open_all(struct log_file *file, const char *path, const char *state, struct problem *problem)
{
    if (path && !(file->path = arena_text(&file->arena, slice_of(path))))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    int descriptor = path ? open_path(path) : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (descriptor < 0)
        return problem_set(problem, ERR_SYSTEM, "cannot open the audit log: %s: %s", name_of(file),
                           strerror(errno));
    adopt(file, descriptor);
    file->is_terminal = !path && isatty(descriptor);
    return file->is_terminal ? OK : open_checkpoint(file, state, problem);
}

result log_file_open(const char *path, const char *state, struct checkpoint_signer *signer,
                     struct log_file **out, struct problem *problem)
{
    struct log_file *file = NEW(struct log_file);
    if (!file)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    file->descriptor = file->tail = file->checkpoints = -1;
    file->signer = signer;
    hasher_start(&file->unsigned_lines);
    result outcome = open_all(file, path, state, problem);
    if (failed(outcome))
        log_file_free(file);
    else
        *out = file;
    return outcome;
}

void log_file_free(struct log_file *file)
{
    if (!file)
        return;
    descriptor_close(&file->descriptor);
    descriptor_close(&file->tail);
    descriptor_close(&file->checkpoints);
    buf_free(&file->sealed);
    buf_free(&file->signed_line);
    arena_free(&file->arena);
    explicit_bzero(&file->key, sizeof file->key);
    memory_free(file);
}

bool log_file_is_terminal(const struct log_file *file)
{
    return file->is_terminal;
}

bool log_file_has_unsigned(const struct log_file *file)
{
    return file->signer && !file->is_terminal && file->checkpoint.head.sequence > file->signed_sequence;
}

result log_file_sign(struct log_file *file, slice body, bool closes, struct problem *problem)
{
    bool has_lines = file->signer && !file->is_terminal && file->checkpoint.head.sequence > 0;
    if (file->signed_line.len > 0 || !(closes ? has_lines : log_file_has_unsigned(file)))
        return OK;
    CLEANUP(buf_free) struct buf field = { 0 };
    struct hasher hasher = file->unsigned_lines;
    hasher_feed(&hasher, body);
    struct checkpoint_request request = { hasher_finish(&hasher), file->checkpoint.head.sequence + 1,
                                          closes };
    TRY(buf_reserve(&file->signed_line, body.len + KIB)); /* so that a signature is never lost */
    TRY(file->signer->sign(file->signer, &request, &field, problem));
    TRY(checkpoint_embed(body, buf_slice(&field), &file->signed_line));
    file->signed_sequence = request.last;
    hasher_start(&file->unsigned_lines);
    return buf_put_byte(&file->signed_line, '\n');
}

bool log_file_has_moved(const struct log_file *file)
{
    struct stat open, named;
    if (!file->path || fstat(file->descriptor, &open) != 0)
        return false;
    return monitor_stat(file->path, &named) != 0 || named.st_dev != open.st_dev ||
           named.st_ino != open.st_ino;
}

void log_file_reopen(struct log_file *file)
{
    int descriptor = open_path(file->path);
    if (descriptor >= 0) /* otherwise the old file is better than none */
        adopt(file, descriptor);
}

/* Other processes hold the lock for one write. Give up if one was stopped while holding it: appends do not
 * interleave even without the lock. */
static bool lock(const struct log_file *file)
{
    for (int waited_ms = 0; file->tail >= 0 && waited_ms < LOCK_PATIENCE_MS; waited_ms++) {
        if (flock(file->tail, LOCK_EX | LOCK_NB) == 0)
            return true;
        if (errno != EWOULDBLOCK)
            break;
        usleep(1000);
    }
    return false;
}

/* Learns what another process, a crash or a rotation left at the end of the file. */
static void read_tail(struct log_file *file, off_t size)
{
    uint8_t bytes[EVENT_LINE_MAX];
    size_t want = size_min(file->checkpoint.head.sequence == 0 ? sizeof bytes : 1, (size_t)size);
    ssize_t got = pread(file->tail, bytes, want, size - (off_t)want);
    if (size < file->size)
        file->marks |= CHAIN_STARTS_FILE;
    file->is_torn = got > 0 && bytes[got - 1] != '\n';
    if (got <= 0 || file->checkpoint.head.sequence > 0)
        return;
    size_t len = (size_t)got - !file->is_torn;
    const uint8_t *newline = memrchr(bytes, '\n', len);
    struct seal seal;
    slice last = slice_skip(slice_at(bytes, len), newline ? (size_t)(newline + 1 - bytes) : 0);
    file->checkpoint.head.link = failed(chain_unseal(&file->key, last, &seal)) ? 0 : seal.head.link;
}

/* Returns how much was written; errno says why if that is not all. */
static size_t write_out(int descriptor, slice bytes)
{
    size_t done = 0;
    while (done < bytes.len) {
        ssize_t written = write(descriptor, bytes.ptr + done, bytes.len - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){ .fd = descriptor, .events = POLLOUT }, 1, -1);
        else if (errno != EINTR)
            break;
    }
    return done;
}

/* What one write holds. */
struct portion {
    struct chain_head head;
    size_t line_count, input_len, output_len;
};

/* Seals lines into `file->sealed` until there are `enough` bytes; `portion` covers those within `most`. */
static result seal_portion(struct log_file *file, slice lines, size_t enough, size_t most,
                           struct portion *portion)
{
    struct chain_head head = file->checkpoint.head;
    unsigned marks = file->marks | (file->is_torn ? CHAIN_AFTER_TEAR : 0);
    *portion = (struct portion){ .head = head };
    buf_truncate(&file->sealed, 0);
    TRY(buf_put(&file->sealed, file->is_torn ? S("\n") : S("")));
    for (slice rest = lines; rest.len > 0 && file->sealed.len < enough; marks = 0) {
        slice line = slice_split(&rest, '\n');
        TRY(file->is_terminal ? buf_put(&file->sealed, slice_at(line.ptr, line.len + 1))
                              : chain_seal(&file->key, &head, marks, line, &file->sealed));
        if (file->sealed.len <= most)
            *portion =
                (struct portion){ head, portion->line_count + 1, lines.len - rest.len, file->sealed.len };
    }
    return OK;
}

static void commit(struct log_file *file, const struct portion *portion, uint64_t now_ms)
{
    slice written = slice_skip(slice_take(buf_slice(&file->sealed), portion->output_len), file->is_torn);
    if (file->signer && portion->head.sequence > file->signed_sequence)
        hasher_feed(&file->unsigned_lines, written);
    file->marks = 0;
    file->is_torn = false;
    file->checkpoint.head = portion->head;
    file->checkpoint.last_ms = now_ms;
    if (file->checkpoint.first_ms == 0)
        file->checkpoint.first_ms = now_ms;
}

/* Readers need whole lines, so a partial line from a full disk is truncated away where possible. */
static bool truncate_partial_line(const struct log_file *file, off_t start, const struct portion *kept,
                                  size_t written)
{
    struct stat status;
    return fstat(file->descriptor, &status) == 0 && status.st_size == start + (off_t)written &&
           ftruncate(file->descriptor, start + (off_t)kept->output_len) == 0 &&
           lseek(file->descriptor, 0, SEEK_END) >= 0;
}

static result write_portion(struct log_file *file, slice lines, bool is_locked, uint64_t now_ms,
                            struct portion *done, struct problem *problem)
{
    struct stat status = { 0 };
    if (file->tail >= 0 && fstat(file->descriptor, &status) == 0 && status.st_size != file->size)
        read_tail(file, status.st_size);
    struct portion portion;
    if (failed(seal_portion(file, lines, WRITE_BYTES, SIZE_MAX, &portion)))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    size_t written = write_out(file->descriptor, buf_slice(&file->sealed));
    result outcome = written == file->sealed.len ? OK : system_failed(name_of(file), problem);
    if (failed(outcome)) {
        TRY(seal_portion(file, lines, written, written, &portion));
        if (written > portion.output_len && is_locked &&
            truncate_partial_line(file, status.st_size, &portion, written))
            written = portion.output_len;
    }
    if (portion.line_count > 0)
        commit(file, &portion, now_ms);
    file->is_torn |= written > portion.output_len;
    file->size = status.st_size + (off_t)written;
    *done = portion;
    return outcome;
}

static result save_checkpoint(struct log_file *file, struct problem *problem)
{
    char record[CHECKPOINT_SIZE];
    if (file->is_terminal)
        return OK;
    checkpoint_write(&file->key, &file->checkpoint, record);
    if (pwrite(file->checkpoints, record, sizeof record, file->checkpoint_at) != sizeof record)
        return system_failed("the state folder's " LOG_CHECKPOINTS, problem);
    return OK;
}

static bool is_deleted(const struct log_file *file)
{
    struct stat status;
    return file->path && file->tail >= 0 && fstat(file->descriptor, &status) == 0 && status.st_nlink == 0;
}

result log_file_write(struct log_file *file, struct buf *lines, uint64_t now_ms, uint64_t *count,
                      struct problem *problem)
{
    if (is_deleted(file)) {
        log_file_reopen(file);
        if (is_deleted(file))
            return problem_set(problem, ERR_MISSING, "%s: deleted, and cannot be made again", file->path);
    }
    bool is_locked = lock(file);
    result outcome = OK;
    while (file->signed_line.len + lines->len > 0 && !failed(outcome)) {
        struct buf *from = file->signed_line.len > 0 ? &file->signed_line : lines;
        struct portion done = { 0 };
        outcome = write_portion(file, buf_slice(from), is_locked, now_ms, &done, problem);
        buf_consume(from, done.input_len);
        *count += from == lines ? done.line_count : 0;
    }
    if (is_locked)
        flock(file->tail, LOCK_UN);
    result saved = save_checkpoint(file, failed(outcome) ? NULL : problem);
    return failed(outcome) ? outcome : saved;
}

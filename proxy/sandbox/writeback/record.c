#include "proxy/sandbox/writeback/record.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/fs/owner.h"
#include "proxy/sandbox/writeback/fields.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define RECORD_FILE "run"
#define DAY_SECONDS 86400

static void put_time(struct buf *out, struct timespec time)
{
    field_put_number(out, (uint64_t)time.tv_sec);
    field_put_number(out, (uint64_t)time.tv_nsec);
}

static struct timespec take_time(slice *rest)
{
    time_t seconds = (time_t)field_take_number(rest);
    return (struct timespec){ seconds, (long)field_take_number(rest) };
}

bool record_save(const struct record *record)
{
    CLEANUP(buf_free) struct buf out = fields_start();
    field_put(&out, slice_of(record->id));
    field_put(&out, slice_of(record->work_folder));
    field_put(&out, slice_of(record->command));
    put_time(&out, record->started);
    field_put_number(&out, record->state);
    field_put_number(&out, (uint64_t)record->writer);
    field_put_number(&out, record->change_count);
    field_put_number(&out, record->held_count);
    field_put_number(&out, record->kept_bytes);
    field_put_strings(&out, &record->hidden);
    field_put_strings(&out, &record->masked);
    field_put_strings(&out, &record->shown);
    for (const struct target *target = record->targets; target < record->targets + record->target_count;
         target++) {
        field_put_number(&out, target->share);
        field_put(&out, slice_of(target->folder));
        field_put(&out, slice_of(target->only));
        put_time(&out, target->modified);
        field_put_strings(&out, &target->covered);
    }
    return fields_save(record->folder, RECORD_FILE, &out);
}

/* The record's owner is taken from its folder, so that no one can write a record that acts with another
 * user's rights. */
static bool load(int folder, struct record *record)
{
    slice rest;
    struct stat status;
    if (fstat(folder, &status) != 0 || !fields_load(folder, RECORD_FILE, &rest))
        return false;
    record->user = status.st_uid;
    record->group = status.st_gid;
    record->last_used = status.st_mtim;
    record->id = field_take_text(&rest);
    record->work_folder = field_take_text(&rest);
    record->command = field_take_text(&rest);
    record->started = take_time(&rest);
    record->state = (enum record_state)size_min(field_take_number(&rest), RECORD_UNDONE);
    record->writer = (pid_t)field_take_number(&rest);
    record->change_count = field_take_number(&rest);
    record->held_count = field_take_number(&rest);
    record->kept_bytes = field_take_number(&rest);
    record->hidden = field_take_strings(&rest);
    record->masked = field_take_strings(&rest);
    record->shown = field_take_strings(&rest);
    record->targets = process_alloc(0, sizeof *record->targets); /* loops add to it, so it is never NULL */
    for (record->target_count = 0; rest.len > 0 && record->target_count < PLAN_SHARES_MAX;) {
        struct target target = { .share = field_take_number(&rest), .host = -1 };
        target.folder = field_take_text(&rest);
        target.only = field_take_text(&rest);
        target.modified = take_time(&rest);
        target.covered = field_take_strings(&rest);
        record_add_target(record, target);
    }
    return true;
}

/* In the order of their folders, which is the order in which they are locked. */
void record_add_target(struct record *record, struct target target)
{
    struct target *targets = process_alloc(record->target_count + 1, sizeof *targets);
    size_t at = 0;
    for (size_t i = 0; i < record->target_count; i++) {
        bool is_earlier = strcmp(record->targets[i].folder, target.folder) <= 0;
        targets[i + !is_earlier] = record->targets[i];
        at += is_earlier;
    }
    targets[at] = target;
    record->targets = targets;
    record->target_count++;
}

/* Refuses a folder that another user could have filled. */
static int open_records(const char *state)
{
    struct stat status;
    int folder = tree_open(AT_FDCWD, process_format("%s/" RECORDS_FOLDER, state));
    if (folder >= 0 && (fstat(folder, &status) != 0 || status.st_uid != geteuid())) {
        descriptor_close(&folder);
        errno = EPERM;
    }
    return folder;
}

/* Layers on another disk stay there, under a name that scratch_sweep() leaves alone, so that they are copied
 * only once. */
static bool take_layers(const struct record *record, const struct scratch *scratch, const char *layers)
{
    if (renameat(scratch->folder, layers, record->folder, RECORD_STAGED_FOLDER) == 0)
        return true;
    const char *kept = errno == EXDEV ? scratch_keep(scratch, layers) : NULL;
    if (!kept || symlinkat(kept, record->folder, RECORD_STAGED_FOLDER) == 0)
        return kept != NULL;
    int cause = errno;
    renameat(AT_FDCWD, kept, scratch->folder, layers);
    errno = cause;
    return false;
}

/* Returns the name of the new folder, or NULL. */
static const char *make_folder(int records, const struct record *record)
{
    const char *name = process_format("%s-%u", record->id, record->user);
    for (unsigned number = 2; mkdirat(records, name, S_IRWXU) != 0; number++) {
        if (errno != EEXIST)
            return NULL;
        name = process_format("%s-%u-%u", record->id, record->user, number);
    }
    return name;
}

bool record_create(struct record *record, const char *state, const struct scratch *scratch,
                   const char *layers)
{
    mkdir(process_format("%s/" RECORDS_FOLDER, state), S_IRWXU);
    CLEANUP(descriptor_close) int records = open_records(state);
    const char *name = records < 0 ? NULL : make_folder(records, record);
    if (!name || (record->folder = tree_open(records, name)) < 0)
        return false;
    record->path = process_format("%s/" RECORDS_FOLDER "/%s", state, name);
    flock(record->folder, LOCK_EX);
    if (mkdirat(record->folder, RECORD_KEPT_FOLDER, S_IRWXU) == 0 && record_save(record)) {
        if (host_is_privileged())
            tree_give(record->folder, record->user, record->group);
        if (take_layers(record, scratch, layers))
            return true;
    }
    int cause = errno;
    tree_remove(records, name);
    errno = cause;
    return false;
}

/* Root opens these paths for the record's owner, who wrote them, so each must belong to that owner. */
static int open_own(const struct record *record, const char *path, const char *file)
{
    CLEANUP(descriptor_close) int root = open("/", O_PATH | O_CLOEXEC);
    int folder = *path == '/' ? tree_resolve(root, path + 1, O_RDONLY | O_DIRECTORY) : -1;
    struct stat status;
    if (folder >= 0 && geteuid() == 0 && record->user != 0 &&
        (fstatat(folder, file, &status, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) != 0 || strchr(file, '/') ||
         status.st_uid != record->user)) {
        descriptor_close(&folder);
        errno = EPERM;
    }
    return folder;
}

static const char *linked_layers(int folder)
{
    char real[PATH_MAX];
    return realpath(process_copy(tree_read_link(folder, RECORD_STAGED_FOLDER)), real)
               ? process_format("%s", real)
               : NULL;
}

/* A folder on PATH may lie in the work folder, where a task can put a `git` of its own. */
static void trim_search_path(struct record *record)
{
    const char *trimmed = "/usr/bin:/bin";
    record->search_path = process_format("%s", getenv("PATH") ? getenv("PATH") : trimmed);
    for (slice rest = slice_of(record->search_path), kept = S(""); rest.len > 0;) {
        char real[PATH_MAX];
        if (!realpath(process_copy(slice_split(&rest, ':')), real) || record_target_for(record, real))
            continue;
        kept = slice_of(process_format("%.*s%s:", SLICE_ARGS(kept), real));
        trimmed = process_format("%.*s/usr/bin:/bin", SLICE_ARGS(kept));
    }
    setenv("PATH", trimmed, 1);
    for (const char *const *name = WORDS("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_CONFIG"); *name;
         name++)
        unsetenv(*name);
}

void record_open(struct record *record, bool will_write)
{
    if (record->folder < 0)
        record->folder = tree_open(AT_FDCWD, record->path);
    need(record->folder >= 0, "cannot open %s", record->path);
    flock(record->folder, LOCK_EX);
    need(load(record->folder, record), "cannot read %s", record->path);
    for (struct target *target = record->targets; target < record->targets + record->target_count; target++) {
        target->host = open_own(record, target->folder, target->only);
        need(target->host >= 0, "cannot open %s", target->folder);
        if (will_write && (target == record->targets || strcmp(target[-1].folder, target->folder) != 0))
            flock(target->host, LOCK_EX);
    }
    const char *linked = linked_layers(record->folder);
    record->staged = linked ? open_own(record, linked, "") : tree_open(record->folder, RECORD_STAGED_FOLDER);
    trim_search_path(record);
    record->staged_path = owner_become(record->user, record->group, record->staged);
}

bool record_has_staged(const struct record *record)
{
    return record->state == RECORD_STAGED || record->state == RECORD_APPLYING || record->held_count > 0;
}

static bool remove_child(void *context, const struct tree_entry *entry)
{
    (void)context;
    tree_remove(entry->folder, entry->name);
    return false;
}

/* The empty folder on the other disk is left to scratch_sweep(), since its parent may be root's. */
void record_drop_staged(struct record *record)
{
    if (record->staged >= 0)
        tree_walk(record->staged, &(struct tree_visitor){ remove_child });
    descriptor_close(&record->staged);
    tree_remove(record->folder, RECORD_STAGED_FOLDER);
}

void record_secure_staged(struct record *record)
{
    const char *draft = RECORD_STAGED_FOLDER ".new";
    struct stat status;
    if (record->staged < 0 ||
        fstatat(record->folder, RECORD_STAGED_FOLDER, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISLNK(status.st_mode))
        return;
    tree_remove(record->folder, draft);
    mkdirat(record->folder, draft, S_IRWXU);
    CLEANUP(descriptor_close) int copy = tree_open(record->folder, draft);
    if (copy >= 0 && layer_copy(record->staged, copy) && syncfs(copy) == 0 &&
        renameat2(record->folder, draft, record->folder, RECORD_STAGED_FOLDER, RENAME_EXCHANGE) == 0)
        tree_walk(record->staged, &(struct tree_visitor){ remove_child });
    tree_remove(record->folder, draft);
}

const struct target *record_target_for(const struct record *record, const char *path)
{
    for (size_t i = record->target_count; i-- > 0 && !path_within_any(path, &record->hidden);) {
        const struct target *target = &record->targets[i];
        if (path_within(path, target->folder) && !path_within_any(path, &target->covered) &&
            (!*target->only || strcmp(path_below(path, target->folder), target->only) == 0))
            return target;
    }
    return NULL;
}

const char *record_masked_copy(const struct record *record, const char *path)
{
    for (size_t i = 0; i < record->masked.count; i++)
        if (strcmp(record->masked.items[i], path) == 0)
            return process_format("masked-%zu", i);
    return NULL;
}

const char *record_show_path(const struct record *record, const char *path)
{
    if (!path_within(path, record->work_folder))
        return path;
    return strcmp(path, record->work_folder) == 0 ? "." : path_below(path, record->work_folder);
}

struct listing {
    const char *state;
    struct buf found; /* struct record */
};

static bool list_record(void *context, const struct tree_entry *entry)
{
    struct listing *listing = context;
    CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
    struct record record = { .path = process_format("%s/" RECORDS_FOLDER "/%s", listing->state, entry->name),
                             .folder = -1,
                             .staged = -1 };
    if (folder >= 0 && load(folder, &record))
        need_ok(buf_put(&listing->found, VALUE_SLICE(record)));
    return false;
}

static int newest_first(const void *left, const void *right)
{
    struct timespec a = ((const struct record *)left)->started, b = ((const struct record *)right)->started;
    return time_is_after(b, a) - time_is_after(a, b);
}

struct records records_list(const char *state)
{
    struct listing listing = { state };
    CLEANUP(descriptor_close) int folder = open_records(state);
    need(folder >= 0 || errno == ENOENT, "cannot read %s/" RECORDS_FOLDER, state);
    tree_walk(folder, &(struct tree_visitor){ list_record, .context = &listing });
    size_t count = listing.found.len / sizeof(struct record);
    struct records records = { process_alloc(count, sizeof(struct record)), count };
    if (count > 0)
        memcpy(records.items, listing.found.ptr, listing.found.len);
    qsort(records.items, count, sizeof(struct record), newest_first);
    buf_free(&listing.found);
    return records;
}

/* Its maker died before it had moved the layers in. */
static bool is_stub(int folder, const struct record *record)
{
    return record->state == RECORD_STAGED && record->change_count == 0 &&
           !tree_has(folder, RECORD_STAGED_FOLDER);
}

void records_expire(const char *state, uint64_t bytes)
{
    struct records records = records_list(state);
    time_t oldest = time(NULL) - (time_t)RECORD_KEEP_DAYS * DAY_SECONDS;
    uint64_t total = 0;
    for (struct record *record = records.items; record < records.items + records.count; record++) {
        total += record->kept_bytes;
        bool is_due = record->change_count == 0 || record->last_used.tv_sec < oldest ||
                      (total > bytes && record->kept_bytes > 0);
        CLEANUP(descriptor_close) int folder = is_due ? tree_open(AT_FDCWD, record->path) : -1;
        if (folder >= 0 && flock(folder, LOCK_EX | LOCK_NB) == 0 && load(folder, record) &&
            (!record_has_staged(record) || is_stub(folder, record)))
            tree_remove(AT_FDCWD, record->path);
    }
}

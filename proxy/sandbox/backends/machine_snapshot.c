#include "proxy/sandbox/backends/machine_snapshot.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/sparse.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/utsname.h>
#include <unistd.h>

#define SNAPSHOTS_MAX 16
#define SNAPSHOT_KEEP_DAYS 14
#define SNAPSHOT_RETRY_SECONDS 3600

/* Written last. It describes the host and each part, so it no longer matches once either has changed. */
#define MANIFEST "manifest"
#define FAILURE "failed"

static const char *const parts[] = { MACHINE_MEMORY_FILE, MACHINE_STATE_FILE, MACHINE_SCRATCH_DISK };

/* The time of the last change cannot be set back, so no write goes unnoticed. */
static const char *describe_file(int folder, const char *path)
{
    struct stat status = { 0 };
    fstatat(folder, path, &status, 0);
    return process_format("%s %ju %jd %jd.%09ld\n", path, (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                          (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

/* Reads little, since the kernel takes long to describe every processor of a large host. */
static const char *describe_processor(void)
{
    char first[8 * KIB];
    CLEANUP(descriptor_close) int file = open("/proc/cpuinfo", O_RDONLY | O_CLOEXEC);
    ssize_t len = read(file, first, sizeof first);
    slice lines = slice_at(first, len < 0 ? 0 : (size_t)len);
    const char *all = "";
    for (slice line; (line = slice_split(&lines, '\n')).len > 0;)
        for (const char *const *key = WORDS("cpu family", "model", "stepping", "microcode", "flags"); *key;
             key++)
            if (slice_starts(line, slice_of(*key)))
                all = process_format("%s%.*s\n", all, SLICE_ARGS(line));
    return all;
}

static bool describe_image_file(void *context, const struct tree_entry *entry)
{
    const char **all = context;
    if (!S_ISDIR(entry->status.st_mode))
        *all = process_format("%s%s", *all, describe_file(entry->folder, entry->name));
    return false;
}

static const char *describe_host(const struct plan *plan)
{
    struct utsname system;
    uname(&system);
    const char *all =
        process_format("bailiff " BAILIFF_VERSION " on %s %s\n%s%s%s", system.release, system.version,
                       describe_file(AT_FDCWD, "/proc/self/exe"),
                       describe_file(AT_FDCWD, backend_program(plan->backend)), describe_processor());
    CLEANUP(descriptor_close) int image = open(plan->image, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    tree_walk(image, &(struct tree_visitor){ describe_image_file, .context = (void *)&all });
    return all;
}

/* Two installations of Bailiff do not replace each other's snapshots. */
static const char *folder_name(const struct plan *plan)
{
    slice self = tree_read_link(AT_FDCWD, "/proc/self/exe");
    struct digest digest = hash_sha256(slice_of(process_format(
        "%.*s %s %" PRIu64 " %" PRIu64 " %d %d %d", SLICE_ARGS(self), plan->image, machine_memory(plan),
        machine_vcpus(plan), plan->emulates, plan->has_network, plan->as_root)));
    char name[17] = "";
    hex_write(slice_take(digest_slice(&digest), 8), name);
    return process_format("%s-%s", plan->backend->name, name);
}

static slice manifest(const struct saved_guest *saved)
{
    const char *all = saved->host;
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        all = process_format("%s%s", all, describe_file(saved->folder, parts[i]));
    return slice_of(all);
}

static bool holds(const struct saved_guest *saved, const char *name, slice expected)
{
    slice content;
    return tree_read(saved->folder, name, MIB, &content) && slice_equal(content, expected);
}

static enum saved_state lock_and_check(const struct saved_guest *saved, int lock)
{
    struct stat failure;
    if (flock(saved->folder, lock) != 0)
        return SAVED_FAILED;
    if (holds(saved, MANIFEST, manifest(saved)))
        return SAVED_READY;
    bool has_failed = holds(saved, FAILURE, slice_of(saved->host)) &&
                      fstatat(saved->folder, FAILURE, &failure, 0) == 0 &&
                      labs(time(NULL) - failure.st_mtime) < SNAPSHOT_RETRY_SECONDS;
    return has_failed ? SAVED_FAILED : SAVED_MISSING;
}

enum saved_state saved_guest_open(struct saved_guest *saved, const struct plan *plan)
{
    *saved = (struct saved_guest){ process_format("%s/%s", plan->snapshots, folder_name(plan)), -1,
                                   describe_host(plan) };
    if (failed(folder_make(saved->path, 0700, NULL)))
        return SAVED_FAILED;
    saved->folder = tree_open(AT_FDCWD, saved->path);
    if (futimens(saved->folder, NULL) != 0) /* the time of its last use */
        return SAVED_FAILED;
    enum saved_state state = lock_and_check(saved, LOCK_SH);
    return state == SAVED_MISSING ? lock_and_check(saved, LOCK_EX) : state;
}

void saved_guest_unlock(const struct saved_guest *saved)
{
    flock(saved->folder, LOCK_UN);
}

static void remove_files(const struct saved_guest *saved)
{
    unlinkat(saved->folder, MANIFEST, 0);
    unlinkat(saved->folder, FAILURE, 0);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        unlinkat(saved->folder, parts[i], 0);
}

void saved_guest_discard(const struct saved_guest *saved, bool is_failed)
{
    flock(saved->folder, LOCK_EX);
    remove_files(saved);
    if (is_failed)
        tree_write(saved->folder, FAILURE, slice_of(saved->host));
    saved_guest_unlock(saved);
}

struct use {
    time_t last;
    const char *name;
};

static bool note_use(void *uses, const struct tree_entry *entry)
{
    struct use use = { entry->status.st_mtime, process_format("%s", entry->name) };
    need_ok(buf_put(uses, VALUE_SLICE(use)));
    return false;
}

static int latest_first(const void *a, const void *b)
{
    time_t first = ((const struct use *)a)->last, second = ((const struct use *)b)->last;
    return (first < second) - (first > second);
}

static void remove_unused(const struct saved_guest *saved)
{
    CLEANUP(descriptor_close) int cache = openat(saved->folder, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    CLEANUP(buf_free) struct buf list = { 0 };
    tree_walk(cache, &(struct tree_visitor){ note_use, .context = &list });
    struct use *uses = (struct use *)list.ptr;
    size_t count = list.len / sizeof *uses;
    if (count > 0)
        qsort(uses, count, sizeof *uses, latest_first);
    for (size_t i = 0; i < count; i++) {
        CLEANUP(descriptor_close) int folder = tree_open(cache, uses[i].name);
        bool is_old = time(NULL) - uses[i].last > (time_t)SNAPSHOT_KEEP_DAYS * 24 * 3600;
        if ((i >= SNAPSHOTS_MAX || is_old) && flock(folder, LOCK_EX | LOCK_NB) == 0)
            tree_remove(cache, uses[i].name);
    }
}

/* The copies are files that no hypervisor ever had open for writing. Each clone's user can read them, but
 * only through its own mounts. */
bool saved_guest_store(const struct saved_guest *saved, const char *folder)
{
    remove_files(saved);
    remove_unused(saved);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        CLEANUP(descriptor_close) int from =
            open(process_format("%s/%s", folder, parts[i]), O_RDONLY | O_CLOEXEC);
        CLEANUP(descriptor_close) int to =
            openat(saved->folder, parts[i], O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
        if (to < 0 || !file_copy_sparse(from, to) || fsync(to) != 0)
            return false;
    }
    return tree_write(saved->folder, MANIFEST, manifest(saved));
}

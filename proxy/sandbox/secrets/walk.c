/* The tree is read breadth first. Most of the time is spent in the kernel, so a level with many folders is
 * shared among threads, which have all ended when this returns. */
#include "proxy/sandbox/secrets/walk.h"

#include "base/arena.h"
#include "proxy/sandbox/common/repository.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/secrets/list.h"
#include "proxy/store/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define WALKERS_MAX 8
#define FOLDERS_PER_WALKER 32

#define ITEMS(type, list) ((const type *)(const void *)(list).ptr)
#define ITEM_COUNT(type, list) ((list).len / sizeof(type))

struct folder {
    slice path;         /* followed by a NUL */
    size_t git_dir_len; /* of the path of the git dir that it lies in, or 0 */
};

struct level {
    struct buf folders;
    atomic_size_t next;
};

/* One thread's state and results. */
struct walker {
    struct level *level;
    pthread_t thread;
    struct arena paths;
    struct buf subfolders; /* of struct folder */
    struct buf locked;     /* likewise */
    struct buf files;      /* of struct key_path */
};

static bool is_reflog(slice inside)
{
    return slice_ends(inside, S("/logs/HEAD")) || slice_contains(inside, S("/logs/refs/"));
}

/* Git repeats a URL from its command line in the reflog, and old releases also in FETCH_HEAD. */
static enum key_format format_of(const struct folder *folder, slice path)
{
    slice inside = slice_skip(path, folder->git_dir_len ? folder->git_dir_len : path.len);
    if (inside.len == 0)
        return key_file_format(path);
    if (is_reflog(inside) || slice_ends(inside, S("/FETCH_HEAD")) || slice_starts(inside, S("/remotes/")) ||
        slice_starts(inside, S("/branches/")))
        return FORMAT_GIT_LOG;
    if (slice_ends(inside, S("/config")) || slice_ends(inside, S("/config.worktree")))
        return FORMAT_SETTINGS;
    return key_file_format(path);
}

static bool is_skipped(const struct folder *folder, slice path)
{
    if (!folder->git_dir_len)
        return key_folder_is_skipped(path);
    slice inside = slice_skip(path, folder->git_dir_len);
    return !is_reflog(inside) && !slice_ends(inside, S("/logs/refs")) &&
           (slice_ends(inside, S("/objects")) || slice_ends(inside, S("/refs")));
}

static unsigned type_of(int folder, const struct dirent64 *entry)
{
    struct stat status;
    if (entry->d_type != DT_UNKNOWN || fstatat(folder, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return entry->d_type;
    return IFTODT(status.st_mode);
}

static void add_file(struct walker *walker, const struct folder *folder, slice path, bool is_link)
{
    struct key_path file = { .format = format_of(folder, path) };
    char real[PATH_MAX];
    if (file.format == FORMAT_NONE || (is_link && !realpath((const char *)path.ptr, real)))
        return;
    slice name;
    need_ok(arena_copy(&walker->paths, path, &name));
    path = name;
    if (is_link)
        need_ok(arena_copy(&walker->paths, slice_of(real), &path));
    file.path = (const char *)path.ptr;
    file.named_by = is_link ? (const char *)name.ptr : NULL;
    file.is_in_git_dir = folder->git_dir_len > 0 && !is_link;
    need_ok(buf_put(&walker->files, slice_at(&file, sizeof file)));
    if (!is_link && slice_ends(path, S(".pub"))) { /* ssh-keygen's private half, which may have any name */
        need_ok(arena_copy(&walker->paths, slice_take(path, path.len - strlen(".pub")), &path));
        file = (struct key_path){ (const char *)path.ptr, FORMAT_PATTERNS, file.is_in_git_dir,
                                  (const char *)name.ptr };
        need_ok(buf_put(&walker->files, slice_at(&file, sizeof file)));
    }
}

/* .git, or a bare repository such as shop.git. */
static bool is_named_git_dir(int parent, const char *name)
{
    if (!slice_ends(slice_of(name), S(".git")))
        return false;
    CLEANUP(descriptor_close) int folder = tree_open(parent, name);
    return is_git_dir(folder, -1) || strcmp(name, ".git") == 0;
}

static void add_subfolder(struct walker *walker, const struct folder *parent, int opened, slice path)
{
    const char *name = (const char *)path.ptr + parent->path.len + 1;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || is_skipped(parent, path))
        return;
    struct folder folder = { .git_dir_len = parent->git_dir_len };
    if (!folder.git_dir_len && is_named_git_dir(opened, name))
        folder.git_dir_len = path.len;
    need_ok(arena_copy(&walker->paths, path, &folder.path));
    need_ok(buf_put(&walker->subfolders, slice_at(&folder, sizeof folder)));
}

static void read_folder(struct walker *walker, const struct folder *folder)
{
    CLEANUP(descriptor_close) int opened =
        tree_open(AT_FDCWD, folder->path.len ? (const char *)folder->path.ptr : "/");
    if (opened < 0 && errno == EACCES)
        need_ok(buf_put(&walker->locked, slice_at(folder, sizeof *folder)));
    if (opened < 0)
        return;
    char path[PATH_MAX + NAME_MAX + 1];
    char *name = (char *)mempcpy(path, folder->path.ptr, folder->path.len) + 1;
    name[-1] = '/';
    _Alignas(struct dirent64) char entries[32 * KIB];
    for (ssize_t len; (len = getdents64(opened, entries, sizeof entries)) > 0;) {
        const struct dirent64 *entry;
        for (ssize_t at = 0; at < len; at += entry->d_reclen) {
            entry = (const void *)(entries + at);
            size_t name_len = strnlen(entry->d_name, NAME_MAX);
            *(char *)mempcpy(name, entry->d_name, name_len) = '\0';
            slice whole = slice_at(path, folder->path.len + 1 + name_len);
            unsigned type = whole.len < PATH_MAX ? type_of(opened, entry) : DT_UNKNOWN;
            if (type == DT_DIR)
                add_subfolder(walker, folder, opened, whole);
            else if (type == DT_REG || type == DT_LNK)
                add_file(walker, folder, whole, type == DT_LNK);
        }
    }
}

static void *read_level(void *context)
{
    struct walker *walker = context;
    struct level *level = walker->level;
    for (size_t i; (i = atomic_fetch_add(&level->next, 1)) < ITEM_COUNT(struct folder, level->folders);)
        read_folder(walker, &ITEMS(struct folder, level->folders)[i]);
    return NULL;
}

/* Leaves the next depth's folders in `level`. */
static void share_level(struct level *level, struct walker *walkers)
{
    cpu_set_t cpus;
    size_t wanted = size_min(WALKERS_MAX, ITEM_COUNT(struct folder, level->folders) / FOLDERS_PER_WALKER);
    if (wanted > 1 && sched_getaffinity(0, sizeof cpus, &cpus) == 0)
        wanted = size_min(wanted, (size_t)CPU_COUNT(&cpus));
    size_t count = 1;
    while (count < wanted && pthread_create(&walkers[count].thread, NULL, read_level, &walkers[count]) == 0)
        count++;
    read_level(&walkers[0]);
    for (size_t i = 1; i < count; i++)
        pthread_join(walkers[i].thread, NULL);
    buf_truncate(&level->folders, 0);
    level->next = 0;
    for (size_t i = 0; i < count; i++) {
        need_ok(buf_put(&level->folders, buf_slice(&walkers[i].subfolders)));
        buf_truncate(&walkers[i].subfolders, 0);
    }
}

static void collect(struct walker *walker, struct key_paths *found)
{
    for (size_t i = 0; i < ITEM_COUNT(struct key_path, walker->files); i++) {
        struct key_path file = ITEMS(struct key_path, walker->files)[i];
        file.path = process_copy(slice_of(file.path));
        file.named_by = file.named_by ? process_copy(slice_of(file.named_by)) : NULL;
        LIST_PUSH(found, file);
    }
    for (size_t i = 0; i < ITEM_COUNT(struct folder, walker->locked); i++)
        strings_push(&found->locked, process_copy(ITEMS(struct folder, walker->locked)[i].path));
    buf_free(&walker->files);
    buf_free(&walker->locked);
    buf_free(&walker->subfolders);
}

void key_paths_find_beside(const char *file, struct key_paths *found)
{
    key_files_load();
    struct walker walker = { 0 };
    size_t len = (size_t)(strrchr(file, '/') - file);
    slice path = { (const uint8_t *)process_copy(slice_at(file, len)), len };
    const char *git_dir = strstr(file, ".git/");
    read_folder(&walker, &(struct folder){ path, git_dir ? (size_t)(git_dir - file) + strlen(".git") : 0 });
    buf_truncate(&walker.locked, 0);
    collect(&walker, found);
    arena_free(&walker.paths);
}

void key_paths_find(const char *top, bool top_is_git_dir, struct key_paths *found)
{
    key_files_load();
    struct level level = { 0 };
    struct walker walkers[WALKERS_MAX];
    for (size_t i = 0; i < WALKERS_MAX; i++)
        walkers[i] = (struct walker){ &level };
    struct folder first = { slice_of(top), top_is_git_dir ? strlen(top) : 0 };
    need_ok(buf_put(&level.folders, slice_at(&first, sizeof first)));
    while (level.folders.len > 0)
        share_level(&level, walkers);
    for (size_t i = 0; i < WALKERS_MAX; i++)
        collect(&walkers[i], found);
    for (size_t i = 0; i < WALKERS_MAX;
         i++) /* only now, since one walker may have locked a folder that another found */
        arena_free(&walkers[i].paths);
    buf_free(&level.folders);
}

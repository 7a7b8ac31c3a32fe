/* One step on a file, folder or link. A file is replaced by a rename, so it is never missing or half written.
 */
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/writeback/apply.h"
#include "proxy/sandbox/writeback/in_use.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A name in an open host folder, and what is there. A mode of 0 means that it does not exist. */
struct place {
    int folder;
    const char *name;
    struct stat status;
};

static void place_close(struct place *place)
{
    int cause = errno;
    descriptor_close(&place->folder);
    errno = cause;
}

static struct place place_of(const struct apply *apply, const struct change *change)
{
    const struct record *record = apply->record;
    const char *slash = strrchr(change->path, '/');
    struct place place = { -1, slash ? slash + 1 : change->path };
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", slash ? (int)(slash - change->path) : 0, change->path);
    for (size_t i = 0; i < record->target_count && place.folder < 0; i++)
        if (strcmp(record->targets[i].folder, change->root) == 0)
            place.folder = tree_resolve(record->targets[i].host, parent, O_PATH | O_DIRECTORY);
    if (place.folder < 0 || fstatat(place.folder, place.name, &place.status, AT_SYMLINK_NOFOLLOW) != 0)
        place.status = (struct stat){ 0 };
    return place;
}

static bool is_at(const struct place *place, const struct version *version)
{
    struct version now = version_of(&place->status);
    if ((now.mode & S_IFMT) != (version->mode & S_IFMT))
        return false;
    if (S_ISLNK(now.mode))
        return slice_equal(tree_read_link(place->folder, place->name), version->value);
    if (!S_ISREG(now.mode))
        return true;
    return now.mode == version->mode && now.size == version->size &&
           (version->value.len ? slice_equal(file_digest(place->folder, place->name), version->value)
                               : time_equal(now.modified, version->modified));
}

/* A change of type takes two calls, and a crash may have come between them. */
static bool can_start(const struct apply *apply, const struct change *change, const struct place *place)
{
    const struct version *from = step_from(apply, change), *to = step_to(apply, change);
    if (S_ISDIR(from->mode) && S_ISDIR(to->mode))
        return version_of(&place->status).mode == from->mode;
    return is_at(place, from) || (apply->interrupted && !place->status.st_mode && from->mode && to->mode &&
                                  S_ISDIR(from->mode) != S_ISDIR(to->mode));
}

static size_t index_of(const struct apply *apply, const struct change *change)
{
    return (size_t)(change - apply->journal->changes);
}

static bool is_kept(const struct apply *apply, const struct change *change, const struct place *place)
{
    const struct stat *then = &apply->kept_from[index_of(apply, change)], *now = &place->status;
    return then->st_mode && then->st_mode == now->st_mode && then->st_ino == now->st_ino &&
           then->st_size == now->st_size && time_equal(then->st_mtim, now->st_mtim);
}

/* Backs up the host's version. A hard link is instant and preserves all of the file's attributes; another
 * disk needs a copy. */
static bool keep(struct apply *apply, const struct change *change, const struct place *place)
{
    if (!S_ISREG(place->status.st_mode) || change_keeps_content(change) || is_kept(apply, change, place))
        return true;
    const char *name = apply_kept_name(index_of(apply, change), apply->is_undo);
    uint64_t size = (uint64_t)place->status.st_size;
    errno = EFBIG;
    if (size > apply->room)
        return false;
    unlinkat(apply->kept, name, 0);
    if (linkat(place->folder, place->name, apply->kept, name, 0) != 0) {
        CLEANUP(descriptor_close) int file =
            openat(place->folder, place->name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (file < 0 || !tree_copy_file(file, &place->status, apply->kept, name))
            return false;
        apply->has_copied = true;
    }
    apply->room -= size;
    apply->record->kept_bytes += size;
    apply->kept_from[index_of(apply, change)] = place->status;
    return true;
}

void apply_keep_file(struct apply *apply, const struct change *change)
{
    if (!S_ISREG(step_from(apply, change)->mode) || change_keeps_content(change))
        return;
    CLEANUP(place_close) struct place place = place_of(apply, change);
    if (can_start(apply, change, &place))
        keep(apply, change, &place);
}

bool apply_file_can_move(struct apply *apply, const struct change *change)
{
    CLEANUP(place_close) struct place place = place_of(apply, change);
    return can_start(apply, change, &place) ? keep(apply, change, &place)
                                            : is_at(&place, step_to(apply, change));
}

static bool put_back(struct apply *apply, const char *name, const struct place *place)
{
    struct stat status;
    CLEANUP(descriptor_close) int file = openat(apply->kept, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 || fstat(file, &status) != 0)
        return false;
    if (renameat(apply->kept, name, place->folder, place->name) != 0) {
        CLEANUP(descriptor_close) int source = openat(apply->kept, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
        if (source < 0 || !tree_copy_file(source, &status, place->folder, place->name))
            return false;
        unlinkat(apply->kept, name, 0);
    }
    apply->record->kept_bytes -= size_min((size_t)status.st_size, apply->record->kept_bytes);
    return true;
}

static int open_source(const struct record *record, const struct change *change)
{
    if (!*change->source)
        return memory_file(change->content);
    if (*change->source != '/')
        return tree_resolve(record->staged, change->source, O_RDONLY);
    const struct target *target = record_target_for(record, change->source);
    return target ? tree_resolve(target->host, path_below(change->source, target->folder), O_RDONLY) : -1;
}

static bool put_file(struct apply *apply, const struct change *change, const struct place *place)
{
    const struct version *to = step_to(apply, change);
    if (change_keeps_content(change))
        return (place->status.st_mode & ACCESSPERMS) == (to->mode & ACCESSPERMS) ||
               fchmodat(place->folder, place->name, to->mode & ACCESSPERMS, 0) == 0;
    const char *kept = apply_kept_name(index_of(apply, change), !apply->is_undo);
    if (apply->is_undo || tree_has(apply->kept, kept))
        return put_back(apply, kept, place);
    CLEANUP(descriptor_close) int source = open_source(apply->record, change);
    return source >= 0 &&
           tree_copy_file(source, &(struct stat){ .st_mode = to->mode, .st_mtim = to->modified },
                          place->folder, place->name);
}

static bool put_link(slice target, const struct place *place)
{
    const char *draft = tree_draft_name(getpid());
    return symlinkat(process_copy(target), place->folder, draft) == 0 &&
           renameat(place->folder, draft, place->folder, place->name) == 0;
}

/* A new folder may inherit the set-group-id bit, and keeps it. */
static bool put_folder(mode_t mode, const struct place *place)
{
    struct stat now;
    return (mkdirat(place->folder, place->name, S_IRWXU) == 0 || errno == EEXIST) &&
           fstatat(place->folder, place->name, &now, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(now.st_mode) &&
           fchmodat(place->folder, place->name, (now.st_mode & (S_ISGID | S_ISVTX)) | (mode & ACCESSPERMS),
                    0) == 0;
}

static bool put(struct apply *apply, const struct change *change, const struct place *place)
{
    const struct version *to = step_to(apply, change);
    mode_t mode = place->status.st_mode;
    if (mode && (!to->mode || S_ISDIR(mode) != S_ISDIR(to->mode)) &&
        unlinkat(place->folder, place->name, S_ISDIR(mode) ? AT_REMOVEDIR : 0) != 0)
        return false;
    if (S_ISDIR(to->mode))
        return put_folder(to->mode, place);
    if (S_ISLNK(to->mode))
        return put_link(to->value, place);
    if (!S_ISREG(to->mode))
        return true;
    if (!put_file(apply, change, place))
        return false;
    if (change_keeps_content(change))
        utimensat(place->folder, place->name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, to->modified },
                  0);
    return true;
}

enum step_result apply_file(struct apply *apply, const struct change *change)
{
    CLEANUP(place_close) struct place place = place_of(apply, change);
    if (apply->interrupted && place.folder >= 0)
        unlinkat(place.folder, tree_draft_name(apply->interrupted), 0);
    if (!is_kept(apply, change, &place) && !can_start(apply, change, &place))
        return is_at(&place, step_to(apply, change)) ? STEP_DONE : STEP_CONFLICT;
    if (!change->is_in_git_dir && !change_keeps_content(change) &&
        file_is_in_use(place.folder, place.name, &place.status))
        return STEP_IN_USE;
    if (!keep(apply, change, &place))
        return STEP_NO_ROOM;
    if (place.folder < 0) /* the folder that it was in has gone */
        return STEP_CONFLICT;
    if (put(apply, change, &place))
        return STEP_DONE;
    return errno == ENOTEMPTY ? STEP_CONFLICT : STEP_FAILED;
}

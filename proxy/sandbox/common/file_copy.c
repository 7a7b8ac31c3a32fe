#include "proxy/sandbox/common/file_copy.h"

#include "proxy/sandbox/common/repository.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LEFT_OUT_NAMED_MAX 20
#define COMPARED_MAX_BYTES MIB

struct walk {
    struct channel *channel;
    const char *path; /* of the top, for messages */
    struct problem *problem;
    result outcome;
    const struct copy_mask *masks;
    const struct copy_destination *to;
    size_t left_out;
    int folders[TREE_DEPTH_MAX + 2]; /* the destination's, by depth */
};

static result path_failed(const char *path, struct problem *problem)
{
    return problem_set(problem, ERR_SYSTEM, "%.300s: %s", path, strerror(errno));
}

static void note_failure(void *context, const struct tree_entry *entry)
{
    struct walk *walk = context;
    if (!failed(walk->outcome))
        walk->outcome = problem_set(walk->problem, ERR_SYSTEM, "%.200s/%.200s: %s", walk->path, entry->path,
                                    strerror(errno));
}

void copy_put_result(struct channel *channel, const char *failure)
{
    channel_put(channel, FRAME_RESULT, slice_of(failure), S(""));
    channel_flush(channel);
}

result copy_await_result(struct channel *channel, struct problem *problem)
{
    struct frame frame;
    if (!channel_await(channel, &frame) || frame.kind != FRAME_RESULT)
        return problem_set(problem, ERR_SYSTEM, "the copy was cut short");
    return frame.body.len ? problem_set(problem, ERR_INVALID, "%.*s", SLICE_ARGS(frame.body)) : OK;
}

static bool send_entry(void *context, const struct tree_entry *entry)
{
    struct walk *walk = context;
    char path[PATH_MAX];
    struct tree_entry inside = *entry;
    inside.path = path;
    const struct copy_mask *mask = walk->masks;
    while (mask && strcmp(mask->path, entry->path) != 0)
        mask = mask->next;
    if (failed(walk->outcome) || (mask && mask->is_hidden))
        return false;
    bool fits = (size_t)snprintf(path, sizeof path, COPY_ITEM "/%s", entry->path) < sizeof path;
    errno = ENAMETOOLONG;
    if (fits && mask)
        archive_put_file(walk->channel, path, entry->status.st_mode, mask->content);
    else if (!fits || !archive_put_entry(walk->channel, &inside))
        note_failure(walk, entry);
    return !failed(walk->outcome);
}

static result find_source(const char *path, char real[PATH_MAX], struct stat *status, struct problem *problem)
{
    if (!realpath(path, real) || stat(real, status) != 0 || access(real, R_OK) != 0)
        return path_failed(path, problem);
    if (!S_ISREG(status->st_mode) && !S_ISDIR(status->st_mode))
        return problem_set(problem, ERR_INVALID, "%.300s is neither a file nor a folder", path);
    return OK;
}

result file_copy_send(struct channel *channel, const char *path, const struct copy_mask *masks,
                      struct problem *problem)
{
    char real[PATH_MAX];
    struct tree_entry top = { AT_FDCWD, real, COPY_ITEM };
    struct walk walk = { channel, path, problem, find_source(path, real, &top.status, problem), masks };
    copy_put_result(channel, failed(walk.outcome) ? problem->text : "");
    TRY(walk.outcome);
    int folder = S_ISDIR(top.status.st_mode) ? tree_open(AT_FDCWD, real) : AT_FDCWD;
    if (folder == AT_FDCWD && masks)
        archive_put_file(channel, COPY_ITEM, top.status.st_mode, masks->content);
    else if (folder == -1 || !archive_put_entry(channel, &top))
        walk.outcome = path_failed(path, problem);
    if (folder >= 0) {
        tree_walk(folder, &(struct tree_visitor){ send_entry, .missed = note_failure, .context = &walk });
        close(folder);
    }
    archive_end(channel);
    copy_put_result(channel, failed(walk.outcome) ? problem->text : "");
    return walk.outcome;
}

void file_copy_send_bytes(struct channel *channel, slice content)
{
    copy_put_result(channel, "");
    archive_put_file(channel, COPY_ITEM, 0644, content);
    archive_end(channel);
    copy_put_result(channel, "");
}

const char *file_copy_name(const char *source)
{
    char *path = process_format("%s", source);
    for (size_t len = strlen(path); len > 0 && path[len - 1] == '/';)
        path[--len] = '\0';
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    return *name && strcmp(name, "..") != 0 ? name : ".";
}

static bool is_named_any(const struct tree_entry *entry, const char *const *names)
{
    while (*names && !tree_is_named(entry, *names))
        names++;
    return *names;
}

/* Git takes a folder of any name for a repository if it has the right entries, which may be partly in the
 * copy and partly in `destination`, its top on the host, or -1. */
static bool gives_git_commands(const struct tree_entry *entry, int destination)
{
    bool runs = is_named_any(entry, WORDS("config", "config.worktree", "commondir", "hooks", "rebase-merge"));
    if (!runs && !is_named_any(entry, WORDS("HEAD", "objects")))
        return false;
    int beside = tree_resolve(
        destination, process_format("%.*s.", (int)(strlen(entry->path) - strlen(entry->name)), entry->path),
        O_PATH | O_DIRECTORY);
    bool gives =
        is_git_dir(entry->folder, beside) &&
        (runs || (!is_git_dir(beside, -1) && (tree_has(beside, "config") || tree_has(beside, "hooks"))));
    if (beside >= 0)
        close(beside);
    return gives;
}

static const char *danger_of(const struct tree_entry *entry, int destination)
{
    mode_t mode = entry->status.st_mode;
    char target[PATH_MAX + 1] = "";
    if (tree_is_named(entry, ".git") || gives_git_commands(entry, destination))
        return "git would run what it holds";
    if (!S_ISLNK(mode))
        return S_ISDIR(mode) || (S_ISREG(mode) && !(mode & S_ISVTX)) ? NULL : "it is not a regular file";
    bool stays = readlinkat(entry->folder, entry->name, target, PATH_MAX) > 0 && *target != '/' &&
                 link_stays_within(target, entry->depth, "/");
    return stays ? NULL : "it is a link that leads out of the copy";
}

static bool restrict_mode(int folder, const char *name, mode_t mode)
{
    return S_ISLNK(mode) || fchmodat(folder, name, mode & 0755, 0) == 0;
}

static bool screen_entry(void *context, const struct tree_entry *entry)
{
    struct walk *walk = context;
    const char *danger = danger_of(entry, walk->folders[0]);
    if (danger && walk->left_out++ < LEFT_OUT_NAMED_MAX)
        print_notice("left out %s: %s", entry->path, danger);
    if (danger ? !tree_remove(entry->folder, entry->name)
               : !restrict_mode(entry->folder, entry->name, entry->status.st_mode))
        note_failure(walk, entry);
    return !danger;
}

static bool is_same_file(int folder, const char *name, const char *path)
{
    slice one, other;
    return tree_read(folder, name, COMPARED_MAX_BYTES, &one) &&
           tree_read(AT_FDCWD, path, COMPARED_MAX_BYTES, &other) && slice_equal(one, other);
}

/* As with `cp`, a file that is replaced keeps its permissions. */
static bool move_into(const struct copy_destination *to, int draft, const char *item, int folder,
                      const char *name)
{
    char real[PATH_MAX];
    if (to->must_stay && tree_has(folder, name) &&
        realpath(process_format("/proc/self/fd/%d/%s", folder, name), real) && to->must_stay(real) &&
        !is_same_file(draft, item, real)) {
        print_notice("%s holds secrets, so it stays; the sandbox's version is %s.task", real, name);
        name = process_format("%s.task", name);
    }
    struct stat old, new;
    if (fstatat(folder, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode) &&
        fstatat(draft, item, &new, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(new.st_mode) &&
        fchmodat(draft, item, old.st_mode & ACCESSPERMS, 0) != 0)
        return false;
    return renameat(draft, item, folder, name) == 0;
}

static bool merge_entry(void *context, const struct tree_entry *entry)
{
    struct walk *walk = context;
    int folder = walk->folders[entry->depth];
    int existing = S_ISDIR(entry->status.st_mode) ? tree_open(folder, entry->name) : -1;
    walk->folders[entry->depth + 1] = existing;
    if (existing < 0 && !move_into(walk->to, entry->folder, entry->name, folder, entry->name))
        note_failure(walk, entry);
    return existing >= 0;
}

static void leave_folder(void *context, const struct tree_entry *entry)
{
    close(((struct walk *)context)->folders[entry->depth + 1]);
}

static result screen(int draft, int item, struct walk *walk)
{
    struct stat status;
    if (fstatat(draft, COPY_ITEM, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        (item < 0 && (!S_ISREG(status.st_mode) || status.st_mode & S_ISVTX)) ||
        !restrict_mode(draft, COPY_ITEM, status.st_mode))
        return problem_set(walk->problem, ERR_INVALID, "the sandbox sent neither a file nor a folder");
    if (item >= 0)
        tree_walk(item, &(struct tree_visitor){ screen_entry, .missed = note_failure, .context = walk });
    if (walk->left_out > LEFT_OUT_NAMED_MAX)
        print_notice("left out %zu more", walk->left_out - LEFT_OUT_NAMED_MAX);
    return walk->outcome;
}

static result place(int draft, int parent, const char *name, const struct copy_destination *to,
                    struct problem *problem)
{
    int item = tree_open(draft, COPY_ITEM);
    struct walk walk = {
        .path = to->path, problem, .to = to, .folders = { item < 0 ? -1 : tree_open(parent, name) }
    };
    bool may_place = !to->is_hostile || !failed(walk.outcome = screen(draft, item, &walk));
    if (may_place && walk.folders[0] >= 0)
        tree_walk(item, &(struct tree_visitor){ merge_entry, leave_folder, note_failure, &walk });
    else if (may_place && !move_into(to, draft, COPY_ITEM, parent, name))
        walk.outcome = path_failed(to->path, problem);
    if (walk.folders[0] >= 0)
        close(walk.folders[0]);
    if (item >= 0)
        close(item);
    return walk.outcome;
}

/* Returns the folder that the copy goes in, or -1. */
static int open_parent(const struct copy_destination *to, const char **name)
{
    int folder = open(to->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    *name = to->name;
    if (folder >= 0 && !**name) {
        close(folder);
        errno = EISDIR;
        return -1;
    }
    if (folder >= 0 || slice_ends(slice_of(to->path), S("/")))
        return folder;
    const char *slash = strrchr(to->path, '/');
    *name = slash ? slash + 1 : to->path;
    return open(slash ? process_format("%.*s", (int)(*name - to->path), to->path) : ".",
                O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static result unpack(struct channel *channel, int draft, uint64_t bytes_max, struct problem *problem)
{
    struct problem cause;
    if (failed(
            archive_unpack(channel, draft, &(struct archive_room){ bytes_max, ARCHIVE_ENTRIES_MAX }, &cause)))
        return problem_set(problem, ERR_INVALID, "the files cannot be copied: %s", cause.text);
    return copy_await_result(channel, problem);
}

result file_copy_receive(struct channel *channel, const struct copy_destination *to, struct problem *problem)
{
    TRY(copy_await_result(channel, problem));
    const char *name, *draft_name = process_format(".bailiff-copy-%d", getpid());
    int parent = open_parent(to, &name);
    if (parent < 0)
        return path_failed(to->path, problem);
    int draft = mkdirat(parent, draft_name, S_IRWXU) == 0 ? tree_open(parent, draft_name) : -1;
    result outcome =
        draft < 0 ? path_failed(to->path, problem) : unpack(channel, draft, to->bytes_max, problem);
    if (!failed(outcome))
        outcome = place(draft, parent, name, to, problem);
    if (draft >= 0) {
        close(draft);
        tree_remove(parent, draft_name);
    }
    close(parent);
    return outcome;
}

/* Shares that reach the sandbox as copies or are served to it, and detecting what changed in them. */
#include "proxy/sandbox/common/archive.h"
#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/guest/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <unistd.h>

struct original {
    const char *path; /* first, for compare_paths() */
    struct stat status;
    bool remains;
    bool is_unsent; /* a folder that has not changed, and that no change has needed yet */
};

struct copy {
    struct overlay folders;
    struct buf originals; /* struct original, sorted by path */
    struct agent *agent;
    struct copy *next;
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static size_t original_count(const struct copy *copy)
{
    return copy->originals.len / sizeof(struct original);
}

static struct original *find_original(const struct copy *copy, const char *path)
{
    if (copy->originals.len == 0)
        return NULL;
    return bsearch(&path, copy->originals.ptr, original_count(copy), sizeof(struct original), compare_paths);
}

static bool is_served(const struct copy *copy)
{
    return copy->folders.lower >= 0;
}

/* Of a served share, only the parts that the task wrote to are compared. */
static bool is_untouched(const struct copy *copy, const char *path)
{
    return is_served(copy) && !overlay_may_differ(&copy->folders, path);
}

static bool note_original(void *context, const struct tree_entry *entry)
{
    struct copy *copy = context;
    if (is_untouched(copy, entry->path))
        return false;
    struct original original = { process_format("%s", entry->path), entry->status };
    need_ok(buf_put(&copy->originals, VALUE_SLICE(original)));
    return true;
}

static void note_originals(struct copy *copy, int top)
{
    tree_walk(top, &(struct tree_visitor){ note_original, .context = copy });
    if (copy->originals.len > 0)
        qsort(copy->originals.ptr, original_count(copy), sizeof(struct original), compare_paths);
}

static void remember(struct agent *agent, struct overlay folders)
{
    struct copy **last = &agent->copies;
    while (*last)
        last = &(*last)->next;
    struct copy *copy = *last = process_alloc(1, sizeof *copy);
    *copy = (struct copy){ folders, { .limit = SIZE_MAX / 2 }, agent };
    if (!is_served(copy))
        note_originals(copy, folders.top);
}

static int scratch_folder(const struct agent *agent)
{
    static unsigned count;
    const char *name = process_format("%u", count++);
    need(mkdirat(agent->scratch, name, 0755) == 0 || errno == EEXIST, "cannot write to the scratch disk");
    return tree_open(agent->scratch, name);
}

/* Each takes its parent's owner, so that the rest of ~/.config stays writable around a mount there. */
static void make_parents(const char *path)
{
    struct stat parent = { 0 };
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        const char *folder = process_format("%.*s", (int)(slash - path), path);
        need((mkdir(folder, 0755) != 0 || chown(folder, parent.st_uid, parent.st_gid) == 0) &&
                 stat(folder, &parent) == 0,
             "cannot make a place to mount %s", path);
    }
}

/* With a `name`, the share is that one file. */
static void make_point(const char *name, const char *path)
{
    make_parents(path);
    if (*name)
        mknod(path, S_IFREG | 0644, 0);
    else
        mkdir(path, 0755);
}

static void attach(int top, const char *name, const char *path)
{
    make_point(name, path);
    const char *source = process_format("/proc/self/fd/%d%s%s", top, *name ? "/" : "", name);
    need(mount(source, path, NULL, MS_BIND, NULL) == 0, "cannot mount %s", path);
}

static void unpack(struct agent *agent, int top, const char *path)
{
    struct problem problem;
    if (failed(
            archive_unpack(&agent->channel, top, &(struct archive_room){ UINT64_MAX, UINT64_MAX }, &problem)))
        die("cannot copy the files of %s: %s", path, problem.text);
}

static void attach_overlay(const struct agent *agent, const char *source, const char *path)
{
    int lower = tree_open(AT_FDCWD, source), upper = scratch_folder(agent), work = scratch_folder(agent);
    tree_give(upper, GUEST_USER, GUEST_USER);
    make_parents(path);
    mkdir(path, 0755);
    const char *options = process_format(
        "lowerdir=/proc/self/fd/%d,upperdir=/proc/self/fd/%d,workdir=/proc/self/fd/%d,volatile", lower, upper,
        work);
    need(mount("home", path, "overlay", MS_NOSUID | MS_NODEV, options) == 0, "cannot mount %s", path);
    close(lower);
    close(upper);
    close(work);
}

/* Nothing may look inside it until the agent serves its streams. */
static void attach_import(struct agent *agent, const struct frame_share *share, const char *path)
{
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    make_point(share->name, path);
    fuse_relay_fork(fuse_mount(path, *share->name ? S_IFREG : S_IFDIR, share->use != SHARE_READ_ONLY),
                    ends[0], 0, 0, NULL);
    mux_attach(&agent->mux, share->stream, ends[1]);
}

void copy_receive(struct agent *agent, struct frame *frame)
{
    struct frame_share share;
    INVARIANT(frame_pull(frame, &share, sizeof share));
    const char *path = process_format("%.*s", SLICE_ARGS(frame->body));
    if (share.use == SHARE_OVERLAY) {
        attach_overlay(agent, share.name, path);
        return;
    }
    if (share.stream) {
        attach_import(agent, &share, path);
        return;
    }
    bool is_attached = agent->is_machine && share.use != SHARE_SYSTEM;
    int top = is_attached ? scratch_folder(agent) : tree_open(AT_FDCWD, path);
    need(top >= 0, "cannot open %s", path);

    struct overlay folders = { top, -1, -1 };
    if (share.served >= 0) {
        folders = served_mount(agent, (unsigned)share.served, top);
        close(top);
        top = folders.top;
    } else {
        unpack(agent, top, path);
    }
    if (is_attached) {
        if (share.served < 0)
            tree_give(top, GUEST_USER, GUEST_USER);
        if (strcmp(path, "/tmp") == 0 || strcmp(path, "/var/tmp") == 0)
            fchmod(top, S_ISVTX | ACCESSPERMS);
        attach(top, share.name, path);
        if (share.use == SHARE_READ_ONLY)
            strings_push(&agent->read_only, path);
    }
    if (share.use == SHARE_RETURNS)
        remember(agent, folders);
    else
        close(top);
}

static bool is_unchanged(const struct stat *old, const struct stat *now)
{
    return old->st_ino == now->st_ino && old->st_mode == now->st_mode && old->st_size == now->st_size &&
           time_equal(old->st_mtim, now->st_mtim) && time_equal(old->st_ctim, now->st_ctim);
}

/* An unchanged folder is sent only ahead of a change inside it, or it would be recreated where the host has
 * since removed it. */
static void send_parents(const struct copy *copy, const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        struct original *parent = find_original(copy, process_copy(slice_at(path, (size_t)(slash - path))));
        if (!parent || !parent->is_unsent)
            continue;
        parent->is_unsent = false;
        archive_put_entry(&copy->agent->channel,
                          &(struct tree_entry){ .path = parent->path, .status = parent->status });
    }
}

static bool send_change(void *context, const struct tree_entry *entry)
{
    struct copy *copy = context;
    struct agent *agent = copy->agent;
    if (is_untouched(copy, entry->path))
        return false;
    const struct stat *now = &entry->status;
    struct original *original = find_original(copy, entry->path);
    bool is_folder = S_ISDIR(now->st_mode), is_file = S_ISREG(now->st_mode);
    if (original) {
        original->remains = true;
        if (!is_folder && is_unchanged(&original->status, now))
            return false;
        original->is_unsent = is_folder && original->status.st_mode == now->st_mode;
        original->status.st_mode = now->st_mode;
        if (original->is_unsent)
            return true;
    }
    send_parents(copy, entry->path);
    if (is_file && (uint64_t)now->st_size > agent->start.return_bytes) {
        archive_put_mark(&agent->channel, ARCHIVE_OVERSIZE, entry->path);
        return false;
    }
    agent->start.return_bytes -= is_file ? (uint64_t)now->st_size : 0;
    tree_unlock(entry->folder, entry->name, now->st_mode);
    need(archive_put_entry(&agent->channel, entry), "cannot read %s", entry->path);
    return true;
}

static bool is_in_remaining_folder(const struct copy *copy, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return true;
    const struct original *parent = find_original(copy, process_format("%.*s", (int)(slash - path), path));
    return parent && parent->remains && S_ISDIR(parent->status.st_mode);
}

void copies_return(struct agent *agent)
{
    for (struct copy *copy = agent->copies; copy; copy = copy->next) {
        if (is_served(copy))
            note_originals(copy, copy->folders.lower);
        tree_walk(copy->folders.top, &(struct tree_visitor){ send_change, .context = copy });
        /* Or files that could not be listed would count as removed. */
        need(!is_served(copy) || fstatfs(copy->folders.lower, &(struct statfs){ 0 }) == 0,
             "the host's files are gone");
        const struct original *originals = (const struct original *)copy->originals.ptr;
        for (size_t i = 0; i < original_count(copy); i++) {
            if (originals[i].remains || !is_in_remaining_folder(copy, originals[i].path))
                continue;
            send_parents(copy, originals[i].path);
            archive_put_mark(&agent->channel, ARCHIVE_REMOVED, originals[i].path);
        }
        archive_end(&agent->channel);
    }
}

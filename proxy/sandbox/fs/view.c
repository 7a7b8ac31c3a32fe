#include "proxy/sandbox/fs/view.h"

#include "base/embed.h"
#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/common/user_map.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <mntent.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>

EMBEDDED(agent)
EMBEDDED(etc_list)

#define CHANGES "root-changes"
#define WRITABLE MOUNT_ATTR_NOSUID
#define READ_ONLY (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_RDONLY)

static const char *const system_folders[] = { "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64" };

slice agent_program(void)
{
    return agent();
}

/* A share may hold links that an earlier task planted, and an image any at all, so none is followed. `root`
 * is the view, or AT_FDCWD in the supervisor. */
static int make_point(int root, const char *target, bool is_folder)
{
    int point = openat(root, root == AT_FDCWD ? VIEW : ".", O_PATH | O_CLOEXEC);
    for (slice rest = slice_skip(slice_of(target), 1); point >= 0 && rest.len > 0;) {
        slice part = slice_split(&rest, '/');
        const char *name = process_format("%.*s", SLICE_ARGS(part));
        bool is_made = (rest.len > 0 || is_folder ? mkdirat(point, name, 0755)
                                                  : mknodat(point, name, S_IFREG | 0644, 0)) == 0;
        need(is_made || errno == EEXIST, "cannot make a place to mount %s", target);
        struct stat parent;
        if (is_made && fstat(point, &parent) == 0 && parent.st_uid != 0)
            need(fchownat(point, name, parent.st_uid, parent.st_gid, AT_SYMLINK_NOFOLLOW) == 0,
                 "cannot own %s", target);
        int child = tree_resolve(point, name, O_PATH);
        close(point);
        point = child;
    }
    need(point >= 0, "cannot mount on %s, which must not pass through a link", target);
    return point;
}

static int clone_mount(const char *source, unsigned recursive, struct mount_attr attributes)
{
    int tree = open_tree(AT_FDCWD, source, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | recursive);
    if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH | recursive, &attributes, sizeof attributes) == 0)
        return tree;
    close(tree);
    return -1;
}

int view_detached(const char *source)
{
    return clone_mount(source, AT_RECURSIVE, (struct mount_attr){ READ_ONLY });
}

static void attach(int tree, const char *source, const char *target)
{
    struct stat status;
    need(tree >= 0 && fstat(tree, &status) == 0, "cannot mount %s", source);
    int point = make_point(AT_FDCWD, target, S_ISDIR(status.st_mode));
    need(move_mount(tree, "", point, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0,
         "cannot mount %s on %s", source, target);
    close(point);
    close(tree);
}

void view_bind(const char *source, const char *target, bool is_writable)
{
    attach(clone_mount(source, AT_RECURSIVE, (struct mount_attr){ is_writable ? WRITABLE : READ_ONLY }),
           source, target);
}

void view_start(void)
{
    need(mkdir(VIEW, 0755) == 0 && mount("root", VIEW, "tmpfs", MS_NOSUID, "mode=755") == 0,
         "cannot mount a tmpfs");
}

void view_seal(void)
{
    struct mount_attr attributes = { MOUNT_ATTR_RDONLY };
    need(mount_setattr(AT_FDCWD, VIEW, 0, &attributes, sizeof attributes) == 0, "cannot seal the root");
}

static void write_below(int root, const struct guest_file *file)
{
    const char *path = process_format("/%s", file->path), *name = strrchr(path, '/') + 1;
    CLEANUP(descriptor_close) int folder = make_point(root, path_absolute("..", path), true);
    tree_remove(folder, name);
    int made = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file->mode);
    need(made >= 0 && write_all(made, file->content), "cannot write /%s", file->path);
    close(made);
}

void view_write(const char *path, mode_t mode, slice content)
{
    write_below(AT_FDCWD, &(struct guest_file){ path, mode, content });
}

void view_add_files(struct sandbox *sandbox)
{
    mode_t before = umask(022);
    while (sandbox->root >= 0 && sandbox->files_written < sandbox->plan.file_count)
        write_below(sandbox->root, &sandbox->plan.files[sandbox->files_written++]);
    umask(before);
}

static void mask(const struct strings *paths, const char *blank)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = process_format(VIEW "%s", paths->items[i]);
        struct stat status;
        if (lstat(path, &status) != 0 || S_ISLNK(status.st_mode))
            continue;
        need((S_ISDIR(status.st_mode) ? mount("hidden", path, "tmpfs", MS_RDONLY, NULL)
                                      : mount(blank, path, NULL, MS_BIND, NULL)) == 0,
             "cannot hide %s", paths->items[i]);
    }
}

/* A file is copied, since bubblewrap reads the whole table of mounts again for each device that it adds. */
static void add_setting(int root, const char *path)
{
    struct stat status;
    int source = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (source < 0)
        return;
    need(fstat(source, &status) == 0, "cannot read %s", path);
    if (S_ISDIR(status.st_mode)) {
        view_bind(path, path, false);
    } else if (S_ISREG(status.st_mode)) {
        tree_make_parents(root, path + 1);
        need(tree_copy_file(source, &status, root, path + 1), "cannot copy %s", path);
    }
    close(source);
}

void view_add_system(const struct plan *plan)
{
    for (size_t i = 0; i < COUNT_OF(system_folders); i++) {
        char target[PATH_MAX] = "";
        if (readlink(system_folders[i], target, sizeof target - 1) > 0)
            need(symlink(target, process_format(VIEW "%s", system_folders[i])) == 0, "cannot make a link");
        else if (errno == EINVAL)
            view_bind(system_folders[i], system_folders[i], false);
    }
    int root = tree_open(AT_FDCWD, VIEW);
    struct strings patterns = { 0 };
    strings_add_lines(&patterns, etc_list());
    for (size_t i = 0; i < patterns.count; i++) {
        glob_t found = { 0 };
        glob(patterns.items[i], 0, NULL, &found);
        for (size_t j = 0; j < found.gl_pathc; j++)
            add_setting(root, found.gl_pathv[j]);
        globfree(&found);
    }
    close(root);
    mask(&plan->hidden, "/dev/null");
}

static void give(const struct sandbox *sandbox, const char *path)
{
    need(!sandbox->is_privileged || lchown(path, sandbox->user, sandbox->group) == 0, "cannot own %s", path);
}

static void make_folder(const struct sandbox *sandbox, const char *path, mode_t mode)
{
    need((mkdir(path, mode) == 0 || errno == EEXIST) && chmod(path, mode) == 0, "cannot make %s", path);
    give(sandbox, path);
}

/* Every id below the sandbox's maps to itself, except the owner's. gVisor's kernel needs an id too, since it
 * creates a file before it gives it to the task. */
static const char *map_owner(unsigned owner, unsigned sandbox)
{
    return process_format(
        "%u %u 1\n%s%u %u 1\n%s", owner < sandbox ? sandbox : 0, sandbox + KERNEL_USER_OFFSET,
        owner > 0 && owner < sandbox ? process_format("0 0 %u\n", owner) : "", owner, sandbox,
        owner + 1 < sandbox ? process_format("%u %u %u\n", owner + 1, owner + 1, sandbox - owner - 1) : "");
}

/* A user namespace with that map, or -1. Each costs a fork, so the last one is cached: most folders have the
 * same owner. */
static int owner_map(const struct sandbox *sandbox, const struct stat *owner)
{
    static int users = -1;
    static struct stat last;
    if (users < 0 || last.st_uid != owner->st_uid || last.st_gid != owner->st_gid) {
        descriptor_close(&users);
        users = user_namespace_make(map_owner(owner->st_uid, sandbox->user),
                                    map_owner(owner->st_gid, sandbox->group));
        last = *owner;
    }
    return users;
}

/* An id-mapped mount of `path`, in which its owner appears as the sandbox's user; or -1. */
static int clone_as_owner(const struct sandbox *sandbox, const char *path, const struct stat *owner,
                          uint64_t attributes)
{
    if (!sandbox->is_privileged)
        return clone_mount(path, 0, (struct mount_attr){ attributes });
    int users = owner_map(sandbox, owner);
    struct mount_attr mapped = { attributes | MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)users };
    return users < 0 ? -1 : clone_mount(path, 0, mapped);
}

static int clone_share(const struct sandbox *sandbox, const struct share *share)
{
    return clone_as_owner(sandbox, share->host, &share->status, READ_ONLY);
}

static bool has_mounts_inside(const struct share *share)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    need(table, "cannot list mounts");
    const char *own = get_current_dir_name();
    const struct mntent *mounted;
    while ((mounted = getmntent(table)))
        if (path_within(mounted->mnt_dir, share->host) && strcmp(mounted->mnt_dir, share->host) != 0 &&
            !path_within(mounted->mnt_dir, own))
            break;
    endmntent(table);
    return mounted != NULL;
}

static const char *lower_layers(const struct plan *plan, size_t share, const char *host)
{
    const char *layers = host;
    for (enum layer layer = LAYER_SNAPSHOT; layer > LAYER_STAGE; layer--)
        if (tree_has(AT_FDCWD, layer_path(plan, share, layer)))
            layers = process_format("%s:%s", layer_path(plan, share, layer), layers);
    return layers;
}

/* An index past the plan's shares means a bind, whose only layer is the upper one. */
static bool overlay(const struct sandbox *sandbox, const struct share *share, size_t index)
{
    bool is_bind = index >= PLAN_SHARES_MAX;
    const char *lower = process_format("lower-%zu", index), *work = process_format("work-%zu", index);
    const char *merged = process_format("merged-%zu", index);
    const char *upper =
        is_bind ? layer_name(index, LAYER_STAGE) : layer_path(&sandbox->plan, index, LAYER_STAGE);
    int tree = has_mounts_inside(share) ? -1 : clone_share(sandbox, share);
    if (tree < 0)
        return false;
    need(mkdir(lower, S_IRWXU) == 0 && mkdir(work, S_IRWXU) == 0 && mkdir(merged, S_IRWXU) == 0 &&
             move_mount(tree, "", AT_FDCWD, lower, MOVE_MOUNT_F_EMPTY_PATH) == 0,
         "cannot mount %s", share->host);
    close(tree);
    make_folder(sandbox, upper, (share->status.st_mode & ACCESSPERMS) | S_IRWXU);
    /* Without xattrs the overlay would mount, but could not replace a folder. "volatile" avoids a sync of the
     * whole disk at the end. */
    if (setxattr(work, "user.bailiff", "", 0, 0) != 0 ||
        mount("share", merged, "overlay", MS_NOSUID | MS_NODEV,
              process_format("lowerdir=%s,upperdir=%s,workdir=%s,userxattr,volatile",
                             is_bind ? lower : lower_layers(&sandbox->plan, index, lower), upper, work)) !=
            0) {
        tree_remove(AT_FDCWD, upper);
        return false;
    }
    view_bind(merged, share->guest, true);
    return true;
}

static bool overlay_root(const struct sandbox *sandbox)
{
    make_folder(sandbox, CHANGES "/upper", 0755);
    make_folder(sandbox, CHANGES "/work", S_IRWXU);
    return mount("root", VIEW, "overlay", MS_NOSUID,
                 "lowerdir=image,upperdir=" CHANGES "/upper,workdir=" CHANGES
                 "/work,userxattr,volatile") == 0;
}

/* All sandboxes share the image's files. Each has an overlay for Bailiff's own, and for what it may write. */
static void add_container(const struct sandbox *sandbox, const struct container *container)
{
    struct stat owner;
    need(container_hold(container->folder) && stat(container->root, &owner) == 0, "cannot open the image");
    int tree = clone_as_owner(sandbox, container->root, &owner, READ_ONLY);
    if (tree < 0)
        tree = clone_mount(container->root, 0, (struct mount_attr){ READ_ONLY });
    need(mkdir("image", S_IRWXU) == 0 && mkdir(CHANGES, S_IRWXU) == 0 && mkdir(VIEW, 0755) == 0 &&
             move_mount(tree, "", AT_FDCWD, "image", MOVE_MOUNT_F_EMPTY_PATH) == 0,
         "cannot mount the image");
    close(tree);
    /* Not every file system can hold an overlay's changes. */
    need(overlay_root(sandbox) ||
             (mount("changes", CHANGES, "tmpfs", MS_NOSUID, "mode=700") == 0 && overlay_root(sandbox)),
         "cannot make an overlay on the image");
}

void view_start_system(const struct sandbox *sandbox)
{
    if (sandbox->plan.container) {
        add_container(sandbox, sandbox->plan.container);
        return;
    }
    view_start();
    view_add_system(&sandbox->plan);
}

static void add_file(const struct sandbox *sandbox, const struct share *share, size_t index)
{
    const char *name = share_file_name(share), *stage = layer_path(&sandbox->plan, index, LAYER_STAGE);
    const char *front = process_format("%s/%s", layer_path(&sandbox->plan, index, LAYER_FRONT), name);
    bool is_substituted = tree_has(AT_FDCWD, front);
    int tree = share->use == SHARE_READ_ONLY && !is_substituted ? clone_share(sandbox, share) : -1;
    if (tree >= 0) {
        attach(tree, share->host, share->guest);
        return;
    }
    const char *copy = process_format("%s/%s", stage, name);
    make_folder(sandbox, stage, S_IRWXU);
    int source = open(is_substituted ? front : share->host, O_RDONLY | O_CLOEXEC);
    need(source >= 0 && tree_copy_file(source, &share->status, AT_FDCWD, copy), "cannot copy %s",
         share->host);
    close(source);
    give(sandbox, copy);
    view_bind(copy, share->guest, share->use != SHARE_READ_ONLY);
}

static void add_import(const struct sandbox *sandbox, size_t index)
{
    mode_t type = sandbox->plan.shares[index].status.st_mode & S_IFMT;
    const char *point = process_format("import-%zu", index);
    need((S_ISDIR(type) ? mkdir(point, S_IRWXU) : mknod(point, S_IFREG, 0)) == 0,
         "cannot write in the scratch folder");
    fuse_relay_fork(fuse_mount(point, type, true), sandbox->imports[index],
                    sandbox->is_privileged ? sandbox->user : 0, sandbox->group, sandbox->import_clock);
    view_bind(point, sandbox->plan.shares[index].guest, true);
}

static void add_scratch(const struct sandbox *sandbox, const char *name, mode_t mode, const char *target)
{
    make_folder(sandbox, name, mode);
    view_bind(name, target, true);
}

/* It starts with what a container image has in its user's home folder. */
static void add_home(const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    if (!plan->container || !plan->container->home) {
        add_scratch(sandbox, VIEW_HOME_SCRATCH, 0755, plan->home);
        return;
    }
    const char *source = process_format(VIEW "%s", plan->container->home);
    CLEANUP(descriptor_close) int home = tree_open(AT_FDCWD, source);
    struct stat status;
    need(fstat(home, &status) == 0, "cannot open the image's home folder");
    if (sandbox->is_privileged && status.st_uid != sandbox->user) /* its mount could not map ids */
        tree_give(home, sandbox->user, sandbox->group);
    attach(clone_mount(source, 0, (struct mount_attr){ WRITABLE }), source, plan->home);
}

static void add_bind(const struct sandbox *sandbox, const struct bind *bind, size_t index)
{
    struct share share = { bind->host, bind->guest, SHARE_SCRATCH, bind->status };
    if (bind->use == BIND_DISPOSABLE && overlay(sandbox, &share, PLAN_SHARES_MAX + index))
        return;
    /* Mapping ids costs a fork, which is not needed for files that everyone may read and run. */
    bool is_kept = bind->use == BIND_PERSISTENT;
    bool is_public = !is_kept && (bind->status.st_mode & S_IROTH) && (bind->status.st_mode & S_IXOTH);
    uint64_t attributes = is_kept ? WRITABLE | MOUNT_ATTR_NODEV : READ_ONLY;
    int tree = is_public ? -1 : clone_as_owner(sandbox, bind->host, &bind->status, attributes);
    if (tree < 0 && is_kept && sandbox->is_privileged) {
        int top = tree_open(AT_FDCWD, bind->host);
        tree_give(top, sandbox->user, sandbox->group);
        close(top);
    }
    attach(tree >= 0 ? tree : clone_mount(bind->host, AT_RECURSIVE, (struct mount_attr){ attributes }),
           bind->host, bind->guest);
}

static void add_shares(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    for (size_t i = 0; i < plan->share_count; i++) {
        const struct share *share = &plan->shares[i];
        int direct = share->is_direct
                         ? clone_as_owner(sandbox, share->host, &share->status, WRITABLE | MOUNT_ATTR_NODEV)
                         : -1;
        if (direct >= 0) {
            attach(direct, share->host, share->guest);
        } else if (share->import) {
            add_import(sandbox, i);
        } else if (*share_file_name(share)) {
            add_file(sandbox, share, i);
        } else if (!overlay(sandbox, share, i)) {
            add_scratch(sandbox, process_format("copy-%zu", i), 0755, share->guest);
            sandbox->copied |= (uint64_t)1 << i;
        }
    }
    /* Made read-only last, since mount points had to be created first. A copy stays writable, for the agent
     * to fill. */
    struct mount_attr attributes = { READ_ONLY };
    for (size_t i = 0; i < plan->share_count; i++)
        need(plan->shares[i].use != SHARE_READ_ONLY || (sandbox->copied >> i & 1) ||
                 mount_setattr(AT_FDCWD, process_format(VIEW "%s", plan->shares[i].guest), 0, &attributes,
                               sizeof attributes) == 0,
             "cannot make %s read-only", plan->shares[i].guest);
}

void view_add_task(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    view_write(&VIEW_AGENT[1], 0755, agent());
    sandbox->root = clone_mount(VIEW, 0, (struct mount_attr){ WRITABLE });
    need(sandbox->root >= 0, "cannot keep hold of the root");
    view_add_files(sandbox);
    for (const char *const *folder = WORDS("/proc", "/dev", "/sys"); *folder; folder++)
        close(make_point(AT_FDCWD, *folder, true));
    add_scratch(sandbox, "tmp", S_ISVTX | ACCESSPERMS, "/tmp");
    add_scratch(sandbox, "var-tmp", S_ISVTX | ACCESSPERMS, "/var/tmp");
    add_home(sandbox);
    for (size_t i = 0; i < plan->bind_count; i++)
        add_bind(sandbox, &plan->binds[i], i);
    /* An empty file, since programs give up on settings that they cannot open. */
    need(plan->masked.count == 0 || mknod("blank", S_IFREG | 0444, 0) == 0, "cannot make an empty file");
    mask(&plan->masked, "blank");
    add_shares(sandbox);
}

#include "proxy/sandbox/backends/seccomp.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/store/descriptor_passing.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <linux/membarrier.h>
#include <linux/openat2.h>

#define SPARE_NAME ".bailiff-rename"

#define FCHMODAT2 452 /* on every architecture; older headers lack it */

static const char *const refused_calls[] = {
    "add_key", "bpf", "io_uring_setup", "keyctl", "perf_event_open", "request_key", "syslog", "userfaultfd",
};

struct helper {
    dev_t overlays[PLAN_SHARES_MAX];
    size_t count;
};

struct mirror {
    int folders[TREE_DEPTH_MAX + 1];
    bool is_whole;
};

static bool copy_attributes(int folder, const char *name, const struct stat *status)
{
    int made = tree_open(folder, name);
    bool copied = made >= 0 && fchown(made, status->st_uid, status->st_gid) == 0 &&
                  fchmod(made, status->st_mode & ACCESSPERMS) == 0;
    close(made);
    return copied;
}

static bool mirror_entry(void *context, const struct tree_entry *entry)
{
    struct mirror *mirror = context;
    int folder = mirror->folders[entry->depth];
    if (!S_ISDIR(entry->status.st_mode)) {
        mirror->is_whole &= linkat(entry->folder, entry->name, folder, entry->name, 0) == 0;
        return false;
    }
    mirror->is_whole &=
        mkdirat(folder, entry->name, S_IRWXU) == 0 && copy_attributes(folder, entry->name, &entry->status);
    mirror->folders[entry->depth + 1] = tree_open(folder, entry->name);
    return true;
}

static void mirror_leave(void *context, const struct tree_entry *entry)
{
    close(((struct mirror *)context)->folders[entry->depth + 1]);
}

static void mirror_missed(void *context, const struct tree_entry *entry)
{
    (void)entry;
    ((struct mirror *)context)->is_whole = false;
}

static void rebuild(int parent, const char *name, const struct stat *status)
{
    if (mkdirat(parent, SPARE_NAME, S_IRWXU) != 0)
        return;
    /* Swapping the folder with an empty one and back tests whether the overlay can already rename it. */
    if (renameat2(parent, name, parent, SPARE_NAME, RENAME_EXCHANGE) == 0) {
        renameat2(parent, name, parent, SPARE_NAME, RENAME_EXCHANGE);
    } else if (errno == EXDEV) {
        struct mirror mirror = { { tree_open(parent, SPARE_NAME) },
                                 copy_attributes(parent, SPARE_NAME, status) };
        int original = tree_open(parent, name);
        tree_walk(original, &(struct tree_visitor){ mirror_entry, mirror_leave, mirror_missed, &mirror });
        close(mirror.folders[0]);
        close(original);
        if (original >= 0 && mirror.is_whole) {
            /* From here on the spare may hold the only copy of a file, so it is never removed. */
            if (tree_remove(parent, name))
                renameat(parent, SPARE_NAME, parent, name);
            return;
        }
    }
    tree_remove(parent, SPARE_NAME);
}

/* Opens the folder that holds what `path` names for that process, and cuts `path` to leave `*name`. */
static int open_parent(pid_t process, int folder, char *path, const char **name)
{
    for (size_t len = strlen(path); len > 1 && path[len - 1] == '/';)
        path[--len] = '\0';
    char start[64];
    if (*path == '/' || folder == AT_FDCWD)
        snprintf(start, sizeof start, "/proc/%d/%s", process, *path == '/' ? "root" : "cwd");
    else
        snprintf(start, sizeof start, "/proc/%d/fd/%d", process, folder);
    struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                            .resolve = RESOLVE_NO_MAGICLINKS | (*path == '/' ? RESOLVE_IN_ROOT : 0) };
    int base = open(start, O_PATH | O_CLOEXEC);
    char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (slash)
        *slash = '\0';
    int parent = (int)syscall(SYS_openat2, base, slash && *path ? path : ".", &how, sizeof how);
    close(base);
    return parent;
}

static void prepare_rename(const struct helper *helper, const struct seccomp_notif *call)
{
    bool has_folder = call->data.nr != SCMP_SYS(rename);
    char path[PATH_MAX] = "";
    struct iovec ours = { path, sizeof path - 1 }, theirs = ours;
    memcpy(&theirs.iov_base, &call->data.args[has_folder], sizeof theirs.iov_base);
    if (process_vm_readv((pid_t)call->pid, &ours, 1, &theirs, 1, 0) <= 0)
        return;
    const char *name;
    int parent = open_parent((pid_t)call->pid, has_folder ? (int)call->data.args[0] : AT_FDCWD, path, &name);
    struct stat outer, inner;
    if (parent >= 0 && path_is_plain(name) && fstatat(parent, name, &inner, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(inner.st_mode) && fstat(parent, &outer) == 0 && outer.st_dev == inner.st_dev)
        for (size_t i = 0; i < helper->count; i++)
            if (helper->overlays[i] == outer.st_dev)
                rebuild(parent, name, &inner);
    close(parent);
}

static _Noreturn void help(const struct helper *helper, int socket)
{
    int calls;
    close(STDIN_FILENO);
    descriptors_keep(&socket, 1);
    descriptors_receive(socket, &(char){ 0 }, 1, &calls, 1);
    for (;;) {
        struct seccomp_notif call = { 0 };
        if (ioctl(calls, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
            prepare_rename(helper, &call);
            ioctl(calls, SECCOMP_IOCTL_NOTIF_SEND,
                  &(struct seccomp_notif_resp){ call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
        } else if (errno != ENOENT && errno != EINTR) {
            _exit(0);
        }
    }
}

/* Returns the socket on which the helper waits for calls, or -1 if no helper is needed. */
static int start_helper(const struct sandbox *sandbox)
{
    struct helper helper = { 0 };
    for (size_t i = 0; i < sandbox->plan.share_count; i++) {
        struct stat merged;
        if (sandbox->plan.shares[i].use != SHARE_READ_ONLY && !(sandbox->copied >> i & 1) &&
            stat(process_format("merged-%zu", i), &merged) == 0)
            helper.overlays[helper.count++] = merged.st_dev;
    }
    if (helper.count == 0)
        return -1;
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    if (process_fork() == 0)
        help(&helper, ends[1]);
    close(ends[1]);
    return ends[0];
}

static void add_rule(scmp_filter_ctx filter, uint32_t action, const char *call)
{
    errno = -seccomp_rule_add(filter, action, seccomp_syscall_resolve_name(call), 0);
    need(errno == 0, "cannot filter %s", call);
}

static scmp_filter_ctx new_filter(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    need(filter && seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)) == 0,
         "cannot make a system-call filter");
    return filter;
}

static bool writes_to_host(const struct plan *plan)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (plan->shares[i].is_direct)
            return true;
    return false;
}

static void refuse_mode_bit(scmp_filter_ctx filter, mode_t bit)
{
    static const struct {
        int call;
        unsigned mode; /* which argument that is */
        int flag;      /* in the argument before it, without which the mode is not read */
    } calls[] = {
        { SCMP_SYS(chmod), 1 },
        { SCMP_SYS(fchmod), 1 },
        { SCMP_SYS(fchmodat), 2 },
        { FCHMODAT2, 2 },
        { SCMP_SYS(creat), 1 },
        { SCMP_SYS(mknod), 1 },
        { SCMP_SYS(mknodat), 2 },
        { SCMP_SYS(open), 2, O_CREAT },
        { SCMP_SYS(open), 2, O_TMPFILE },
        { SCMP_SYS(openat), 3, O_CREAT },
        { SCMP_SYS(openat), 3, O_TMPFILE },
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        uint64_t flag = (uint64_t)calls[i].flag;
        struct scmp_arg_cmp tests[] = { SCMP_CMP(calls[i].mode, SCMP_CMP_MASKED_EQ, bit, bit),
                                        SCMP_CMP(calls[i].mode - 1, SCMP_CMP_MASKED_EQ, flag, flag) };
        errno = -seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), calls[i].call, flag ? 2 : 1, tests);
        need(errno == 0, "cannot filter files' modes");
    }
}

/* No write-back checks a direct mount, where a set-id program would run as the folder's owner. */
static void refuse_set_id(scmp_filter_ctx filter)
{
    refuse_mode_bit(filter, S_ISUID);
    refuse_mode_bit(filter, S_ISGID);
}

/* The mode of openat2() is behind a pointer, and bubblewrap itself needs that call. */
int filter_for_task(const struct sandbox *sandbox)
{
    if (!writes_to_host(&sandbox->plan))
        return -1;
    scmp_filter_ctx filter = new_filter();
    add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), "openat2");
    int file = memory_file(S(""));
    need(seccomp_export_bpf(filter, file) == 0 && lseek(file, 0, SEEK_SET) == 0 &&
             fcntl(file, F_SETFD, 0) == 0,
         "cannot write a system-call filter");
    seccomp_release(filter);
    return file;
}

/* The namespace has one user, so no file can get another owner. Package installers and tar stop if root's
 * attempt fails. */
static void ignore_owners(scmp_filter_ctx filter)
{
    for (const char *const *call = WORDS("chown", "fchown", "lchown", "fchownat"); *call; call++)
        add_rule(filter, SCMP_ACT_ERRNO(0), *call);
}

static bool load(const struct plan *plan, bool narrows_kernel, int helper)
{
    scmp_filter_ctx filter = new_filter();
    for (size_t i = 0; narrows_kernel && i < COUNT_OF(refused_calls); i++)
        add_rule(filter, SCMP_ACT_ERRNO(ENOSYS), refused_calls[i]);
    if (narrows_kernel && plan->as_root)
        ignore_owners(filter);
    if (writes_to_host(plan))
        refuse_set_id(filter);
    /* This is the only socket family that a network namespace does not confine. */
    need(seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), 1,
                          SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, AF_VSOCK)) == 0,
         "cannot filter sockets");
    /* Each of an older gVisor's five processes waits 15 ms to register for a barrier that only its KVM
     * platform uses. */
    need(narrows_kernel ||
             seccomp_rule_add(filter, SCMP_ACT_ERRNO(0), SCMP_SYS(membarrier), 1,
                              SCMP_A0(SCMP_CMP_EQ, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)) == 0,
         "cannot filter membarrier");
    for (const char *const *call = WORDS("rename", "renameat", "renameat2"); helper >= 0 && *call; call++)
        add_rule(filter, SCMP_ACT_NOTIFY, *call);
    bool is_loaded = seccomp_load(filter) == 0;
    if (is_loaded && helper >= 0)
        descriptors_send(helper, S("."), (int[]){ seccomp_notify_fd(filter) }, 1);
    seccomp_release(filter);
    return is_loaded;
}

void filter_install(const struct sandbox *sandbox, bool narrows_kernel)
{
    /* A process can have only one filter with a notification listener, and some containers have used it
     * up. */
    need(load(&sandbox->plan, narrows_kernel, start_helper(sandbox)) ||
             load(&sandbox->plan, narrows_kernel, -1),
         "cannot load a system-call filter");
}

/* The full description of one sandbox. The launcher makes it from the operator's settings, never from input
 * by a task or the proxy. Its strings last as long as the process. */
#pragma once
#include "proxy/sandbox/common/channel.h"
#include "proxy/sandbox/common/container.h"
#include "proxy/sandbox/common/repository.h"
#include "proxy/sandbox/network/forwarder.h"

#include <sys/stat.h>

#define PLAN_SHARES_MAX 64
#define PLAN_BINDS_MAX 256
#define PLAN_FILES_MAX 40
#define PLAN_RETURN_BYTES ((uint64_t)16 << 30)
#define PLAN_KEEP_BYTES ((uint64_t)16 << 30)

/* Where another sandbox has a share's files; see imports.h. */
struct import {
    int socket;
    const char *folder, *path; /* in that sandbox; the second from the first */
};

/* A host folder or file that the task sees. Only an MCP server may write to the original. */
struct share {
    const char *host; /* with links resolved */
    const char *guest;
    enum share_use use;
    struct stat status;
    bool is_direct;              /* for SHARE_RETURNS: mounted as it is, where the kernel can */
    bool is_masked;              /* its secrets are, even if it is read-only */
    const struct import *import; /* or NULL */
};

enum bind_use {
    BIND_READ_ONLY,
    BIND_DISPOSABLE, /* writable where the kernel can overlay it; the writes are thrown away */
    BIND_PERSISTENT, /* the task writes to the real folder, which is Bailiff's own */
};

/* A folder or file that is mounted directly, beneath the shares: a toolchain, or an agent's history. It is
 * never copied and has no write-back, so a virtual machine has none. */
struct bind {
    const char *host; /* with links resolved */
    const char *guest;
    enum bind_use use;
    struct stat status;
};

struct guest_file {
    const char *path; /* from the root, with no leading slash */
    mode_t mode;
    slice content;
};

/* The task sees `content` in place of the regular file at `host_path`. If the task changes the file, the
 * write-back writes what restore() makes of it. If that fails, the host's file stays. */
struct substitute {
    const char *host_path; /* with links resolved */
    slice content;
    result (*restore)(const void *context, slice edited, struct buf *out);
    const void *context;
    struct strings signs; /* the links and other files without which a later run would not mask it */
    bool is_tracked;      /* by git, so it is marked skip-worktree */
    const struct substitute *next;
};

struct plan {
    const struct backend *backend;
    bool emulates;         /* QEMU without KVM */
    const char *image;     /* a machine's */
    const char *snapshots; /* the cache of saved guests; NULL for a cold boot */

    const struct container *container; /* the root, in place of the host's or the guest image's; or NULL */

    const char *const *arguments;
    struct strings variables; /* NAME=VALUE */
    const char *home, *folder;

    struct share shares[PLAN_SHARES_MAX]; /* an outer one before those inside it */
    size_t share_count;
    struct bind *binds; /* in the same order; see bind.h */
    size_t bind_count;
    struct strings masked; /* paths in the sandbox, within binds, that show as empty */
    struct guest_file files[PLAN_FILES_MAX];
    size_t file_count;
    struct strings hidden; /* paths on the host that the task may neither see nor change */
    const struct substitute *substitutes;
    struct repository repository; /* the work folder's */

    struct program_output person; /* from git_ask_person(), which the caller starts early */
    struct forwards forwards;
    bool has_network, as_root;
    bool wants_toolchains;    /* those on the host's PATH */
    bool needs_host_programs; /* `auto` takes a virtual machine only if the policy asks for one */
    uint64_t memory, vcpus, pids, timeout_seconds; /* 0: not asked for */
    uint64_t return_bytes, start_seconds;

    struct plan_writeback {
        const char *state, *run_id; /* where its record is kept, and under which name */
        const char *state_flag;     /* for the commands that the summary suggests: "" or " --state DIR" */
        uint64_t keep_bytes;
        bool stays_staged;              /* --review */
        const _Atomic bool *is_tainted; /* the proxy's process sets it; or NULL */
        const char *work_folder;        /* where `bailiff changes` finds it, if not in the sandbox's own */

        const char *agent_folder;          /* on the host: where an agent keeps its settings; or NULL */
        struct strings agent_instructions; /* globs for the files and folders in it that steer later runs */
    } writeback;
};

void plan_start(struct plan *plan);

/* Call before any mount: a hidden path cannot be shared. `path` may be relative, or NULL. */
void plan_hide(struct plan *plan, const char *path);

MUST_USE result plan_work_in(struct plan *plan, const char *folder, enum share_use use,
                             struct problem *problem);

/* Parses HOST[:GUEST][:rw]. A relative HOST starts at `base`, or at the current folder if that is NULL. A :rw
 * mount gets the use `writable`. */
MUST_USE result plan_mount(struct plan *plan, const char *text, const char *base, enum share_use writable,
                           struct problem *problem);

/* After the mounts. Shares git's own files if the work folder is a linked work tree, a submodule or a
 * subfolder of a repository, where they lie outside it. */
MUST_USE result plan_add_repository(struct plan *plan, struct problem *problem);

/* After the mounts. A mount, or the home folder, whose path passes through a link of the image moves to where
 * that leads. */
MUST_USE result plan_use_container(struct plan *plan, const struct container *container,
                                   struct problem *problem);

/* Whether the task may write to its root. Nothing of that is kept. */
static inline bool plan_has_writable_container(const struct plan *plan)
{
    return plan->container && plan->as_root;
}

void plan_substitute(struct plan *plan, struct substitute substitute); /* copies the content */

void plan_set_variable(struct plan *plan, const char *name,
                       const char *value); /* replaces an earlier value */
void plan_add_file(struct plan *plan, const char *path, mode_t mode, slice content);

const struct share *plan_share_at(const struct plan *plan, const char *guest_path); /* innermost, or NULL */
const struct share *plan_share_holding(const struct plan *plan, const char *host_path); /* the same */

/* The host paths in a share that other shares are mounted over. */
struct strings plan_covered(const struct plan *plan, const struct share *share);

/* The file's name if the share is a single file, or "" for a folder. */
const char *share_file_name(const struct share *share);
const char *share_folder(const struct share *share); /* on the host: the share itself, or its file's parent */

const char *host_home(void);                                   /* or NULL */
const char *path_absolute(const char *path, const char *base); /* lexically; `base` as in plan_mount() */

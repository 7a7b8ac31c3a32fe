/* gVisor: a kernel in user space. Its sockets are the host's, in the sandbox's network namespace. */
#include "base/embed.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/seccomp.h"
#include "proxy/sandbox/common/user_map.h"
#include "proxy/sandbox/fs/view.h"

#include <fcntl.h>
#include <grp.h>
#include <jansson.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

EMBEDDED(shim)

/* runsc cannot enter the scratch folder, so it gets its bundle on a tmpfs, mounted over a folder that it does
 * not need. */
#define BUNDLE "/dev/shm"
#define BUNDLE_ROOT BUNDLE "/root"

#define UNKNOWN_FLAG_STATUS 2

static result check(struct problem *problem)
{
    TRY(backend_need_program("runsc", "runsc", problem));
    return host_is_privileged()
               ? OK
               : problem_set(problem, ERR_DENIED, "gVisor needs root; run Bailiff with sudo");
}

static void add_mount(json_t *mounts, const char *guest, bool is_writable)
{
    json_t *mount = json_pack("{s:s, s:s, s:s, s:[ss]}", "destination", guest, "source",
                              process_format(BUNDLE_ROOT "%s", guest), "type", "bind", "options", "rbind",
                              is_writable ? "rw" : "ro");
    if (json_array_append_new(mounts, mount) != 0)
        die("gVisor cannot mount %s: its name is not UTF-8", guest);
}

static void prepare(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    view_start_system(sandbox);
    view_write(&GUEST_SHIM[1], 0755, shim());
    view_add_task(sandbox);

    json_t *mounts =
        json_pack("[{s:s, s:s, s:[s]}]", "destination", "/dev/shm", "type", "tmpfs", "options", "mode=1777");
    for (const char *const *folder = WORDS("/tmp", "/var/tmp", plan->home); *folder; folder++)
        add_mount(mounts, *folder, true);
    for (size_t i = 0; i < plan->share_count; i++)
        add_mount(mounts, plan->shares[i].guest,
                  plan->shares[i].use != SHARE_READ_ONLY || (sandbox->copied >> i & 1));
    int user = plan->as_root ? 0 : GUEST_USER;
    json_t *process = json_pack("{s:{s:i, s:i}, s:[s], s:s, s:b, s:{}}", "user", "uid", user, "gid", user,
                                "args", VIEW_AGENT, "cwd", "/", "noNewPrivileges", true, "capabilities");
    json_t *bundle =
        json_pack("{s:s, s:s, s:{s:s, s:b}, s:o, s:o, s:{}}", "ociVersion", "1.0.0", "hostname", GUEST_NAME,
                  "root", "path", BUNDLE_ROOT, "readonly", !plan_has_writable_container(plan), "process",
                  process, "mounts", mounts, "linux");
    need(mount("bundle", BUNDLE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777") == 0 &&
             mkdir(BUNDLE_ROOT, 0755) == 0 && json_dump_file(bundle, BUNDLE "/config.json", 0) == 0,
         "cannot write gVisor's configuration");
}

/* runsc must be root of its user namespace, and shows the task each file's owner as it sees it there. So
 * unless the task is root too, the two need an id each. */
static const char *id_map(const struct sandbox *sandbox, unsigned id)
{
    return sandbox->plan.as_root ? process_format("0 %u 1", id)
                                 : process_format("0 %u 1\n%d %u 1", id + KERNEL_USER_OFFSET, GUEST_USER, id);
}

/* With the host's sockets, runsc makes no user namespace for its kernel, and would leave it the host's root.
 */
static void leave_root(const struct sandbox *sandbox)
{
    int users = user_namespace_make(id_map(sandbox, sandbox->user), id_map(sandbox, sandbox->group));
    need(users >= 0 && setgroups(0, NULL) == 0 && setns(users, CLONE_NEWUSER) == 0 &&
             setresgid(0, 0, 0) == 0 && setresuid(0, 0, 0) == 0 && unshare(CLONE_NEWNS) == 0,
         "cannot give gVisor a user namespace");
}

static void become_runtime(struct sandbox *sandbox)
{
    const char *runsc = backend_program(&backend_gvisor);
    filter_install(sandbox, false);
    /* Direct file access gives gVisor's kernel five capabilities. It is on by default wherever the flag
     * exists. */
    const char *no_directfs = "--directfs=false";
    CLEANUP(buf_free) struct buf version = { 0 };
    struct strings words = { 0 };
    STRINGS_ADD(&words, runsc, "--root=state", "--network=host", "--ignore-cgroups", "--overlay2=none");
    if (reading_finish(reading_start(WORDS(runsc, no_directfs, "--version"), -1), &version) !=
        UNKNOWN_FLAG_STATUS)
        strings_push(&words, no_directfs);
    STRINGS_ADD(&words, "run", sandbox->scratch.name);
    /* Debian 12's runsc remounts the root without nosuid, which it may not take away in a user namespace. */
    struct mount_attr attributes = { .attr_clr = MOUNT_ATTR_NOSUID };
    need(mount_setattr(AT_FDCWD, VIEW, 0, &attributes, sizeof attributes) == 0 &&
             mount(VIEW, BUNDLE_ROOT, NULL, MS_MOVE, NULL) == 0 && chdir(BUNDLE) == 0,
         "cannot hand over the root");
    leave_root(sandbox);
    descriptors_keep(NULL, 0);
    /* A threaded process waits some 10 ms each time its descriptor table doubles. Growing the table now lets
     * gVisor inherit a large one. */
    fcntl(open("/dev/null", O_RDONLY | O_CLOEXEC), F_DUPFD, 500);
    program_exec(words.items);
}

const struct backend backend_gvisor = {
    .name = "gvisor",
    .strength = POLICY_ISOLATION_GVISOR,
    .program = "runsc",
    .lacks_signal_keys = true,
    .check = check,
    .prepare = prepare,
    .become_runtime = become_runtime,
};

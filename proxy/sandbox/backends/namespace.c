/* bubblewrap: the host's kernel, in namespaces. */
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/seccomp.h"
#include "proxy/sandbox/fs/view.h"

#include <sys/mount.h>
#include <unistd.h>

/* The sandbox's user cannot enter the scratch folder, so bubblewrap gets the view mounted over a folder that
 * it does not need. */
#define HANDOVER "/sys"

/* Programs size their thread pools by this. The task sees nothing else of sysfs. */
#define PROCESSORS "/sys/devices/system/cpu"

static result check(struct problem *problem)
{
    return backend_need_program("bwrap", "bubblewrap", problem);
}

static void prepare(struct sandbox *sandbox)
{
    view_start_system(sandbox);
    view_add_task(sandbox);
    if (access(PROCESSORS, X_OK) == 0)
        view_bind(PROCESSORS, PROCESSORS, false);
    if (!plan_has_writable_container(&sandbox->plan))
        view_seal();
}

static void become_runtime(struct sandbox *sandbox)
{
    const char *user = process_format("%d", sandbox->plan.as_root ? 0 : GUEST_USER);
    struct strings words = { 0 };
    STRINGS_ADD(&words, backend_program(&backend_namespace), "--unshare-user", "--unshare-pid",
                "--unshare-uts", "--unshare-cgroup-try", "--disable-userns", "--uid", user, "--gid", user,
                "--cap-drop", "ALL", "--hostname", GUEST_NAME, "--clearenv", "--as-pid-1", "--bind", HANDOVER,
                "/", "--proc", "/proc", "--dev", "/dev");
    int filter = filter_for_task(sandbox);
    if (filter >= 0)
        STRINGS_ADD(&words, "--seccomp", process_format("%d", filter));
    strings_push(&words, VIEW_AGENT);
    filter_install(sandbox, true);
    need(mount(VIEW, HANDOVER, NULL, MS_MOVE, NULL) == 0, "cannot hand over the root");
    if (sandbox->is_privileged)
        process_become(sandbox->user, sandbox->group);
    descriptors_keep(&filter, filter >= 0);
    program_exec(words.items);
}

const struct backend backend_namespace = {
    .name = "namespace",
    .strength = POLICY_ISOLATION_NAMESPACE,
    .program = "bwrap",
    .check = check,
    .prepare = prepare,
    .become_runtime = become_runtime,
};

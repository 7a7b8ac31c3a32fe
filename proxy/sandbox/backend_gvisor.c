/* gVisor: a kernel in user space. Its sockets are the host's, in the sandbox's network namespace. */
#include "base/embed.h"
#include "proxy/sandbox/backend.h"
#include "proxy/sandbox/filter.h"
#include "proxy/sandbox/view.h"

#include <fcntl.h>
#include <jansson.h>

EMBEDDED(shim)

static result check(struct problem *problem)
{
    TRY(backend_need_program("runsc", "runsc", problem));
    return host_is_privileged()
               ? OK
               : problem_set(problem, ERR_DENIED, "gVisor needs root; run Bailiff with sudo");
}

static void add_mount(json_t *mounts, const char *guest, bool is_writable)
{
    json_t *mount =
        json_pack("{s:s, s:s, s:s, s:[ss]}", "destination", guest, "source", lasting_text(VIEW "%s", guest),
                  "type", "bind", "options", "rbind", is_writable ? "rw" : "ro");
    if (json_array_append_new(mounts, mount) != 0)
        die("gVisor cannot mount %s: its name is not UTF-8", guest);
}

static void prepare(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    view_start();
    view_add_system(plan);
    view_write(&GUEST_SHIM[1], 0755, shim());
    view_add_task(sandbox);

    json_t *mounts =
        json_pack("[{s:s, s:s, s:[s]}]", "destination", "/dev/shm", "type", "tmpfs", "options", "mode=1777");
    for (const char *const *folder = WORDS("/tmp", "/var/tmp", plan->home); *folder; folder++)
        add_mount(mounts, *folder, true);
    for (size_t i = 0; i < plan->share_count; i++)
        add_mount(mounts, plan->shares[i].guest,
                  plan->shares[i].use != SHARE_READ_ONLY || (sandbox->copied >> i & 1));
    json_int_t user = plan->as_root ? 0 : sandbox->user;
    json_t *capabilities = plan->as_root ? json_pack("[ss]", "CAP_DAC_OVERRIDE", "CAP_FOWNER") : json_array();
    json_t *process =
        json_pack("{s:{s:I, s:I}, s:[s], s:s, s:b, s:{s:O, s:O, s:O}}", "user", "uid", user, "gid", user,
                  "args", VIEW_AGENT, "cwd", "/", "noNewPrivileges", true, "capabilities", "bounding",
                  capabilities, "effective", capabilities, "permitted", capabilities);
    json_t *bundle =
        json_pack("{s:s, s:s, s:{s:s, s:b}, s:o, s:o, s:{}}", "ociVersion", "1.0.0", "hostname", "bailiff",
                  "root", "path", VIEW, "readonly", true, "process", process, "mounts", mounts, "linux");
    need(json_dump_file(bundle, "config.json", 0) == 0, "cannot write gVisor's configuration");
}

static void become_runtime(struct sandbox *sandbox)
{
    filter_install(sandbox, false);
    descriptors_keep(NULL, 0);
    /* A process with threads waits some 10 ms each time its table of descriptors doubles. This one is
     * inherited, so gVisor's tables start large. */
    fcntl(open("/dev/null", O_RDONLY | O_CLOEXEC), F_DUPFD, 500);
    program_exec(WORDS(backend_program(&backend_gvisor), "--root=runsc", "--network=host", "--ignore-cgroups",
                       "--overlay2=none", "run", sandbox->scratch.name));
}

const struct backend backend_gvisor = {
    .name = "gvisor",
    .strength = POLICY_ISOLATION_GVISOR,
    .program = "runsc",
    .keeps_user = true,
    .lacks_signal_keys = true,
    .check = check,
    .prepare = prepare,
    .become_runtime = become_runtime,
};

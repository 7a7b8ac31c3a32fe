#include "proxy/sandbox/backends/backend.h"

#include "proxy/sandbox/backends/image.h"
#include "proxy/store/file.h"

#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

#define TRIAL_SECONDS 15

const struct backend *const backends[] = { &backend_firecracker, &backend_qemu, &backend_gvisor,
                                           &backend_namespace, NULL };

const struct backend *backend_named(const char *name)
{
    const struct backend *const *backend = backends;
    while (*backend && strcmp((*backend)->name, name) != 0)
        backend++;
    return *backend;
}

result backend_need_program(const char *program, const char *package, struct problem *problem)
{
    if (program_find(program))
        return OK;
    if (program_is_on_path(program))
        return problem_set(problem, ERR_MISSING,
                           "%s lies in a folder that the task can write; install it elsewhere", program);
    return problem_set(problem, ERR_MISSING, "%s is missing; run: sudo apt-get install %s", program, package);
}

const char *backend_program(const struct backend *backend)
{
    char real[PATH_MAX];
    const char *found = program_find(backend->program);
    need(found && realpath(found, real), "cannot find %s", backend->program);
    return process_format("%s", real);
}

static const char *memory_path(const struct backend *backend)
{
    return process_format("%s/trial-%s", cache_folder(), backend->name);
}

/* The first line of a cached trial result. The second is empty, or says why the trial failed. */
static const char *trial_cache_key(const struct backend *backend)
{
    struct utsname system;
    struct stat runtime = { 0 }, self = { 0 };
    uname(&system);
    stat(backend_program(backend), &runtime);
    stat("/proc/self/exe", &self);
    return process_format("bailiff " BAILIFF_VERSION " of %lld on %s %s as %u, %s of %lld",
                          (long long)self.st_mtime, system.nodename, system.release, geteuid(),
                          backend_program(backend), (long long)runtime.st_mtime);
}

result backend_try(const struct backend *backend, const char *image, struct problem *problem)
{
    struct plan plan;
    plan_start(&plan);
    plan.backend = backend;
    plan.image = image;
    plan.arguments = WORDS("true");
    plan.has_network = true;
    plan.snapshots = NULL;
    plan.start_seconds = TRIAL_SECONDS;
    struct sandbox sandbox;
    result outcome = sandbox_start(&sandbox, &plan, problem);
    if (!failed(outcome))
        outcome = sandbox_await_sockets(&sandbox, problem);
    if (!failed(outcome))
        outcome = sandbox_await(&sandbox, problem);
    sandbox_finish(&sandbox, NULL);
    const char *memory =
        process_format("%s\n%s", trial_cache_key(backend), failed(outcome) ? problem->text : "");
    if (failed(folder_make(cache_folder(), 0700, NULL)) ||
        failed(file_replace(memory_path(backend), slice_of(memory), 0600, NULL)))
        print_notice("cannot remember the trial in %s", cache_folder());
    return outcome;
}

static result find_image(struct plan *plan, const struct strings *packages, struct problem *problem)
{
    if (plan->image)
        return image_check(plan->image, problem);
    const char *folder = packages->count ? image_folder(packages) : image_default();
    if (failed(image_check(folder, NULL)))
        TRY(image_build(folder, packages, NULL, false, problem));
    plan->image = folder;
    return OK;
}

/* Whether the host has all that the back end needs in order to isolate. QEMU needs KVM for that. */
static result check_host(const struct backend *backend, struct problem *problem)
{
    TRY(backend->check(problem));
    return backend->is_machine ? machine_check_kvm(problem) : OK;
}

/* Needs a real trial: KVM may open and yet boot nothing, and a runtime may reject our settings. */
static result works(const struct backend *backend, struct plan *plan, const struct strings *packages,
                    struct problem *problem)
{
    TRY(check_host(backend, problem));
    if (backend == &backend_namespace)
        return OK; /* the last resort is not tried first: starting it is the test */
    slice memory = slice_of(setting_read(memory_path(backend)));
    bool is_known = slice_equal(slice_split(&memory, '\n'), slice_of(trial_cache_key(backend)));
    if (is_known && memory.len > 0)
        return problem_set(problem, ERR_SYSTEM, "%.*s ('bailiff doctor' tries again)", SLICE_ARGS(memory));
    if (backend->is_machine)
        TRY(find_image(plan, packages, problem));
    return is_known ? OK : backend_try(backend, plan->image, problem);
}

static result take_asked(struct plan *plan, enum policy_isolation floor, const struct strings *packages,
                         struct problem *problem)
{
    const struct backend *asked = plan->backend;
    if (asked->strength < floor)
        return problem_set(problem, ERR_DENIED, "the policy asks for %s isolation, and %s is weaker",
                           policy_isolation_name(floor), asked->name);
    TRY(asked->check(problem));
    struct problem cause;
    if (asked == &backend_qemu && failed(works(asked, plan, packages, &cause))) {
        if (floor > POLICY_ISOLATION_NAMESPACE)
            return problem_set(problem, ERR_DENIED,
                               "the policy asks for %s isolation, and QEMU could only emulate here: %s",
                               policy_isolation_name(floor), cause.text);
        plan->emulates = true;
    }
    return asked->is_machine ? find_image(plan, packages, problem) : OK;
}

result backend_choose(struct plan *plan, const struct backend *asked, enum policy_isolation floor,
                      const struct strings *packages, struct problem *problem)
{
    plan->backend = asked;
    if (asked)
        return take_asked(plan, floor, packages, problem);
    struct problem cause = { "" };
    const char *weakest = "";
    for (const struct backend *const *backend = backends; *backend && (*backend)->strength >= floor;
         backend++) {
        if ((*backend)->is_machine && plan->needs_host_programs && floor < POLICY_ISOLATION_MICROVM)
            continue;
        plan->backend = *backend;
        weakest = (*backend)->name;
        if (!failed(works(*backend, plan, packages, &cause)))
            return OK;
        if (!failed(check_host(*backend, &(struct problem){ "" })))
            print_notice("passing over %s, which is installed: %s", weakest, cause.text);
    }
    if (floor <= POLICY_ISOLATION_NAMESPACE)
        return problem_set(problem, ERR_SYSTEM, "no sandbox works here: %s", cause.text);
    return problem_set(
        problem, ERR_SYSTEM,
        "the policy asks for %s isolation, which this host cannot give (%s: %s); see 'bailiff doctor'",
        policy_isolation_name(floor), weakest, cause.text);
}

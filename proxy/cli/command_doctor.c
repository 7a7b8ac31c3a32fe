#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/support/credential_trial.h"
#include "proxy/privsep/landlock.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/image.h"
#include "proxy/sandbox/cgroup.h"
#include "proxy/sandbox/containers/store.h"
#include "proxy/sandbox/network/firewall.h"

#include <errno.h>
#include <jansson.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

static const struct flag flags[] = {
    { "image", "DIR", "The image to boot in the trials (default: in ~/.cache/bailiff)" },
    { "json", NULL, "Print one JSON object" },
    PROXY_FLAGS,
    { 0 },
};

static bool setting_is(const char *path, const char *value)
{
    const char *found = setting_read(path);
    return found && strcmp(found, value) == 0;
}

/* Why user namespaces might be the cause, and the fix; or "". */
static const char *namespace_advice(void)
{
    char self[PATH_MAX] = "";
    if (host_is_privileged() || readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return "";
    if (setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1"))
        return process_format(
            ". AppArmor limits user namespaces here; run: echo 'abi <abi/4.0>, profile bailiff \"%s\" "
            "flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/bailiff && sudo apparmor_parser "
            "-r /etc/apparmor.d/bailiff",
            self);
    if (setting_is("/proc/sys/kernel/unprivileged_userns_clone", "0"))
        return ". Run: sudo sysctl kernel.unprivileged_userns_clone=1";
    if (setting_is("/proc/sys/user/max_user_namespaces", "0"))
        return ". Run: sudo sysctl user.max_user_namespaces=16384";
    return "";
}

static void add_check(json_t *checks, const char *name, result outcome, const char *good, const char *bad)
{
    json_t *detail = json_string(failed(outcome) ? bad : good);
    json_array_append_new(checks,
                          json_pack("{s:s, s:b, s:o}", "name", name, "works", !failed(outcome), "detail",
                                    detail ? detail : json_string("the cause is not valid UTF-8")));
}

static bool check_backend(json_t *checks, const struct backend *backend, const char *image)
{
    struct problem problem;
    const char *advice = "";
    result outcome = backend->check(&problem);
    if (!failed(outcome) && backend == &backend_qemu)
        advice = ". '--isolation qemu' can still emulate, which is no security boundary";
    if (!failed(outcome) && backend->is_machine)
        outcome = machine_check_kvm(&problem);
    if (!failed(outcome) && backend->is_machine && failed(outcome = image_check(image, NULL)))
        outcome =
            problem_set(&problem, ERR_MISSING, "not tried, for want of an image; run: bailiff image build");
    if (!failed(outcome) && failed(outcome = backend_try(backend, image, &problem)) && *namespace_advice())
        advice = namespace_advice();
    add_check(checks, backend->name, outcome, "a sandbox started",
              failed(outcome) ? process_format("%s%s", problem.text, advice) : "");
    return !failed(outcome);
}

static void check_limit(json_t *checks, const char *name, uint64_t memory, uint64_t cpus)
{
    struct scratch scratch = scratch_make();
    struct problem problem;
    result outcome = cgroup_make(&scratch, memory, cpus, &(struct strings){ 0 }, &problem);
    scratch_remove(&scratch);
    add_check(checks, name, outcome, "cgroups enforce it", problem.text);
}

static void check_firewall(json_t *checks, const char *name, bool diverts)
{
    int namespaces = CLONE_NEWNET | (host_is_privileged() ? 0 : CLONE_NEWUSER);
    pid_t trial = process_fork();
    if (trial == 0) {
        int socket = unshare(namespaces) == 0 ? firewall_start(FIREWALL_OWN) : -1;
        _exit(socket >= 0 && (!diverts || firewall_divert_pool(socket)) ? 0 : errno);
    }
    int error = process_wait(trial);
    const char *advice =
        *namespace_advice() ? namespace_advice() : "; run: sudo modprobe -a " FIREWALL_MODULES;
    add_check(checks, name, error ? FAIL(ERR_SYSTEM) : OK, "nftables took a sandbox's rules",
              process_format("cannot give nftables a sandbox's rules: %s%s", strerror(error), advice));
}

static void check_rest(json_t *checks, const char *image)
{
    struct problem problem;
    result outcome = image_check(image, NULL);
    if (failed(outcome) && !failed(image_check_tools(&problem)))
        outcome = problem_set(&problem, ERR_MISSING, "none yet; run: bailiff image build");
    add_check(checks, "image", outcome, image, problem.text);
    outcome = containers_check_tools(&problem);
    add_check(checks, "oci images", outcome, "skopeo and umoci are installed", problem.text);
    check_limit(checks, "memory limit", 1024 * MIB, 0);
    check_limit(checks, "cpu limit", 0, 1);
    check_firewall(checks, "packet log", false);
    check_firewall(checks, "direct tcp", true);
    add_check(checks, "landlock", landlock_is_available() ? OK : FAIL(ERR_SYSTEM),
              "the proxy cannot open the CA's key",
              "the kernel lacks it, so only starting as root keeps the proxy from the CA's key");
}

static void add_credential(void *checks, const char *name, result outcome, const char *detail)
{
    add_check(checks, name, outcome, detail, detail);
}

static bool all_work(const json_t *checks, size_t from)
{
    while (from < json_array_size(checks) &&
           json_is_true(json_object_get(json_array_get(checks, from), "works")))
        from++;
    return from == json_array_size(checks);
}

static void print_checks(const json_t *checks)
{
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(checks); i++)
        width = size_max(width, json_string_length(json_object_get(json_array_get(checks, i), "name")));
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        printf("%-*s  %-5s%s\n", (int)width, json_string_value(json_object_get(check, "name")),
               json_is_true(json_object_get(check, "works")) ? "yes" : "no",
               json_string_value(json_object_get(check, "detail")));
    }
}

static int examine(struct args *args)
{
    if (args->operand_count > 0)
        return complain("doctor takes no operand");
    const char *image =
        args_has(args, "image") ? path_absolute(args_value(args, "image"), NULL) : image_default();
    const char *strongest = NULL;
    json_t *checks = json_array();
    for (const struct backend *const *backend = backends; *backend; backend++)
        if (check_backend(checks, *backend, image) && !strongest)
            strongest = (*backend)->name;
    check_rest(checks, image);
    scratch_sweep();
    json_auto_t *report = json_pack("{s:s?, s:o}", "auto", strongest, "checks", checks);
    struct problem problem;
    size_t first_credential = json_array_size(checks);
    if (args_has(args, "policy") && failed(credential_trial_run(args, add_credential, checks, &problem)))
        return complain("%s", problem.text);
    if (args_has(args, "json")) {
        json_dumpf(report, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        print_checks(checks);
        printf(strongest ? "\n'bailiff run' takes %s.\n" : "\nNo sandbox works here.\n", strongest);
    }
    return strongest && all_work(checks, first_credential) ? EXIT_DONE : EXIT_DENIED;
}

const struct command command_doctor = {
    .name = "doctor",
    .summary = "Say which sandboxes work on this host, and how to fix the rest",
    .usage = "[flags]",
    .details = "Starts an empty sandbox of each kind, and remembers the outcome for 'bailiff run'.\n"
               "With --policy it also tries each credential: it reads its sources, and has a token minted.\n"
               "Exits 1 if no sandbox works, or a credential does not.",
    .example = "bailiff doctor",
    .flags = flags,
    .run = examine,
};

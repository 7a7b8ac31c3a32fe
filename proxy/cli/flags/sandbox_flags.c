#include "proxy/cli/flags/sandbox_flags.h"

#include "proxy/cli/flags/baseline_flags.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/image.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/containers/disk.h"
#include "proxy/sandbox/containers/store.h"
#include "proxy/sandbox/provision.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"

#include <stdlib.h>
#include <unistd.h>

struct strings flag_values(const struct args *args, const char *name)
{
    struct strings values = { 0 };
    for (const char *value; (value = args_at(args, name, values.count));)
        strings_push(&values, value);
    return values;
}

const char *flag_container(const struct args *args)
{
    const char *image = args_value(args, "image");
    return image && slice_starts(slice_of(image), S(CONTAINER_PREFIX)) ? image + strlen(CONTAINER_PREFIX)
                                                                       : NULL;
}

struct strings flag_packages(const struct args *args)
{
    struct strings values = flag_values(args, "package"), packages = { 0 };
    for (size_t i = 0; i < values.count; i++) {
        for (slice rest = slice_of(values.items[i]); rest.len > 0;) {
            slice name = slice_trim(slice_split(&rest, ','));
            strings_push(&packages, process_format("%.*s", SLICE_ARGS(name)));
        }
    }
    return packages;
}

static result hide_policy(void *plan, const char *file)
{
    plan_hide(plan, file);
    return OK;
}

struct hiding {
    struct plan *plan;
    const struct policy *baseline;
    const char *folder;
    struct problem *problem;
};

static void hide_if_named(const struct hiding *hiding, const char *base, slice word)
{
    word = slice_trim(word);
    const char *name = process_copy(word);
    if (slice_starts(word, S("~/")) && host_home())
        name = process_format("%s%s", host_home(), name + 1);
    const char *path = *name == '/' ? name : process_format("%s/%s", base, name);
    char real[PATH_MAX];
    struct stat status;
    if (realpath(path, real) && stat(real, &status) == 0 && S_ISREG(status.st_mode) &&
        !(path_within(real, "/usr") && (status.st_mode & S_IXOTH))) /* a command's program */
        plan_hide(hiding->plan, path);
}

/* For a policy that does not parse: hides each file that a phrase or a word of it could name. */
static void hide_named_files(const struct hiding *hiding, const char *file, slice text)
{
    const char *base = path_absolute("..", path_absolute(file, NULL));
    for (const char *const *ends = WORDS("\r\n\"'{}[],:#", "\r\n\"'{}[], \t", "\n\"'"); *ends; ends++) {
        for (const char *at = process_copy(text); *at; at += *at != '\0') {
            size_t len = strcspn(at, *ends);
            if (len > 0 && len < PATH_MAX)
                hide_if_named(hiding, base, slice_at(at, len));
            at += len;
        }
    }
}

/* A policy that was not picked. One that cannot be read is a failure, since its credentials' files would be
 * left in sight. */
static result hide_offered_policy(void *context, const char *file)
{
    const struct hiding *hiding = context;
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct policy *policy = NULL;
    TRY(file_read(file, POLICY_MAX_BYTES, &text, hiding->problem));
    plan_hide(hiding->plan, file);
    struct problem cause;
    if (failed(policy_from_text(file, buf_slice(&text), hiding->baseline, &policy, &cause))) {
        hide_named_files(hiding, file, buf_slice(&text));
        return OK;
    }
    provision_hidden_files(hiding->plan, policy, hiding->folder);
    policy_release(policy);
    return OK;
}

static void hide_own_files(const struct args *args, const struct server_settings *settings, struct plan *plan)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const char *usual_state;
    if (!failed(state_locate(NULL, &arena, &usual_state, NULL)))
        plan_hide(plan, usual_state);
    plan_hide(plan, settings->manager.state);
    plan_hide(plan, settings->log.path);
    for (size_t i = 0; i < settings->manager.policy_count;
         i++) /* a policy folder's files may be links to elsewhere */
        (void)failed(compiled_policy_each_file(settings->manager.policies[i], hide_policy, plan, NULL));
    struct source source;
    if (flag_container(args) && !failed(container_source(flag_container(args), &source, NULL)))
        plan_hide(plan, source.path);
    for (const char *const *flag = WORDS("policy", OFFERED_POLICY, "socket", "baseline", "config", "ca-cert",
                                         "ca-key", "tls-key", "upstream-ca", "image");
         *flag; flag++) {
        struct strings paths = flag_values(args, *flag);
        for (size_t i = 0; i < paths.count; i++)
            plan_hide(plan, paths.items[i]);
    }
}

static result open_image(const struct args *args, struct plan *plan, struct problem *problem)
{
    const char *given = args_value(args, "image"), *reference = flag_container(args);
    plan->needs_host_programs = false;
    if (reference) {
        struct container *container = process_alloc(1, sizeof *container);
        TRY(container_open(reference, false, container, problem));
        return plan_use_container(plan, container, problem);
    }
    plan->image = path_absolute(given, NULL);
    result checked = image_check(plan->image, problem);
    if (checked.code != ERR_MISSING || access(process_format("%s/vmlinux", plan->image), F_OK) == 0)
        return checked;
    return problem_set(problem, ERR_MISSING,
                       "%s holds no image. For a container image, write --image oci:%s; to build a virtual "
                       "machine's there, run: bailiff image build --image %s",
                       given, shell_quoted(given), shell_quoted(given));
}

/* Once the back end is known. A container image boots on the kernel of the guest image. */
static result fit_image(struct plan *plan, struct problem *problem)
{
    if (plan->container && plan->backend->is_machine)
        return container_machine_image(plan->container, plan->image, plan->as_root ? 0 : GUEST_USER,
                                       &plan->image, problem);
    if (plan->container || plan->backend->is_machine)
        return OK;
    return problem_set(
        problem, ERR_INVALID,
        "%s is a virtual machine's image, which %s cannot boot; add --isolation qemu, or name a "
        "container image with --image oci:REF",
        plan->image, plan->backend->name);
}

static result choose(const struct args *args, enum policy_isolation floor, struct plan *plan,
                     struct problem *problem)
{
    const char *name = args_has(args, "isolation") ? args_value(args, "isolation") : "auto";
    const struct backend *asked = backend_named(name);
    if (!asked && strcmp(name, "auto") != 0)
        return problem_set(problem, ERR_INVALID,
                           "--isolation takes auto, firecracker, qemu, gvisor or namespace, not '%s'", name);
    struct strings packages = flag_packages(args);
    if (flag_container(args) && packages.count > 0)
        return problem_set(problem, ERR_INVALID, "--package cannot add to a container image");
    bool has_image = args_has(args, "image");
    if ((has_image && failed(open_image(args, plan, problem))) ||
        failed(backend_choose(plan, asked, floor, &packages, problem)) ||
        (has_image && failed(fit_image(plan, problem))))
        return FAIL(ERR_SYSTEM);
    return OK;
}

result sandbox_flags_try(const struct args *args, enum policy_isolation floor, struct problem *problem)
{
    struct plan plan;
    plan_start(&plan);
    TRY(choose(args, floor, &plan, problem));
    return plan.emulates ? OK : backend_try(plan.backend, plan.image, problem);
}

result sandbox_flags_plan(const struct args *args, const struct server_settings *settings,
                          const struct compiled_policy *compiled, const char *folder, enum share_use writable,
                          struct plan *plan, struct problem *problem)
{
    plan->as_root = args_has(args, "as-root");
    if (args_has(args, "no-snapshot"))
        plan->snapshots = NULL;
    hide_own_files(args, settings, plan);
    provision_hidden_files(plan, compiled->policy, folder);
    struct strings offered = flag_values(args, OFFERED_POLICY);
    struct hiding hiding = { plan, compiled->policy->baseline, folder, problem };
    for (size_t i = 0; i < offered.count; i++)
        TRY(compiled_policy_each_file(offered.items[i], hide_offered_policy, &hiding, problem));
    if (folder)
        TRY(plan_work_in(plan, folder, writable, problem));
    TRY(provision_limits(plan, compiled, writable, problem));
    struct strings mounts = flag_values(args, "mount"), variables = flag_values(args, "env");
    for (size_t i = 0; i < mounts.count; i++)
        TRY(plan_mount(plan, mounts.items[i], NULL, writable, problem));
    TRY(baseline_check_flags(compiled->policy->baseline, args, plan, folder != NULL, problem));
    TRY(plan_add_repository(plan, problem));
    TRY(choose(args, compiled->policy->sandbox.isolation, plan, problem));
    return provision_tools(plan, compiled, settings->manager.state, &variables, problem);
}

result sandbox_flags_mask(const struct args *args, const struct server_settings *settings,
                          const struct compiled_policy *compiled, struct plan *plan, struct work_secrets *out,
                          struct problem *problem)
{
    struct digest key;
    struct strings exposed = flag_values(args, "expose");
    TRY(state_key(settings->manager.state, STATE_KEY_PLACEHOLDERS, &key, problem));
    return work_secrets_mask(plan, compiled, &key, &exposed, out, problem);
}

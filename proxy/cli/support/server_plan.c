#include "proxy/cli/support/server_plan.h"

#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/flags/writeback_flags.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/provision.h"

#include <stdlib.h>

/* Without the flags that give something to the agent alone. */
static struct args own_flags(const struct args *args)
{
    struct args own = { args->command };
    for (const struct setting *setting = args->settings; setting; setting = setting->next) {
        const char *const *name = WORDS("mount", "env", "expose", "as-root");
        while (*name && strcmp(*name, setting->name) != 0)
            name++;
        if (!*name)
            need_ok(args_add(&own, setting->name, setting->value));
    }
    return own;
}

static const char *find_hidden(const struct plan *plan, const struct share *share)
{
    for (size_t i = 0; i < plan->hidden.count; i++)
        if (path_within(plan->hidden.items[i], share->host))
            return plan->hidden.items[i];
    return NULL;
}

/* Only an overlay can keep a hidden file from being read or replaced. */
static void write_directly(struct plan *plan, const char *name)
{
    for (struct share *share = plan->shares; share < plan->shares + plan->share_count; share++) {
        if (share->use != SHARE_RETURNS)
            continue;
        const char *hidden = find_hidden(plan, share);
        share->is_direct = !hidden && !plan->backend->is_machine;
        if (!share->is_direct)
            print_notice("what %s writes to %s shows there only once it stops, since %s", name, share->host,
                         hidden ? process_format("that holds %s", hidden) : "it runs in a virtual machine");
    }
}

static const char *new_run_id(void)
{
    uint64_t number = 0; /* every job is forked from the launcher, so event_id_next() would repeat */
    random_fill(&number, sizeof number);
    return event_id_format(number, process_alloc(EVENT_ID_SIZE, 1));
}

/* Under `run`, a server's changes are part of the run's. Otherwise each process's are a run of their own, in
 * the policy's folder. */
static result plan_writeback(const struct args *args, const struct server_settings *settings,
                             const struct policy *policy, const char *run_folder, struct plan *plan,
                             struct problem *problem)
{
    const struct task_manager_options *manager = &settings->manager;
    struct changes_options options;
    TRY(writeback_flags_read(args, manager->state, &options, problem));
    plan->return_bytes = options.return_bytes;
    char real[PATH_MAX];
    const char *folder = run_folder ? run_folder : policy->folder;
    plan->writeback = (struct plan_writeback){
        .state = manager->state,
        .run_id = run_folder ? process_copy(settings->log.run_id) : new_run_id(),
        .state_flag = options.state_flag,
        .keep_bytes = options.keep_bytes,
        .stays_staged = args_has(args, "review"),
        .is_tainted = manager->ever_tainted,
        .work_folder = realpath(folder, real) ? process_format("%s", real) : NULL,
    };
    return OK;
}

result server_plan(const struct args *args, struct server *proxy, const struct server_settings *settings,
                   const struct compiled_policy *compiled, const struct policy_server *server,
                   const struct host_run *run, struct plan *plan, struct problem *problem)
{
    const char *run_folder = run ? run->folder : NULL;
    struct compiled_policy *own = NULL;
    struct args flags = own_flags(args);
    struct strings words = { 0 };
    need_ok(compiled_policy_for_server(compiled, server, &own));
    for (size_t i = 0; i < server->command.count; i++)
        strings_push(&words, server->command.items[i]);
    plan_start(plan);
    plan->arguments = words.items;
    plan->wants_toolchains = plan->needs_host_programs = true;
    plan->person = git_ask_person(NULL);
    provision_hidden_files(plan, compiled->policy, NULL);
    TRY(plan_writeback(args, settings, own->policy, run_folder, plan, problem));
    TRY(sandbox_flags_plan(&flags, settings, own, NULL, SHARE_RETURNS, plan, problem));
    if (plan_share_at(plan, own->policy->folder)) {
        plan->folder = own->policy->folder;
        plan_set_variable(plan, "PWD", plan->folder);
    }
    if (run)
        server_share_files(run, compiled->policy, server, plan);
    if (run_folder)
        TRY(sandbox_flags_mask(&flags, settings, own, plan, process_alloc(1, sizeof(struct work_secrets)),
                               problem));
    else
        write_directly(plan, server->name);
    return provision_files(plan, own, server_keyring(proxy), problem);
}

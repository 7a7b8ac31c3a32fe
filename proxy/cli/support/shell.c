#include "proxy/cli/support/shell.h"

#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/support/server_plan.h"
#include "proxy/privsep/confine.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/launcher.h"
#include "proxy/sandbox/provision.h"
#include "proxy/sandbox/sandbox.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"

#include <sys/socket.h>

#define DEFAULT_SECONDS 60

struct shell {
    const struct args *args;
    struct server *server;
    const struct server_settings *settings;
    const struct host_run *run; /* or NULL */
};

/* Looks through the operator's policy files for one that needs a launcher. */
struct search {
    const char *task; /* or NULL for any */
    const char *file; /* what was found */
    enum policy_isolation floor;
};

static const struct policy_tool *shell_of(const struct policy *policy)
{
    const struct policy_tool *tool = policy_find_tool(policy, S("run_shell"));
    return tool && tool->enabled ? tool : NULL;
}

static result consider(void *context, const char *file)
{
    struct search *search = context;
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct policy *policy;
    if (search->file || failed(file_read(file, POLICY_MAX_BYTES, &text, NULL)))
        return OK;
    bool is_wide = slice_find_byte(buf_slice(&text), '\0') != NOT_FOUND; /* UTF-16 */
    if ((!is_wide && !slice_contains(buf_slice(&text), S("run_shell")) &&
         !slice_contains(buf_slice(&text), S("mcp_servers"))) ||
        failed(policy_parse(&(struct policy_text){ buf_slice(&text), file, "/" }, NULL, &policy, NULL)))
        return OK;
    if ((shell_of(policy) || policy->server_count > 0) &&
        (!search->task || strcmp(search->task, policy->task_id) == 0))
        *search = (struct search){ search->task, process_format("%s", file), policy->sandbox.isolation };
    policy_release(policy);
    return OK;
}

static struct search search_policies(const struct task_manager_options *manager, const char *task)
{
    struct search search = { task };
    for (size_t i = 0; i < manager->policy_count; i++)
        (void)failed(compiled_policy_each_file(manager->policies[i], consider, &search, NULL));
    return search;
}

/* The launcher does not trust the proxy, so it reads the operator's files itself. A task from `task add` has
 * no such file, and so no run_shell and no servers. */
static result find_compiled_policy(const struct shell *shell, const struct launch_request *request,
                                   const struct compiled_policy **out, struct problem *problem)
{
    const struct task_manager_options *manager = &shell->settings->manager;
    const char *file = search_policies(manager, request->task).file;
    if (!file)
        return problem_set(problem, ERR_DENIED,
                           "no policy under --policy gives this task run_shell or mcp_servers");
    struct digest key;
    struct baseline *baseline = NULL;
    TRY(state_key(manager->state, STATE_KEY_PLACEHOLDERS, &key, problem));
    if (manager->baseline)
        TRY(baseline_load(manager->baseline, &(struct compiled_policy_options){ .key = &key }, &baseline,
                          problem));
    return compiled_policy_load(file, &(struct compiled_policy_options){ baseline, &key },
                                (struct compiled_policy **)out, problem);
}

/* The task's policy as it was when the launcher was forked, or NULL. */
static const struct compiled_policy *first_policy(const struct shell *shell, const char *id)
{
    struct task *task = task_table_find(task_manager_table(server_task_manager(shell->server)), slice_of(id));
    return task ? task_pin(task) : NULL;
}

static const struct policy_server *find_server(const struct compiled_policy *compiled, const char *name)
{
    return compiled ? policy_find_server(compiled->policy, slice_of(name)) : NULL;
}

/* A run's files are not read again, since a mount may let its task write them. */
static result plan_server(const struct shell *shell, const struct launch_request *request, const char *name,
                          struct plan *plan, struct problem *problem)
{
    const struct task_manager_options *manager = &shell->settings->manager;
    const struct compiled_policy *compiled = first_policy(shell, request->task);
    const struct policy_server *first = find_server(compiled, name);
    if (!manager->single)
        TRY(find_compiled_policy(shell, request, &compiled, problem));
    const struct policy_server *server = find_server(compiled, name);
    bool is_known = server && first && slice_equal(digest_slice(&first->hash), digest_slice(&server->hash));
    if (!is_known &&
        (!server || !confine_keeps_proxy_from(server->place.file, manager->state, shell->settings->user)))
        return problem_set(problem, ERR_DENIED, "this server is new, and %s; restart Bailiff to run it",
                           manager->single ? "the run has begun" : "the proxy could have written its file");
    return server_plan(shell->args, shell->server, shell->settings, compiled, server, shell->run, plan,
                       problem);
}

static result plan_command(void *context, const struct launch_request *request, const char *program,
                           struct plan *plan, struct problem *problem)
{
    const struct shell *shell = context;
    if (request->kind == LAUNCH_SERVER)
        return plan_server(shell, request, program, plan, problem);
    const struct compiled_policy *compiled;
    TRY(find_compiled_policy(shell, request, &compiled, problem));
    const struct policy_tool *tool = shell_of(compiled->policy);
    if (!tool || !texts_has(&tool->allow_binaries, slice_of(program)))
        return problem_set(problem, ERR_DENIED, "that program is not in tools.run_shell.allow_binaries");
    const char *folder = shell->run ? shell->run->folder : NULL;
    plan_start(plan);
    plan->person = git_ask_person(folder);
    TRY(sandbox_flags_plan(shell->args, shell->settings, compiled, folder, SHARE_SCRATCH, plan, problem));
    TRY(sandbox_flags_mask(shell->args, shell->settings, compiled, plan, &(struct work_secrets){ 0 },
                           problem));
    uint64_t seconds = tool->timeout_seconds == NO_LIMIT ? DEFAULT_SECONDS : tool->timeout_seconds;
    plan->timeout_seconds = plan->timeout_seconds ? size_min(plan->timeout_seconds, seconds) : seconds;
    plan->as_root = false;
    return provision_files(plan, compiled, server_keyring(shell->server), problem);
}

/* A run's policy may have come through a pipe. */
static bool has_servers(struct server *server)
{
    struct task *task = task_manager_single(server_task_manager(server));
    const struct compiled_policy *compiled = task ? task_pin(task) : NULL;
    bool has_any = compiled && compiled->policy->server_count > 0;
    compiled_policy_release(compiled);
    return has_any;
}

static pid_t launcher_process;

void shell_await_launcher(void)
{
    if (launcher_process > 0)
        process_wait(launcher_process);
}

result shell_start_launcher(const struct args *args, struct server *server,
                            const struct server_settings *settings, struct host_run *run, bool is_forced,
                            int *socket, struct problem *problem)
{
    *socket = -1;
    struct search search = search_policies(&settings->manager, NULL);
    if (!search.file && !is_forced && !has_servers(server))
        return OK;
    struct problem cause;
    if (!settings->manager.single && failed(sandbox_flags_try(args, search.floor, &cause)))
        return problem_set(problem, ERR_SYSTEM, "%s%srun_shell and mcp_servers need a sandbox: %s",
                           search.file ? search.file : "", search.file ? ": " : "", cause.text);
    TRY(server_load_authority(server, problem));
    need(!run || socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, run->sockets) == 0,
         "cannot make a socket");
    *socket = launcher_start(plan_command, &(struct shell){ args, server, settings, run },
                             run ? run->sockets[OUTSIDE] : -1, &launcher_process);
    if (run)
        descriptor_close(&run->sockets[OUTSIDE]);
    return OK;
}

result shell_connect(struct server *server, int socket, struct launches **launches, struct problem *problem)
{
    if (socket < 0) {
        task_manager_refuse_shell(server_task_manager(server));
        return OK;
    }
    if (failed(launches_open(server, socket, launches)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    server_set_launches(server, *launches);
    return OK;
}

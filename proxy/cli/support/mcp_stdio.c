#include "proxy/cli/support/mcp_stdio.h"

#include "proxy/cli/support/mcp_bridge.h"
#include "proxy/cli/support/shell.h"
#include "proxy/privsep/confine.h"
#include "proxy/sandbox/common/process.h"
#include "proxy/store/state.h"
#include "rules/policy.h"

#include <signal.h>

static const int stop_signals[] = { SIGHUP, SIGINT, SIGTERM };

struct hosting {
    struct server_settings settings;
    struct server *server;
    char id[EVENT_ID_SIZE];
    struct run_listing listing;
    struct launches *launches;
    struct mcp_bridge *bridge;
    uv_async_t closed;
    uv_signal_t signals[COUNT_OF(stop_signals)];
};

static void on_closed(uv_async_t *closed)
{
    server_stop(CONTAINER_OF(closed, struct hosting, closed)->server, true);
}

static void on_signal(uv_signal_t *handle, int number)
{
    (void)number;
    mcp_bridge_close(handle->data);
}

static result check_name(struct task *task, const char *name, struct problem *problem)
{
    const struct compiled_policy *compiled = task_pin(task);
    const struct policy *policy = compiled->policy;
    const char *names = "";
    for (size_t i = 0; i < policy->server_count; i++)
        names = process_format("%s%s%s", names, i ? ", " : "", policy->servers[i].name);
    result outcome =
        policy_find_server(policy, slice_of(name))
            ? OK
            : problem_set(problem, ERR_MISSING, "%s has no server '%s' in mcp_servers; it has %s",
                          policy->place.file, name, *names ? names : "none");
    compiled_policy_release(compiled);
    return outcome;
}

/* A client would otherwise just show a server with no tools. */
static void warn_if_nothing_is_pinned(struct task *task, const char *name)
{
    const struct compiled_policy *compiled = task_pin(task);
    const struct policy *policy = compiled->policy;
    bool has_pin = false;
    for (size_t i = 0; i < policy->tool_count; i++)
        has_pin |= policy->tools[i].has_sha256;
    if (!has_pin)
        complain("no tool has a pin, so the client will see none; run: bailiff pin --policy %s --write %s",
                 policy->place.file, name);
    compiled_policy_release(compiled);
}

static result open_server(struct args *args, const char *name, struct hosting *hosting,
                          struct problem *problem)
{
    struct server_settings *settings = &hosting->settings;
    confine_begin();
    TRY(proxy_flags_read(args, settings, problem));
    settings->manager.single = true;
    settings->workers = 1;
    if (!settings->log.path)
        settings->log.path = process_format("%s/" STATE_LOG_FILE, settings->manager.state);
    settings->log.run_id = slice_of(event_id_format(event_id_next(), hosting->id));
    hosting->listing = (struct run_listing){ hosting->id, process_format("mcp %s", name), "" };
    settings->manager.run = &hosting->listing;
    return server_open(settings, &hosting->server, problem);
}

static result start(struct args *args, const char *name, bool is_reviewer, struct hosting *hosting,
                    struct problem *problem)
{
    TRY(open_server(args, name, hosting, problem));
    struct server *server = hosting->server;
    struct task *task = task_manager_single(server_task_manager(server));
    const struct task_manager_options *manager = &hosting->settings.manager;
    struct confinement confinement = {
        NULL,
        manager->state,
        hosting->settings.log.path,
        manager->baseline,
        manager->policies,
        manager->policy_count,
    };
    int launcher = -1;
    TRY(check_name(task, name, problem));
    if (!is_reviewer)
        warn_if_nothing_is_pinned(task, name);
    TRY(shell_start_launcher(args, server, &hosting->settings, NULL, true, &launcher, problem));
    TRY(confine_prepare(&confinement, problem));
    TRY(server_start(server, NULL, problem));
    TRY(confine(problem));
    TRY(shell_connect(server, launcher, &hosting->launches, problem));
    const char *message =
        process_format("the MCP server %s is offered %s", name, is_reviewer ? "for review" : "on stdio");
    server_record(server,
                  &(struct event){ EVENT_START, .task = task_id(task), .message = slice_of(message) });
    struct mcp_bridge_options bridge = { server_first_worker(server), task, name, is_reviewer,
                                         &hosting->closed };
    if (uv_async_init(server_loop(server), &hosting->closed, on_closed) != 0 ||
        failed(mcp_bridge_open(&bridge, &hosting->bridge)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(server_loop(server), &hosting->signals[i]);
        hosting->signals[i].data = hosting->bridge;
        uv_signal_start(&hosting->signals[i], on_signal, stop_signals[i]);
    }
    return OK;
}

int mcp_stdio_serve(struct args *args, const char *name, bool is_reviewer)
{
    struct hosting hosting = { 0 };
    struct problem problem;
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it would make every wait fail */
    result outcome = start(args, name, is_reviewer, &hosting, &problem);
    if (failed(outcome))
        complain("%s", problem.text);
    else
        server_run(hosting.server);
    launches_close(hosting.launches);
    if (hosting.launches)
        shell_await_launcher();
    bool has_failed = failed(server_free(hosting.server)) || failed(outcome);
    mcp_bridge_free(hosting.bridge);
    return has_failed ? EXIT_USAGE : EXIT_DONE;
}

/* This process becomes the launcher. It forks the proxy, which gives up all privilege. */
#include "proxy/cli/flags/run_flags.h"
#include "proxy/cli/output/summary.h"
#include "proxy/cli/run.h"
#include "proxy/cli/support/publish.h"
#include "proxy/cli/support/run_result.h"
#include "proxy/cli/support/shell.h"
#include "proxy/privsep/confine.h"
#include "proxy/sandbox/agents/login.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/live.h"
#include "proxy/sandbox/provision.h"
#include "proxy/sandbox/stdio_relay.h"
#include "proxy/server/sandbox_listeners.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/state.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct flag flags[] = { RUN_FLAGS, { 0 } };

static const char *const live_command[] = { "sandbox", NULL }; /* as `task list` and `changes` show it */

struct run {
    struct server_settings settings;
    struct server *server;
    struct summary summary;
    char id[EVENT_ID_SIZE];
    struct run_listing listing;
    struct profile *profile;         /* with --agent */
    struct policy_additions allowed; /* with --policy and --allow, but no agent */
    struct plan plan;
    struct work_secrets secrets;
    struct sandbox sandbox;

    /* A socket to the proxy, which reports readiness on it and stops when it closes. The proxy shuts down its
     * own end to have the command killed. */
    int line;
    uv_poll_t line_watch;
    uv_check_t task_watch;
    struct sandbox_listeners sandbox_listeners;

    int launcher; /* for run_shell, or -1 */
    struct launches *launches;
    struct host_run host;

    struct live *live; /* if the sandbox stays */
    struct publications publications;
    json_t *result; /* with --json or `live`; otherwise NULL */
    struct capture capture;
    int summary_file; /* where the proxy leaves its part of the result */
};

static void on_line_closed(uv_poll_t *watch, int status, int events)
{
    (void)status;
    (void)events;
    struct run *run = CONTAINER_OF(watch, struct run, line_watch);
    uv_poll_stop(watch);
    sandbox_listeners_close(&run->sandbox_listeners);
    server_stop(run->server, true);
}

/* Revoking a task, or its sending a canary, wakes the main loop. */
static void on_turn_over(uv_check_t *watch)
{
    struct run *run = CONTAINER_OF(watch, struct run, task_watch);
    enum task_status status =
        task_status(task_manager_single(server_task_manager(run->server)), steady_clock_ms());
    if (status == TASK_REVOKED || status == TASK_CANARY)
        shutdown(run->line, SHUT_WR);
}

static result start_proxy(struct run *run, struct problem *problem)
{
    const struct task_manager_options *manager = &run->settings.manager;
    struct confinement confinement = {
        NULL,
        manager->state,
        run->settings.log.path,
        manager->baseline,
        manager->policies,
        manager->policy_count,
    };
    run->listing = (struct run_listing){ run->id, run->plan.arguments[0], run->plan.folder };
    TRY(confine_prepare(&confinement, problem));
    TRY(server_start(run->server, NULL, problem));
    TRY(confine(problem));
    struct task *task = task_manager_single(server_task_manager(run->server));
    const char *message = process_format("a task started with %s isolation%s", run->plan.backend->name,
                                         run->plan.emulates ? ", emulated" : "");
    server_record(run->server,
                  &(struct event){ EVENT_START, .task = task_id(task), .message = slice_of(message) });
    TRY(shell_connect(run->server, run->launcher, &run->launches, problem));
    if (failed(
            sandbox_listeners_open(&run->sandbox_listeners, run->server, task, &run->sandbox.net_sockets)) ||
        uv_poll_init(server_loop(run->server), &run->line_watch, run->line) != 0)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    uv_poll_start(&run->line_watch, UV_READABLE, on_line_closed);
    uv_check_init(server_loop(run->server), &run->task_watch);
    uv_check_start(&run->task_watch, on_turn_over);
    write_all(run->line, S("."));
    return OK;
}

static void keep_login(const struct run *run)
{
    struct task *task = task_manager_single(server_task_manager(run->server));
    const struct compiled_policy *compiled = task_pin(task);
    if (run->profile && login_is_used(compiled))
        task_set_login(task, login_start_writer(run->profile));
    compiled_policy_release(compiled);
}

static _Noreturn void run_proxy(struct run *run)
{
    setsid(); /* so that the terminal's signals go only to the command */
    descriptor_silence(STDIN_FILENO);
    sandbox_close_inherited(&run->sandbox);
    publications_close(&run->publications);
    descriptor_close(&run->host.sockets[INSIDE]);
    if (run->live)
        descriptor_close(&run->live->ready);
    keep_login(run);
    struct problem problem;
    result outcome = start_proxy(run, &problem);
    if (failed(outcome))
        complain("%s", problem.text);
    else
        server_run(run->server);
    sandbox_listeners_close(&run->sandbox_listeners);
    launches_close(run->launches);
    bool has_failed = failed(server_free(run->server)) || failed(outcome);
    if (run->result)
        summary_write_json(&run->summary, run->summary_file);
    summary_finish(&run->summary, run->settings.log.path);
    exit(has_failed);
}

static pid_t fork_proxy(struct run *run)
{
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    pid_t proxy = process_fork();
    run->line = ends[proxy == 0];
    close(ends[proxy != 0]);
    if (proxy == 0)
        run_proxy(run);
    sandbox_sockets_close(&run->sandbox.net_sockets);
    descriptor_close(&run->launcher);
    return proxy;
}

/* This takes as long as starting the sandbox, so the two run in parallel. */
static result load_authority(struct run *run, struct problem *problem)
{
    TRY(server_load_authority(run->server, problem));
    const struct compiled_policy *compiled = task_pin(task_manager_single(server_task_manager(run->server)));
    result outcome = provision_files(&run->sandbox.plan, compiled, server_keyring(run->server), problem);
    compiled_policy_release(compiled);
    return outcome;
}

static struct ending attend(struct run *run)
{
    publications_serve(&run->publications, &run->sandbox.mux);
    if (run->host.sockets[INSIDE] >= 0)
        mux_listen(&run->sandbox.mux, run->host.sockets[INSIDE], 0);
    run->host.sockets[INSIDE] = -1;
    if (run->result)
        result_describe(run->result, &run->plan, &run->publications);
    struct ending ending;
    if (run->live) {
        const struct compiled_policy *compiled =
            task_pin(task_manager_single(server_task_manager(run->server)));
        ending = live_attend(run->live, &run->sandbox, compiled, run->result, run->line);
        compiled_policy_release(compiled);
    } else {
        ending =
            sandbox_run_command(&run->sandbox, run->line, run->result ? capture_keep : NULL, &run->capture);
    }
    if (run->result)
        json_object_set_new(run->result, "timed_out", json_boolean(ending.timed_out));
    return ending;
}

static int launch(struct run *run)
{
    struct problem problem;
    result outcome = sandbox_start(&run->sandbox, &run->plan, &problem);
    if (!failed(outcome) && failed(load_authority(run, &problem))) {
        sandbox_finish(&run->sandbox, NULL);
        return complain("%s", problem.text);
    }
    if (!failed(outcome))
        outcome = sandbox_await_sockets(&run->sandbox, &problem);
    pid_t proxy = failed(outcome) ? 0 : fork_proxy(run);
    if (proxy)
        outcome = sandbox_await(&run->sandbox, &problem);
    if (failed(outcome))
        print_notice("%s", problem.text);
    bool begins = !failed(outcome) && read(run->line, &(char){ 0 }, 1) == 1;
    struct ending ending = begins ? attend(run) : (struct ending){ 0 };
    int status = sandbox_finish(&run->sandbox, begins ? &ending : NULL);
    descriptor_close(&run->host.sockets[INSIDE]);
    if (begins)
        work_secrets_report(&run->secrets);
    if (!proxy)
        return status;
    close(run->line);
    int proxy_status = process_wait(proxy);
    shell_await_launcher();
    if (proxy_status > EXIT_SIGNAL_BASE)
        print_notice("the proxy was killed, and the task with it");
    return proxy_status == 0 ? status : EXIT_SANDBOX_FAILED;
}

static result plan_writeback(const struct args *args, struct run *run, struct problem *problem)
{
    struct changes_options options;
    TRY(writeback_flags_read(args, run->settings.manager.state, &options, problem));
    run->plan.return_bytes = options.return_bytes;
    run->plan.writeback =
        (struct plan_writeback){ run->settings.manager.state, run->id,
                                 options.state_flag,          options.keep_bytes,
                                 args_has(args, "review"),    run->settings.manager.ever_tainted };
    return OK;
}

static result make_plan(const struct args *args, const char *folder, struct run *run, struct problem *problem)
{
    struct plan *plan = &run->plan;
    uint64_t seconds = 0;
    TRY(flag_number(args, "timeout", YEAR_SECONDS, &seconds, problem));
    TRY(plan_writeback(args, run, problem));
    plan->arguments = (const char *const *)args->operands;
    const struct compiled_policy *compiled = task_pin(task_manager_single(server_task_manager(run->server)));
    result outcome = publications_parse(args, compiled->policy->baseline, &run->publications, problem);
    if (!failed(outcome))
        outcome = sandbox_flags_plan(args, &run->settings, compiled, folder, SHARE_RETURNS, plan, problem);
    if (!failed(outcome))
        outcome = sandbox_flags_mask(args, &run->settings, compiled, plan, &run->secrets, problem);
    if (run->profile && !failed(outcome))
        outcome = profile_finish_plan(run->profile, compiled, run->settings.manager.state, plan, problem);
    compiled_policy_release(compiled);
    if (seconds && (!plan->timeout_seconds || seconds < plan->timeout_seconds))
        plan->timeout_seconds = seconds;
    if (run->live)
        plan->arguments = live_command;
    TRY(outcome);
    TRY(task_manager_add_file_secrets(server_task_manager(run->server), &run->secrets.values, problem));
    run->host = (struct host_run){ folder, plan, { -1, -1 } };
    return shell_start_launcher(args, run->server, &run->settings, &run->host, false, &run->launcher,
                                problem);
}

/* A run has one task, so --allow's rules join its policy instead of making another. */
static void extend_policy(struct task_manager_options *manager, struct policy_additions *additions)
{
    additions->rules = manager->rules;
    additions->rule_count = manager->rule_count;
    manager->rule_count = 0;
    manager->additions = additions;
}

static result open_profile(const char *name, const char *folder, struct run *run, struct problem *problem)
{
    struct profile *profile = run->profile = process_alloc(1, sizeof *profile);
    TRY(profile_open(profile, name, folder, problem));
    extend_policy(&run->settings.manager, &profile->additions);
    profile_start_plan(profile, &run->plan);
    return OK;
}

/* What the proxy's process writes here, those that write changes back can read, even if it is killed. */
static _Atomic bool *share_flag(void)
{
    void *page = mmap(NULL, sizeof(_Atomic bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(page != MAP_FAILED, "cannot map memory");
    return page;
}

static result open_server(struct args *args, const char *folder, struct run *run, struct problem *problem)
{
    struct server_settings *settings = &run->settings;
    confine_begin();
    TRY(proxy_flags_read(args, settings, problem));
    if (args_has(args, "agent")) {
        TRY(open_profile(args_value(args, "agent"), folder, run, problem));
    } else if (args_has(args, "policy") && args_has(args, "allow")) {
        run->allowed.name = POLICY_FLAGS;
        extend_policy(&settings->manager, &run->allowed);
    }
    settings->manager.single = true;
    settings->manager.ever_tainted = share_flag();
    settings->workers = settings->workers ? settings->workers : 1;
    if (!settings->log.path)
        settings->log.path = process_format("%s/" STATE_LOG_FILE, settings->manager.state);
    settings->log.run_id = slice_of(run->id);
    settings->manager.run = &run->listing;
    settings->log.observe = summary_observe;
    settings->log.context = &run->summary;
    return server_open(settings, &run->server, problem);
}

static void name_isolation(const struct args *args, const struct plan *plan)
{
    const char *asked = args_value(args, "isolation");
    if (plan->emulates)
        print_notice(
            "QEMU is emulating this machine in software, which is no security boundary; see 'bailiff "
            "doctor'");
    else if (!asked || strcmp(asked, "auto") == 0)
        print_notice("isolation: %s", plan->backend->name);
    if (!plan->backend->is_machine && args_has(args, "package"))
        print_notice("%s uses this host's programs, so --package plays no part", plan->backend->name);
}

/* Explains what the command's own errors would not. */
static void advise_after_failure(const struct args *args, const struct run *run)
{
    const struct plan *plan = &run->plan;
    if (!run->profile && !args_has(args, "policy") && profile_exists(plan->arguments[0]))
        print_notice("to run %s with your key, settings and history: bailiff run --agent %s",
                     plan->arguments[0], plan->arguments[0]);
    if (plan->as_root && !plan->backend->is_machine && !plan->container)
        print_notice(
            "%s uses this host's programs, which even root cannot change; to install system packages, "
            "use --image or a virtual machine",
            plan->backend->name);
}

static int plan_and_launch(struct args *args, const char *folder, struct run *run)
{
    struct problem problem;
    if (failed(open_server(args, folder, run, &problem)))
        return complain("%s", problem.text);
    result planned = make_plan(args, folder, run, &problem);
    if (!failed(planned))
        planned = publications_bind(&run->publications, &problem);
    int status = planned.code == ERR_SYSTEM ? EXIT_SANDBOX_FAILED : EXIT_USAGE;
    if (failed(planned)) {
        print_notice("%s", problem.text);
    } else {
        name_isolation(args, &run->plan);
        status = launch(run);
        if (status != EXIT_DONE)
            advise_after_failure(args, run);
        else if (run->profile && isatty(STDIN_FILENO))
            profile_advise_resuming(run->profile);
    }
    need_ok(server_free(run->server));
    return status;
}

static void report(struct run *run, int status, int64_t began_ms)
{
    result_conclude(run->result, status, began_ms, run->summary_file, &run->plan.writeback);
    if (run->live) {
        live_conclude(run->live, run->result);
    } else {
        capture_finish(&run->capture, run->result);
        result_print(run->result);
    }
    json_decref(run->result);
}

int run_launcher(struct args *args, const char *folder, struct live *live)
{
    int64_t began_ms = clock_ms();
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it would make every wait fail */
    struct run *run = process_alloc(1, sizeof *run);
    run->live = live;
    if (live)
        memcpy(run->id, live->id, sizeof run->id);
    else
        event_id_format(event_id_next(), run->id);
    if (live || args_has(args, "json")) {
        run->result = json_pack("{ss sb}", "id", run->id, "timed_out", false);
        run->summary_file = memory_file(S(""));
    }
    plan_start(&run->plan);
    run->plan.wants_toolchains = true;
    run->plan.person = git_ask_person(folder);
    int status = plan_and_launch(args, folder, run);
    if (run->result)
        report(run, status, began_ms);
    return status;
}

static int run_task(struct args *args)
{
    if (args->operand_count == 0 && !args_has(args, "agent"))
        return complain(
            "name an agent or a command, as in 'bailiff run --agent claude' or 'bailiff run --allow "
            "preset:pypi -- pip install requests'");
    for (int standard = STDOUT_FILENO; standard <= STDERR_FILENO; standard++)
        if ((fcntl(standard, F_GETFL) & O_ACCMODE) == O_RDONLY) /* closed, which must not end the task */
            descriptor_silence(standard);
    return run_launcher(args, args_has(args, "workdir") ? args_value(args, "workdir") : ".", NULL);
}

const struct command command_run = {
    .name = "run",
    .summary = "Run a command in a fresh sandbox whose only route is the proxy",
    .usage = "[flags] -- COMMAND...\n       bailiff run --agent NAME [flags] [-- ARGUMENT...]",
    .details =
        "The command starts in the work folder, whose changes come back when it ends. It sees nothing "
        "else of\n"
        "your home folder or environment but the toolchains on PATH and what --mount and --env bring in.\n"
        "Exits as the command does; 124 on a time-out, 125 if the sandbox failed.",
    .example = "bailiff run --allow preset:pypi -- pip install requests",
    .flags = flags,
    .stops_at_operand = true,
    .run = run_task,
};

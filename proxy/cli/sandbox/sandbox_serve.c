/* `sandbox serve`. A confined child reads HTTP, and passes each request here with its client's socket. This
 * process keeps the launcher's privilege, and forks one that answers. */
#include "proxy/cli/flags/run_flags.h"
#include "proxy/cli/sandbox/sandbox_api.h"
#include "proxy/cli/sandbox/sandbox_command.h"
#include "proxy/cli/support/policy_set.h"
#include "proxy/cli/support/run_result.h"
#include "proxy/privsep/confine.h"
#include "proxy/server/http_server.h"
#include "proxy/store/clock.h"
#include "proxy/store/descriptor_passing.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define API_CALLS_MAX 1024 /* at once */
#define API_SANDBOXES 64   /* at once, unless --max-sandboxes says otherwise */

enum {
    CALL_CLIENT,
    CALL_BODY, /* a pipe */
    CALL_DESCRIPTORS
};

struct offer {
    json_t *paths;
    struct problem *problem;
};

static result offer_path(const struct offer *offer, slice name, const char *path)
{
    const char *key = process_copy(name);
    if (json_object_get(offer->paths, key))
        return problem_set(offer->problem, ERR_INVALID, "%s: another has the name '%s' too", path, key);
    if (json_object_set_new(offer->paths, key, json_string(path)) != 0)
        return problem_set(offer->problem, ERR_INVALID, "%s: the path is not UTF-8", path);
    return OK;
}

static result offer_policy(void *offer, const char *file)
{
    const char *name = basename(file), *dot = strrchr(name, '.');
    return offer_path(offer, slice_at(name, dot ? (size_t)(dot - name) : strlen(name)),
                      path_absolute(file, NULL));
}

static result read_offers(const struct args *args, struct api_grant *grant, struct problem *problem)
{
    struct strings policies = flag_values(args, "policy"), folders = flag_values(args, "folder");
    struct stat status;
    for (size_t i = 0; i < policies.count; i++) {
        if (stat(policies.items[i], &status) != 0)
            return system_failed(policies.items[i], problem);
        TRY(compiled_policy_each_file(policies.items[i], offer_policy,
                                      &(struct offer){ grant->policies, problem }, problem));
    }
    if (policies.count > 0 && json_object_size(grant->policies) == 0)
        return problem_set(problem, ERR_INVALID, "%s holds no policy", policies.items[0]);
    for (size_t i = 0; i < folders.count; i++) {
        const char *path = path_absolute(folders.items[i], NULL);
        if (stat(process_format("%s/.", path), &status) != 0)
            return system_failed(path, problem);
        TRY(offer_path(&(struct offer){ grant->folders, problem }, slice_of(basename(path)), path));
    }
    return OK;
}

static result read_grant(struct args *args, struct api_grant *grant, struct problem *problem)
{
    const char *state;
    uint64_t seconds;
    TRY(flag_number(args, "max-sandboxes", UINT16_MAX, &grant->place_count, problem));
    TRY(flag_number(args, "idle", YEAR_SECONDS, &seconds, problem));
    TRY(flag_number(args, "timeout", YEAR_SECONDS, &seconds, problem));
    TRY(read_offers(args, grant, problem));
    TRY(state_open(args_value(args, "state"), &args->arena, &state, problem));
    grant->registry = live_folder_open(state, true);
    return grant->registry < 0 ? system_failed(state, problem) : OK;
}

/* Each policy is loaded alone, since each sandbox has a proxy of its own. */
static bool policies_load(const struct api_grant *grant)
{
    void *at = json_object_iter(grant->policies);
    size_t faults = 0;
    do {
        struct args one = { grant->args->command };
        for (const struct setting *flag = grant->args->settings; flag; flag = flag->next)
            if (strcmp(flag->name, "policy") != 0)
                need_ok(args_add(&one, flag->name, flag->value));
        if (at)
            need_ok(args_add(&one, "policy", json_string_value(json_object_iter_value(at))));
        CLEANUP(policy_set_free) struct policy_set set = { 0 };
        policy_set_load(&set, &one);
        faults += set.faults;
    } while ((at = json_object_iter_next(grant->policies, at)));
    return faults == 0;
}

/* So that the operator sees a mistake, and not each caller. It also pulls the image. A child does it, so that
 * the calls inherit no credential. */
static int try_settings(const struct api_grant *grant)
{
    signal(SIGCHLD, SIG_DFL);
    pid_t child = process_fork();
    if (child > 0)
        return process_wait(child);
    struct problem problem;
    if (!policies_load(grant))
        _exit(EXIT_USAGE);
    result outcome = sandbox_flags_try(grant->args, POLICY_ISOLATION_NAMESPACE, &problem);
    if (failed(outcome))
        print_notice("%s", problem.text);
    _exit(!failed(outcome) ? EXIT_DONE : outcome.code == ERR_SYSTEM ? EXIT_SANDBOX_FAILED : EXIT_USAGE);
}

/* Replaces a socket that nothing listens on, as a killed server leaves. */
static result listen_at(const char *path, const char *group_name, int *listener, struct problem *problem)
{
    struct sockaddr_un address = { AF_UNIX };
    const struct sockaddr *name = (const struct sockaddr *)&address;
    const struct group *group = group_name ? getgrnam(group_name) : NULL;
    if (group_name && !group)
        return problem_set(problem, ERR_MISSING, "--socket-group: there is no group '%s'", group_name);
    if (!*path || strlen(path) >= sizeof address.sun_path)
        return problem_set(problem, ERR_INVALID, "--socket takes a path of at most %zu bytes",
                           sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path));
    CLEANUP(descriptor_close) int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    *listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    need(probe >= 0 && *listener >= 0, "cannot make a socket");
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) && connect(probe, name, sizeof address) != 0 &&
        errno == ECONNREFUSED)
        unlink(path);
    mode_t mask = umask(group ? 0117 : 0177);
    bool is_bound = bind(*listener, name, sizeof address) == 0;
    umask(mask);
    if (!is_bound || (group && lchown(path, (uid_t)-1, group->gr_gid) != 0) ||
        listen(*listener, SOMAXCONN) != 0)
        return system_failed(path, problem);
    return OK;
}

static void pass_call(void *parent, const struct http_head *request, slice body, int client)
{
    struct api_call call = { .version = request->version, .body_len = body.len };
    snprintf(call.method, sizeof call.method, "%.*s", SLICE_ARGS(request->method));
    if (request->url.path.len + request->url.query.len < sizeof call.target)
        snprintf(call.target, sizeof call.target, "%.*s%.*s", SLICE_ARGS(request->url.path),
                 SLICE_ARGS(request->url.query));
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return;
    descriptors_send(*(int *)parent, VALUE_SLICE(call), (int[]){ client, ends[0] }, CALL_DESCRIPTORS);
    close(ends[0]);
    write_all(ends[1], body);
    close(ends[1]);
}

static _Noreturn void run_http_server(int listener, int parent)
{
    struct problem problem = { "out of memory" };
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    descriptors_keep((int[]){ listener, parent }, 2);
    (void)steady_clock_ms();
    if (!failed(confine_server(NULL, &problem)))
        (void)failed(http_server_run(listener, &(struct http_service){ .body_max_bytes = API_BODY_MAX_BYTES,
                                                                       .delegate = pass_call,
                                                                       .context = &parent }));
    die("%s", problem.text);
}

static _Noreturn void run_call(const struct api_grant *grant, struct api_call *call, const int *given,
                               bool is_busy)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
    need(dup2(given[CALL_BODY], STDIN_FILENO) >= 0 && dup2(given[CALL_CLIENT], STDOUT_FILENO) >= 0 &&
             fcntl(STDOUT_FILENO, F_SETFL, 0) == 0,
         "cannot take a request");
    descriptors_keep((int[]){ grant->registry, grant->places }, 2);
    call->method[sizeof call->method - 1] = call->target[sizeof call->target - 1] = '\0';
    struct buf body = { .limit = API_BODY_MAX_BYTES };
    need_ok(buf_reserve(&body, call->body_len));
    while (body.len < call->body_len) {
        ssize_t count = read(STDIN_FILENO, buf_end(&body), call->body_len - body.len);
        need(count > 0, "cannot read a request");
        buf_commit(&body, (size_t)count);
    }
    if (is_busy)
        api_refuse_busy(call);
    else
        api_answer(grant, call, buf_slice(&body));
    _exit(0);
}

/* Returns false once the HTTP server has gone. */
static bool start_call(const struct api_grant *grant, int http_server, size_t *running)
{
    static struct api_call call;
    int given[CALL_DESCRIPTORS];
    if (descriptors_receive(http_server, &call, sizeof call, given, CALL_DESCRIPTORS) != sizeof call)
        return false;
    pid_t child = fork();
    if (child == 0)
        run_call(grant, &call, given, *running >= API_CALLS_MAX);
    *running += child > 0;
    descriptor_close(&given[CALL_CLIENT]);
    descriptor_close(&given[CALL_BODY]);
    return true;
}

/* Returns true if a signal ended it. */
static bool take_calls(const struct api_grant *grant, int http_server, const sigset_t *signals)
{
    struct pollfd waits[] = { { signalfd(-1, signals, SFD_CLOEXEC), POLLIN }, { http_server, POLLIN } };
    for (size_t running = 0;;) {
        struct signalfd_siginfo caught;
        poll(waits, COUNT_OF(waits), -1);
        if (waits[0].revents && read(waits[0].fd, &caught, sizeof caught) > 0 && caught.ssi_signo != SIGCHLD)
            return true;
        while (running > 0 && waitpid(-1, NULL, WNOHANG) > 0)
            running--;
        if (waits[1].revents && !start_call(grant, http_server, &running))
            return false;
    }
}

/* Asks all before it waits for any. */
static void stop_sandboxes(const struct api_grant *grant)
{
    json_auto_t *all = live_list(grant->registry);
    struct strings own = { 0 };
    struct problem problem;
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *one = json_array_get(all, i);
        const char *id = json_string_value(json_object_get(one, "id"));
        struct channel channel;
        if (!api_owns(grant, one) || failed(live_connect(grant->registry, id, LIVE_STOP, &channel, &problem)))
            continue;
        channel_close(&channel);
        strings_push(&own, id);
    }
    for (size_t i = 0; i < own.count; i++) {
        json_auto_t *ended = NULL;
        slice notices = { 0 };
        if (failed(live_stop(grant->registry, own.items[i], &ended, &notices, &problem)))
            continue;
        while (notices.len > 0) {
            slice line = slice_split(&notices, '\n');
            print_notice("%s: %.*s", own.items[i], SLICE_ARGS(slice_skip(line, strlen("bailiff: "))));
        }
    }
}

int sandbox_serve(struct args *args)
{
    json_auto_t *policies = json_object(), *folders = json_object();
    struct api_grant grant = {
        args, policies, folders, .owner = getpid(), .places = memory_file(S("")), .place_count = API_SANDBOXES
    };
    const char *path = args_value(args, "socket");
    struct problem problem;
    int listener = -1, ends[2];
    if (!path)
        return complain("name the socket to listen on, as in: bailiff sandbox serve --socket api.sock");
    if (failed(read_grant(args, &grant, &problem)))
        return complain("%s", problem.text);
    int status = try_settings(&grant);
    if (status != EXIT_DONE)
        return status;
    if (failed(listen_at(path, args_value(args, "socket-group"), &listener, &problem)))
        return complain("%s", problem.text);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int *number = (const int[]){ SIGTERM, SIGINT, SIGHUP, SIGCHLD, 0 }; *number; number++)
        sigaddset(&signals, *number);
    signal(SIGPIPE, SIG_IGN);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    if (process_fork() == 0)
        run_http_server(listener, ends[1]);
    close(listener);
    close(ends[1]);
    print_notice("serving sandboxes on %s", path);
    bool was_asked = take_calls(&grant, ends[0], &signals);
    unlink(path);
    close(ends[0]);
    stop_sandboxes(&grant);
    if (!was_asked)
        print_notice("the HTTP server has stopped");
    return was_asked ? EXIT_DONE : EXIT_SANDBOX_FAILED;
}

#include "base/hash.h"
#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/support/shell.h"
#include "proxy/privsep/confine.h"
#include "proxy/server/admin.h"
#include "proxy/server/dns_server.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum {
    MAX_LISTENERS = 48
};

static const struct flag flags[] = {
    PROXY_FLAGS,
    { "listen", "ADDR:PORT", "Where clients connect (default: 127.0.0.1:3128)", true },
    { "listen-tls", "ADDR:PORT", "The same over TLS, where clients may show a certificate", true },
    { "tls-cert", "FILE", "That listener's certificate (default: one from Bailiff's CA)" },
    { "tls-key", "FILE", "Its key" },
    { "client-ca", "FILE", "The trust bundle for clients' SPIFFE certificates" },
    { "service-account-keys", "FILE", "A Kubernetes cluster's public keys (JWKS), for its pods' tokens" },
    { "service-account-audience", "NAME", "The audience of those tokens (default: bailiff)" },
    { "transparent-http", "ADDR:PORT", "Accept redirected port 80 traffic, and route it by its Host", true },
    { "transparent-tls", "ADDR:PORT", "Accept redirected port 443 traffic, and route it by its SNI", true },
    { "transparent-dns", "ADDR[:PORT]", "Answer lookups of allowed names with ADDR, and refuse the rest" },
    { "isolation", "KIND", "For run_shell and mcp_servers: auto, firecracker, qemu, gvisor or namespace" },
    IMAGE_FLAGS,
    { "admin", "ADDR:PORT", "Serve /metrics, /healthz and /readyz" },
    { "user", "NAME", "The user to run as when started as root (default: nobody)" },
    { "drain-timeout", "SECONDS", "For open requests to finish after SIGTERM or a take-over (default: 25)" },
    { "take-over", NULL, "Replace the proxy that has this state folder, with no connection refused" },
    { "detach", NULL, "Run in the background; this command exits once the proxy is serving" },
    { 0 },
};

static const struct listener_flag {
    const char *name, *label;
    enum listener_kind kind;
} listener_flags[] = {
    { "listen", "listening", LISTENER_PROXY },
    { "listen-tls", "listening with TLS", LISTENER_PROXY_TLS },
    { "transparent-http", "transparent HTTP", LISTENER_TRANSPARENT_HTTP },
    { "transparent-tls", "transparent TLS", LISTENER_TRANSPARENT_TLS },
};

struct serving {
    struct server_settings settings;
    struct server *server;
    struct bound {
        const struct listener_flag *flag;
        struct endpoint endpoint;
        int descriptor;
    } bound[MAX_LISTENERS];
    size_t bound_count;
    const struct endpoint *plain; /* the first --listen */
    uv_signal_t signals[3];

    struct endpoint dns;
    int dns_udp, dns_tcp;
    struct dns_server *names;

    int starter;  /* with --detach, a pipe to the process that waits for the start; or -1 */
    int launcher; /* for run_shell, or -1 */
    struct launches *launches;
};

static result bind_listeners(struct args *args, struct serving *serving, struct problem *problem)
{
    if (!args_has(args, "listen") && !args_has(args, "listen-tls") &&
        failed(args_add(args, "listen", "127.0.0.1:3128")))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    for (const struct listener_flag *flag = listener_flags; flag < listener_flags + COUNT_OF(listener_flags);
         flag++) {
        const char *text = NULL;
        for (size_t i = 0; (text = args_at(args, flag->name, i)); i++) {
            if (serving->bound_count == MAX_LISTENERS)
                return problem_set(problem, ERR_LIMIT, "more than %d listeners", MAX_LISTENERS);
            struct bound *bound = &serving->bound[serving->bound_count++];
            bound->flag = flag;
            TRY(flag_endpoint(flag->name, text, 0, &bound->endpoint, problem));
            TRY(server_bind(serving->server, &bound->endpoint, &bound->descriptor, problem));
            if (!serving->plain && flag->kind == LISTENER_PROXY)
                serving->plain = &bound->endpoint;
        }
    }
    return OK;
}

static result bind_dns(const struct args *args, struct serving *serving, struct problem *problem)
{
    const char *text = args_value(args, "transparent-dns");
    if (!text)
        return OK;
    TRY(flag_endpoint("transparent-dns", text, slice_ends(slice_of(text), S(":0")) ? 0 : 53, &serving->dns,
                      problem));
    return dns_server_bind(serving->server, &serving->dns, &serving->dns_udp, &serving->dns_tcp, problem);
}

static result serve_dns(struct serving *serving)
{
    if (!serving->dns.address.family)
        return OK;
    TRY(dns_server_open(serving->server, NULL, &serving->names));
    TRY(dns_server_add(serving->names, serving->dns_udp, DNS_SERVER_UDP));
    return dns_server_add(serving->names, serving->dns_tcp, DNS_SERVER_TCP);
}

static void on_replaced(void *serving)
{
    dns_server_unlisten(((struct serving *)serving)->names);
}

static void on_signal(uv_signal_t *handle, int number)
{
    if (number == SIGHUP)
        server_reload(handle->data);
    else
        server_stop(handle->data, false);
}

static volatile sig_atomic_t has_early_reload;

/* SIGHUP's default action would end a proxy that is still starting. */
static void note_early_reload(int number)
{
    (void)number;
    has_early_reload = true;
}

static void watch_signals(struct serving *serving)
{
    static const int numbers[] = { SIGHUP, SIGTERM, SIGINT };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(server_loop(serving->server), &serving->signals[i]);
        serving->signals[i].data = serving->server;
        uv_signal_start(&serving->signals[i], on_signal, numbers[i]);
    }
}

/* The shell concatenates the example key from two parts, so that no terminal, journal or scanner ever sees a
 * whole one. */
static void print_first_steps(const struct endpoint *listener, const char *state)
{
    struct endpoint reachable = *listener;
    if (address_is_any(&reachable.address))
        reachable.address = (struct address){ 4, { 127, 0, 0, 1 } };
    char proxy[ADDRESS_TEXT_SIZE], key[17] = { 0 };
    endpoint_format(&reachable, proxy);
    random_fill(key, sizeof key - 1);
    for (size_t i = 0; i < sizeof key - 1; i++)
        key[i] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[(uint8_t)key[i] % 32];
    fprintf(
        stderr,
        "\nThe built-in policy lets package registries be read, and nothing else. Try, in another terminal:\n"
        "  # allowed\n"
        "  curl -x http://%s --cacert '%s/" AUTHORITY_PUBLIC_FILE "' -I https://pypi.org/simple/requests/\n"
        "  # an unlisted host\n"
        "  curl -x http://%s http://example.com/\n"
        "  # a made-up AWS key, to an allowed host\n"
        "  curl -x http://%s 'http://pypi.org/simple/?key=AKIA''%s'\n\n",
        proxy, state, proxy, proxy, key);
}

/* "listening on" comes last, since scripts wait for it. */
static void announce(const struct serving *serving)
{
    const struct task_manager_options *manager = &serving->settings.manager;
    char text[ADDRESS_TEXT_SIZE];
    fprintf(stderr, "bailiff: clients must trust %s/" AUTHORITY_PUBLIC_FILE "\n", manager->state);
    if (serving->settings.admin.address.family) {
        struct endpoint admin = server_admin_endpoint(serving->server);
        fprintf(stderr, "bailiff: admin on %s\n", endpoint_format(&admin, text));
    }
    if (serving->names)
        fprintf(stderr, "bailiff: transparent DNS on %s\n", endpoint_format(&serving->dns, text));
    if (serving->plain && manager->policy_count == 0 && manager->rule_count == 0)
        print_first_steps(serving->plain, manager->state);
    for (size_t i = serving->bound_count; i-- > 0;)
        fprintf(stderr, "bailiff: %s on %s\n", serving->bound[i].flag->label,
                endpoint_format(&serving->bound[i].endpoint, text));
}

static result take_charge(struct serving *serving, struct problem *problem)
{
    int predecessor = 0;
    char message[80] = "the proxy started";
    TRY(server_take_over(serving->server, &predecessor, problem));
    if (predecessor) {
        snprintf(message, sizeof message, "the proxy started, and took over from process %d", predecessor);
        fprintf(stderr, "bailiff: %s\n", message);
    }
    server_record(serving->server, &(struct event){ EVENT_START, .message = slice_of(message) });
    return OK;
}

/* Nothing may fail after a take-over, since the old process has then stopped accepting. DNS is served by the
 * main loop, which does not run yet. */
static result start_listeners(struct serving *serving, struct problem *problem)
{
    struct listener *listeners[MAX_LISTENERS] = { 0 };
    result outcome = serve_dns(serving);
    for (size_t i = 0; i < serving->bound_count && !failed(outcome); i++)
        outcome = listener_new(server_first_worker(serving->server), serving->bound[i].descriptor,
                               serving->bound[i].flag->kind, &listeners[i]);
    outcome =
        failed(outcome) ? problem_set(problem, ERR_MEMORY, "out of memory") : take_charge(serving, problem);
    if (failed(outcome))
        dns_server_unlisten(serving->names); /* what waits there is the old process's to answer */
    for (size_t i = 0; i < serving->bound_count; i++)
        (failed(outcome) ? listener_free : listener_start)(listeners[i]);
    return outcome;
}

/* After a take-over, systemd must follow this process in place of the old one. */
static void notify_ready(struct serving *serving)
{
    char state[64];
    snprintf(state, sizeof state, "MAINPID=%d\nREADY=1", getpid());
    notify_systemd(serving->settings.manager.may_take_over || serving->starter >= 0 ? state : "READY=1");
    if (serving->starter >= 0)
        (void)failed(descriptor_write(serving->starter, S("\n")));
    descriptor_close(&serving->starter);
}

/* Only a grandchild returns, so that systemd is its parent by the time it is named the main process: systemd
 * would not wait for another's child to drain. This process exits once that one serves, or has ended. */
static result detach(struct serving *serving, struct problem *problem)
{
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return system_failed("--detach", problem);
    close(ends[child > 0]);
    if (child > 0)
        _exit(TEMP_FAILURE_RETRY(read(ends[0], &(char){ 0 }, 1)) == 1 ? EXIT_DONE : EXIT_USAGE);
    setsid();
    if ((child = fork()) < 0)
        return system_failed("--detach", problem);
    if (child > 0)
        _exit(EXIT_DONE);
    serving->starter = ends[1];
    return OK;
}

static void shed_tasks(void *manager)
{
    task_manager_free(manager);
    malloc_trim(0);
}

static result start(struct args *args, struct serving *serving, struct problem *problem)
{
    TRY(args_has(args, "detach") ? detach(serving, problem) : OK);
    confine_begin();
    TRY(proxy_flags_read(args, &serving->settings, problem));
    serving->settings.user = args_value(args, "user");
    serving->settings.manager.may_take_over = args_has(args, "take-over");
    serving->settings.replaced = on_replaced;
    serving->settings.context = serving;
    TRY(server_open(&serving->settings, &serving->server, problem));
    TRY(server_load_authority(serving->server, problem));
    TRY(shell_start_launcher(args, serving->server, &serving->settings, NULL, args_has(args, "isolation"),
                             &serving->launcher, problem));
    TRY(server_open_handover(serving->server, problem));
    TRY(bind_listeners(args, serving, problem));
    TRY(bind_dns(args, serving, problem));
    const struct task_manager_options *manager = &serving->settings.manager;
    struct confinement confinement = {
        serving->settings.user,
        manager->state,
        serving->settings.log.path,
        manager->baseline,
        manager->policies,
        manager->policy_count,
        shed_tasks,
        server_task_manager(serving->server),
    };
    TRY(confine_prepare(&confinement, problem));
    TRY(server_start(serving->server, serving->plain, problem));
    watch_signals(serving);
    TRY(confine(problem));
    TRY(shell_connect(serving->server, serving->launcher, &serving->launches, problem));
    TRY(start_listeners(serving, problem));
    if (serving->starter >= 0)
        fprintf(stderr, "bailiff: running in the background as process %d\n", getpid());
    announce(serving);
    notify_ready(serving);
    if (has_early_reload)
        server_reload(serving->server);
    return OK;
}

static int serve(struct args *args)
{
    if (args->operand_count > 0)
        return complain("serve takes flags only; did you mean --policy %s?", args->operands[0]);
    struct serving serving = { .starter = -1 };
    struct problem problem;
    signal(SIGHUP, note_early_reload);
    result outcome = start(args, &serving, &problem);
    if (failed(outcome))
        complain("%s", problem.text);
    else
        server_run(serving.server);
    dns_server_close(serving.names);
    launches_close(serving.launches);
    if (serving.launches)
        shell_await_launcher();
    return failed(server_free(serving.server)) || failed(outcome) ? EXIT_USAGE : EXIT_DONE;
}

const struct command command_serve = {
    .name = "serve",
    .summary = "Run the proxy",
    .usage = "[flags]",
    .details = "With no --policy and no --allow, package registries may be read and nothing else.\n"
               "SIGHUP reloads policies and certificates and reopens the log; SIGTERM drains and exits.",
    .example = "bailiff serve --allow pypi.org --allow preset:npm --log audit.log",
    .flags = flags,
    .run = serve,
};

#include "proxy/sandbox/supervisor.h"

#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/cgroup.h"
#include "proxy/sandbox/common/user_map.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/git/snapshot.h"
#include "proxy/sandbox/network/firewall.h"
#include "proxy/sandbox/network/network.h"
#include "proxy/store/descriptor_passing.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void detach(const struct sandbox *sandbox)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setsid();
    descriptor_silence(STDIN_FILENO);
    dup2(sandbox->diagnostics[INSIDE], STDOUT_FILENO);
    dup2(sandbox->diagnostics[INSIDE], STDERR_FILENO);
    int own[2 + PLAN_SHARES_MAX] = { sandbox->control[INSIDE], sandbox->guest_packets[INSIDE] };
    memcpy(own + 2, sandbox->imports, sizeof sandbox->imports);
    descriptors_keep(own, sandbox->plan.backend->is_machine ? 2 : COUNT_OF(own));
    const char *path = getenv("PATH");
    const char *kept = process_format("%s", path ? path : "/usr/bin:/bin");
    clearenv();
    setenv("PATH", kept, 1);
    umask(022);
    if (!sandbox->is_privileged)
        user_map_write_own(process_format("0 %u 1", sandbox->user), process_format("0 %u 1", sandbox->group));
    need(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
             mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0,
         "cannot mount /proc (see 'bailiff doctor')");
    need(chdir(sandbox->scratch.path) == 0, "cannot enter %s", sandbox->scratch.path);
}

/* Returns false if packets that are refused will go unlogged. */
static bool open_sandbox_sockets(struct sandbox *sandbox)
{
    bool is_machine = sandbox->plan.backend->is_machine;
    network_up("lo");
    if (!sandbox->plan.has_network) {
        descriptors_send(sandbox->control[INSIDE], S("."), NULL, 0);
        return true;
    }
    int log = firewall_start(is_machine ? FIREWALL_TAP : FIREWALL_OWN);
    /* On loopback, the whole of an address's network is local: the pool, or else the gateway. */
    if (is_machine) {
        sandbox->tap = network_tap();
        network_address("lo:0", POOL_ADDRESS, "255.255.0.0");
    } else {
        network_address("lo:0", GUEST_ADDRESS, "255.255.255.252");
    }
    network_allow_ping(sandbox->is_privileged ? sandbox->group : 0);
    /* Without a route a packet would be refused before the firewall could log it. */
    if (!is_machine && log >= 0) {
        network_default_route("lo", NULL);
        network_loop_ipv6();
    }
    struct sandbox_sockets net_sockets = { {
        [SOCKET_PROXY] = network_listen(SOCK_STREAM, GATEWAY_PROXY_PORT),
        [SOCKET_HTTP] = network_listen(SOCK_STREAM, 80),
        [SOCKET_TLS] = network_listen(SOCK_STREAM, 443),
        [SOCKET_POOL] = network_listen(SOCK_STREAM, GATEWAY_POOL_PORT),
        [SOCKET_HAIRPIN] = network_listen(SOCK_STREAM, GATEWAY_HAIRPIN_PORT),
        [SOCKET_DNS_UDP] = network_listen(SOCK_DGRAM, 53),
        [SOCKET_DNS_TCP] = network_listen(SOCK_STREAM, 53),
        [SOCKET_PACKETS] = log >= 0 ? log : socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0),
        [SOCKET_GUEST_PACKETS] = sandbox->guest_packets[INSIDE],
    } };
    if (log >= 0 && firewall_divert_pool(log))
        network_make_transparent(net_sockets.at[SOCKET_POOL]);
    need(descriptors_send(sandbox->control[INSIDE], S("."), net_sockets.at, SOCKET_COUNT),
         "cannot hand over sockets");
    sandbox_sockets_close(&net_sockets);
    return log >= 0;
}

/* The cgroup enforces the CPU share. This only makes programs start as many threads as they have CPUs. */
static void show_cpus(uint64_t count)
{
    cpu_set_t cpus;
    if (count == 0 || sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        return;
    int first = sched_getcpu();
    for (int step = 1; step < CPU_SETSIZE && (uint64_t)CPU_COUNT(&cpus) > count; step++)
        CPU_CLR((first + step) % CPU_SETSIZE, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

static pid_t start_runtime(struct sandbox *sandbox)
{
    const struct backend *backend = sandbox->plan.backend;
    pid_t runtime = process_fork();
    if (runtime > 0)
        return runtime;
    cgroup_join(&sandbox->cgroups);
    show_cpus(sandbox->plan.vcpus);
    need(dup2(sandbox->stream[INSIDE], STDIN_FILENO) == STDIN_FILENO, "cannot hand over the channel");
    backend->become_runtime(sandbox);
    _exit(EXIT_SANDBOX_FAILED);
}

/* A virtual machine's forwarder runs in the guest. */
static void start_forwarder(const struct sandbox *sandbox)
{
    const struct forwards *forwards = &sandbox->plan.forwards;
    if (!sandbox->plan.has_network)
        return;
    const int *listeners = forwarder_listen(forwards);
    if (process_fork() == 0) {
        cgroup_join(&sandbox->cgroups);
        process_become(sandbox->is_privileged ? sandbox->user : 0, sandbox->group);
        forwarder_run(forwards, listeners);
    }
    for (size_t i = 0; i < forwards->count; i++)
        close(listeners[i]);
}

static _Noreturn void watch(const struct sandbox *sandbox, pid_t runtime)
{
    struct pollfd waits[] = { { sandbox->control[INSIDE], POLLIN }, { pidfd_open(runtime, 0), POLLIN } };
    for (uint64_t seconds = sandbox->plan.start_seconds;;) {
        struct timespec limit = { (time_t)seconds };
        if (ppoll(waits, COUNT_OF(waits), seconds ? &limit : NULL, NULL) == 0)
            die("it did not answer in time");
        if (waits[1].revents || recv(waits[0].fd, &seconds, sizeof seconds, 0) != sizeof seconds)
            _exit(0);
    }
}

void supervisor_run(struct sandbox *sandbox)
{
    const struct backend *backend = sandbox->plan.backend;
    detach(sandbox);
    bool logs_packets = open_sandbox_sockets(sandbox);
    layers_build(sandbox);
    snapshot_take(&sandbox->plan);
    layers_give_to_task(sandbox);
    struct supervisor_report report = { .copied = UINT64_MAX, .lacks_firewall = !logs_packets };
    if (backend->is_machine) {
        descriptors_send(sandbox->control[INSIDE], VALUE_SLICE(report), NULL, 0);
        watch(sandbox, machine_start(sandbox));
    }
    backend->prepare(sandbox);
    need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sandbox->stream) == 0, "cannot make a socket");
    pid_t runtime = start_runtime(sandbox);
    close(sandbox->stream[INSIDE]);
    start_forwarder(sandbox);
    report.copied = sandbox->copied;
    descriptors_send(sandbox->control[INSIDE], VALUE_SLICE(report),
                     (int[]){ sandbox->stream[OUTSIDE], sandbox->root }, sandbox->root < 0 ? 1 : 2);
    close(sandbox->stream[OUTSIDE]);
    descriptor_close(&sandbox->root);
    watch(sandbox, runtime);
}

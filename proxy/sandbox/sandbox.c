#include "proxy/sandbox/sandbox.h"

#include "proxy/sandbox/accounts.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/cgroup.h"
#include "proxy/sandbox/fs/view.h"
#include "proxy/sandbox/git/snapshot.h"
#include "proxy/sandbox/imports.h"
#include "proxy/sandbox/supervisor.h"
#include "proxy/sandbox/transfer.h"
#include "proxy/sandbox/writeback/bases.h"
#include "proxy/sandbox/writeback/discarded.h"
#include "proxy/sandbox/writeback/writeback.h"
#include "proxy/store/descriptor_passing.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MONITOR_MEMORY (256 * MIB)
#define RETURN_SECONDS 900
#define BASES_DELAY_MS 250

bool host_is_privileged(void)
{
    const char *map = geteuid() == 0 ? setting_read("/proc/self/uid_map") : NULL;
    return map && strstr(map, " 4294967295");
}

void sandbox_sockets_close(struct sandbox_sockets *net_sockets)
{
    for (int which = 0; which < SOCKET_COUNT; which++)
        descriptor_close(&net_sockets->at[which]);
}

static result make_limits(struct sandbox *sandbox, struct problem *problem)
{
    const struct plan *plan = &sandbox->plan;
    if (plan->as_root && plan->pids)
        return problem_set(problem, ERR_INVALID, "sandbox.pids cannot be enforced on root");
    if (!plan->backend->is_machine)
        return cgroup_make(&sandbox->scratch, plan->memory, plan->vcpus, &sandbox->cgroups, problem);
    /* A virtual machine is limited by its size. The cgroup contains a hypervisor process that the guest has
     * taken over. */
    result made = cgroup_make(&sandbox->scratch, machine_memory(plan) + MONITOR_MEMORY,
                              machine_vcpus(plan) + 1, &sandbox->cgroups, problem);
    return plan->backend == &backend_firecracker ? made : OK;
}

const char *sandbox_diagnostics(const struct sandbox *sandbox)
{
    static char text[64 * KIB];
    ssize_t len = read(sandbox->diagnostics[OUTSIDE], text, sizeof text);
    slice said = slice_trim(slice_at(text, len < 0 ? 0 : (size_t)len));
    if (slice_starts(said, S("bailiff: ")))
        said = slice_skip(said, strlen("bailiff: "));
    for (ssize_t i = 0; i < len; i++)
        if (text[i] == '\n' || text[i] == '\r')
            text[i] = ' ';
    return process_format("%s%.*s", said.len ? ": " : "", SLICE_ARGS(slice_take(said, 600)));
}

/* Ends the sandbox. */
static result explain_failure(struct sandbox *sandbox, const char *what, struct problem *problem)
{
    kill(sandbox->supervisor, SIGKILL);
    return problem_set(problem, ERR_SYSTEM, "the %s sandbox %s%s", sandbox->plan.backend->name, what,
                       sandbox_diagnostics(sandbox));
}

static _Noreturn void run_cleaner(struct sandbox *sandbox, int lifeline)
{
    setsid();
    signal(SIGPIPE, SIG_IGN);
    descriptor_silence(STDIN_FILENO);
    descriptor_silence(STDOUT_FILENO);
    descriptors_keep((int[]){ lifeline, sandbox->supervisor_handle, sandbox->scratch.folder }, 3);
    /* This process is otherwise idle. A short command is spared the work. */
    if (poll(&(struct pollfd){ lifeline, POLLIN }, 1, BASES_DELAY_MS) == 0)
        bases_record(sandbox);
    TEMP_FAILURE_RETRY(read(lifeline, &(char){ 0 }, 1));
    poll(&(struct pollfd){ sandbox->supervisor_handle, POLLIN }, 1, -1);
    writeback_run(sandbox);
    scratch_remove(&sandbox->scratch);
    _exit(0);
}

static void start_cleaner(struct sandbox *sandbox)
{
    int ends[2];
    need(pipe2(ends, O_CLOEXEC) == 0, "cannot make a pipe");
    sandbox->cleaner = process_fork();
    if (sandbox->cleaner == 0)
        run_cleaner(sandbox, ends[0]);
    close(ends[0]);
    sandbox->lifeline = ends[1];
}

static result start_supervisor(struct sandbox *sandbox, struct problem *problem)
{
    need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sandbox->control) == 0 &&
             socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sandbox->guest_packets) == 0 &&
             pipe2(sandbox->diagnostics, O_CLOEXEC | O_NONBLOCK) == 0,
         "cannot make a socket");
    unsigned long flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_PIDFD | SIGCHLD |
                          (sandbox->is_privileged ? 0 : CLONE_NEWUSER);
    pid_t child = (pid_t)syscall(SYS_clone, flags, NULL, &sandbox->supervisor_handle, NULL, NULL);
    if (child == 0)
        supervisor_run(sandbox);
    if (child < 0)
        return problem_set(problem, ERR_SYSTEM, "cannot make namespaces: %s; see 'bailiff doctor'",
                           strerror(errno));
    sandbox->supervisor = child;
    descriptor_close(&sandbox->control[INSIDE]);
    descriptor_close(&sandbox->diagnostics[INSIDE]);
    descriptor_close(&sandbox->guest_packets[INSIDE]);
    return OK;
}

result sandbox_start(struct sandbox *sandbox, const struct plan *plan, struct problem *problem)
{
    bool is_privileged = host_is_privileged();
    *sandbox = (struct sandbox){
        .plan = *plan,
        .scratch = scratch_make(),
        .is_privileged = is_privileged,
        .user = is_privileged ? SANDBOX_FIRST_USER + (uid_t)getpid() : geteuid(),
        .group = is_privileged ? SANDBOX_FIRST_USER + (gid_t)getpid() : getegid(),
        .supervisor_handle = -1,
        .lifeline = -1,
        .control = { -1, -1 },
        .diagnostics = { -1, -1 },
        .guest_packets = { -1, -1 },
        .stream = { -1, -1 },
        .tap = -1,
        .root = -1,
        .channel.descriptor = -1,
        .mux = { &sandbox->channel, .passes_sockets = !plan->backend->is_machine },
    };
    memset(&sandbox->net_sockets, -1, sizeof sandbox->net_sockets);
    memset(sandbox->imports, -1, sizeof sandbox->imports);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    clock_gettime(CLOCK_REALTIME, &sandbox->started);
    accounts_add(&sandbox->plan);
    snapshot_exclude_substitutes(&sandbox->plan);
    TRY(make_limits(sandbox, problem));
    TRY(imports_connect(sandbox, problem));
    TRY(start_supervisor(sandbox, problem));
    sandbox->files_written = sandbox->plan.file_count;
    start_cleaner(sandbox);
    return OK;
}

result sandbox_await_sockets(struct sandbox *sandbox, struct problem *problem)
{
    struct supervisor_report report;
    int control = sandbox->control[OUTSIDE], handed[2];
    if (descriptors_receive(control, &(char){ 0 }, 1, sandbox->net_sockets.at, SOCKET_COUNT) != 1 ||
        descriptors_receive(control, &report, sizeof report, handed, COUNT_OF(handed)) != sizeof report)
        return explain_failure(sandbox, "did not start", problem);
    sandbox->stream[OUTSIDE] = handed[0];
    sandbox->root = handed[1];
    sandbox->copied = report.copied;
    if (report.lacks_firewall)
        print_notice(
            "blocked packets will not be logged, since nftables does not work here; see 'bailiff doctor'");
    view_add_files(sandbox);
    descriptor_close(&sandbox->root);
    return OK;
}

void sandbox_set_deadline(struct sandbox *sandbox, uint64_t seconds)
{
    send(sandbox->control[OUTSIDE], &seconds, sizeof seconds, MSG_NOSIGNAL);
}

result sandbox_await(struct sandbox *sandbox, struct problem *problem)
{
    bool is_machine = sandbox->plan.backend->is_machine; /* whose greeting the supervisor has read */
    int stream = is_machine ? machine_await(sandbox) : sandbox->stream[OUTSIDE];
    sandbox->stream[OUTSIDE] = -1;
    if (stream >= 0)
        channel_open(&sandbox->channel, stream);
    struct frame hello;
    if (stream < 0 ||
        (!is_machine && (!channel_await(&sandbox->channel, &hello) || hello.kind != FRAME_HELLO)))
        return explain_failure(sandbox, "did not start", problem);
    sandbox_set_deadline(sandbox, 0);
    transfer_send(sandbox);
    return OK;
}

void sandbox_begin(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    for (size_t i = 0; plan->backend->is_machine && i < plan->forwards.count; i++)
        channel_put(&sandbox->channel, FRAME_FORWARD, VALUE_SLICE(plan->forwards.items[i]), S(""));
    struct frame_start start;
    memset(&start, 0, sizeof start);
    start.pids = plan->pids;
    start.return_bytes = plan->return_bytes;
    start.file_mask = umask(S_IRWXG | S_IRWXO);
    umask(start.file_mask);
    start.as_root = plan->as_root;
    start.lacks_signal_keys = plan->backend->lacks_signal_keys;
    clock_gettime(CLOCK_REALTIME, &start.now);
    channel_put(&sandbox->channel, FRAME_START, VALUE_SLICE(start), slice_of(plan->folder));
}

void sandbox_log_packets(const struct sandbox *sandbox, slice packets)
{
    send(sandbox->guest_packets[OUTSIDE], packets.ptr, packets.len, MSG_NOSIGNAL);
}

void sandbox_close_inherited(struct sandbox *sandbox)
{
    mux_close(&sandbox->mux);
    channel_close(&sandbox->channel);
    int *held[] = {
        &sandbox->supervisor_handle,    &sandbox->lifeline,       &sandbox->control[OUTSIDE],
        &sandbox->diagnostics[OUTSIDE], &sandbox->scratch.folder, &sandbox->guest_packets[OUTSIDE],
        &sandbox->stream[OUTSIDE],
    };
    for (size_t i = 0; i < COUNT_OF(held); i++)
        descriptor_close(held[i]);
    for (size_t i = 0; i < COUNT_OF(sandbox->imports); i++)
        descriptor_close(&sandbox->imports[i]);
}

static int judge(struct sandbox *sandbox, const struct ending *ending)
{
    bool was_killed = !ending->is_complete || ending->status == EXIT_SIGNAL_BASE + SIGKILL;
    if (ending->timed_out) {
        print_notice("the task was stopped at its time limit of %" PRIu64 " s",
                     sandbox->plan.timeout_seconds);
        return EXIT_TIMED_OUT;
    }
    if (was_killed && sandbox->plan.memory && cgroup_ran_out_of_memory(&sandbox->cgroups)) {
        print_notice("the task was killed at its memory limit of %" PRIu64 " MiB",
                     sandbox->plan.memory / MIB);
        return EXIT_SIGNAL_BASE + SIGKILL;
    }
    struct problem problem;
    if (ending->is_complete || !failed(explain_failure(sandbox, "ended before its command did", &problem)))
        return ending->status;
    print_notice("%s", problem.text);
    return EXIT_SANDBOX_FAILED;
}

int sandbox_finish(struct sandbox *sandbox, const struct ending *ending)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    int status = ending ? judge(sandbox, ending) : EXIT_SANDBOX_FAILED;
    bool is_whole = true;
    if (ending && ending->is_complete) {
        sandbox_set_deadline(sandbox, RETURN_SECONDS);
        is_whole = transfer_receive(sandbox);
    }
    if (sandbox->supervisor > 0) {
        kill(sandbox->supervisor, SIGKILL);
        process_wait(sandbox->supervisor);
    }
    if (ending) {
        discarded_report(sandbox);
        is_whole &= writeback_run(sandbox);
    }
    scratch_remove(&sandbox->scratch);
    if (sandbox->cleaner > 0) {
        kill(sandbox->cleaner, SIGKILL);
        process_wait(sandbox->cleaner);
    }
    sandbox_close_inherited(sandbox);
    sandbox_sockets_close(&sandbox->net_sockets);
    scratch_sweep();
    sigprocmask(SIG_SETMASK, &before, NULL);
    return is_whole ? status : EXIT_SANDBOX_FAILED;
}

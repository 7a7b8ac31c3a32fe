/* Runs the command on pipes or a terminal of the sandbox's own, and relays them over the channel. */
#include "proxy/sandbox/guest/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FIRST_INPUT_POLL_MS 20
#define LAST_READS_MAX                                                                                       \
    64 /* empties any pipe or terminal, though a process in the background may write on                      \
        */

struct command {
    struct agent *agent;
    const struct frame_command *job;
    pid_t process;
    int status;   /* -1 while it runs */
    int children; /* a signalfd */

    int ours[3], theirs[3]; /* by standard descriptor; -1 in `ours` once it is closed, or if it is shared */
    int terminal;           /* the master, or -1 */
    struct buf input;
    bool owes_taken, has_read_input, has_expired;
};

static void close_end(struct command *command, int number)
{
    if (command->ours[number] >= 0 && command->ours[number] != command->terminal)
        close(command->ours[number]);
    command->ours[number] = -1;
}

static int open_terminal(struct command *command)
{
    const struct frame_command *job = command->job;
    int slave;
    need(openpty(&command->terminal, &slave, NULL, NULL, &job->size) == 0, "cannot open a terminal");
    tcsetattr(slave, TCSANOW, &job->modes); /* gVisor supports no other way to set them */
    fcntl(command->terminal, F_SETFL, O_NONBLOCK);
    fcntl(command->terminal, F_SETFD, FD_CLOEXEC);
    fcntl(slave, F_SETFD, FD_CLOEXEC);
    setsid();
    need(ioctl(slave, TIOCSCTTY, 0) == 0, "cannot take the terminal");
    return slave;
}

static void open_streams(struct command *command)
{
    const struct frame_command *job = command->job;
    int slave = -1;
    for (int number = 0; number < 3; number++) {
        if (job->is_terminal[number]) {
            slave = slave < 0 ? open_terminal(command) : slave;
            command->theirs[number] = slave;
            command->ours[number] = command->terminal;
        } else if (number == STDERR_FILENO && job->merges_errors) {
            command->theirs[number] = command->theirs[STDOUT_FILENO];
            command->ours[number] = -1;
        } else {
            int ends[2];
            need(pipe2(ends, O_CLOEXEC) == 0, "cannot make a pipe");
            command->theirs[number] = ends[number != STDIN_FILENO];
            command->ours[number] = ends[number == STDIN_FILENO];
            fcntl(command->ours[number], F_SETFL, O_NONBLOCK);
        }
    }
    if (job->is_terminal[STDOUT_FILENO] && job->is_terminal[STDERR_FILENO])
        command->ours[STDERR_FILENO] = -1;
}

static void confine(const struct agent *agent)
{
    setting_write("/proc/self/oom_score_adj", "500");
    if (agent->is_machine)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 65536, 65536 });
    if (agent->is_machine && !agent->start.as_root) {
        for (int number = 0; number < 3; number++) /* so that /dev/stderr opens */
            need(fchown(number, GUEST_USER, GUEST_USER) == 0, "cannot hand over a stream");
        process_become(GUEST_USER, GUEST_USER);
    }
}

static _Noreturn void become_command(const struct command *command)
{
    const struct agent *agent = command->agent;
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    for (int number = 0; number < 3; number++) {
        need(dup2(command->theirs[number], number) == number, "cannot hand over a stream");
        if (command->job->is_terminal[number])
            tcsetpgrp(number, getpid());
    }
    confine(agent);
    umask(agent->start.file_mask);
    need(chdir(agent->folder) == 0, "cannot enter %s", agent->folder);
    /* Reset only the signals that the agent changed: on gVisor each call adds 0.05 ms to the start. */
    signal(SIGPIPE, SIG_DFL);
    signal(SIGTTOU, SIG_DFL);
    sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
    environ = (char **)agent->variables.items;
    const char *name = agent->arguments.items[0];
    execvp(name, (char *const *)agent->arguments.items);
    if (errno != ENOENT) {
        print_notice("%s: %s", name, strerror(errno));
        _exit(EXIT_CANNOT_EXECUTE);
    }
    if (strpbrk(name, " =") && !strchr(name, '/'))
        print_notice("%s: not found in the sandbox; to run a line of shell, write: sh -c 'LINE'", name);
    else
        print_notice("%s: not found in the sandbox; bring it in with mounts in the policy, or with --mount%s",
                     name, agent->is_machine ? " or --package" : "");
    _exit(EXIT_NOT_FOUND);
}

static void start(struct command *command)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child, NULL);
    command->children = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    open_streams(command);
    const struct agent *agent = command->agent;
    const struct frame_command *job = command->job;
    /* Outside a virtual machine, the agent and the session count against the same user. */
    rlim_t pids = agent->start.pids + (agent->is_machine ? 0 : 1 + agent->is_session);
    need(!agent->start.pids || setrlimit(RLIMIT_NPROC, &(struct rlimit){ pids, pids }) == 0,
         "cannot limit processes");
    command->process = process_fork();
    if (command->process == 0)
        become_command(command);
    setpgid(command->process, command->process);
    /* The terminal and the input's reading end stay open here, so that they can be queried after the command
     * has exited. */
    if (!job->is_terminal[STDOUT_FILENO])
        close(command->theirs[STDOUT_FILENO]);
    if (!job->is_terminal[STDERR_FILENO] && !job->merges_errors)
        close(command->theirs[STDERR_FILENO]);
}

static void reap(struct command *command)
{
    struct signalfd_siginfo ignored;
    while (read(command->children, &ignored, sizeof ignored) > 0)
        continue;
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        if (child == command->process && WIFSTOPPED(status))
            channel_put(&command->agent->channel, FRAME_STOPPED, S(""), S(""));
        else if (child == command->process)
            command->status = status_of(status);
    }
}

/* A terminal signals the whole job; `kill` signals one process. */
static void send_signal(const struct command *command, int number)
{
    bool is_for_job = number == SIGKILL || number == SIGINT || number == SIGQUIT || number == SIGHUP ||
                      number == SIGTSTP || number == SIGCONT;
    if (!is_for_job || kill(-command->process, number) != 0)
        kill(command->process, number);
}

static void take_input(struct command *command, slice bytes)
{
    const struct frame_start *start = &command->agent->start;
    int terminal = command->theirs[STDIN_FILENO];
    struct termios modes;
    command->owes_taken = true;
    if (!start->lacks_signal_keys || tcgetattr(terminal, &modes) != 0 || !(modes.c_lflag & ISIG)) {
        need_ok(buf_put(&command->input, bytes));
        return;
    }
    for (const uint8_t *key = bytes.ptr; key < bytes.ptr + bytes.len; key++) {
        int number = *key == _POSIX_VDISABLE     ? 0
                     : *key == modes.c_cc[VINTR] ? SIGINT
                     : *key == modes.c_cc[VQUIT] ? SIGQUIT
                     : *key == modes.c_cc[VSUSP] ? SIGTSTP
                                                 : 0;
        pid_t job = number ? tcgetpgrp(terminal) : 0;
        if (number)
            kill(job > 1 ? -job : -command->process, number);
        else
            need_ok(buf_put_byte(&command->input, *key));
    }
}

static void obey(struct command *command, struct frame *frame)
{
    int number;
    struct winsize size;
    if (frame->kind == FRAME_INPUT && frame->body.len > 0) {
        take_input(command, frame->body);
    } else if (frame->kind == FRAME_INPUT) {
        close_end(command, STDIN_FILENO);
    } else if (frame->kind == FRAME_SIGNAL && frame_pull(frame, &number, sizeof number)) {
        send_signal(command, number);
    } else if (frame->kind == FRAME_EXPIRE) {
        command->has_expired = true;
        send_signal(command, SIGTERM);
    } else if (frame->kind == FRAME_CLOSE && frame_pull(frame, &number, sizeof number)) {
        close_end(command, number);
    } else if (frame->kind == FRAME_RESIZE && frame_pull(frame, &size, sizeof size) &&
               command->terminal >= 0) {
        ioctl(command->terminal, TIOCSWINSZ, &size);
        kill(-command->process, SIGWINCH); /* gVisor's terminal does not send this itself */
    }
}

static void feed(struct command *command)
{
    if (command->input.len > 0) {
        ssize_t count = write(command->ours[STDIN_FILENO], command->input.ptr, command->input.len);
        buf_consume(&command->input, count < 0 ? 0 : (size_t)count);
    }
    if (!command->owes_taken || command->input.len > 0)
        return;
    int unread = 0;
    if (!command->has_read_input && command->ours[STDIN_FILENO] != command->terminal)
        ioctl(command->theirs[STDIN_FILENO], FIONREAD, &unread);
    if (unread == 0) {
        channel_put(&command->agent->channel, FRAME_TAKEN, S(""), S(""));
        command->owes_taken = false;
        command->has_read_input = true;
    }
}

static ssize_t forward(struct agent *agent, int descriptor, enum frame_kind kind)
{
    static uint8_t chunk[FRAME_CHUNK];
    ssize_t count = descriptor < 0 ? 0 : read(descriptor, chunk, sizeof chunk);
    if (count > 0)
        channel_put(&agent->channel, kind, slice_at(chunk, (size_t)count), S(""));
    return count;
}

bool agent_forward_packets(struct agent *agent)
{
    return forward(agent, agent->packet_log, FRAME_PACKETS) > 0;
}

static bool forward_output(struct command *command, int number)
{
    ssize_t count =
        forward(command->agent, command->ours[number], number == STDOUT_FILENO ? FRAME_OUTPUT : FRAME_ERRORS);
    if (count == 0 || (count < 0 && errno != EAGAIN))
        close_end(command, number);
    return count > 0;
}

static void turn(struct command *command)
{
    struct agent *agent = command->agent;
    struct channel *channel = &agent->channel;
    bool has_room = channel->out.len < FRAME_CHUNK;
    struct pollfd waits[] = {
        { channel->descriptor, POLLIN | (channel->out.len ? POLLOUT : 0) },
        { has_room ? command->ours[STDOUT_FILENO] : -1, POLLIN },
        { has_room ? command->ours[STDERR_FILENO] : -1, POLLIN },
        { has_room ? agent->packet_log : -1, POLLIN },
        { command->children, POLLIN },
        { command->input.len ? command->ours[STDIN_FILENO] : -1, POLLOUT },
    };
    mux_poll(&agent->mux, waits, COUNT_OF(waits),
             command->owes_taken && !command->has_read_input ? FIRST_INPUT_POLL_MS : -1);
    if (waits[0].revents & ~POLLOUT)
        channel_read(channel);
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        if (waits[number].revents)
            forward_output(command, number);
    if (waits[3].revents)
        agent_forward_packets(agent);
    if (waits[4].revents)
        reap(command);
}

void agent_end_processes(struct agent *agent)
{
    signal(SIGCHLD, SIG_DFL);
    do
        kill(-1, SIGKILL);
    while (wait(NULL) > 0);
    while (agent_forward_packets(agent))
        channel_flush(&agent->channel);
}

/* A server that the command left running would die of SIGPIPE at its next line of log, so what it writes is
 * read and dropped. A terminal hangs up instead, as at the end of a login. */
static _Noreturn void end_session(struct command *command)
{
    struct channel *channel = &command->agent->channel;
    channel_put(channel, FRAME_EXIT, VALUE_SLICE(command->status), S(""));
    channel_flush(channel);
    channel_close(channel);
    close_end(command, STDIN_FILENO);
    const int *ours = command->ours;
    while (command->terminal < 0 && (ours[STDOUT_FILENO] >= 0 || ours[STDERR_FILENO] >= 0)) {
        struct pollfd waits[] = { { command->children, POLLIN },
                                  { ours[STDOUT_FILENO], POLLIN },
                                  { ours[STDERR_FILENO], POLLIN } };
        poll(waits, COUNT_OF(waits), -1);
        reap(command);
        forward_output(command, STDOUT_FILENO);
        forward_output(command, STDERR_FILENO);
        buf_truncate(&channel->out, 0);
    }
    _exit(0);
}

int command_run_and_wait(struct agent *agent, const struct frame_command *job)
{
    struct command command = { agent, job, .status = -1, .terminal = -1 };
    start(&command);
    while (command.status < 0) {
        for (struct frame frame; mux_take(&agent->mux, &frame);)
            obey(&command, &frame);
        if (agent->channel.is_over) {
            send_signal(&command, SIGKILL);
            _exit(EXIT_SANDBOX_FAILED);
        }
        feed(&command);
        channel_write(&agent->channel);
        turn(&command);
    }
    if (!agent->is_session)
        agent_end_processes(agent);
    else if (command.has_expired)
        kill(-command.process, SIGKILL);
    feed(&command);
    for (int number = STDOUT_FILENO; number <= STDERR_FILENO; number++)
        for (int reads = 0; reads < LAST_READS_MAX && forward_output(&command, number); reads++)
            channel_flush(&agent->channel);
    buf_free(&command.input);
    if (agent->is_session)
        end_session(&command);
    mux_drain(&agent->mux);
    return command.status;
}

/* Serves the launcher's requests once the sandbox is set up. A sandbox for one command gets it on the channel
 * itself. One that stays gets a stream for each request, and forks a session that serves it the same way. */
#include "proxy/sandbox/common/file_copy.h"
#include "proxy/sandbox/common/file_export.h"
#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/guest/agent.h"
#include "proxy/sandbox/network/sockets.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define INHERITED_MAX 512 /* above any descriptor that the agent holds, apart from its streams */
#define REFUSAL_MS 20     /* on loopback a refusal comes at once; a longer wait means a full backlog */

static void set_variable(struct strings *variables, const char *setting)
{
    size_t name_len = strcspn(setting, "=") + 1;
    for (size_t i = 0; i < variables->count; i++) {
        if (strncmp(variables->items[i], setting, name_len) == 0) {
            variables->items[i] = setting;
            return;
        }
    }
    strings_push(variables, setting);
}

static result receive_files(struct channel *channel, slice request, struct problem *problem)
{
    const char *path = process_copy(slice_split(&request, '\0'));
    tree_make_parents(*path == '/' ? tree_open(AT_FDCWD, "/") : AT_FDCWD, path + strspn(path, "/"));
    return file_copy_receive(channel, &(struct copy_destination){ path, process_copy(request), UINT64_MAX },
                             problem);
}

/* With the task's rights, and from its work folder. */
static _Noreturn void copy_files(struct agent *agent, const struct frame *frame)
{
    struct problem problem;
    if (agent->is_machine && !agent->start.as_root)
        process_become(GUEST_USER, GUEST_USER);
    need(chdir(agent->folder) == 0, "cannot enter %s", agent->folder);
    if (frame->kind == FRAME_GET)
        _exit(failed(file_copy_send(&agent->channel, process_copy(frame->body), NULL, &problem)));
    bool has_failed = failed(receive_files(&agent->channel, frame->body, &problem));
    copy_put_result(&agent->channel, has_failed ? problem.text : "");
    _exit(has_failed);
}

/* With the task's rights. It must not keep the pipes of the agent's command open. */
static _Noreturn void export_files(struct agent *agent, struct frame *frame)
{
    for (int descriptor = STDERR_FILENO + 1; descriptor < INHERITED_MAX; descriptor++)
        close(descriptor);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    if (agent->is_machine && !agent->start.as_root)
        process_become(GUEST_USER, GUEST_USER);
    umask(0); /* the client has applied its own */
    struct frame_export grant;
    struct file_export server;
    bool is_open = frame_pull(frame, &grant, sizeof grant) && file_export_open(&server, grant, frame->body);
    copy_put_result(&agent->channel, is_open ? "" : strerror(errno));
    fcntl(STDIN_FILENO, F_SETFL, 0);
    struct buf in = { 0 }, out = { 0 };
    for (slice request; is_open && (request = fuse_message_read(STDIN_FILENO, &in)).len > 0;) {
        file_export_answer(&server, request, &out);
        is_open = write_all(STDIN_FILENO, buf_slice(&out));
        buf_truncate(&out, 0);
    }
    _exit(0);
}

static int run_command(struct agent *agent, struct frame *frame)
{
    struct frame_command job;
    if (!frame_pull(frame, &job, sizeof job) || agent->arguments.count == 0)
        die("there is no command");
    const char *folder = process_copy(frame->body);
    if (*folder)
        agent->folder = *folder == '/' ? folder : process_format("%s/%s", agent->folder, folder);
    return command_run_and_wait(agent, &job);
}

/* Returns the status to end with, or -1 to go on. */
static int obey(struct agent *agent, struct frame *frame)
{
    if (frame->kind == FRAME_COMMAND)
        return run_command(agent, frame);
    if (frame->kind == FRAME_STOP && !agent->is_session) {
        agent_end_processes(agent);
        return 0;
    }
    if (frame->kind == FRAME_ARGUMENT)
        strings_push(&agent->arguments, process_copy(frame->body));
    else if (frame->kind == FRAME_VARIABLE)
        set_variable(&agent->variables, process_copy(frame->body));
    else if (frame->kind == FRAME_GET || frame->kind == FRAME_PUT)
        copy_files(agent, frame);
    else if (frame->kind == FRAME_EXPORT)
        export_files(agent, frame);
    return -1;
}

int agent_serve(struct agent *agent)
{
    struct channel *channel = &agent->channel;
    for (;;) {
        for (struct frame frame; mux_take(&agent->mux, &frame);) {
            int status = obey(agent, &frame);
            if (status >= 0)
                return status;
        }
        if (channel->is_over)
            _exit(EXIT_SANDBOX_FAILED);
        channel_write(channel);
        struct pollfd waits[] = { { channel->descriptor, POLLIN },
                                  { channel->out.len < FRAME_CHUNK ? agent->packet_log : -1, POLLIN } };
        mux_poll(&agent->mux, waits, COUNT_OF(waits), -1);
        if (waits[0].revents)
            channel_read(channel);
        if (waits[1].revents)
            agent_forward_packets(agent);
    }
}

static _Noreturn void become_session(struct agent *agent, int socket)
{
    signal(SIGCHLD, SIG_DFL);
    mux_close(&agent->mux);
    channel_close(&agent->channel);
    need(dup2(socket, STDIN_FILENO) == STDIN_FILENO, "cannot start a session");
    close(socket);
    channel_open(&agent->channel, STDIN_FILENO);
    agent->packet_log = -1;
    agent->is_session = true;
    _exit(agent_serve(agent));
}

/* Takes `socket`. `other` is the agent's end of it, or -1. */
static void fork_session(struct agent *agent, int socket, int other)
{
    if (agent->arguments.count == 0) /* or else the agent runs a command, and reaps as it waits for that */
        signal(SIGCHLD, SIG_IGN);    /* reaps sessions, and the processes that they leave */
    if (fork() == 0) {
        if (other >= 0)
            close(other);
        become_session(agent, socket);
    }
    close(socket);
}

static int start_session(struct agent *agent)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return -1;
    fork_session(agent, ends[1], ends[0]);
    return ends[0];
}

void agent_adopt_socket(void *context, int socket)
{
    fork_session(context, socket, -1);
}

static int dial(const char *text, uint16_t port)
{
    struct sockaddr_in four = { AF_INET, htons(port) };
    struct sockaddr_in6 six = { AF_INET6, htons(port) };
    bool is_six = inet_pton(AF_INET6, text, &six.sin6_addr) == 1;
    inet_pton(AF_INET, text, &four.sin_addr);
    int stream = socket(is_six ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (stream < 0)
        return -1;
    setsockopt(stream, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    int begun = is_six ? connect(stream, (struct sockaddr *)&six, sizeof six)
                       : connect(stream, (struct sockaddr *)&four, sizeof four);
    struct pollfd wait = { stream, POLLOUT };
    if (begun == 0 || (errno == EINPROGRESS && poll(&wait, 1, REFUSAL_MS) >= 0 && !(wait.revents & POLLERR)))
        return stream;
    close(stream);
    return -1;
}

static int reach_server(uint16_t port)
{
    int stream = -1;
    for (const char *const *address = WORDS("127.0.0.1", "::1", GUEST_ADDRESS); *address && stream < 0;
         address++)
        stream = dial(*address, port);
    return stream;
}

void agent_open_stream(void *context, uint32_t id, uint16_t port)
{
    struct agent *agent = context;
    mux_attach(&agent->mux, id, port ? reach_server(port) : start_session(agent));
}

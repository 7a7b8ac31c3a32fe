#include "proxy/sandbox/launcher.h"

#include "proxy/sandbox/stdio_relay.h"
#include "proxy/store/descriptor_passing.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct message {
    struct launch_request request;
    char words[LAUNCH_WORDS_BYTES + 1]; /* one extra byte detects a message that is too long */
};

struct launch_service {
    launch_planner *planner;
    void *context;
    int kept;
};

static void reply_failure(int job, const char *why)
{
    struct launch_reply reply = { LAUNCH_FAILED };
    (void)failed(problem_set(&reply.problem, ERR_SYSTEM, "%s", why));
    send(job, &reply, sizeof reply, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void announce_start(int job, bool is_interactive, struct sandbox_sockets *net_sockets)
{
    int descriptors[LAUNCH_DESCRIPTORS];
    for (int i = LAUNCH_OUTPUT; i <= LAUNCH_ERRORS; i++) {
        int ends[2];
        bool is_two_way = is_interactive && i == LAUNCH_OUTPUT;
        need((is_two_way ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                         : pipe2(ends, O_CLOEXEC)) == 0 &&
                 dup2(ends[1], STDOUT_FILENO + i) >= 0 && (!is_two_way || dup2(ends[1], STDIN_FILENO) >= 0),
             "cannot make a pipe");
        close(ends[1]);
        descriptors[i] = ends[0];
    }
    memcpy(descriptors + LAUNCH_SOCKETS, net_sockets->at, sizeof net_sockets->at);
    struct launch_reply reply = { LAUNCH_STARTED };
    descriptors_send(job, VALUE_SLICE(reply), descriptors,
                     net_sockets->at[0] < 0 ? LAUNCH_SOCKETS : LAUNCH_DESCRIPTORS);
    close(descriptors[LAUNCH_OUTPUT]);
    close(descriptors[LAUNCH_ERRORS]);
    sandbox_sockets_close(net_sockets);
}

/* Its owner learns at once that the command has ended. What the write-back says is for the operator. */
static void leave_streams(int operator_errors)
{
    descriptor_silence(STDIN_FILENO);
    descriptor_silence(STDOUT_FILENO);
    dup2(operator_errors, STDERR_FILENO);
}

static result run_plan(int job, bool is_interactive, const struct plan *plan, struct launch_reply *reply)
{
    struct sandbox sandbox;
    result outcome = sandbox_start(&sandbox, plan, &reply->problem);
    if (!failed(outcome))
        outcome = sandbox_await_sockets(&sandbox, &reply->problem);
    int operator_errors = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (!failed(outcome)) {
        announce_start(job, is_interactive, &sandbox.net_sockets);
        outcome = sandbox_await(&sandbox, &reply->problem);
    }
    struct ending ending =
        failed(outcome) ? (struct ending){ 0 } : sandbox_run_command(&sandbox, job, NULL, NULL);
    if (is_interactive)
        leave_streams(operator_errors);
    close(operator_errors);
    reply->status = sandbox_finish(&sandbox, failed(outcome) ? NULL : &ending);
    reply->timed_out = ending.timed_out;
    return outcome;
}

static _Noreturn void run_job(int job, const struct message *message, size_t words_len,
                              const struct launch_service *service)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    descriptors_keep((int[]){ job, service->kept }, 2);
    struct strings words = { 0 };
    for (const char *word = message->words; word < message->words + words_len; word += strlen(word) + 1)
        strings_push(&words, word);
    struct plan plan;
    struct launch_reply reply = { LAUNCH_FAILED };
    if (!failed(
            service->planner(service->context, &message->request, words.items[0], &plan, &reply.problem))) {
        plan.arguments = plan.arguments ? plan.arguments : words.items;
        if (!failed(run_plan(job, message->request.is_interactive, &plan, &reply)))
            reply.news = LAUNCH_ENDED;
    }
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    send(job, &reply, sizeof reply, MSG_NOSIGNAL);
    _exit(0);
}

static bool is_well_formed(const struct message *message, size_t len)
{
    size_t words_len = len - size_min(len, offsetof(struct message, words));
    return words_len > 0 && words_len <= LAUNCH_WORDS_BYTES && message->words[words_len - 1] == '\0' &&
           memchr(message->request.task, '\0', sizeof message->request.task);
}

/* Frees the slots of the jobs that have ended, and returns a free one or NULL. */
static pid_t *find_slot(pid_t *slots, size_t count)
{
    pid_t *free_slot = NULL;
    for (pid_t *slot = slots; slot < slots + count; slot++) {
        if (*slot > 0 && waitpid(*slot, NULL, WNOHANG) == 0)
            continue;
        *slot = 0;
        free_slot = slot;
    }
    return free_slot;
}

static _Noreturn void serve(int socket, const struct launch_service *service)
{
    setsid();
    prctl(PR_SET_NAME, "bailiff-launch");
    descriptor_silence(STDIN_FILENO);
    descriptor_silence(STDOUT_FILENO);
    descriptors_keep((int[]){ socket, service->kept }, 2);
    static struct message message;
    static pid_t commands[LAUNCH_JOBS_MAX], interactive[LAUNCH_INTERACTIVE_MAX];
    for (;;) {
        int job;
        ssize_t len = descriptors_receive(socket, &message, sizeof message, &job, 1);
        if (len <= 0 || job < 0)
            break;
        pid_t *child = message.request.is_interactive ? find_slot(interactive, COUNT_OF(interactive))
                                                      : find_slot(commands, COUNT_OF(commands));
        if (!is_well_formed(&message, (size_t)len))
            reply_failure(job, "the command is empty or too long");
        else if (!child || (*child = fork()) < 0)
            reply_failure(job, "too many commands are running; try again");
        else if (*child == 0)
            run_job(job, &message, (size_t)len - offsetof(struct message, words), service);
        close(job);
    }
    for (size_t i = 0; i < COUNT_OF(interactive); i++)
        if (interactive[i] > 0)
            process_wait(interactive[i]);
    _exit(0);
}

int launcher_start(launch_planner *planner, void *context, int kept, pid_t *process)
{
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    *process = process_fork();
    if (*process == 0)
        serve(ends[1], &(struct launch_service){ planner, context, kept });
    close(ends[1]);
    return ends[0];
}

#include "proxy/server/secrets/command.h"

#include "proxy/sandbox/common/process.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/secret_source.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define READ_BYTES (16 * KIB)

/* Returns 0, or an error number. */
static int spawn(const char *folder, const char *const *words, int output, pid_t *process)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    error = error ? error : posix_spawn_file_actions_addchdir_np(&actions, folder);
    error = error ? error : posix_spawnp(process, words[0], &actions, &attributes, (char **)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Reads what is there now, and closes `*output` at its end. */
static result drain(int *output, struct buf *out)
{
    while (*output >= 0) {
        TRY(buf_reserve(out, READ_BYTES));
        ssize_t got = read(*output, buf_end(out), READ_BYTES);
        if (got < 0)
            break;
        if (got == 0)
            descriptor_close(output);
        buf_commit(out, (size_t)got);
        if (out->len > SOURCE_FETCH_MAX_BYTES)
            return FAIL(ERR_LIMIT);
    }
    return OK;
}

/* Waits for the process and not for the end of its output, which an agent that it starts may keep open.
 * ERR_SYSTEM for a time-out. */
static result collect(int *output, int exits, int asker, uint64_t seconds, struct buf *out)
{
    int64_t deadline = clock_ms() + 1000 * (int64_t)seconds;
    for (int64_t left; (left = deadline - clock_ms()) > 0;) {
        struct pollfd watched[] = { { *output, POLLIN }, { exits, POLLIN }, { asker, POLLIN } };
        if (poll(watched, COUNT_OF(watched), (int)left) < 0 || watched[2].revents)
            break;
        TRY(drain(output, out));
        if (watched[1].revents)
            return OK;
    }
    return FAIL(ERR_SYSTEM);
}

/* A descriptor that is readable once a child has exited. */
static int watch_exits(void)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL, .sa_flags = SA_NOCLDSTOP }, NULL);
    return signalfd(-1, &child, SFD_CLOEXEC);
}

result secret_command_run(struct secret_request request, int asker, struct buf *out, struct problem *problem)
{
    const char *folder = secret_request_next(&request);
    struct strings words = { 0 };
    do
        strings_push(&words, secret_request_next(&request));
    while (request.words.len > 0);
    const char *program = words.items[0];
    if (!strchr(program, '/') && program_is_on_path(program) && !program_find(program))
        return problem_set(problem, ERR_INVALID,
                           "%s lies in a folder that the task can write; install it elsewhere", program);
    program_trim_path();
    int ends[2];
    CLEANUP(descriptor_close) int exits = watch_exits();
    if (exits < 0 || pipe2(ends, O_CLOEXEC) != 0)
        return system_failed(program, problem);
    CLEANUP(descriptor_close) int output = ends[0];
    pid_t process = 0;
    int error = spawn(folder, words.items, ends[1], &process);
    close(ends[1]);
    if (error)
        return problem_set(problem, ERR_INVALID, "cannot run %s: %s", program, strerror(error));
    fcntl(output, F_SETFL, O_NONBLOCK);
    result outcome = collect(&output, exits, asker, request.timeout_seconds, out);
    if (failed(outcome))
        kill(-process, SIGKILL);
    int status = process_wait(process);
    if (outcome.code == ERR_SYSTEM)
        return problem_set(problem, ERR_INVALID, "%s did not finish in %" PRIu64 " s; see timeout_seconds",
                           program, request.timeout_seconds);
    if (failed(outcome))
        return problem_set(problem, ERR_INVALID, "%s printed over %zu bytes", program,
                           SOURCE_FETCH_MAX_BYTES);
    if (status != 0)
        return problem_set(problem, ERR_INVALID, "%s exited with status %d", program, status);
    return slice_trim(buf_slice(out)).len > 0
               ? OK
               : problem_set(problem, ERR_INVALID, "%s printed nothing", program);
}

#include "proxy/audit/event.h"
#include "proxy/cli/flags/run_flags.h"
#include "proxy/cli/run.h"
#include "proxy/cli/sandbox/sandbox_command.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/state.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <unistd.h>

#define PROGRESS_MS 100

_Static_assert(LIVE_ID_SIZE == EVENT_ID_SIZE, "a sandbox's id is its run's");

/* It holds none of its creator's descriptors, or whatever reads the id would wait for its end. */
static _Noreturn void become_launcher(struct args *args, const struct creation *creation, struct live *live,
                                      int log)
{
    setsid();
    descriptor_silence(STDIN_FILENO);
    descriptor_silence(STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    descriptors_keep((int[]){ live->folder, live->ready, live->owner, creation->held }, 4);
    signal(SIGPIPE, SIG_DFL);
    args->operands += args->operand_count;
    args->operand_count = 0;
    _exit(run_launcher(args, creation->folder, live));
}

/* Passes the launcher's notices on as they come, since building an image takes minutes. */
static bool await_ready(int ready, int log, int notices)
{
    off_t offset = 0;
    for (bool has_news = false; !has_news;) {
        has_news = poll(&(struct pollfd){ ready, POLLIN }, 1, PROGRESS_MS) > 0;
        char text[4 * KIB];
        for (ssize_t count; (count = pread(log, text, sizeof text, offset)) > 0; offset += count)
            write_all(notices, slice_at(text, (size_t)count));
    }
    return read(ready, &(char){ 0 }, 1) == 1 && ftruncate(log, 0) == 0;
}

static result prepare(struct args *args, const struct creation *creation, struct live *live,
                      struct problem *problem)
{
    const char *state;
    TRY(flag_number(args, "idle", YEAR_SECONDS, &live->idle_seconds, problem));
    if (creation->owner && (live->owner = pidfd_open(creation->owner, 0)) < 0)
        return system_failed("--owner", problem);
    TRY(state_open(args_value(args, "state"), &args->arena, &state, problem));
    if ((live->folder = live_folder_open(state, true)) < 0)
        return system_failed(state, problem);
    event_id_format(event_id_next(), live->id);
    return OK;
}

int sandbox_create(struct args *args, const struct creation *creation, json_t **description)
{
    struct live live = { .owner = -1, .idle_seconds = LIVE_IDLE_SECONDS, .details = creation->details };
    struct problem problem;
    if (failed(prepare(args, creation, &live, &problem)))
        return complain("%s", problem.text);
    json_object_set_new(live.details, "idle_seconds", json_integer((json_int_t)live.idle_seconds));
    json_object_set_new(live.details, "owner", creation->owner ? json_integer(creation->owner) : json_null());
    int ends[2], log = live_log_create(live.folder, live.id);
    need(pipe2(ends, O_CLOEXEC) == 0, "cannot make a pipe");
    live.ready = ends[1];
    signal(SIGCHLD, SIG_DFL);
    pid_t launcher = process_fork();
    if (launcher == 0) {
        json_object_set_new(live.details, "pid", json_integer(getpid()));
        become_launcher(args, creation, &live, log);
    }
    close(ends[1]);
    if (await_ready(ends[0], log, creation->notices) && (*description = live_find(live.folder, live.id)))
        return EXIT_DONE;
    int status = process_wait(launcher);
    live_remove(live.folder, live.id);
    return status == EXIT_USAGE ? status : EXIT_SANDBOX_FAILED;
}

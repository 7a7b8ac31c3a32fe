#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/launcher.h"
#include "proxy/server/launches.h"
#include "proxy/store/state.h"
#include "tests/unit/check.h"

#include <fcntl.h>
#include <stdlib.h>

struct call {
    slice words;
    const char *failure, *output, *errors;
    int status;
    bool timed_out, is_cut;
    struct server *server;
    unsigned *left;
};

static result plan_any_but_curl(void *context, const struct launch_request *request, const char *program,
                                struct plan *plan, struct problem *problem)
{
    (void)context;
    if (strcmp(request->task, "default") != 0 || strcmp(program, "curl") == 0)
        return problem_set(problem, ERR_DENIED, "not that");
    plan_start(plan);
    plan->backend = &backend_namespace;
    plan->has_network = true;
    plan->timeout_seconds = strcmp(program, "sleep") == 0;
    plan_set_variable(plan, "PATH", "/usr/bin:/bin");
    return OK;
}

static void on_done(void *context, const struct launch_outcome *outcome)
{
    struct call *call = context;
    check_case("%.20s", call->words.ptr);
    CHECK_TEXT(slice_of(outcome->failure), call->failure);
    CHECK_TEXT(outcome->output, call->output);
    CHECK(slice_starts(outcome->errors, slice_of(call->errors)));
    CHECK(call->failure || outcome->status == call->status);
    CHECK_NUMBER(outcome->timed_out, call->timed_out);
    CHECK_NUMBER(outcome->is_cut, call->is_cut);
    if (--*call->left == 0)
        server_stop(call->server, true);
}

/* Its file sorts first: once libuv has made a loop, it closes descriptors in each child that is forked. */
TEST(commands_run_in_sandboxes_of_the_task)
{
    static uint8_t long_words[LAUNCH_WORDS_BYTES + 1];
    struct call calls[] = {
        { S("sh\0-c\0echo out; echo err >&2; exit 7\0"), .output = "out\n", .errors = "err\n", .status = 7 },
        { S("sh\0-c\0curl -so /dev/null -w '%{http_code}' -x 198.18.0.1:3128 http://no.test/\0"),
          .output = "403" },
        { S("sh\0-c\0seq 100000 | tr -c x x\0"), .output = process_format("%0100d", 0), .is_cut = true },
        { S("sleep\0"
            "600\0"),
          .errors = "bailiff: the task was stopped", .status = 124, .timed_out = true },
        { S("curl\0"), "not that" },
        { S("unterminated"), "the command is empty or too long" },
        { slice_at(long_words, sizeof long_words), "the command is empty or too long" },
    };
    memset((char *)calls[2].output, 'x', 100);
    char folder[] = "/tmp/bailiff-test-XXXXXX";
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct server_settings settings = { .manager.single = true, .workers = 1 };
    CHECK_OK(state_open(mkdtemp(folder), &arena, &settings.manager.state, NULL));
    settings.authority.state = settings.log.state = folder;
    settings.log.path = process_format("%s/log", folder);
    struct server *server;
    CHECK_OK(server_open(&settings, &server, NULL));
    int socket = launcher_start(plan_any_but_curl, NULL, -1, &(pid_t){ 0 });
    CHECK_OK(server_start(server, NULL, NULL));
    struct launches *launches;
    CHECK_OK(launches_open(server, socket, &launches));

    unsigned left = COUNT_OF(calls);
    for (struct call *call = calls; call < calls + COUNT_OF(calls); call++) {
        call->server = server;
        call->left = &left;
        struct launch_spec spec = { task_manager_single(server_task_manager(server)), call->words, 100,
                                    on_done, call };
        CHECK_OK(launches_submit(launches, &spec));
    }
    server_run(server);
    launches_close(launches);
    CHECK_OK(server_free(server));
    CHECK(strstr(setting_read(settings.log.path), "\"no.test\""));
    CHECK(tree_remove(AT_FDCWD, folder));
}

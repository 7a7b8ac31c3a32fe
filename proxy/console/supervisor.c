#include "proxy/console/supervisor.h"

#include "base/encoding.h"
#include "proxy/console/enrollment.h"
#include "proxy/privsep/ipc.h"
#include "proxy/server/control.h"

#include <stdlib.h>

#define REQUEST_MAX_BYTES (64 * KIB)

struct supervisor {
    const char *state, *origin;
};

/* Passes on the named strings of a request, and nothing else, to the proxy that its "run_id" names. */
static result forward(const struct supervisor *supervisor, const json_t *request, const char *first,
                      const char *second, json_t **answer, struct problem *problem)
{
    const char *run_id = control_text(request, "run_id");
    if (strchr(run_id, '/'))
        return problem_set(problem, ERR_INVALID, "there is no such run");
    json_t *passed = json_pack("{ss ss ss}", "command", control_text(request, "command"), first,
                               control_text(request, first), second, control_text(request, second));
    result outcome = control_call_run(supervisor->state, *run_id ? run_id : NULL, passed, answer, problem);
    return outcome.code == ERR_MISSING ? problem_set(problem, ERR_MISSING, "that task has ended") : outcome;
}

static result forward_call(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                           struct problem *problem)
{
    return forward(supervisor, request, "nonce", "signature", answer, problem);
}

static result forward_action(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                             struct problem *problem)
{
    return forward(supervisor, request, "action", "signature", answer, problem);
}

static result add_enrolled(void *passkeys, const char *file, const struct passkey *passkey)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    char fingerprint[2 * sizeof passkey->fingerprint + 1];
    hex_write(digest_slice(&passkey->fingerprint), fingerprint);
    TRY(passkey_write(passkey, &text));
    json_t *entry = json_pack("{so? ss%}", "name", json_string(basename(file)), "text", text.ptr, text.len);
    return json_object_set_new(passkeys, fingerprint, entry) == 0 ? OK : FAIL(ERR_MEMORY);
}

/* Joins the overviews of all proxies. An approver who enrolled here can sign in while none is running. */
static result overview(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                       struct problem *problem)
{
    (void)request, (void)problem;
    json_auto_t *tasks = json_array(), *passkeys = json_object(), *answers = NULL;
    json_int_t task_count = 0;
    TRY(enrollment_each(supervisor->state, add_enrolled, passkeys));
    (void)failed(
        control_poll_each(supervisor->state, json_pack("{ss}", "command", "overview"), &answers, NULL));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *one = json_array_get(answers, i);
        json_array_extend(tasks, json_object_get(one, "tasks"));
        json_object_update(passkeys, json_object_get(one, "passkeys"));
        task_count += json_integer_value(json_object_get(one, "task_count"));
    }
    *answer = json_pack("{sO sO sI}", "tasks", tasks, "passkeys", passkeys, "task_count", task_count);
    return OK;
}

static result find_link(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                        struct problem *problem)
{
    char file[PATH_MAX];
    TRY(enrollment_find(supervisor->state, slice_of(control_text(request, "token")), file, problem));
    *answer = json_pack("{so?}", "name", json_string(basename(file)));
    return OK;
}

/* The link is checked first, so that only someone who holds one has a key parsed in this process. */
static result enroll(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                     struct problem *problem)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct passkey passkey;
    TRY(find_link(supervisor, request, answer, problem));
    TRY(passkey_make(slice_of(control_text(request, "id")), slice_of(supervisor->origin),
                     slice_of(control_text(request, "public_key")), &arena, &passkey, problem));
    return enrollment_finish(supervisor->state, slice_of(control_text(request, "token")), &passkey, problem);
}

static json_t *answer_request(const struct supervisor *supervisor, const json_t *request)
{
    static const struct {
        const char *name;
        result (*run)(const struct supervisor *supervisor, const json_t *request, json_t **answer,
                      struct problem *problem);
    } commands[] = {
        { "overview", overview },  { "pending", forward_call }, { "approve", forward_call },
        { "act", forward_action }, { "link", find_link },       { "enroll", enroll },
    };
    struct problem problem = { "the console cannot do that" };
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        json_auto_t *answer = NULL;
        if (strcmp(commands[i].name, control_text(request, "command")) == 0 &&
            !failed(commands[i].run(supervisor, request, &answer, &problem)) && answer)
            return json_incref(answer);
    }
    return json_pack("{so?}", "error", json_string(problem.text));
}

/* Takes `message`. */
static result send_json(int socket, json_t *message)
{
    char *text = message ? json_dumps(message, JSON_COMPACT) : NULL;
    slice bytes = slice_of(text);
    result outcome = ipc_send(socket, &bytes, 1);
    json_decref(message);
    free(text);
    return outcome;
}

/* `*out` stays NULL if there is no memory for the message. */
static result receive_json(int socket, size_t limit, json_t **out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    result received = ipc_receive(socket, limit, &text);
    TRY(received.code == ERR_MEMORY ? OK : received);
    *out = text.len > 0 ? json_loadb((const char *)text.ptr, text.len, 0, NULL) : NULL;
    return OK;
}

void supervisor_serve(int socket, const char *state, const char *origin)
{
    const struct supervisor supervisor = { state, origin };
    for (;;) {
        json_auto_t *request = NULL;
        if (failed(receive_json(socket, REQUEST_MAX_BYTES, &request)) ||
            failed(send_json(socket, answer_request(&supervisor, request))))
            return;
    }
}

result supervisor_call(int socket, json_t *request, json_t **answer, struct problem *problem)
{
    json_auto_t *got = NULL;
    if (failed(send_json(socket, request)) || failed(receive_json(socket, BUF_DEFAULT_LIMIT, &got)))
        _Exit(EXIT_FAILURE); /* the socket is out of step; the supervisor reports the end */
    if (!got || json_object_get(got, "error"))
        return problem_set(problem, ERR_DENIED, "%s",
                           got ? control_text(got, "error") : error_text(ERR_MEMORY));
    *answer = json_incref(got);
    return OK;
}

/* The console's API and its supervisor, and behind them the control sockets of two runs. Each part of an
 * input is a letter for who asks, a route, a line break and a body, in which "$" and a letter stand for a
 * token or a nonce (see put_value()). A "signature" of "sign" becomes a valid one, by the approver of the
 * task "mine".
 *
 * A stranger reaches only public routes, and only a link enrolls. Nothing signs in or changes "mine" without
 * a signature, and nothing at all shows or changes "theirs". */
#include "proxy/audit/event.h"
#include "proxy/console/api.h"
#include "proxy/console/enrollment.h"
#include "proxy/console/supervisor.h"
#include "proxy/pep/approval/approvals.h"
#include "proxy/privsep/ipc.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "proxy/store/state.h"
#include "tests/fuzz/authenticator.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define MOST_PARTS 8
#define POLICY "{task_id: %s, approvers: ['%s'], tools: {mail: {}}, approval_required_for: [mail]}"
#define ENROLLMENT /* of an Ed25519 key */                                                                   \
    "\"token\":\"$l\",\"id\":\"AAEC\",\"public_key\":\"MCowBQYDK2VwAyEA"                                     \
    "WGZmZmZmZmZmZmZmZmZmZm"                                                                                 \
    "ZmZmZmZmZmZmZmZmZmZmY\"}"
#define SIGN_IN "anonce\n{}" PART "asign-in\n{\"nonce\":\"$n\",\"signature\":\"sign\"}" PART
#define ACT(task, nonce, fields)                                                                             \
    "bact\n{\"run_id\":\"" task "\",\"signature\":\"sign\",\"action\":\"{\\\"task\\\":\\\"" task             \
    "\\\",\\\"action_nonce\\\":\\\"" nonce "\\\",\\\"action\\\":" fields "}\"}"

enum asker {
    STRANGER,
    APPROVER,
    WEB_SERVER,
    ASKER_COUNT
};

/* Each has one call that waits, and one refusal that a rule would lift. */
static struct run {
    struct run_listing listing;
    const char *policy;
    struct task_manager *manager;
    struct buf call;
    char call_nonce[NONCE_LEN + 1], action_nonce[TIMED_NONCE_SIZE];
} runs[] = { { { "mine", "a", "/" } }, { { "theirs", "b", "/" } } };

static const char *state, *passkey_file;
static char link_token[ENROLLMENT_TOKEN_SIZE];
static uv_loop_t loop;
static uv_async_t stopper;

/* What one input has been given, and has done. */
struct visit {
    struct console_api api;
    char nonce[TIMED_NONCE_SIZE], token[SESSION_TOKEN_SIZE];
    bool has_signed;
};

/* ---- The runs ---- */

static void open_run(struct run *run, uint8_t key_number, struct arena *arena)
{
    BYTES text = { 0 };
    EVP_PKEY *key = authenticator_key(key_number);
    struct passkey passkey = authenticator_passkey(key, arena);
    EVP_PKEY_free(key);
    CHECK_OK(passkey_write(&passkey, &text));
    const char *id = run->listing.id, *approver = temporary_path(arena_format(arena, "%s.passkey", id));
    write_file(approver, buf_slice(&text));
    run->policy = temporary_path(arena_format(arena, "%s.yaml", id));
    write_file(run->policy, slice_of(arena_format(arena, POLICY, id, approver)));
    const struct task_manager_options options = { state, &run->policy, 1, .single = true,
                                                  .run = &run->listing };
    CHECK_OK(task_manager_open(&options, &run->manager, NULL));
    CHECK_OK(task_manager_start(run->manager, &loop, NULL, NULL, NULL));
}

static void on_stop(uv_async_t *handle)
{
    uv_stop(handle->loop);
}

static void open_runs(void)
{
    static struct arena arena;
    CHECK_OK(state_open(temporary_path("console"), &arena, &state, NULL));
    passkey_file = temporary_path("approver.passkey");
    CHECK(uv_loop_init(&loop) == 0 && uv_async_init(&loop, &stopper, on_stop) == 0);
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        open_run(&runs[i], (uint8_t)i, &arena);
}

static void prepare_run(struct run *run)
{
    struct source *source = run->manager->sources[0];
    uint64_t now = steady_clock_ms();
    CHECK_OK(task_reset(source->task));
    if (source->granted.len > 0) {
        buf_free(&source->granted);
        source->has_new_grants = true;
        CHECK_OK(task_manager_load(run->manager, source, NULL));
    }
    buf_truncate(&run->call, 0);
    CHECK_OK(approvals_ask(task_approvals(source->task),
                           &(struct subject){ slice_of(run->listing.id), S("mail"), S("{}") }, S("why"), now,
                           0, &run->call, run->call_nonce));
    task_note_denial(source->task, 1,
                     &(struct event){ .reason = REASON_HOST_NOT_ALLOWED, .host = S("a.test"), .port = 443 });
    timed_nonce_make(&source->action_key, now, run->action_nonce);
}

static bool has_changed(const struct run *run)
{
    const struct source *source = run->manager->sources[0];
    uint64_t now = steady_clock_ms();
    return task_status(source->task, now) != TASK_LIVE || source->granted.len > 0 ||
           !approvals_is_open(task_approvals(source->task), slice_of(run->call_nonce), now);
}

static void *serve_runs(void *unused)
{
    uv_run(&loop, UV_RUN_DEFAULT);
    return unused;
}

static void *supervise(void *socket)
{
    supervisor_serve(*(int *)socket, state, ORIGIN);
    return NULL;
}

/* ---- Requests ---- */

static void put_value(const struct visit *visit, uint8_t letter, struct buf *out)
{
    const char *values[UINT8_MAX + 1] = {
        ['l'] = link_token,         ['n'] = visit->nonce,         ['c'] = runs[0].call_nonce,
        ['C'] = runs[1].call_nonce, ['a'] = runs[0].action_nonce, ['A'] = runs[1].action_nonce,
    };
    CHECK_OK(buf_put(out, slice_of(values[letter])));
}

/* Signs the action, the call that the nonce names, or else the nonce itself. */
static void sign_if_asked(struct visit *visit, json_t *body)
{
    if (strcmp(control_text(body, "signature"), "sign") != 0)
        return;
    BYTES signature = { 0 };
    slice text = slice_of(control_text(body, json_object_get(body, "action") ? "action" : "nonce"));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        if (slice_equal(text, slice_of(runs[i].call_nonce)))
            text = buf_slice(&runs[i].call);
    authenticator_sign(text, &signature);
    json_object_set_new(body, "signature", json_stringn((const char *)signature.ptr, signature.len));
    visit->has_signed = true;
}

static void ask_supervisor(int socket, slice request)
{
    BYTES text = { 0 };
    CHECK_OK(ipc_send(socket, &request, 1));
    CHECK_OK(ipc_receive(socket, MIB, &text));
    json_auto_t *answer = json_loadb((const char *)text.ptr, text.len, 0, NULL);
    CHECK(json_is_object(answer));
}

static void take_answer(struct visit *visit, slice name, const json_t *answer)
{
    const json_t *tasks = json_object_get(answer, "tasks"), *calls = json_object_get(answer, "calls");
    if (slice_equal(name, S("nonce")))
        snprintf(visit->nonce, sizeof visit->nonce, "%s", control_text(answer, "nonce"));
    if (slice_equal(name, S("sign-in"))) {
        CHECK(visit->has_signed);
        snprintf(visit->token, sizeof visit->token, "%s", control_text(answer, "token"));
    }
    if (slice_equal(name, S("sign-out")))
        visit->token[0] = '\0';
    for (size_t i = 0; i < json_array_size(tasks); i++)
        CHECK_TEXT(slice_of(control_text(json_array_get(tasks, i), "task_id")), "mine");
    for (size_t i = 0; i < json_array_size(calls); i++)
        CHECK_SLICE(slice_of(control_text(json_array_get(calls, i), "call")), buf_slice(&runs[0].call));
}

static void ask_api(struct visit *visit, slice token, slice name, slice text)
{
    json_auto_t *body = text.len > 0 ? json_loadb((const char *)text.ptr, text.len, 0, NULL) : NULL;
    json_auto_t *answer = NULL;
    if (!json_is_object(body))
        return;
    sign_if_asked(visit, body);
    int status = console_api_answer(&visit->api, &(struct api_request){ name, token, body }, &answer);
    CHECK(json_is_object(answer) && (status == 200) == !json_object_get(answer, "error"));
    bool is_public = slice_equal(name, S("link")) || slice_equal(name, S("enroll")) ||
                     slice_equal(name, S("nonce")) || slice_equal(name, S("sign-in"));
    CHECK(token.len > 0 || is_public || status == 401 || status == 404);
    if (status == 200)
        take_answer(visit, name, answer);
}

static void ask(struct visit *visit, slice part)
{
    BYTES body = { 0 };
    enum asker asker = (uint8_t)(take_byte(&part) - 'a') % ASKER_COUNT;
    slice name = slice_split(&part, '\n');
    while (part.len > 0 && body.len < 8 * KIB) {
        CHECK_OK(buf_put(&body, slice_split(&part, '$')));
        put_value(visit, take_byte(&part), &body);
    }
    if (asker == WEB_SERVER)
        ask_supervisor(visit->api.supervisor, buf_slice(&body));
    else
        ask_api(visit, slice_of(asker == APPROVER ? visit->token : ""), name, buf_slice(&body));
}

/* Returns whether anything was signed. */
static bool ask_all(slice input)
{
    int ends[2];
    pthread_t supervisor, server;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    CHECK(pthread_create(&supervisor, NULL, supervise, &ends[1]) == 0);
    CHECK(pthread_create(&server, NULL, serve_runs, NULL) == 0);
    struct visit visit = { { ends[0], { S(ORIGIN) } } };
    nonce_key_renew(&visit.api.sessions.key);
    for (size_t i = 0; i < MOST_PARTS && input.len > 0; i++)
        ask(&visit, take_part(&input));
    json_decref(visit.api.overview);
    CHECK(close(ends[0]) == 0 && pthread_join(supervisor, NULL) == 0 && close(ends[1]) == 0);
    CHECK(uv_async_send(&stopper) == 0 && pthread_join(server, NULL) == 0);
    return visit.has_signed;
}

/* Returns whether a passkey was enrolled or a task was changed. */
static bool try_requests(slice input)
{
    if (!state)
        open_runs();
    if (!link_token[0])
        CHECK_OK(enrollment_begin(state, passkey_file, link_token, NULL));
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        prepare_run(&runs[i]);
    bool has_signed = ask_all(input);
    CHECK((has_signed || !has_changed(&runs[0])) && !has_changed(&runs[1]));
    if (unlink(passkey_file) != 0)
        return has_changed(&runs[0]);
    CHECK(slice_contains(input, S("$l")) || slice_contains(input, slice_of(link_token)));
    link_token[0] = '\0';
    return true;
}

static void run(slice input)
{
    try_requests(input);
}

static void sow(void)
{
    const slice changes[] = {
        S("alink\n{\"token\":\"$l\"}" PART "aenroll\n{" ENROLLMENT PART "asign-in\n{\"nonce\":\"1\"}"),
        S("c\n{\"command\":\"enroll\"," ENROLLMENT PART "c\n{\"command\":\"overview\"}"),
        S(SIGN_IN "bpending\n{\"nonce\":\"$c\",\"run_id\":\"mine\"}" PART
                  "bapprove\n{\"nonce\":\"$c\",\"run_id\":\"mine\",\"signature\":\"sign\",\"n\":1e9}"),
        S(SIGN_IN ACT("mine", "$a", "\\\"decline\\\",\\\"nonce\\\":\\\"$c\\\",\\\"note\\\":\\\"no\\\"")),
        S(SIGN_IN ACT("mine", "$a", "\\\"revoke\\\"") PART "bstate\n{}"),
        S(SIGN_IN ACT("mine", "$a", "\\\"allow\\\",\\\"rule\\\":\\\"a.test\\\"") PART "bstate\n{}"),
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        check_case("console, change %zu", i);
        CHECK(try_requests(changes[i]));
        seed(changes[i]);
    }
    seed(S(SIGN_IN "astate\n{}" PART "bstate\n{}" PART "bsign-out\n{}" PART "bstate\n{}"));
    seed(S(SIGN_IN "bpending\n{\"nonce\":\"$C\",\"run_id\":\"theirs\"}" PART
                   "bapprove\n{\"nonce\":\"$C\",\"run_id\":\"theirs\",\"signature\":\"sign\"}"));
    seed(S(SIGN_IN ACT("theirs", "$A", "\\\"revoke\\\"")));
    seed(S("c\n{\"command\":\"act\",\"run_id\":\"a/b\"}" PART "c\n[]" PART "c\n"));
}

TARGET(console)

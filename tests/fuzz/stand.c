#include "tests/fuzz/stand.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/wire/websocket.h"
#include "tests/unit/dlp/trial.h"

#include <stdlib.h>

static const char policy_text[] =
    "task_id: fuzz\n"
    "egress:\n"
    "  allow: [a.test, bound.test, aws.test, fields.test,\n"
    "          {host: paths.test, methods: [GET, POST], paths: [/a/*/b/**]},\n"
    "          {host: redact.test, dlp: redact}, {host: opaque.test, inspect: false},\n"
    "          {host: mcp.test, mcp: true}, {host: untrusted.test, untrusted: true, tier: external},\n"
    "          {host: go.test, service: go-proxy}, {host: github.com, paths: [/a/**]}]\n"
    "  deny: [{host: a.test, paths: [/closed/**]}]\n"
    "limits: {decoded_bytes: 256KiB, request_bytes: 128KiB, response_bytes: 1MiB, llm_tokens: 1000}\n"
    "dlp: {patterns: [{id: needle, regex: '" NEEDLE_REGEX "'}], canaries: [{env: FUZZ_CANARY}],\n"
    "      on_canary: deny}\n"
    "credentials:\n"
    "  - {name: KEY, from: {env: FUZZ_KEY}, hosts: [bound.test], placeholder: " PLACEHOLDER "}\n"
    "  - {name: FIELD, from: {env: FUZZ_FIELD}, hosts: [fields.test], placeholder: " FIELD_PLACEHOLDER ",\n"
    "     in: [{field: secret}, {field: auth.key}, {query: k}, path]}\n"
    "  - {name: AWS, hosts: [aws.test],\n"
    "     aws: {access_key_id: {env: FUZZ_AWS_ID}, secret_access_key: {env: FUZZ_AWS_SECRET}}}\n"
    "tools:\n"
    "  look: {tier: read, schema: {type: object, properties: {at: {type: string, maxLength: 40}}}}\n"
    "  send: {tier: external}\n"
    "  read_file: {allow_paths: [/a/**]}\n"
    "  web_fetch: {allow_domains: [a.test]}\n"
    "  run_shell: {allow_binaries: [git]}\n"
    "data_flow: {untrusted_sources: [look], forbid_untrusted_in: [send.to], trusted_values: [me]}\n";

static struct compiled_policy *compiled;

void bench_open(struct bench *bench, uint8_t choice, slice script, size_t piece_size)
{
    struct problem problem;
    if (!compiled) {
        CHECK(setenv("FUZZ_CANARY", CANARY, 1) == 0 && setenv("FUZZ_KEY", CREDENTIAL, 1) == 0);
        CHECK(setenv("FUZZ_FIELD", "a field's \"own\" & value", 1) == 0);
        CHECK(setenv("FUZZ_AWS_ID", "the-id-of-the-key", 1) == 0 &&
              setenv("FUZZ_AWS_SECRET", AWS_SECRET, 1) == 0);
        if (failed(compiled_policy_from_text("/fuzz.yaml", slice_of(policy_text),
                                             &(struct compiled_policy_options){ 0 }, &compiled, &problem)))
            check_fail(__FILE__, __LINE__, "%s", problem.text);
    }
    *bench = (struct bench){ { .memory.limit = 256 * MIB, .disk.limit = 256 * MIB, .connection_limit = 1000 },
                             .script = script,
                             .piece_size = piece_size };
    CHECK_OK(task_new(compiled, &bench->shared_limits, &(struct task_record){ 0 }, &bench->task));
    static const char *const hosts[] = { NULL,
                                         "a.test",
                                         "bound.test",
                                         "redact.test",
                                         "mcp.test",
                                         "paths.test",
                                         [BENCH_AWS] = "aws.test",
                                         "fields.test" };
    const char *host = hosts[choice % COUNT_OF(hosts)];
    if (!host)
        return;
    bench->client_context =
        (struct client_context){ .takes_origin_form = true, .has_host = true, .port = 443, .secure = true };
    CHECK_OK(host_parse(slice_of(host), &bench->client_context.host, NULL));
}

void bench_close(struct bench *bench)
{
    task_release(bench->task);
    CHECK_NUMBER(bench->shared_limits.memory.used, 0);
}

struct stand {
    struct exchange_port port;
    struct bench *bench;
    struct exchange *exchange;
    result (*to_client)(void *context, const struct flow_event *event);
    void *context;
    bool is_due, was_refused;
    size_t records;

    const struct permit *permit; /* that awaits its answer */
    struct route route;
    struct http1_writer writer;
    struct buf wire, body, answer; /* the request as written, its content, and the response's */
    const struct http_head *head;  /* as it was sent on */
    bool sent_end, is_upgraded, has_answered;

    struct sigv4_chain client_chain;

    struct http1_reader *reader;
    slice script, piece;
};

static struct stand *stand_of(struct exchange_port *port)
{
    return CONTAINER_OF(port, struct stand, port);
}

static bool is_bound(const struct stand *stand)
{
    return stand->route.host && strcmp(stand->route.host->name, "bound.test") == 0;
}

static result to_client(struct exchange_port *port, const struct flow_event *event)
{
    struct stand *stand = stand_of(port);
    for (size_t i = 0; event->head && is_bound(stand) && i < event->head->field_count; i++)
        CHECK(!slice_contains(event->head->fields[i].value, S(CREDENTIAL)));
    CHECK_OK(buf_put(&stand->answer, event->data));
    return stand->to_client(stand->context, event);
}

static result to_origin(struct exchange_port *port, const struct flow_event *event)
{
    struct stand *stand = stand_of(port);
    CHECK(stand->route.host && !stand->was_refused);
    CHECK_OK(buf_put(&stand->body, event->data));
    if (stand->route.raw || stand->is_upgraded)
        return OK;
    CHECK(!stand->sent_end);
    stand->sent_end = event->kind == FLOW_END;
    if (event->kind != FLOW_HEAD)
        return http1_write_body(&stand->writer, event, &stand->wire);
    stand->head = event->head;
    http1_reader_expect(stand->reader, event->head->method);
    return http1_write_request(&stand->writer, event->head, S(""), &stand->wire);
}

static bool yes(struct exchange_port *port)
{
    (void)port;
    return true;
}

static void dial(struct exchange_port *port, const struct permit *permit, bool fresh)
{
    (void)fresh;
    stand_of(port)->permit = permit;
}

static void drop_origin(struct exchange_port *port)
{
    stand_of(port)->permit = NULL;
}

static void record(struct exchange_port *port, const struct event *event)
{
    struct stand *stand = stand_of(port);
    const slice texts[] = { event->message, event->advice,     event->host,           event->method,
                            event->path,    event->user_agent, event->dropped_params, event->redirect_host };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        CHECK(!slice_contains(texts[i], S(CANARY)) && !slice_contains(texts[i], S(CREDENTIAL)));
    if (event->action == EVENT_STREAM_OPENED || !event_has_decision(event->action))
        return;
    stand->records++;
    stand->was_refused = event->reason != REASON_NONE && !event->not_enforced;
}

static void call_later(struct exchange_port *port)
{
    stand_of(port)->is_due = true;
}

static bool await(struct exchange_port *port, struct awaited *awaited)
{
    (void)port;
    if (awaited->kind == AWAIT_JOB && !awaited->is_done)
        awaited->run(awaited);
    awaited->is_done = true;
    return true;
}

static bool is_own(struct exchange_port *port, const struct endpoint *endpoint)
{
    (void)port;
    (void)endpoint;
    return false;
}

static int64_t fixed_clock(void)
{
    return (int64_t)1800000000 * 1000000000;
}

struct stand *stand_new(struct bench *bench, result (*answer)(void *, const struct flow_event *),
                        void *context)
{
    static const struct exchange_actions actions = {
        .to_client = to_client,
        .to_origin = to_origin,
        .client_has_room = yes,
        .origin_has_room = yes,
        .dial = dial,
        .drop_origin = drop_origin,
        .record = record,
        .await = await,
        .call_later = call_later,
        .is_own = is_own,
        .clock = fixed_clock,
        .wall_clock = fixed_clock,
    };
    struct stand *stand = NEW(struct stand);
    *stand = (struct stand){ { &actions, trial_scanner(), trial_spooler() },
                             bench,
                             .to_client = answer,
                             .context = context,
                             .script = bench->script };
    CHECK_OK(http1_reader_new(false, &stand->reader));
    CHECK_OK(exchange_new(&stand->port, &bench->client_context, bench->task, &stand->exchange));
    return stand;
}

/* The address is only classified. Bailiff's own API has done its reading by now, and no tool is run. */
static void answer_dial(struct stand *stand)
{
    static const struct address global = { 4, { 11, 0, 0, 1 } };
    const struct permit *permit = stand->permit;
    const struct route *route = permit_route(permit);
    stand->permit = NULL;
    if (route->internal) {
        exchange_abandon(stand->exchange, "there is no tool run here");
    } else if (failed(permit_check(permit, &global, 1))) {
        exchange_dial_refused(stand->exchange);
    } else {
        stand->route = route->resolve_only ? stand->route : *route;
        exchange_dialled(stand->exchange, route->resolve_only ? NULL : &global);
    }
}

static void settle(struct stand *stand)
{
    while ((stand->permit || stand->is_due) && !exchange_is_over(stand->exchange)) {
        if (stand->permit) {
            answer_dial(stand);
        } else {
            stand->is_due = false;
            exchange_advance(stand->exchange);
        }
    }
}

/* No mutation would keep a signature right, so one by the key "me" is made here, with the placeholders. */
static void sign_for_aws(struct http_head *head, struct sigv4_chain *chain)
{
    const struct credential *aws = &compiled->credentials[2];
    const struct aws_keys keys = { aws->id_placeholder, aws->placeholder };
    struct digest of_nothing = hash_sha256(S(""));
    char hex[SIGV4_HEX_LEN + 1];
    hex_write(digest_slice(&of_nothing), hex);
    struct sigv4 signature;
    if (!failed(sigv4_read(head, &head->arena, &signature, NULL)) && slice_equal(signature.key_id, S("me")))
        (void)failed(sigv4_sign(&signature, head,
                                signature.payload.len > 0 ? signature.payload : slice_of(hex), &keys, chain));
}

void stand_give(struct stand *stand, const struct flow_event *event)
{
    if (event->kind == FLOW_HEAD)
        sign_for_aws(event->head, &stand->client_chain);
    exchange_from_client(stand->exchange, event);
    settle(stand);
}

struct sigv4_chain stand_client_chain(const struct stand *stand)
{
    return stand->client_chain;
}

struct forwarded stand_forwarded(const struct stand *stand)
{
    return (struct forwarded){ stand->head, buf_slice(&stand->body), stand->sent_end };
}

bool stand_wants_client(const struct stand *stand)
{
    return exchange_wants_client(stand->exchange);
}

bool stand_step_origin(struct stand *stand)
{
    if (stand->has_answered || !exchange_wants_origin(stand->exchange))
        return false;
    if (stand->piece.len == 0) {
        stand->piece = slice_take(stand->script, stand->bench->piece_size);
        stand->script = slice_skip(stand->script, stand->piece.len);
    }
    bool is_raw = stand->route.raw || stand->is_upgraded, is_dry = stand->piece.len == 0;
    struct flow_event event = { is_dry ? FLOW_NONE : FLOW_DATA, .data = stand->piece };
    struct problem problem;
    if (is_raw)
        stand->piece.len = 0;
    else if (failed(http1_read(stand->reader, &stand->piece, &event, &problem)))
        exchange_origin_failed(stand->exchange, &(struct origin_fault){ problem.text });
    if (event.kind == FLOW_NONE && is_dry) {
        if (!is_raw && !http1_reader_ends_at_close(stand->reader))
            return false;
        event.kind = FLOW_END;
    }
    stand->is_upgraded |= event.kind == FLOW_HEAD && event.head->status == 101;
    stand->has_answered = event.kind == FLOW_END;
    if (event.kind != FLOW_NONE && !exchange_is_over(stand->exchange))
        exchange_from_origin(stand->exchange, &event);
    settle(stand);
    return true;
}

static void check_head(const struct stand *stand, const struct http_head *read)
{
    const struct route *route = &stand->route;
    CHECK_SLICE(read->method, stand->head->method);
    CHECK_SLICE(read->url.path, stand->head->url.path);
    CHECK_SLICE(read->url.query, stand->head->url.query);
    CHECK_SLICE(host_name(&read->url.host), host_name(route->host));
    CHECK(!read->has_port || read->url.port == route->port);
    check_same_fields(read, stand->head);
    struct facts facts = { route->host, route->port, stand->head->method, read->url.path };
    CHECK(verdict_for(compiled->policy, &facts).allowed);
}

/* What was written is one request, or the start of one. */
static void check_wire(struct stand *stand)
{
    slice rest = buf_slice(&stand->wire);
    struct http1_reader *reader;
    struct flow_event event;
    struct problem problem;
    BYTES body = { 0 };
    CHECK_OK(http1_reader_new(true, &reader));
    do {
        if (failed(http1_read(reader, &rest, &event, &problem)))
            check_fail(__FILE__, __LINE__, "%s in %.*s", problem.text, SLICE_ARGS(buf_slice(&stand->wire)));
        if (event.kind == FLOW_HEAD)
            check_head(stand, event.head);
        CHECK_OK(buf_put(&body, event.data));
        http_head_free(event.head);
    } while (event.kind != FLOW_NONE && event.kind != FLOW_END);
    http1_reader_free(reader);
    CHECK_NUMBER(rest.len, 0);
    CHECK_NUMBER(event.kind == FLOW_END, stand->sent_end);
    if (!stand->is_upgraded)
        CHECK_SLICE(buf_slice(&body), buf_slice(&stand->body));
}

/* Leaves the payloads of a WebSocket's frames, each message followed by a NUL. */
static void unframe(struct buf *frames)
{
    struct websocket_reader reader = { 0 };
    struct buf payloads = { 0 };
    for (slice rest = buf_slice(frames); rest.len > 0;) {
        struct websocket_piece piece;
        CHECK_OK(websocket_read(&reader, &rest, &piece, NULL));
        CHECK(piece.is_present && reader.frame.is_masked);
        CHECK_OK(websocket_put_masked(&reader.frame, piece.offset, piece.payload, &payloads));
        CHECK_OK(buf_put(&payloads, piece.ends_frame ? S("\0") : S("")));
    }
    buf_free(frames);
    *frames = payloads;
}

static void check_forwarded(struct stand *stand)
{
    check_wire(stand);
    if (stand->is_upgraded && stand->head->upgrade.len > 0)
        unframe(&stand->body);
    slice wire = buf_slice(&stand->wire), body = buf_slice(&stand->body);
    if (http_head_find(stand->head, S("content-encoding")))
        wire = slice_take(wire, slice_find(wire, S("\r\n\r\n")));
    else
        CHECK(!slice_contains(body, S(CANARY)) && !slice_contains(body, S(CREDENTIAL)));
    CHECK(!slice_contains(wire, S(CANARY)) && !slice_contains(wire, S(AWS_SECRET)));
    if (!is_bound(stand))
        CHECK(!slice_contains(wire, S(CREDENTIAL)));
    else if (!stand->is_upgraded)
        CHECK(!slice_contains(buf_slice(&stand->answer), S(CREDENTIAL)));
}

void stand_free(struct stand *stand)
{
    bool was_over = exchange_is_over(stand->exchange);
    exchange_abandon(stand->exchange, "the input ended");
    CHECK(stand->records == 1 || (was_over && stand->records == 0 && !stand->route.host)); /* a CONNECT */
    if (stand->head)
        check_forwarded(stand);
    if (stand->sent_end && !stand->was_refused)
        stand->bench->outcome += hash_quick(buf_slice(&stand->body)) | 1;
    exchange_free(stand->exchange);
    http1_reader_free(stand->reader);
    buf_free(&stand->wire);
    buf_free(&stand->body);
    buf_free(&stand->answer);
    memory_free(stand);
}

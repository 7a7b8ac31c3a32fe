#include "base/encoding.h"
#include "proxy/cli/flags/config.h"
#include "proxy/cli/output/call_view.h"
#include "proxy/pep/approval/approvals.h"
#include "proxy/pep/mcp/mcp.h"
#include "proxy/server/control.h"
#include "proxy/store/file.h"
#include "proxy/store/state.h"

#include <time.h>

#define KEY_MAX_BYTES (64 * KIB)
#define CALL_MAX_BYTES (32 * MIB)

static const struct flag flags[] = {
    { "key", "FILE", "Sign the call with this Ed25519 private key, in PEM" },
    { "decline", "NOTE", "With --key, refuse the call instead, and tell the agent why" },
    { "yes", NULL, "Sign without asking" },
    { "call", "FILE", "Take the call from a file, with no proxy, and print the approval" },
    { "approval", "FILE", "Submit an approval that was signed elsewhere" },
    { "json", NULL, "Print the call, or the list of them, as JSON" },
    { "state", "DIR", "The proxy's state folder (default: ~/.local/state/bailiff)" },
    CONFIG_FLAG,
    { 0 },
};

struct pending_call {
    const struct value *call;
    slice body, why, sources, action_nonce;
    bool is_signed;
};

static result print(struct buf *text, FILE *stream)
{
    bool is_written = text->len == 0 || (fwrite(text->ptr, text->len, 1, stream) == 1 && fflush(stream) == 0);
    return is_written ? OK : FAIL(ERR_SYSTEM);
}

static result ask_proxies(struct args *args, json_t *request, json_t **answers, struct problem *problem)
{
    json_auto_t *taken = request;
    const char *state = NULL;
    TRY(state_locate(args_value(args, "state"), &args->arena, &state, problem));
    TRY(control_call_each(state, json_incref(taken), answers, problem));
    for (size_t i = 0; i < json_array_size(*answers); i++)
        if (json_object_get(json_array_get(*answers, i), "error"))
            return problem_set(problem, ERR_DENIED, "%s", control_text(json_array_get(*answers, i), "error"));
    return OK;
}

static result keep_pending(struct args *args, const json_t *entry, slice prefix, struct buf *list,
                           struct problem *problem)
{
    struct pending_call pending = { .is_signed = json_is_true(json_object_get(entry, "signed")) };
    TRY(value_parse(slice_of(control_text(entry, "call")), &args->arena, &pending.call, problem));
    if (!call_is_well_formed(pending.call) ||
        !slice_starts_folded(value_get(pending.call, S("nonce"))->text, prefix))
        return OK;
    CLEANUP(buf_free) struct buf body = { 0 };
    TRY(base64_decode(slice_of(control_text(entry, "body")), &body));
    TRY(arena_copy(&args->arena, buf_slice(&body), &pending.body));
    TRY(arena_copy(&args->arena, slice_of(control_text(entry, "why")), &pending.why));
    TRY(arena_copy(&args->arena, slice_of(control_text(entry, "sources")), &pending.sources));
    TRY(arena_copy(&args->arena, slice_of(control_text(entry, "action_nonce")), &pending.action_nonce));
    return buf_put(list, slice_at(&pending, sizeof pending));
}

/* Appends a pending_call for each call whose nonce starts with `prefix`. */
static result find_pending(struct args *args, slice prefix, struct buf *list, struct problem *problem)
{
    json_auto_t *answers = NULL;
    TRY(ask_proxies(args, json_pack("{ss}", "command", "pending"), &answers, problem));
    for (size_t i = 0; i < json_array_size(answers); i++) {
        const json_t *calls = json_object_get(json_array_get(answers, i), "calls");
        for (size_t j = 0; j < json_array_size(calls); j++)
            TRY(keep_pending(args, json_array_get(calls, j), prefix, list, problem));
    }
    return OK;
}

static result list_calls(struct args *args, struct problem *problem)
{
    CLEANUP(buf_free) struct buf list = { 0 }, text = { 0 };
    TRY(find_pending(args, S(""), &list, problem));
    const struct pending_call *calls = (void *)list.ptr;
    size_t count = list.len / sizeof *calls;
    bool as_json = args_has(args, "json");
    if (count == 0 && !as_json) {
        fputs("bailiff: no call is waiting for approval\n", stderr);
        return OK;
    }
    struct call_columns columns = { sizeof "TASK", sizeof "TOOL" };
    for (size_t i = 0; i < count; i++)
        call_columns_fit(&columns, calls[i].call);
    TRY(as_json ? buf_put_byte(&text, '[') : call_show_row(NULL, false, 0, columns, &text));
    for (size_t i = 0; i < count; i++) {
        TRY(buf_put(&text, as_json && i > 0 ? S(",\n") : S("")));
        TRY(as_json ? value_write(calls[i].call, &text)
                    : call_show_row(calls[i].call, calls[i].is_signed, time(NULL), columns, &text));
    }
    TRY(buf_put(&text, as_json ? S("]\n") : S("")));
    return print(&text, stdout);
}

static result choose_call(struct args *args, struct pending_call *out, struct problem *problem)
{
    CLEANUP(buf_free) struct buf list = { 0 };
    TRY(find_pending(args, slice_of(args->operands[0]), &list, problem));
    if (list.len == 0)
        return problem_set(problem, ERR_DENIED,
                           "no call with that nonce is waiting; one lasts %d seconds, and works once",
                           APPROVAL_SECONDS);
    if (list.len > sizeof *out)
        return problem_set(problem, ERR_INVALID,
                           "several calls have a nonce that starts with that; give more of it");
    memcpy(out, list.ptr, sizeof *out);
    return OK;
}

static result read_json(struct args *args, const char *path, const struct value **out,
                        struct problem *problem)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    struct problem cause;
    TRY(file_read(strcmp(path, "-") == 0 ? "/dev/stdin" : path, CALL_MAX_BYTES, &text, problem));
    result outcome = value_parse(buf_slice(&text), &args->arena, out, &cause);
    return failed(outcome) ? problem_set(problem, outcome.code, "%s: not JSON in UTF-8: %s", path, cause.text)
                           : OK;
}

/* The file holds the call itself, or the whole API or MCP refusal that carried it. */
static result read_call(struct args *args, const struct value **call, struct problem *problem)
{
    static const slice wrappers[] = { S("error"), S("data"),          S("result"),
                                      S("_meta"), S(MCP_REFUSAL_KEY), S("call") };
    TRY(read_json(args, args_value(args, "call"), call, problem));
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (value_get(*call, wrappers[i]))
            *call = value_get(*call, wrappers[i]);
    if (call_is_well_formed(*call))
        return OK;
    return problem_set(problem, ERR_INVALID,
                       "%s: a call has expires_at, nonce, parameters, session_id and tool_name, and nothing "
                       "else but headers and mcp_round",
                       args_value(args, "call"));
}

/* Prints `news` if one of the proxies had the call. */
static result announce_if_known(const json_t *answers, const char *news, struct problem *problem)
{
    for (size_t i = 0; i < json_array_size(answers); i++) {
        if (json_object_get(json_array_get(answers, i), "known")) {
            fprintf(stderr, "bailiff: %s\n", news);
            return OK;
        }
    }
    return problem_set(problem, ERR_DENIED,
                       "that call is not waiting: it has expired, or its approval has been used");
}

static result submit_signature(struct args *args, slice nonce, slice signature, struct problem *problem)
{
    json_auto_t *answers = NULL;
    json_t *request =
        json_pack("{ss ss ss}", "command", "approve", "nonce", nonce.ptr, "signature", signature.ptr);
    TRY(ask_proxies(args, request, &answers, problem));
    return announce_if_known(answers, "approved; the call may now go ahead, once", problem);
}

static result submit_signature_file(struct args *args, struct problem *problem)
{
    const struct value *approval = NULL;
    TRY(read_json(args, args_value(args, "approval"), &approval, problem));
    slice nonce = value_string(value_get(approval, S("nonce"))),
          signature = value_string(value_get(approval, S("signature")));
    if (nonce.len == 0 || signature.len == 0)
        return problem_set(problem, ERR_INVALID, "%s: an approval has a nonce and a signature",
                           args_value(args, "approval"));
    return submit_signature(args, nonce, signature, problem);
}

/* Reads the answer from the terminal, since stdin may hold what a task wrote. */
static result confirm(struct problem *problem)
{
    FILE *terminal = fopen("/dev/tty", "re");
    if (!terminal)
        return problem_set(problem, ERR_INVALID,
                           "there is no terminal to ask on; give --yes to sign the call above");
    char line[16] = "";
    fputs("Sign this call? [y/N] ", stderr);
    slice reply = slice_trim(slice_of(fgets(line, sizeof line, terminal)));
    fclose(terminal);
    bool agrees = slice_equal_folded(reply, S("y")) || slice_equal_folded(reply, S("yes"));
    return agrees ? OK : problem_set(problem, ERR_DENIED, "not signed");
}

static result sign_text(const char *key_file, slice text, struct buf *base64, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf pem = { 0 };
    TRY(file_read(key_file, KEY_MAX_BYTES, &pem, problem));
    struct digest digest = hash_sha256(text);
    struct signature signature;
    struct problem cause;
    if (failed(signature_make(buf_slice(&pem), &digest, &signature, &cause)))
        return problem_set(problem, ERR_INVALID, "%s: %s", key_file, cause.text);
    TRY(base64_encode(slice_at(signature.bytes, sizeof signature.bytes), base64));
    return buf_terminate(base64);
}

/* The digest is made here from what was shown, and never taken from the proxy. */
static result sign(const char *key_file, const struct value *call, struct buf *base64,
                   struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(value_write(call, &text));
    return sign_text(key_file, buf_slice(&text), base64, problem);
}

/* Signs the same action as the console does. Only the proxy that holds the call can accept it. */
static result decline_call(struct args *args, struct problem *problem)
{
    struct pending_call pending = { 0 };
    TRY(choose_call(args, &pending, problem));
    const slice members[][2] = {
        { S("action_nonce"), pending.action_nonce },
        { S("nonce"), value_get(pending.call, S("nonce"))->text },
        { S("note"), slice_of(args_value(args, "decline")) },
        { S("task"), value_get(pending.call, S("session_id"))->text },
    };
    CLEANUP(buf_free) struct buf action = { 0 }, signature = { 0 };
    TRY(buf_put(&action, S("{\"action\":\"decline\"")));
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        TRY(buf_format(&action, ",\"%.*s\":", SLICE_ARGS(members[i][0])));
        TRY(value_write_string(members[i][1], &action));
    }
    TRY(buf_put_byte(&action, '}'));
    TRY(sign_text(args_value(args, "key"), buf_slice(&action), &signature, problem));
    json_auto_t *answers = NULL;
    TRY(ask_proxies(args,
                    json_pack("{ss ss% ss}", "command", "decline", "action", action.ptr, action.len,
                              "signature", signature.ptr),
                    &answers, problem));
    return announce_if_known(answers, "declined; the agent gets your note", problem);
}

static result print_approval(const struct value *call, slice signature)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(buf_format(&text,
                   "{\"expires_at\":%.*s,\"nonce\":", SLICE_ARGS(value_get(call, S("expires_at"))->text)));
    TRY(value_write(value_get(call, S("nonce")), &text));
    TRY(buf_format(&text, ",\"signature\":\"%.*s\"}\n", SLICE_ARGS(signature)));
    return print(&text, stdout);
}

/* As a JSON string, so that it cannot move the cursor over the call. */
static result put_fact(const char *label, slice text, struct buf *out)
{
    if (text.len == 0)
        return OK;
    TRY(buf_format(out, "%s: ", label));
    TRY(value_write_string(text, out));
    return buf_put_byte(out, '\n');
}

static result review_call(struct args *args, struct problem *problem)
{
    struct pending_call pending = { 0 };
    CLEANUP(buf_free) struct buf text = { 0 }, signature = { 0 };
    const char *key = args_value(args, "key");
    TRY(args_has(args, "call") ? read_call(args, &pending.call, problem)
                               : choose_call(args, &pending, problem));
    if (!key && args_has(args, "json")) {
        TRY(value_write(pending.call, &text));
        TRY(buf_put_byte(&text, '\n'));
    } else {
        TRY(put_fact("Why it waits", pending.why, &text));
        TRY(put_fact("The task has read", pending.sources, &text));
        TRY(call_show(pending.call, pending.body, time(NULL), &text));
    }
    TRY(print(&text, key ? stderr : stdout));
    if (!key)
        return OK;
    if (!args_has(args, "yes"))
        TRY(confirm(problem));
    TRY(sign(key, pending.call, &signature, problem));
    if (!args_has(args, "call"))
        TRY(submit_signature(args, value_get(pending.call, S("nonce"))->text, buf_slice(&signature),
                             problem));
    return args_has(args, "call") || args_has(args, "json")
               ? print_approval(pending.call, buf_slice(&signature))
               : OK;
}

static int approve(struct args *args)
{
    size_t subjects = args->operand_count + args_has(args, "call") + args_has(args, "approval");
    bool hands_in = args_has(args, "approval");
    if (subjects > 1 || (args->operand_count > 0 && args->operands[0][0] == '\0'))
        return complain("give one of a nonce, --call and --approval");
    if (args_has(args, "key") && (subjects == 0 || hands_in))
        return complain("name the call to sign by its nonce, which 'bailiff approve' lists, or with --call");
    bool declines = args_has(args, "decline");
    if (declines && (!args_has(args, "key") || args->operand_count == 0))
        return complain("--decline needs the call's nonce and your --key");
    struct problem problem = { "out of memory, or the output cannot be written" };
    result outcome = (subjects == 0 ? list_calls
                      : hands_in    ? submit_signature_file
                      : declines    ? decline_call
                                    : review_call)(args, &problem);
    if (failed(outcome))
        complain("%s", problem.text);
    return !failed(outcome) ? EXIT_DONE : outcome.code == ERR_DENIED ? EXIT_DENIED : EXIT_USAGE;
}

const struct command command_approve = {
    .name = "approve",
    .summary = "List the calls that wait for approval, and sign one",
    .usage = "[flags] [NONCE]",
    .details =
        "With no NONCE, lists the calls. With one, or its start, shows that call; --key then signs it.\n"
        "To sign on another machine:\n"
        "  bailiff approve NONCE --json > call.json                       # on the proxy's machine\n"
        "  bailiff approve --call call.json --key KEY > approval.json     # on the key's machine\n"
        "  bailiff approve --approval approval.json                       # on the proxy's machine",
    .example = "bailiff approve --key alice.key 9f2c41d07be3",
    .flags = flags,
    .run = approve,
};

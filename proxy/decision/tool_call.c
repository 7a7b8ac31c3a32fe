#include "proxy/decision/tool_call.h"

#include "proxy/decision/approval/approval.h"
#include "proxy/decision/approval/bound_fields.h"
#include "proxy/decision/token_scope.h"
#include "proxy/decision/tools/argument_rules.h"
#include "proxy/decision/tools/built_in_tools.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/pep/arguments/data_flow.h"
#include "proxy/pep/compiled_tools.h"

enum {
    SHOWN_NAME_BYTES = 128
};

static const char *missing_scope(const struct policy *policy, const struct policy_tool *tool)
{
    for (size_t i = 0; i < tool->required_scopes.count; i++)
        if (!texts_has(&policy->identity.scopes, slice_of(tool->required_scopes.items[i])))
            return tool->required_scopes.items[i];
    return NULL;
}

bool tool_is_offered(const struct policy *policy, const struct policy_tool *tool)
{
    return tool && tool->enabled && !missing_scope(policy, tool);
}

static result judge_listing(struct call_decision *decided, const struct tool_call *call)
{
    const struct policy *policy = decided->base.caller->compiled->policy;
    const struct policy_tool *tool = decided->tool = policy_find_tool(policy, call->name);
    decided->name = tool ? slice_of(tool->name)
                         : slice_take(decision_masked_text(&decided->base, call->name), SHOWN_NAME_BYTES);
    if (!tool)
        return decision_refuse(&decided->base, REASON_TOOL_NOT_ALLOWED,
                               arena_format(&decided->base.arena, "set tools.%.*s: {}%s",
                                            SLICE_ARGS(decided->name),
                                            call->server ? ", and pin it with bailiff pin --write" : ""),
                               "\"%.*s\" is not one of the task's tools", SLICE_ARGS(decided->name));
    if (!tool->enabled)
        return decision_refuse(&decided->base, REASON_TOOL_NOT_ALLOWED,
                               arena_format(&decided->base.arena, "set tools.%s.enabled: true", tool->name),
                               "%s is not enabled", tool->name);
    if (call->server)
        TRY(mcp_check_pin(&decided->base, tool, call->server));
    const char *scope = missing_scope(policy, tool);
    return scope ? decision_refuse(&decided->base, REASON_TOOL_NOT_ALLOWED,
                                   arena_format(&decided->base.arena, "add to identity.scopes: %s", scope),
                                   "%s needs the scope %s, which the task lacks", tool->name, scope)
                 : OK;
}

static result judge_schema(struct call_decision *decided)
{
    if (decided->arguments->kind != VALUE_OBJECT)
        return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL, "parameters must be an object");
    const struct compiled_policy *compiled = decided->base.caller->compiled;
    const struct schema *schema = compiled->compiled_tools->schemas[decided->tool - compiled->policy->tools];
    struct problem problem;
    if (!schema || !failed(schema_check(schema, decided->arguments, &problem)))
        return OK;
    result refused =
        decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL, "%.*s",
                        SLICE_ARGS(decision_masked_text(&decided->base, slice_of(problem.text))));
    decided->base.denial.place = decided->tool->schema_place;
    return refused;
}

struct argument_scan {
    struct decision *decision;
    const struct url *destination; /* where the arguments go, or NULL */
};

static void see_ignored(const struct finding *finding, void *context)
{
    decision_add_ignored(((struct argument_scan *)context)->decision, finding, "arguments");
}

/* The request that carries the arguments there is scanned in its turn. */
static bool was_given(const struct finding *finding, slice secret, void *context)
{
    const struct argument_scan *scan = context;
    struct task *task = scan->decision->caller->task;
    return finding->spec && scan->destination &&
           (token_goes_back(task, scan->destination, finding, secret) ||
            token_was_given(task, GIVEN_URL_SECRET, scan->destination, secret));
}

static result judge_secrets(struct call_decision *decided, const struct tool_call *call)
{
    struct url fetched;
    struct argument_scan scan = { &decided->base, call->server_url };
    if (!call->server && decided->tool->kind == TOOL_WEB_FETCH &&
        !failed(url_parse(decided->target, &fetched, NULL)))
        scan.destination = &fetched;
    struct finding finding;
    struct problem cause;
    result outcome = scanner_check(decided->base.caller->scanner, decided->base.caller->compiled->patterns,
                                   decided->parameters, &(struct exemption){ was_given, &scan, see_ignored },
                                   &finding, &cause);
    return failed(outcome) ? decision_refuse_scan(&decided->base, outcome, &finding, cause.text, "arguments")
                           : OK;
}

struct data_flow_search {
    struct task *task;
    const char *argument; /* the first whose value is new */
};

static result find_new(void *context, const struct guarded_value *value)
{
    struct data_flow_search *search = context;
    if (task_has_passed(search->task, &value->digest))
        return OK;
    search->argument = value->argument;
    return FAIL(ERR_DENIED);
}

static result note_passed(void *task, const struct guarded_value *value)
{
    task_note_passed(task, &value->digest);
    return OK;
}

/* If the call's data flow needs approval, `*message` says why. */
static result judge_flow(struct call_decision *decided, const struct tool_call *call,
                         const struct subject *subject, const char **message)
{
    const struct caller *caller = decided->base.caller;
    const struct policy_tool *tool = decided->tool;
    struct data_flow_search search = { caller->task };
    result outcome = data_flow_each(caller->compiled->policy, tool, decided->arguments, find_new, &search);
    if (!search.argument)
        return outcome;
    *message = arena_format(&decided->base.arena,
                            TAINT_CAUSE ", and %s.%s has a value that is not in "
                                        "data_flow.trusted_values and was not passed before",
                            tool->name, search.argument);
    if (!*message)
        return FAIL(ERR_MEMORY);
    if (call->approval || approvals_has_answer(task_approvals(caller->task), subject, caller->now))
        return OK;
    return approval_ask(&decided->base, subject, REASON_UNTRUSTED_ARGUMENT, *message);
}

/* The budget is checked before the approval and spent after it, so a failure of one does not use up the
 * other. */
static result authorize(struct call_decision *decided, const struct tool_call *call, bool is_built_in)
{
    const struct caller *caller = decided->base.caller;
    const struct policy_tool *tool = decided->tool;
    struct subject subject = { task_id(caller->task), decided->name, decided->parameters };
    const char *why = NULL;
    bool is_tainted = task_is_tainted(caller->task);
    if (call->head && caller->compiled->policy->approver_count > 0)
        TRY(bound_fields_write(call->head, true, &decided->base.arena, &decided->mcp.headers));
    subject.headers = decided->mcp.headers;
    subject.server = call->server ? digest_slice(call->server) : S("");
    if (call->params)
        TRY(mcp_open_round(decided, call, &subject));
    bool is_approved = decided->base.approver; /* in an earlier round */
    if (is_tainted && !is_approved)
        TRY(judge_flow(decided, call, &subject, &why));
    if (is_built_in)
        TRY(built_in_judge(decided));
    bool is_paid = task_left(caller->task, BUDGET_TOOL_CALLS) == 0;
    if (is_paid)
        TRY(decision_spend(&decided->base, BUDGET_TOOL_CALLS, 1)); /* which fails, and words the refusal */
    if (!why && tool->needs_approval)
        why = "each call of this tool needs approval";
    if (!why && is_tainted && tool->tier == TIER_EXTERNAL)
        why = TAINT_CAUSE ", so an external tool needs approval";
    if (!why && is_tainted && tool->guarded_arguments.count > 0 && mcp_round_brings_values(call))
        why = TAINT_CAUSE ", and inputResponses could stand in for a guarded argument";
    if (!is_approved && (why || call->approval))
        TRY(approval_obtain(&decided->base, &subject, call->approval, why));
    mcp_close_round(decided, call, &subject);
    if (!is_paid)
        TRY(decision_spend(&decided->base, BUDGET_TOOL_CALLS, 1));
    return is_tainted ? OK
                      : data_flow_each(caller->compiled->policy, tool, decided->arguments, note_passed,
                                       caller->task);
}

static result judge(struct call_decision *decided, const struct tool_call *call)
{
    static const struct value no_arguments = { VALUE_OBJECT };
    decided->arguments = call->arguments ? call->arguments : &no_arguments;
    TRY(judge_listing(decided, call));
    bool is_servers = call->server || (call->is_dry_run && decided->tool->has_sha256);
    bool is_built_in = decided->tool->kind != TOOL_CUSTOM && !is_servers;
    TRY(judge_schema(decided));
    if (call->server)
        TRY(mcp_check_arguments(decided));
    if (is_built_in)
        TRY(built_in_read(decided));
    CLEANUP(buf_wipe) struct buf parameters = { 0 };
    TRY(value_write(decided->arguments, &parameters));
    TRY(arena_copy(&decided->base.arena, buf_slice(&parameters), &decided->parameters));
    TRY(judge_secrets(decided, call));
    TRY(argument_rules_judge(decided, is_built_in));
    return authorize(decided, call, is_built_in);
}

result tool_call_decide(const struct caller *caller, const struct tool_call *call, struct call_decision *out)
{
    INVARIANT(!out->is_call);
    out->base.caller = caller;
    out->is_call = true;
    result outcome = judge(out, call);
    out->is_allowed = !failed(outcome);
    return out->is_allowed ? OK : decision_refuse_error(&out->base, outcome);
}

void call_decision_free(struct call_decision *decided)
{
    buf_free(&decided->message);
    answer_free(&decided->answer);
    arena_free(&decided->base.arena);
}

result tool_call_write_refusal(const struct denial *denial, uint64_t event_id, struct buf *out)
{
    char id[EVENT_ID_SIZE];
    TRY(buf_format(out,
                   "{\"decision\":\"deny\",\"reason\":\"%s\",\"message\":", reason_name(denial->reason)));
    TRY(value_write_string(slice_of(denial->message), out));
    if (denial->advice) {
        TRY(buf_put(out, S(",\"advice\":")));
        TRY(value_write_string(slice_of(denial->advice), out));
    }
    TRY(buf_format(out, ",\"event\":\"%s\"", event_id_format(event_id, id)));
    if (denial->to_sign.len > 0)
        TRY(buf_format(out, ",\"call\":%.*s", SLICE_ARGS(denial->to_sign)));
    return buf_put_byte(out, '}');
}

result tool_call_answer_refusal(const struct denial *denial, uint64_t event_id, struct answer *out)
{
    TRY(denial_answer(denial, event_id, out));
    buf_truncate(&out->body, 0);
    TRY(tool_call_write_refusal(denial, event_id, &out->body));
    TRY(buf_put_byte(&out->body, '\n'));
    out->head->length = out->body.len;
    return http_head_set(out->head, S("Content-Type"), S("application/json"));
}

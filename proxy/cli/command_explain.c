#include "proxy/cli/support/dry_call.h"
#include "proxy/cli/support/dry_run.h"
#include "proxy/cli/support/policy_set.h"
#include "proxy/sandbox/agents/profile.h"
#include "rules/advice.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>

enum {
    MAX_ADDRESSES = 16
};

struct question {
    const struct compiled_policy *compiled;
    char *method;
    const char *url;
    struct address addresses[MAX_ADDRESSES];
    size_t address_count;
};

/* A malformed http URL is left for the gate to refuse; anything else that does not parse is a usage error. */
static result read_question(struct args *args, struct question *out, struct problem *problem)
{
    const char *method = args_has(args, "method") ? args_value(args, "method") : "GET";
    slice text = slice_trim(slice_of(args->operands[0]));
    bool has_scheme = slice_find(text, S("://")) < slice_find_byte(text, '/');
    struct url url;
    out->url = arena_format(&args->arena, "%s%.*s", has_scheme ? "" : "https://", SLICE_ARGS(text));
    out->method = (char *)arena_text(&args->arena, slice_of(method));
    if (!out->url || !out->method)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    for (char *at = out->method; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    bool connects = strcmp(out->method, "CONNECT") == 0;
    if (connects || (!slice_starts_folded(text, S("http://")) && !slice_starts_folded(text, S("https://"))))
        TRY(url_parse(slice_of(out->url), &url, problem));
    char host[RULE_HOST_TEXT_SIZE];
    if (connects && !(out->url = arena_text(
                          &args->arena, slice_of(rule_host_format(host_name(&url.host), url.port, host)))))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    for (const char *address; (address = args_at(args, "resolves-to", out->address_count));
         out->address_count++)
        if (out->address_count == MAX_ADDRESSES ||
            failed(address_parse(slice_of(address), &out->addresses[out->address_count])))
            return problem_set(problem, ERR_INVALID, "--resolves-to takes one IP address, up to %d times",
                               MAX_ADDRESSES);
    return OK;
}

/* The rule alone, where the gate's advice is to add one. A host's rule also opens the addresses given. */
static void advise(const struct question *question, struct http_decision *http, struct advice *out)
{
    const struct policy *policy = question->compiled->policy;
    struct facts facts = gate_facts(http);
    facts.addresses = question->addresses;
    facts.address_count = question->address_count;
    struct verdict verdict = verdict_for(policy, &facts);
    struct host host = gate_masked_host(http, facts.host);
    facts.host = &host;
    facts.path = decision_masked_text(&http->base, facts.path);
    if (!verdict.allowed)
        advice_for(policy, NULL, &facts, &verdict, out);
}

static json_t *treatment_json(const struct http_decision *http)
{
    const struct treatment *treatment = &http->verdict.treatment;
    return json_pack("{sb ss ss sb sb ss*}", "inspect", !treatment->opaque, "dlp",
                     treatment->redact ? "redact" : "deny", "tier", tier_name(treatment->tier), "untrusted",
                     treatment->untrusted, "mcp", treatment->mcp || http->server, "service",
                     service_name(http->service));
}

/* What the scan found in the URL, with the action of each finding's pattern. NULL if there is none. */
static json_t *findings_json(struct decision *decision)
{
    struct findings all = findings_join(&decision->arena, decision->findings, decision->ignored);
    json_t *list = all.count > 0 ? json_array() : NULL;
    for (size_t i = 0; i < all.count; i++) {
        const struct event_finding *finding = &all.items[i];
        slice action = finding->action.len > 0 ? finding->action : S("deny");
        if (i >= decision->findings.count && !event_finding_alerts(finding))
            action = S("ignored");
        json_array_append_new(list, json_pack("{ss% ss% ss%}", "pattern", finding->pattern.ptr,
                                              finding->pattern.len, "location", finding->location.ptr,
                                              finding->location.len, "action", action.ptr, action.len));
    }
    return list;
}

static json_t *answer_json(const struct question *question, struct dry_run *dry_run)
{
    struct http_decision *http = &dry_run->http;
    const struct denial *refusal = dry_run_refusal(dry_run);
    const struct rule *rule = http->verdict.rule;
    struct place place = dry_run_place(dry_run);
    struct advice advice = { 0 };
    char where[PLACE_TEXT_SIZE];
    if (refusal && refusal->advice && refusal->reason <= REASON_PRIVATE_ADDRESS)
        advise(question, http, &advice);
    const char *decision = http->base.redacted ? "redact" : "allow";
    const char *change = refusal ? refusal->advice : NULL;
    return json_pack(
        "{ss ss? sb ss ss* ss* so* so* ss* ss* ss* so* ss* so*}", "decision", refusal ? "deny" : decision,
        "reason", refusal ? reason_name(refusal->reason) : NULL, "enforced",
        !refusal || !dry_run_passes(dry_run), "task_id", question->compiled->policy->task_id, "message",
        refusal ? refusal->message : NULL, "rule", place.file ? place_format(place, where) : NULL, "file",
        place.file ? json_string(place.file) : NULL, "line", place.file ? json_integer(place.line) : NULL,
        "preset", rule ? rule->preset : NULL, "advice", *advice.change ? advice.change : change,
        "suggested_rule", *advice.rule ? advice.rule : NULL, "treatment",
        dry_run_passes(dry_run) ? treatment_json(http) : NULL, "dropped_params",
        http->dropped.len ? arena_text(&http->base.arena, http->dropped) : NULL, "findings",
        findings_json(&http->base));
}

static const char *text_in(const json_t *answer, const char *key)
{
    return json_string_value(json_object_get(answer, key));
}

static void print_treatment(const struct question *question, const struct dry_run *dry_run)
{
    const struct http_decision *http = &dry_run->http;
    const struct treatment *treatment = &http->verdict.treatment;
    if (http->dropped.len > 0)
        printf("  note:    dropped on the way: %.*s\n", SLICE_ARGS(http->dropped));
    if (treatment->opaque)
        puts("  note:    a tunnel to it is not inspected");
    if (treatment->redact)
        puts("  note:    secrets are masked, and the request goes on");
    if (treatment->untrusted)
        puts("  note:    its response taints the task");
    if (treatment->tier == TIER_EXTERNAL)
        puts("  note:    once the task is tainted, anything but a plain GET or HEAD needs approval");
    if (http->service_note)
        printf("  note:    %s\n", http->service_note);
    if (treatment->mcp || http->server)
        puts("  note:    MCP calls are checked against the task's tools");
    if (http->is_internal)
        puts("  note:    the proxy answers this itself; --tool NAME asks about a call");
    if (dry_run_dials(dry_run) && question->address_count == 0 && http->head->url.host.address.family == 0)
        puts("  note:    the name was not resolved; --resolves-to IP checks an address too");
}

static void print_answer(const struct question *question, const struct dry_run *dry_run, const json_t *answer)
{
    const char *reason = text_in(answer, "reason");
    const char *preset = text_in(answer, "preset");
    bool came_closest =
        reason && !dry_run->http.verdict.allowed && dry_run->http.verdict.refusal == REFUSAL_UNLISTED;
    if (reason)
        printf("deny: %s\n  reason:  %s\n", text_in(answer, "message"), reason);
    else
        puts(text_in(answer, "decision"));
    if (text_in(answer, "file"))
        printf("  %s %s:%u%s%s\n", came_closest ? "nearest:" : "rule:   ", text_in(answer, "file"),
               dry_run_place(dry_run).line, preset ? ", preset " : "", preset ? preset : "");
    const json_t *findings = json_object_get(answer, "findings");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        printf("  found:   %s in the %s, action %s\n", text_in(finding, "pattern"),
               text_in(finding, "location"), text_in(finding, "action"));
    }
    if (text_in(answer, "advice"))
        printf("  change:  %s\n", text_in(answer, "advice"));
    if (reason && dry_run_passes(dry_run))
        puts("  note:    not enforced: mode: audit logs it and lets it by");
    if (dry_run_passes(dry_run))
        print_treatment(question, dry_run);
}

static void print_json(const json_t *answer)
{
    json_dumpf(answer, stdout, JSON_INDENT(2));
    putchar('\n');
}

static json_t *call_json(struct call_decision *decided, struct place place)
{
    const struct denial *denial = &decided->base.denial;
    char where[PLACE_TEXT_SIZE];
    return json_pack(
        "{ss ss? sb ss ss* ss* ss* so* ss* ss* so*}", "decision", decided->is_allowed ? "allow" : "deny",
        "reason", decided->is_allowed ? NULL : reason_name(denial->reason), "enforced", true, "task_id",
        decided->base.caller->compiled->policy->task_id, "message", denial->message, "rule",
        place.file ? place_format(place, where) : NULL, "file", place.file, "line",
        place.file ? json_integer(place.line) : NULL, "advice", denial->advice, "tier",
        decided->tool ? tier_name(decided->tool->tier) : NULL, "findings", findings_json(&decided->base));
}

static void print_call(const struct call_decision *decided, struct place place)
{
    const struct denial *denial = &decided->base.denial;
    if (decided->is_allowed)
        puts("allow");
    else
        printf("deny: %s\n  reason:  %s\n", denial->message, reason_name(denial->reason));
    if (place.file)
        printf("  rule:    %s:%u\n", place.file, place.line);
    if (denial->advice)
        printf("  change:  %s\n", denial->advice);
    if (!decided->is_allowed || !decided->tool)
        return;
    if (decided->tool->is_untrusted_source)
        puts("  note:    its result taints the task");
    if (decided->tool->tier == TIER_EXTERNAL)
        puts("  note:    once the task is tainted, each call needs approval");
}

static int explain_call(const struct args *args, const struct compiled_policy *compiled)
{
    CLEANUP(dry_call_free) struct dry_call call = { 0 };
    struct call_decision *decided = &call.decided;
    struct problem problem = { "out of memory" };
    if (failed(dry_call_decide(&call, compiled, slice_of(args_value(args, "tool")),
                               args->operand_count ? slice_of(args->operands[0]) : S("{}"),
                               args_has(args, "tainted"), &problem)))
        return complain("cannot read the arguments as JSON: %s", problem.text);
    struct place place = decided->base.denial.place;
    if (!place.file && decided->tool)
        place = decided->tool->place;
    if (args_has(args, "json")) {
        json_auto_t *answer = call_json(decided, place);
        if (!answer)
            return complain("%s", error_text(ERR_MEMORY));
        print_json(answer);
    } else {
        print_call(decided, place);
    }
    return decided->is_allowed ? EXIT_DONE : EXIT_DENIED;
}

static bool fits_usage(const struct args *args)
{
    if (!args_has(args, "tool"))
        return args->operand_count == 1 && !args_has(args, "tainted");
    return args->operand_count <= 1 && !args_has(args, "method") && !args_has(args, "with-body") &&
           !args_has(args, "resolves-to");
}

static int run(struct args *args)
{
    CLEANUP(policy_set_free) struct policy_set set = { 0 };
    CLEANUP(dry_run_free) struct dry_run dry_run = { 0 };
    struct question question = { 0 };
    struct problem problem;
    if (!fits_usage(args))
        return complain("name one URL, or a --tool and its arguments; see 'bailiff explain --help'");
    if (args_has(args, "agent")) {
        struct profile *profile = process_alloc(1, sizeof *profile);
        if (failed(profile_open(profile, args_value(args, "agent"), ".", &problem)))
            return complain("%s", problem.text);
        set.additions = &profile->additions;
    }
    policy_set_load(&set, args);
    if (set.faults > 0)
        return EXIT_USAGE;
    if (failed(policy_set_choose(&set, args_value(args, "task"), &question.compiled, &problem)))
        return complain("%s", problem.text);
    if (args_has(args, "tool"))
        return explain_call(args, question.compiled);
    if (failed(read_question(args, &question, &problem)))
        return complain("%s", problem.text);
    result outcome =
        dry_run_request(&dry_run, question.compiled, slice_of(question.method), slice_of(question.url),
                        args_has(args, "with-body"), question.addresses, question.address_count);
    json_auto_t *answer = failed(outcome) ? NULL : answer_json(&question, &dry_run);
    if (!answer)
        return complain("%s", error_text(ERR_MEMORY));
    if (args_has(args, "json"))
        print_json(answer);
    else
        print_answer(&question, &dry_run, answer);
    return dry_run_passes(&dry_run) ? EXIT_DONE : EXIT_DENIED;
}

const struct command command_explain = {
    .name = "explain",
    .summary = "Say what the proxy would do with a request or a tool call, and why",
    .usage = "[flags] URL\n       bailiff explain [flags] --tool NAME [JSON]",
    .details = "Sends nothing and resolves nothing. Exits 0 if the request would pass and 1 if it would not.",
    .example = "bailiff explain --policy review.yaml --method POST https://api.github.com/gists",
    .flags =
        (const struct flag[]){
            POLICY_SET_FLAGS,
            { "agent", "NAME", "Ask about 'run --agent NAME' in this folder: claude, codex or gemini" },
            { "task", "ID", "Which of several policies to ask" },
            { "method", "METHOD", "The request's method, or WEBSOCKET (default: GET)" },
            { "with-body", NULL, "The request has a body, which makes a GET a write" },
            { "resolves-to", "IP", "Assume that the host resolves to this address", true },
            { "tool", "NAME", "Ask about a call of this tool, with the JSON object as its arguments" },
            { "tainted", NULL, "With --tool: the task has read untrusted content" },
            { "json", NULL, "Print the answer as JSON" },
            { 0 },
        },
    .run = run,
};

#include "proxy/decision/tools/argument_rules.h"

#include "proxy/pep/arguments/argument_check.h"
#include "proxy/pep/arguments/argument_walk.h"
#include "proxy/pep/mcp/mcp_memory.h"

enum {
    SHOWN_BYTES = 200
};

static result refuse_value(struct call_decision *decided, const struct argument_refusal *refusal)
{
    CLEANUP(buf_free) struct buf shown = { 0 };
    const char *argument = refusal->rule->argument, *advice = NULL;
    TRY(value_write_string(slice_take(decision_masked_text(&decided->base, refusal->name), SHOWN_BYTES),
                           &shown));
    if (refusal->key)
        advice = arena_format(&decided->base.arena, "add it to tools.%s.arguments.%s.%s", decided->tool->name,
                              argument, refusal->key);
    return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, advice,
                           "parameters.%s: %s %.*s is not allowed", argument, refusal->noun,
                           SLICE_ARGS(buf_slice(&shown)));
}

/* A misspelt name would leave the real argument unguarded. The pin fixes the schema, so it never could match.
 */
static result judge_names(struct call_decision *decided)
{
    const struct policy_tool *tool = decided->tool;
    const struct schema *pinned =
        tool->has_sha256 ? mcp_find_schema(task_mcp_memory(decided->base.caller->task), &tool->sha256) : NULL;
    for (size_t i = 0; pinned && i < tool->argument_rule_count; i++) {
        const struct argument_rule *rule = &tool->argument_rules[i];
        if (argument_may_be_in(slice_of(rule->argument), schema_source(pinned)))
            continue;
        result refused = decision_refuse(
            &decided->base, REASON_BAD_ARGUMENTS,
            arena_format(&decided->base.arena, "correct the name under tools.%s.arguments", tool->name),
            "the policy has a rule on %s, and the inputSchema of %s has no such argument", rule->argument,
            tool->name);
        decided->base.denial.place = rule->place;
        return refused;
    }
    return OK;
}

result argument_rules_judge(struct call_decision *decided, bool is_built_in)
{
    if (decided->tool->argument_rule_count == 0)
        return OK;
    TRY(judge_names(decided));
    struct argument_refusal refusal;
    const char *folder = is_built_in ? decided->base.caller->compiled->policy->folder : NULL;
    result outcome =
        arguments_check(decided->tool, decided->arguments, folder, &decided->base.arena, &refusal);
    if (outcome.code == ERR_DENIED)
        outcome = refuse_value(decided, &refusal);
    else if (outcome.code == ERR_INVALID)
        outcome = decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL, "parameters.%s: %s",
                                  refusal.rule->argument, refusal.problem.text);
    if (outcome.code == ERR_DENIED)
        decided->base.denial.place = refusal.rule->place;
    return outcome;
}

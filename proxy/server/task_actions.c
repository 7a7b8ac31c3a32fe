/* What an approver can do besides approving: decline a call, revoke a task, or allow it a host. An action is
 * a JSON object, signed as a call is: {"action", "task", "action_nonce", ...}. No call has such keys, so a
 * signature of one never passes for the other. */
#include "proxy/pep/approval/approvals.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "rules/advice.h"

#include <stdio.h>

#define NOTE_MAX_BYTES 400
#define GRANTED_MAX_BYTES (64 * KIB)

struct action {
    struct task_manager *manager;
    struct source *source;
    const json_t *fields;
    struct signed_text signed_text;
};

static result decline(const struct action *action, struct problem *problem)
{
    const char *note = control_text(action->fields, "note"), *nonce = control_text(action->fields, "nonce");
    if (strlen(note) > NOTE_MAX_BYTES)
        return problem_set(problem, ERR_LIMIT, "a note holds at most %d bytes", NOTE_MAX_BYTES);
    char message[NOTE_MAX_BYTES + 64];
    snprintf(message, sizeof message, "an approver declined this call%s%s", *note ? ": " : "", note);
    for (char *at = message; *at; at++)
        if ((uint8_t)*at < ' ')
            *at = ' ';
    CLEANUP(found_call_free) struct found_call found = { nonce };
    result outcome = source_find_call(action->source, &found);
    if (!failed(outcome))
        outcome = approvals_answer(task_approvals(action->source->task), slice_of(nonce), ANSWER_DECLINED,
                                   slice_of(message), steady_clock_ms());
    if (outcome.code == ERR_MISSING)
        return problem_set(problem, ERR_MISSING, "that call is no longer waiting");
    TRY(outcome);
    task_manager_log_answer(action->manager, action->source, &action->signed_text,
                            &(struct logged_answer){ "decline", "declined the call", nonce,
                                                     event_decision_ns(found.asked, steady_clock_ms()),
                                                     buf_slice(&found.body), buf_slice(&found.call) });
    task_manager_wake_held(action->manager);
    return OK;
}

static result revoke_task(const struct action *action, struct problem *problem)
{
    char why[sizeof action->signed_text.approver + 16];
    snprintf(why, sizeof why, "%s revoked it", action->signed_text.approver);
    task_manager_log_answer(action->manager, action->source, &action->signed_text,
                            &(struct logged_answer){ "revoke", "revoked", "the task" });
    return task_manager_revoke(action->manager, action->source, why, problem);
}

/* The Unix time of the earliest of the task's latest refusals that `rule` lifts; 0 if it lifts none. */
static uint64_t offered_since(struct task *task, const char *rule)
{
    struct task_denial denials[TASK_DENIALS_MAX];
    struct advice advice;
    const struct compiled_policy *compiled = task_pin(task);
    uint64_t time = 0;
    for (size_t i = 0, count = task_denials(task, denials); i < count; i++)
        if (rule_to_grant(compiled->policy, &denials[i], &advice) && strcmp(advice.rule, rule) == 0)
            time = denials[i].time;
    compiled_policy_release(compiled);
    return time;
}

/* The rule joins the task's own, so deny rules and the baseline bind it as they do those. */
static result allow(const struct action *action, struct problem *problem)
{
    struct source *source = action->source;
    const char *rule = control_text(action->fields, "rule");
    uint64_t refused_at = offered_since(source->task, rule);
    if (refused_at == 0)
        return problem_set(problem, ERR_DENIED, "that rule lifts none of the task's latest refusals");
    size_t before = source->granted.len;
    if (before > GRANTED_MAX_BYTES)
        return problem_set(problem, ERR_LIMIT, "the task has been allowed too many hosts; edit its policy");
    TRY(buf_format(&source->granted, "- %s\n", rule));
    source->has_new_grants = true;
    result loaded = task_manager_load(action->manager, source, problem);
    if (failed(loaded) && source->has_new_grants) {
        buf_truncate(&source->granted, before);
        return loaded;
    }
    uint64_t now = (uint64_t)steady_to_unix_ms(steady_clock_ms());
    task_manager_log_answer(action->manager, source, &action->signed_text,
                            &(struct logged_answer){ "allow", "allowed, for the rest of the task:", rule,
                                                     event_decision_ns(refused_at, now) });
    return task_manager_commit(action->manager, problem);
}

static result run_action(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)answer;
    static const struct {
        const char *name;
        result (*run)(const struct action *action, struct problem *problem);
    } kinds[] = { { "decline", decline }, { "revoke", revoke_task }, { "allow", allow } };
    const char *text = control_text(request, "action");
    json_auto_t *fields = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    struct action action = { context,
                             task_manager_source_of(context, slice_of(control_text(fields, "task"))),
                             fields,
                             { slice_of(text), slice_of(control_text(request, "signature")) } };
    size_t kind = 0;
    while (kind < COUNT_OF(kinds) && strcmp(kinds[kind].name, control_text(fields, "action")) != 0)
        kind++;
    if (!action.source || kind == COUNT_OF(kinds))
        return problem_set(problem, ERR_MISSING, "there is no such task or action");
    if (!timed_nonce_is_fresh(&action.source->action_key, slice_of(control_text(fields, "action_nonce")),
                              steady_clock_ms()))
        return problem_set(problem, ERR_DENIED,
                           "that took too long, or another action came first; try again");
    TRY(task_manager_verify(action.manager, action.source, &action.signed_text, problem));
    nonce_key_renew(&action.source->action_key);
    return kinds[kind].run(&action, problem);
}

/* `bailiff approve` asks every proxy of a state folder. Those that do not hold the call stay silent. */
static result run_decline(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    json_auto_t *fields = json_loads(control_text(request, "action"), JSON_REJECT_DUPLICATES, NULL);
    const struct source *source = task_manager_source_of(context, slice_of(control_text(fields, "task")));
    CLEANUP(found_call_free) struct found_call found = { control_text(fields, "nonce") };
    if (!source || failed(source_find_call(source, &found)))
        return OK;
    TRY(run_action(context, request, answer, problem));
    return json_object_set_new(answer, "known", json_true()) == 0 ? OK : FAIL(ERR_MEMORY);
}

const struct control_command action_commands[] = {
    { "decline", run_decline },
    { "act", run_action },
    { 0 },
};

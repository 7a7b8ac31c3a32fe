#include "proxy/decision/tools/sanitize_answer.h"

#include "proxy/decision/services/service.h"

/* An image loads with no click, so it may go only where the task could fetch unasked. */
static bool is_within_web_fetch(const struct caller *caller, const struct facts *facts, bool is_image)
{
    const struct policy *policy = caller->compiled->policy;
    const struct policy_tool *tool = policy_find_tool(policy, S("web_fetch"));
    if (!tool || !tool->enabled)
        return false;
    bool may_be_tainted = !caller->task || task_is_tainted(caller->task);
    bool is_guarded = tool->guarded_arguments.count > 0 || tool->tier == TIER_EXTERNAL;
    if (is_image && (tool->needs_approval || (may_be_tainted && is_guarded)))
        return false;
    return verdict_within(policy, &tool->reach, facts).allowed;
}

static bool keeps(void *context, const struct url *url, slice text, bool is_image)
{
    const struct caller *caller = context;
    struct facts facts = { &url->host, url->port, S("GET"), url->path };
    struct finding finding;
    struct verdict verdict = verdict_for(caller->compiled->policy, &facts);
    return (verdict.allowed || is_within_web_fetch(caller, &facts, is_image)) &&
           !service_relays(caller->compiled->policy, url, &verdict.treatment) &&
           !failed(scanner_check(caller->scanner, caller->compiled->patterns, text, NULL, &finding, NULL));
}

result sanitize_for(struct decision *decision, slice markdown, struct sanitizer *report, struct buf *out,
                    struct problem *problem)
{
    *report = (struct sanitizer){ keeps, (void *)decision->caller };
    TRY(sanitize(report, markdown, out, problem));
    if (report->images == 0 && report->links == 0)
        return OK;
    struct host host = report->first_host.len ? decision_masked_host(decision, S(""), &report->first_host)
                                              : report->first_host;
    const char *message =
        arena_format(&decision->arena, "removed %zu image%s and %zu link%s%s%s", report->images,
                     report->images == 1 ? "" : "s", report->links, report->links == 1 ? "" : "s",
                     host.len ? ", starting with one to " : "", host.name);
    decision->withheld = (struct denial){ REASON_HOST_NOT_ALLOWED, .message = message };
    return message ? OK : problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
}

#include "proxy/decision/injection.h"

#include "proxy/decision/decision.h"

#define ALERT_SOURCE "alert:injection" /* among a task's sources of taint */

void suspicion_search(struct suspicion *suspicion, struct scanner *scanner, slice text, const char *location)
{
    if (!suspicion->hit.rule)
        *suspicion = (struct suspicion){ injection_find(scanner, text), location };
}

const char *suspicion_describe(struct decision *decision, const struct suspicion *suspicion)
{
    const char *layer = suspicion->hit.layer;
    const char *text =
        arena_format(&decision->arena, "suspected injection (%s) in %s%s%s", suspicion->hit.rule,
                     suspicion->location, layer ? ", under " : "", layer ? layer : "");
    return text ? text : "suspected injection";
}

result injection_raise(struct decision *decision, const struct suspicion *suspicion)
{
    if (!suspicion->hit.rule)
        return OK;
    if (!decision->suspicion.hit.rule || !suspicion->is_withheld)
        decision->suspicion = *suspicion;
    if (suspicion->is_withheld || decision->caller->compiled->policy->on_injection != ON_INJECTION_DENY)
        return OK;
    return decision_refuse(decision, REASON_INJECTION_SUSPECTED,
                           "if the text is harmless, set data_flow.on_injection to taint", "%s",
                           suspicion_describe(decision, suspicion));
}

void injection_note_taint(struct task *task)
{
    if (!task_is_tainted(task))
        task_note_source(task, S(ALERT_SOURCE));
}

bool injection_has_tainted(struct task *task)
{
    char text[TASK_SOURCES_SIZE];
    for (slice rest = task_sources(task, text); rest.len > 0;)
        if (slice_equal(slice_split(&rest, ' '), S(ALERT_SOURCE)))
            return true;
    return false;
}

void injection_sample(struct decision *decision, slice text)
{
    struct buf *sample = decision->caller->sample;
    if (sample)
        (void)failed(buf_put(sample, slice_take(text, CLASSIFIER_MAX_BYTES - sample->len)));
}

result injection_check(struct decision *decision, slice text, const char *location)
{
    struct suspicion suspicion = { 0 };
    suspicion_search(&suspicion, decision->caller->scanner, text, location);
    injection_sample(decision, text);
    return injection_raise(decision, &suspicion);
}

/* The control commands behind `bailiff approve`, which the console uses too. */
#include "base/encoding.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "proxy/store/passkey_counter.h"

#include <stdio.h>

struct call_list {
    json_t *calls;
    const char *nonce;        /* of the one call to list, or "" for all */
    slice sources;            /* what has tainted the task whose calls are being listed */
    const char *action_nonce; /* for declining */
};

static void add_text(json_t *entry, const char *key, slice text)
{
    if (text.len > 0)
        json_object_set_new(entry, key, json_stringn((const char *)text.ptr, text.len));
}

/* The call is sent as a string, because jansson would change its canonical form. */
static result list_call(void *context, const struct waiting_call *waiting)
{
    const struct call_list *list = context;
    if (waiting->answer == ANSWER_DECLINED || (*list->nonce && strcmp(list->nonce, waiting->nonce) != 0))
        return OK;
    CLEANUP(buf_free) struct buf body = { 0 };
    TRY(base64_encode(waiting->body, &body));
    TRY(buf_terminate(&body));
    json_t *entry = json_pack("{ss% ss sb}", "call", waiting->call.ptr, waiting->call.len, "body", body.ptr,
                              "signed", waiting->answer == ANSWER_SIGNED);
    add_text(entry, "why", waiting->why);
    add_text(entry, "sources", list->sources);
    add_text(entry, "action_nonce", slice_of(list->action_nonce));
    return json_array_append_new(list->calls, entry) == 0 ? OK : FAIL(ERR_MEMORY);
}

static result list_pending(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)problem;
    const struct task_manager *manager = context;
    struct call_list list = { json_array(), control_text(request, "nonce") };
    if (json_object_set_new(answer, "calls", list.calls) != 0)
        return FAIL(ERR_MEMORY);
    char sources[TASK_SOURCES_SIZE], action_nonce[TIMED_NONCE_SIZE];
    for (size_t i = 0; i < manager->source_count; i++) {
        struct task *task = manager->sources[i]->task;
        if (!task)
            continue;
        list.sources = task_sources(task, sources);
        list.action_nonce =
            timed_nonce_make(&manager->sources[i]->action_key, steady_clock_ms(), action_nonce);
        TRY(approvals_each(task_approvals(task), steady_clock_ms(), list_call, &list));
    }
    return OK;
}

result task_manager_verify(const struct task_manager *manager, const struct source *source,
                           struct signed_text *signed_text, struct problem *problem)
{
    const struct compiled_policy *compiled = task_pin(source->task);
    struct signed_by by;
    signed_text->digest = hash_sha256(signed_text->text);
    result outcome = approvers_verify(&compiled->compiled_tools->approvers, &signed_text->digest,
                                      signed_text->signature, &by, problem);
    if (!failed(outcome) && by.approver->has_passkey)
        outcome = passkey_counter_advance(manager->options.state, &by.approver->passkey.fingerprint,
                                          by.counter, problem);
    if (!failed(outcome))
        snprintf(signed_text->approver, sizeof signed_text->approver, "%s", by.approver->name);
    compiled_policy_release(compiled);
    return outcome;
}

void task_manager_log_answer(struct task_manager *manager, const struct source *source,
                             const struct signed_text *signed_text, const struct logged_answer *answer)
{
    char hex[2 * sizeof signed_text->digest.bytes + 1], declined_hex[sizeof hex], message[KIB];
    hex_write(digest_slice(&signed_text->digest), hex);
    snprintf(message, sizeof message, "%s %s %s", signed_text->approver, answer->verb, answer->object);
    struct event_approval approval = {
        slice_of(hex),          slice_of(answer->answer), slice_of(signed_text->approver),
        signed_text->signature, signed_text->text,        answer->body
    };
    if (answer->declined_call.len > 0) {
        struct digest digest = hash_sha256(answer->declined_call);
        hex_write(digest_slice(&digest), declined_hex);
        approval.declined_digest = slice_of(declined_hex);
        approval.declined_call = answer->declined_call;
    }
    task_manager_log_event(manager, source,
                           (struct event){ EVENT_APPROVAL, .duration_ns = answer->duration_ns,
                                           .message = slice_of(message), .approval = approval });
}

void task_manager_wake_held(const struct task_manager *manager)
{
    if (manager->options.changed)
        manager->options.changed(manager->options.context);
}

void found_call_free(struct found_call *found)
{
    buf_free(&found->call);
    buf_free(&found->body);
}

static result copy_if_sought(void *context, const struct waiting_call *waiting)
{
    struct found_call *found = context;
    if (waiting->answer == ANSWER_DECLINED || strcmp(found->nonce, waiting->nonce) != 0)
        return OK;
    found->asked = waiting->asked;
    TRY(buf_put(&found->body, waiting->body));
    return buf_put(&found->call, waiting->call);
}

result source_find_call(const struct source *source, struct found_call *found)
{
    if (source->task)
        TRY(approvals_each(task_approvals(source->task), steady_clock_ms(), copy_if_sought, found));
    return found->call.len > 0 ? OK : FAIL(ERR_MISSING);
}

/* The signature is logged before it is stored, so that its line comes before the call's. The command asks
 * several proxies, so an unknown nonce is not an error. */
static result submit_signature(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    struct task_manager *manager = context;
    CLEANUP(found_call_free) struct found_call found = { control_text(request, "nonce") };
    const struct source *source = NULL;
    result outcome = FAIL(ERR_MISSING);
    for (size_t i = 0; i < manager->source_count && outcome.code == ERR_MISSING; i++) {
        source = manager->sources[i];
        outcome = source_find_call(source, &found);
    }
    if (failed(outcome))
        return outcome.code == ERR_MISSING ? OK : outcome;
    struct signed_text call = { buf_slice(&found.call), slice_of(control_text(request, "signature")) };
    TRY(task_manager_verify(manager, source, &call, problem));
    task_manager_log_answer(manager, source, &call,
                            &(struct logged_answer){ "approve", "approved the call", found.nonce,
                                                     event_decision_ns(found.asked, steady_clock_ms()),
                                                     buf_slice(&found.body) });
    outcome = approvals_answer(task_approvals(source->task), slice_of(found.nonce), ANSWER_SIGNED,
                               call.signature, steady_clock_ms());
    if (failed(outcome))
        return outcome.code == ERR_MISSING ? OK : outcome;
    task_manager_wake_held(manager);
    return json_object_set_new(answer, "known", json_true()) == 0 ? OK : FAIL(ERR_MEMORY);
}

const struct control_command approval_commands[] = {
    { "pending", list_pending },
    { "approve", submit_signature },
    { 0 },
};

#include "proxy/decision/approval/approval_evidence.h"

#include "base/encoding.h"

result approval_note_evidence(struct decision *decision, const struct redemption *redeemed,
                              const struct value *offer)
{
    struct arena *arena = &decision->arena;
    char hex[2 * sizeof redeemed->digest.bytes + 1];
    hex_write(digest_slice(&redeemed->digest), hex);
    TRY(arena_copy(arena, slice_of(hex), &decision->approval_digest));
    if (redeemed->call.len == 0)
        return OK;
    struct event *event = ARENA_NEW(arena, struct event, 1);
    if (!event || !decision->approver)
        return FAIL(ERR_MEMORY);
    *event = (struct event){
        EVENT_APPROVAL,
        .time_ms = decision->caller->unix_now,
        .duration_ns = event_decision_ns(redeemed->asked, decision->caller->now),
        .message = slice_of(arena_format(arena, "%s approved the call %.*s", decision->approver,
                                         SLICE_ARGS(value_string(value_get(offer, S("nonce")))))),
        .task = task_id(decision->caller->task),
        .policy_version = slice_of(arena_text(arena, slice_of(decision->caller->compiled->policy->version))),
        .approval = { decision->approval_digest, S("approve"), slice_of(decision->approver) },
    };
    TRY(arena_copy(arena, value_string(value_get(offer, S("signature"))), &event->approval.signature));
    TRY(arena_copy(arena, buf_slice(&redeemed->call), &event->approval.text));
    TRY(arena_copy(arena, buf_slice(&redeemed->body), &event->approval.body));
    decision->approval_event = event;
    return OK;
}

/* Approvals for a call that takes several rounds: the server answers `input_required`, and the client sends
 * the call again with `inputResponses` and the server's `requestState`. One approval lasts through rounds
 * that only confirm or decline. Any other answer is signed with the call. */
#include "base/memory.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/pep/mcp/mcp_memory.h"

static struct digest call_digest(const struct call_decision *decided, const struct digest *server)
{
    const struct digest parts[] = { *server, hash_sha256(decided->name), hash_sha256(decided->parameters),
                                    hash_sha256(decided->mcp.headers) };
    return hash_sha256(slice_at(parts, sizeof parts));
}

void mcp_note_round(const struct call_decision *decided, const struct digest *server, slice state,
                    uint64_t now)
{
    struct mcp_round *round = decided->base.approver ? NEW(struct mcp_round) : NULL;
    if (!round)
        return;
    *round = (struct mcp_round){ .call = call_digest(decided, server),
                                 .state = hash_sha256(state),
                                 .deadline = now + (uint64_t)MCP_ROUND_SECONDS * 1000 };
    if (failed(buf_put(&round->approver, slice_of(decided->base.approver))))
        mcp_round_free(round);
    else
        mcp_put_round(task_mcp_memory(decided->base.caller->task), round);
}

static const struct value *get_given(const struct value *object, slice key)
{
    const struct value *member = value_get(object, key);
    return value_is(member, VALUE_NULL) ? NULL : member;
}

/* An elicitation's result, with no content but yes or no. */
static bool is_yes_or_no(const struct value *answer)
{
    const struct value *content = value_get(answer, S("content"));
    slice action = value_string(value_get(answer, S("action")));
    for (size_t i = 0; content && i < content->count; i++)
        if (content->items[i].kind != VALUE_BOOLEAN)
            return false;
    return answer->count == (content ? 2 : 1) &&
           (!get_given(answer, S("content")) || value_is(content, VALUE_OBJECT)) &&
           (slice_equal(action, S("accept")) || slice_equal(action, S("decline")) ||
            slice_equal(action, S("cancel")));
}

bool mcp_round_brings_values(const struct tool_call *call)
{
    const struct value *answers = get_given(call->params, S("inputResponses"));
    for (size_t i = 0; answers && i < answers->count; i++)
        if (!is_yes_or_no(&answers->items[i]))
            return true;
    return answers && answers->kind != VALUE_OBJECT;
}

/* A reload may have removed the approver. */
static bool carry_approval(struct call_decision *decided, const struct mcp_round *round)
{
    const struct approvers *approvers = &decided->base.caller->compiled->compiled_tools->approvers;
    for (size_t i = 0; i < approvers->count; i++)
        if (slice_equal(slice_of(approvers->items[i].name), buf_slice(&round->approver)))
            decided->base.approver = arena_text(&decided->base.arena, buf_slice(&round->approver));
    return decided->base.approver;
}

static bool is_answered(const struct call_decision *decided, struct subject subject, slice round)
{
    const struct caller *caller = decided->base.caller;
    subject.round = round;
    return approvals_has_answer(task_approvals(caller->task), &subject, caller->now);
}

/* A client hands a refused round to its model, which starts the call again. That may pass once the answers
 * are signed. */
static void restart(struct call_decision *decided, const struct digest *call, const struct subject *subject)
{
    const struct caller *caller = decided->base.caller;
    struct mcp_round *round = mcp_take_round(task_mcp_memory(caller->task), call, NULL, caller->now);
    if (round && is_answered(decided, *subject, buf_slice(&round->unsigned_answers)) &&
        carry_approval(decided, round))
        mcp_round_free(round);
    else
        mcp_put_round(task_mcp_memory(caller->task), round);
}

static result write_round(struct arena *arena, const struct value *answers, const struct value *state,
                          slice *out)
{
    struct value members[2], round = { VALUE_OBJECT, .items = members };
    if (answers)
        members[round.count++] = *answers;
    if (state)
        members[round.count++] = *state;
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(value_write(&round, &text));
    return arena_copy(arena, buf_slice(&text), out);
}

static struct mcp_round *take_round(const struct call_decision *decided, const struct tool_call *call)
{
    const struct caller *caller = decided->base.caller;
    const struct value *state = get_given(call->params, S("requestState"));
    struct digest call_key = call_digest(decided, call->server), state_key = hash_sha256(value_string(state));
    return state && state->kind != VALUE_STRING
               ? NULL
               : mcp_take_round(task_mcp_memory(caller->task), &call_key, &state_key, caller->now);
}

/* The state that the server gave for this call is left out of what is signed: it differs after a restart. */
result mcp_open_round(struct call_decision *decided, const struct tool_call *call, struct subject *subject)
{
    const struct value *answers = get_given(call->params, S("inputResponses"));
    const struct value *state = get_given(call->params, S("requestState"));
    if (!answers && !state) {
        if (decided->base.caller->compiled->policy->approver_count > 0 && !call->approval)
            restart(decided, (struct digest[]){ call_digest(decided, call->server) }, subject);
        return OK;
    }
    struct mcp_round *round = take_round(decided, call);
    if (round && !mcp_round_brings_values(call) && carry_approval(decided, round)) {
        mcp_round_free(round);
        return OK;
    }
    result outcome = write_round(&decided->base.arena, answers, round ? NULL : state, &subject->round);
    if (round && !failed(outcome) && !is_answered(decided, *subject, subject->round)) {
        buf_truncate(&round->unsigned_answers, 0);
        outcome = buf_put(&round->unsigned_answers, subject->round);
    }
    mcp_put_round(task_mcp_memory(decided->base.caller->task), round);
    return outcome;
}

void mcp_close_round(const struct call_decision *decided, const struct tool_call *call,
                     const struct subject *subject)
{
    if (subject->round.len > 0)
        mcp_round_free(take_round(decided, call));
}

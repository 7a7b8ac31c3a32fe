#include "proxy/decision/approval/approval.h"

#include "base/encoding.h"
#include "proxy/decision/approval/approval_evidence.h"
#include "proxy/decision/approval/bound_fields.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/wire/override_fields.h"

#define REQUEST_TOOL_NAME "http_request"
#define APPROVAL_SHOWN_BYTES (16 * KIB) /* of a body, to the approver */

static const char *advise(struct decision *decision, const char *nonce, bool is_for_alert)
{
    const struct caller *caller = decision->caller;
    const char *approve =
        caller->compiled->policy->approver_count > 0
            ? arena_format(&decision->arena,
                           "have an approver run 'bailiff approve --key KEY %s', then send it again", nonce)
            : "add an approver's passkey or Ed25519 public key to approvers";
    if (!is_for_alert || !approve)
        return approve;
    return arena_format(
        &decision->arena,
        "have the user check the text that the log's injection_suspected alert names, and if it "
        "is harmless run 'bailiff task reset %.*s'; or %s",
        SLICE_ARGS(task_id(caller->task)), approve);
}

result approval_ask(struct decision *decision, const struct subject *subject, enum reason reason,
                    const char *message)
{
    const struct caller *caller = decision->caller;
    CLEANUP(buf_free) struct buf call = { 0 };
    slice to_sign;
    char nonce[NONCE_LEN + 1];
    /* The policy may mark nothing as untrusted, so a user would not know what the usual cause refers to. */
    bool is_for_alert =
        slice_starts(slice_of(message), S(TAINT_CAUSE)) && injection_has_tainted(caller->task);
    if (is_for_alert)
        message = arena_format(&decision->arena, "the task has read a suspected injection%s",
                               message + strlen(TAINT_CAUSE));
    TRY(is_for_alert && !message ? FAIL(ERR_MEMORY) : OK);
    TRY(approvals_ask(task_approvals(caller->task), subject, slice_of(message), caller->now, caller->unix_now,
                      &call, nonce));
    TRY(arena_copy(&decision->arena, buf_slice(&call), &to_sign));
    result refused = decision_refuse(decision, reason, advise(decision, nonce, is_for_alert), "%s", message);
    decision->denial.to_sign = to_sign;
    decision->denial.nonce = arena_text(&decision->arena, slice_of(nonce));
    return refused;
}

static result refuse_offer(struct decision *decision, const char *cause)
{
    return decision_refuse(decision, REASON_APPROVAL_INVALID,
                           "send it again with no approval, to get a call to sign",
                           "the approval does not hold: %s", cause);
}

result approval_obtain(struct decision *decision, const struct subject *subject, const struct value *offer,
                       const char *message)
{
    const struct caller *caller = decision->caller;
    struct problem problem;
    const struct compiled_policy *latest = task_pin(caller->task);
    CLEANUP(redemption_free) struct redemption redeemed = { 0 };
    result outcome = approvals_redeem(task_approvals(caller->task), subject, offer,
                                      &latest->compiled_tools->approvers, caller->now, &redeemed, &problem);
    decision->approver = redeemed.approver ? arena_text(&decision->arena, slice_of(redeemed.approver)) : NULL;
    compiled_policy_release(latest);
    if (outcome.code == ERR_MISSING)
        return approval_ask(decision, subject, REASON_APPROVAL_REQUIRED, message);
    if (redeemed.is_declined)
        return decision_refuse(decision, REASON_APPROVAL_DECLINED, "do not send it again unchanged", "%s",
                               problem.text);
    return failed(outcome) ? refuse_offer(decision, problem.text)
                           : approval_note_evidence(decision, &redeemed, offer);
}

static bool is_unapproved_write(const struct http_decision *http)
{
    const struct http_head *head = http->head;
    if (http->verdict.treatment.tier != TIER_EXTERNAL || http->tool || http->asks_approval ||
        !task_is_tainted(gate_task(http)))
        return false;
    bool is_read = slice_equal(head->method, S("GET")) || slice_equal(head->method, S("HEAD"));
    return !is_read || head->has_body || head->upgrade.len > 0 || http->overrides_method;
}

static result put_member(struct buf *out, const char *key, slice text)
{
    TRY(buf_format(out, "%c\"%s\":", out->len ? ',' : '{', key));
    return value_write_string(text, out);
}

static result put_override(struct http_decision *http, struct buf *out)
{
    CLEANUP(buf_free) struct buf methods = { 0 };
    struct method_overrides overrides = method_overrides_of(http->head);
    for (slice method; method_overrides_next(&overrides, &method);)
        TRY(buf_format(&methods, "%s%.*s", methods.len ? ", " : "", SLICE_ARGS(method)));
    return put_member(out, "method_override", buf_slice(&methods));
}

/* Bytes past ASCII are percent-encoded, since a target need not be UTF-8 and no two may be shown alike. */
static result put_url(struct http_decision *http, struct buf *out)
{
    const struct url *url = &http->head->url;
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(url_write_origin(url, &text));
    for (size_t i = 0; i < url->path.len + url->query.len; i++) {
        uint8_t byte = i < url->path.len ? url->path.ptr[i] : url->query.ptr[i - url->path.len];
        TRY(byte < 0x80 ? buf_put_byte(&text, byte) : buf_format(&text, "%%%02X", byte));
    }
    return put_member(out, "url", buf_slice(&text));
}

static result put_fields(const char *key, const struct http_head *head, struct buf *out)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    slice fields = S("");
    if (head)
        TRY(bound_fields_write(head, false, &arena, &fields));
    return fields.len > 0 ? buf_format(out, ",\"%s\":%.*s", key, SLICE_ARGS(fields)) : OK;
}

struct unapproved_write {
    struct digest body_sha256;
    slice body_start;
    const char *stream; /* its bytes are not known in advance, so the approval is for opening it */
    bool is_known;      /* the body has been hashed */
};

static result write_parameters(struct http_decision *http, const struct http_head *trailers, struct buf *out)
{
    const struct unapproved_write *write = http->unapproved;
    char hex[2 * sizeof write->body_sha256.bytes + 1];
    hex_write(digest_slice(&write->body_sha256), hex);
    TRY(put_member(out, "body_sha256", slice_of(hex)));
    TRY(put_fields("headers", http->head, out));
    TRY(put_member(out, "method", http->head->method));
    if (http->overrides_method)
        TRY(put_override(http, out));
    TRY(write->stream ? put_member(out, "stream", slice_of(write->stream))
                      : put_fields("trailers", trailers, out));
    TRY(put_url(http, out));
    return buf_put_byte(out, '}');
}

result approval_settle(struct http_decision *http, const struct http_head *trailers)
{
    INVARIANT(http->unapproved->is_known);
    CLEANUP(buf_free) struct buf parameters = { 0 };
    TRY(write_parameters(http, trailers, &parameters));
    const struct value *offer = NULL;
    slice offered = http_head_get(http->request->head, S("bailiff-approval"));
    if (offered.len > 0 && failed(value_parse(offered, &http->base.arena, &offer, NULL)))
        return refuse_offer(&http->base, "Bailiff-Approval is not JSON");
    struct subject subject = { task_id(gate_task(http)), S(REQUEST_TOOL_NAME), buf_slice(&parameters), true,
                               http->unapproved->body_start };
    TRY(approval_obtain(&http->base, &subject, offer, TAINT_CAUSE ", and this writes to an external host"));
    http->unapproved = NULL;
    return OK;
}

/* An approval covers the body by its hash. */
struct hashed_body {
    struct body_check base;
    struct hasher hasher;
    uint8_t start[APPROVAL_SHOWN_BYTES];
};

static result hash_piece(struct body_check *check, slice piece)
{
    struct hashed_body *body = CONTAINER_OF(check, struct hashed_body, base);
    uint64_t offset = check->size - piece.len;
    if (offset == 0)
        hasher_start(&body->hasher);
    hasher_feed(&body->hasher, piece);
    if (offset < sizeof body->start)
        memcpy(body->start + offset, piece.ptr, size_min(piece.len, sizeof body->start - offset));
    return OK;
}

static result note_body(struct body_check *check)
{
    struct hashed_body *body = CONTAINER_OF(check, struct hashed_body, base);
    struct http_decision *http = check->http;
    struct unapproved_write *write = http->unapproved;
    write->body_sha256 = check->size ? hasher_finish(&body->hasher) : hash_sha256(S(""));
    write->is_known = true;
    if (http->call && http->call->base.approver) /* the MCP call in the body has its own approval */
        http->unapproved = NULL;
    return arena_copy(&http->base.arena, slice_at(body->start, size_min(check->size, sizeof body->start)),
                      &write->body_start);
}

static const struct body_check_kind hashed_body = { sizeof(struct hashed_body), true, hash_piece, note_body };

result approval_guard(struct http_decision *http, const char *stream, const struct body_check_kind **check)
{
    *check = NULL;
    if (!is_unapproved_write(http))
        return OK;
    http->asks_approval = true;
    http->unapproved = ARENA_NEW(&http->base.arena, struct unapproved_write, 1);
    if (!http->unapproved)
        return FAIL(ERR_MEMORY);
    *check = !stream && http->head->has_body ? &hashed_body : NULL;
    *http->unapproved = (struct unapproved_write){ hash_sha256(S("")), S(""), stream, !*check };
    return OK;
}

result approval_review(struct http_decision *http)
{
    if (!is_unapproved_write(http))
        return OK;
    return decision_refuse(&http->base, REASON_APPROVAL_REQUIRED, "send it again, to get a call to sign",
                           "this write to an external host came to need approval while it was open");
}

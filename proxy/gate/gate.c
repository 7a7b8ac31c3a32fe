#include "proxy/gate/gate.h"

#include "base/encoding.h"
#include "proxy/gate/consent.h"
#include "proxy/gate/screen.h"
#include "rules/advice.h"

#include <stdio.h>

result gate_refuse(struct gate *gate, enum reason reason, const char *advice, const char *format, ...)
{
    struct problem message;
    va_list values;
    va_start(values, format);
    vsnprintf(message.text, sizeof message.text, format, values);
    va_end(values);
    const char *kept = arena_text(gate->arena, slice_of(message.text));
    gate->denial = (struct denial){
        .reason = reason,
        .message = kept ? kept : reason_name(reason),
        .advice = advice ? arena_text(gate->arena, slice_of(advice)) : NULL,
    };
    gate->passed = false;
    return FAIL(ERR_DENIED);
}

result gate_refuse_task(struct gate *gate, const struct task_refusal *refusal)
{
    result refused = gate_refuse(gate, refusal->reason, refusal->advice[0] ? refusal->advice : NULL, "%s",
                                 refusal->message);
    gate->denial.status = refusal->is_rate ? 429 : 0;
    return refused;
}

result gate_refuse_room(struct gate *gate, const char *shortage)
{
    result refused = gate_refuse(gate, REASON_LIMIT_EXCEEDED, NO_ROOM_ADVICE,
                                 "the proxy has no room for it (%s)", shortage);
    gate->denial.status = 429;
    return refused;
}

result gate_refuse_error(struct gate *gate, result failure)
{
    return gate->denial.reason != REASON_NONE ? failure : gate_refuse_room(gate, error_text(failure.code));
}

struct facts gate_facts(const struct gate *gate)
{
    const struct http_head *head = gate->head;
    struct facts facts = { .host = &head->url.host, .port = head->url.port };
    if (!gate_is_connect(gate)) {
        facts.method = head->method;
        facts.path = head->url.path;
    }
    return facts;
}

struct verdict gate_verdict(const struct gate *gate, const struct policy *policy, const struct facts *facts)
{
    return gate->tool ? verdict_within(policy, &gate->tool->reach, facts) : verdict_for(policy, facts);
}

void gate_word(struct gate *gate, const struct policy *policy, const struct facts *facts,
               const struct verdict *verdict, struct denial *out)
{
    struct host host = screen_host(gate, facts->host);
    struct facts shown = *facts;
    shown.host = &host;
    shown.method = screen_text(gate, facts->method);
    shown.path = screen_text(gate, facts->path);
    struct advice advice;
    advice_for(policy, gate->tool, &shown, verdict, &advice);
    const char *message = arena_text(gate->arena, slice_of(advice.refused));
    if (!host_equal(&host, facts->host) || !slice_equal(shown.path, facts->path))
        snprintf(advice.change, sizeof advice.change, "first take the secret out of the URL");
    *out = (struct denial){
        .reason = verdict->reason,
        .message = message ? message : reason_name(verdict->reason),
        .advice = advice.change[0] ? arena_text(gate->arena, slice_of(advice.change)) : NULL,
        .place = verdict->rule ? verdict->rule->place : (struct place){ 0 },
    };
    if (out->place.file) /* `policy` may be a newer one, which is not pinned */
        out->place.file = arena_text(gate->arena, slice_of(out->place.file));
}

static result apply(struct gate *gate, const struct policy *policy, const struct facts *facts,
                    const struct verdict *verdict)
{
    if (verdict->allowed)
        return OK;
    gate_word(gate, policy, facts, verdict, verdict->waived ? &gate->waived : &gate->denial);
    gate->passed &= verdict->waived;
    return verdict->waived ? OK : FAIL(ERR_DENIED);
}

/* Many frameworks take these fields for the method, so a request must pass as that method too. */
static result judge_overrides(struct gate *gate, const struct policy *policy)
{
    static const slice names[] = { S("x-http-method-override"), S("x-http-method"), S("x-method-override") };
    const struct http_head *head = gate->head;
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count; field++) {
        for (size_t i = 0; i < COUNT_OF(names); i++) {
            if (field->value.len == 0 || !slice_equal_folded(field->name, names[i]))
                continue;
            struct facts facts = gate_facts(gate);
            facts.method = field->value;
            struct verdict verdict = gate_verdict(gate, policy, &facts);
            TRY(apply(gate, policy, &facts, &verdict));
            gate->overrides_method = true;
        }
    }
    return OK;
}

static result judge_rules(struct gate *gate)
{
    const struct policy *policy = gate->charter->policy;
    struct facts facts = gate_facts(gate);
    gate->verdict = gate_verdict(gate, policy, &facts);
    TRY(apply(gate, policy, &facts, &gate->verdict));
    return gate_is_connect(gate) ? OK : judge_overrides(gate, policy);
}

static result note_dropped(struct gate *gate, slice name)
{
    if (http_list_has(gate->dropped, name))
        return OK;
    const char *list = arena_format(gate->arena, "%.*s%s%.*s", SLICE_ARGS(gate->dropped),
                                    gate->dropped.len ? "," : "", SLICE_ARGS(name));
    gate->dropped = slice_of(list);
    return list ? OK : FAIL(ERR_MEMORY);
}

static result drop_params(struct gate *gate)
{
    struct url *url = &gate->head->url;
    if (url->has_userinfo)
        TRY(note_dropped(gate, S("user-info")));
    if (url->query.len == 0 || screen_is_granted(gate))
        return OK;
    CLEANUP(buf_free) struct buf kept = { 0 }, name = { 0 };
    bool changed = false;
    for (slice rest = slice_skip(url->query, 1); rest.len > 0;) {
        slice pair = slice_split(&rest, '&');
        buf_truncate(&name, 0);
        TRY(percent_decode(slice_take(pair, slice_find_byte(pair, '=')), &name));
        if (treatment_drops_param(&gate->verdict.treatment, buf_slice(&name))) {
            TRY(note_dropped(gate, buf_slice(&name)));
            changed = true;
        } else {
            TRY(buf_put_byte(&kept, kept.len ? '&' : '?'));
            TRY(buf_put(&kept, pair));
        }
    }
    return changed ? arena_copy(&gate->head->arena, buf_slice(&kept), &url->query) : OK;
}

static result judge_credentials(struct gate *gate)
{
    const struct url *url = &gate->head->url;
    gate->brokering = (struct brokering){ gate->charter, gate->task, &url->host, url->port, url->secure };
    if (!gate->task || gate_is_connect(gate))
        return OK;
    gate->brokering.follows_redirect = gate->charter->credential_count > 0 && screen_is_granted(gate);
    struct problem problem;
    result outcome = broker_judge(&gate->brokering, gate->head, url->query, &problem);
    if (outcome.code != ERR_DENIED)
        return outcome;
    return gate_refuse(gate, REASON_FOREIGN_CREDENTIAL,
                       "send the task's placeholder (see bailiff env), or take the host out of credentials",
                       "%s", problem.text);
}

/* Host is written from what was judged. A port stays where the client wrote one, since signatures cover it.
 */
static result settle_authority(struct http_head *head)
{
    size_t colon = head->authority.len;
    while (colon > 0 && ascii_is_digit(head->authority.ptr[colon - 1]))
        colon--;
    bool has_port = head->url.port != (head->url.secure ? 443 : 80) ||
                    (colon > 0 && head->authority.ptr[colon - 1] == ':');
    CLEANUP(buf_free) struct buf authority = { 0 };
    TRY(authority_write(&head->url.host, has_port ? head->url.port : 0, &authority));
    return arena_copy(&head->arena, buf_slice(&authority), &head->authority);
}

/* Nothing of it leaves the process but a tool's arguments, which are scanned with the call. */
static result judge_internal(struct gate *gate)
{
    const struct url *url = &gate->head->url;
    if (!gate->task || gate->tool || url->port != 80)
        return gate_refuse(gate, REASON_HOST_NOT_ALLOWED, NULL,
                           "%s is never forwarded; the proxy's own API is at http://%s/", INTERNAL_HOST,
                           INTERNAL_HOST);
    gate->ruling.is_internal = true;
    return OK;
}

static result judge(struct gate *gate)
{
    struct http_head *head = gate->head;
    /* Some servers route by these in place of the path that the rules have judged. */
    http_head_remove(head, S("x-original-url"));
    http_head_remove(head, S("x-rewrite-url"));
    if (slice_equal(host_name(&head->url.host), S(INTERNAL_HOST)))
        return judge_internal(gate);
    consent_take_fields(gate);
    if (failed(judge_rules(gate))) {
        screen_note(gate);
        return FAIL(ERR_DENIED);
    }
    if (gate_is_connect(gate) && !gate->verdict.treatment.opaque)
        return OK; /* the rest is judged inside the tunnel, where clients show the reason */
    TRY(screen_head(gate));
    if (gate->redacted)
        TRY(judge_rules(gate));
    TRY(drop_params(gate));
    TRY(judge_credentials(gate));
    return settle_authority(head);
}

result gate_judge(struct gate *gate)
{
    result outcome = judge(gate);
    gate->passed = !failed(outcome);
    return gate->passed ? OK : gate_refuse_error(gate, outcome);
}

result gate_guard(struct gate *gate, const struct facts *facts)
{
    for (size_t i = 0; gate->is_own && i < facts->address_count; i++) {
        struct endpoint endpoint = { address_unwrap(&facts->addresses[i]), facts->port };
        if (!gate->is_own(gate, &endpoint))
            continue;
        char text[ADDRESS_TEXT_SIZE];
        gate->address = facts->addresses[i];
        return gate_refuse(gate, REASON_PRIVATE_ADDRESS, NULL,
                           "%s is Bailiff's own listener, which no rule opens",
                           endpoint_format(&endpoint, text));
    }
    const struct policy *policy = gate_latest(gate)->policy; /* a slow body may have outlasted a reload */
    struct verdict verdict = gate_verdict(gate, policy, facts);
    if (verdict_passes(&verdict))
        return OK;
    gate->address = verdict.address;
    return apply(gate, policy, facts, &verdict);
}

result gate_judge_addresses(struct gate *gate, const struct address *addresses, size_t count)
{
    struct facts facts = gate_facts(gate);
    facts.addresses = addresses;
    facts.address_count = count;
    return gate_guard(gate, &facts);
}

result gate_judge_again(struct gate *gate, const struct charter *charter)
{
    if (gate->ruling.is_internal)
        return OK;
    struct facts facts = gate_facts(gate);
    facts.addresses = &gate->address;
    facts.address_count = gate->address.family ? 1 : 0;
    struct verdict verdict = verdict_for(charter->policy, &facts);
    if (gate->tool) {
        const struct policy_tool *tool = policy_find_tool(charter->policy, slice_of(gate->tool->name));
        if (!tool || !tool->enabled)
            return gate_refuse(gate, REASON_TOOL_NOT_ALLOWED, NULL, "the tool was taken out of the policy");
        verdict = verdict_within(charter->policy, &tool->reach, &facts);
    }
    if (!verdict_passes(&verdict)) {
        gate_word(gate, charter->policy, &facts, &verdict, &gate->denial);
        gate->passed = false;
        return FAIL(ERR_DENIED);
    }
    if (gate->overrides_method)
        TRY(judge_overrides(gate, charter->policy));
    if (gate_is_connect(gate) && !verdict.treatment.opaque)
        return gate_refuse(gate, REASON_HOST_NOT_ALLOWED, "connect again",
                           "the policy now inspects this host, so its opaque tunnel was cut");
    if (verdict.treatment.mcp && !gate->is_mcp && !gate->tool && !gate_is_connect(gate))
        return gate_refuse(gate, REASON_HOST_NOT_ALLOWED, "send it again",
                           "the policy now checks MCP on this host, so the request was cut");
    charter_release(gate->newer);
    gate->newer = charter_hold(charter);
    gate->verdict.treatment.redact &= verdict.treatment.redact;
    gate->verdict.treatment.untrusted |= verdict.treatment.untrusted;
    if (verdict.treatment.tier > gate->verdict.treatment.tier)
        gate->verdict.treatment.tier = verdict.treatment.tier;
    return OK;
}

#include "proxy/decision/gate.h"

#include "base/encoding.h"
#include "proxy/credentials/google_client.h"
#include "proxy/decision/aws/aws_request.h"
#include "proxy/decision/head_scan.h"
#include "proxy/decision/services/service.h"
#include "proxy/decision/token_scope.h"
#include "proxy/decision/tools/mcp.h"
#include "proxy/wire/override_fields.h"

struct facts gate_facts(const struct http_decision *http)
{
    const struct http_head *head = http->head;
    struct facts facts = { .host = &head->url.host, .port = head->url.port };
    if (!gate_is_connect(http)) {
        facts.method = head->method;
        facts.path = head->url.path;
        facts.payload = request_payload(head);
    }
    return facts;
}

struct verdict gate_verdict(const struct http_decision *http, const struct policy *policy,
                            const struct facts *facts)
{
    return http->tool ? verdict_within(policy, &http->tool->reach, facts) : verdict_for(policy, facts);
}

struct host gate_masked_host(struct http_decision *http, const struct host *host)
{
    bool is_requests = http->head && host_equal(host, &http->head->url.host);
    return decision_masked_host(&http->base, is_requests ? http->head->url.host_text : S(""), host);
}

struct denial gate_explain(struct http_decision *http, const struct policy *policy, const struct facts *facts,
                           const struct verdict *verdict)
{
    struct host host = gate_masked_host(http, facts->host);
    return decision_explain(&http->base, policy, http->tool, facts, &host, verdict);
}

static result apply(struct http_decision *http, const struct policy *policy, const struct facts *facts,
                    const struct verdict *verdict)
{
    if (verdict->allowed)
        return OK;
    *(verdict->waived ? &http->base.waived : &http->base.denial) = gate_explain(http, policy, facts, verdict);
    return verdict->waived ? OK : FAIL(ERR_DENIED);
}

static void tighten(struct http_decision *http, const struct treatment *other)
{
    struct treatment *treatment = &http->verdict.treatment;
    treatment->redact &= other->redact;
    treatment->untrusted |= other->untrusted;
    if (other->tier > treatment->tier)
        treatment->tier = other->tier;
}

/* Many frameworks take a field or a parameter for the method, so a request must pass as that method too, and
 * gets the stricter of the two rules' settings. */
static result judge_overrides(struct http_decision *http, const struct policy *policy)
{
    struct method_overrides overrides = method_overrides_of(http->head);
    for (slice method; method_overrides_next(&overrides, &method);) {
        if (!http_is_token(method)) /* some would take the first of a list */
            return decision_refuse(&http->base, REASON_BAD_REQUEST, NULL,
                                   "a method override must name one method");
        struct facts facts = gate_facts(http);
        facts.method = method;
        facts.payload = PAYLOAD_NONE; /* the method that carries it has been judged with it */
        struct verdict verdict = gate_verdict(http, policy, &facts);
        TRY(apply(http, policy, &facts, &verdict));
        tighten(http, &verdict.treatment);
        if (http->verdict.treatment.service == SERVICE_NONE)
            http->verdict.treatment.service = verdict.treatment.service;
        http->overrides_method = true;
    }
    return OK;
}

static result judge_rules(struct http_decision *http)
{
    const struct policy *policy = http->compiled->policy;
    struct facts facts = gate_facts(http);
    http->verdict = gate_verdict(http, policy, &facts);
    TRY(apply(http, policy, &facts, &http->verdict));
    return gate_is_connect(http) ? OK : judge_overrides(http, policy);
}

result gate_note_dropped(struct http_decision *http, slice name)
{
    if (http_list_has(http->dropped, name))
        return OK;
    const char *list = arena_format(&http->base.arena, "%.*s%s%.*s", SLICE_ARGS(http->dropped),
                                    http->dropped.len ? "," : "", SLICE_ARGS(name));
    http->dropped = slice_of(list);
    return list ? OK : FAIL(ERR_MEMORY);
}

static bool is_swapped(const struct http_decision *http, slice written)
{
    CLEANUP(buf_wipe) struct buf value = { 0 };
    return !failed(percent_decode(written, &value)) &&
           broker_swaps_value(&http->broker, http->head, buf_slice(&value));
}

static result drop_params(struct http_decision *http)
{
    struct url *url = &http->head->url;
    if (url->has_userinfo)
        TRY(gate_note_dropped(http, S("user-info")));
    if (url->query.len == 0)
        return OK;
    CLEANUP(buf_free) struct buf kept = { 0 }, name = { 0 };
    bool changed = false;
    for (slice rest = slice_skip(url->query, 1); rest.len > 0;) {
        slice pair = slice_split(&rest, '&'), value = pair;
        buf_truncate(&name, 0);
        TRY(percent_decode(slice_split(&value, '='), &name));
        if (treatment_drops_param(&http->verdict.treatment, buf_slice(&name)) &&
            !token_keeps_parameter(http, value) && !is_swapped(http, value)) {
            TRY(gate_note_dropped(http, buf_slice(&name)));
            changed = true;
        } else {
            TRY(buf_put_byte(&kept, kept.len ? '&' : '?'));
            TRY(buf_put(&kept, pair));
        }
    }
    return changed ? arena_copy(&http->head->arena, buf_slice(&kept), &url->query) : OK;
}

static result judge_credentials(struct http_decision *http)
{
    const struct url *url = &http->head->url;
    if (!gate_task(http) || gate_is_connect(http))
        return OK;
    TRY(aws_request_judge(http));
    struct problem problem;
    result outcome = broker_judge(&http->broker, http->head, url->query, &problem);
    if (outcome.code != ERR_DENIED)
        return outcome;
    return decision_refuse(
        &http->base, REASON_FOREIGN_CREDENTIAL,
        "send the task's placeholder (see bailiff env), or list the other one under credentials", "%s",
        problem.text);
}

/* Host is rewritten from the URL that was checked. An explicit port is kept, since signatures cover it.
 */
static result write_authority(struct http_head *head, struct arena *arena)
{
    size_t colon = head->authority.len;
    while (colon > 0 && ascii_is_digit(head->authority.ptr[colon - 1]))
        colon--;
    bool has_port = head->url.port != (head->url.secure ? 443 : 80) ||
                    (colon > 0 && head->authority.ptr[colon - 1] == ':');
    CLEANUP(buf_free) struct buf authority = { 0 };
    TRY(authority_write(&head->url.host, has_port ? head->url.port : 0, &authority));
    return arena_copy(arena, buf_slice(&authority), &head->authority);
}

static result refuse_with(struct http_decision *http, int status, const char *advice, const char *message)
{
    result refused = decision_refuse(&http->base, REASON_BAD_REQUEST, advice, "%s", message);
    http->base.denial.status = status;
    return refused;
}

/* Nothing of the head reaches such a server, so only the body is scanned. */
static result judge_server(struct http_decision *http, slice name)
{
    const struct http_head *head = http->head;
    http->server = policy_find_server(http->compiled->policy, name);
    if (!http->server)
        return refuse_with(http, 404, "add it to mcp_servers", "the task has no MCP server of that name");
    /* A dry run has no task, and need not say that its POST has a body. */
    bool has_message = head->has_body || (!gate_task(http) && slice_equal(head->method, S("POST")));
    if (!slice_equal(head->method, has_message ? S("POST") : S("GET")) || head->upgrade.len > 0)
        return refuse_with(http, 405, NULL,
                           "an MCP server takes a POST of one message, or a GET that listens");
    http->verdict.treatment.untrusted = http->server->is_untrusted && !http->request->client->is_reviewer;
    return OK;
}

/* An API request needs no scan: only a tool's arguments leave the process, and they are scanned with the
 * call. */
static result judge_internal(struct http_decision *http)
{
    const struct url *url = &http->head->url;
    if (http->tool || url->port != 80)
        return decision_refuse(&http->base, REASON_HOST_NOT_ALLOWED, NULL,
                               "%s is never forwarded; the proxy's own API is at http://%s/", INTERNAL_HOST,
                               INTERNAL_HOST);
    if (!gate_is_connect(http) && slice_starts(url->path, S(SERVERS_PATH)))
        return judge_server(http, slice_skip(url->path, strlen(SERVERS_PATH)));
    http->is_internal = true;
    return OK;
}

/* A tunnel to that host is opened even if no rule allows it, since each request inside is judged. */
static bool is_for_google_token(const struct http_decision *http)
{
    const struct url *url = &http->head->url;
    if (!gate_task(http) || http->tool)
        return false;
    return gate_is_connect(http) ? google_is_token_host(http->compiled, url)
                                 : google_is_token_request(http->compiled, url);
}

static result judge_head(struct http_decision *http)
{
    struct http_head *head = http->head;
    fields_drop(head, field_overrides_path);
    if (slice_equal(host_name(&head->url.host), S(INTERNAL_HOST)))
        return judge_internal(http);
    if (is_for_google_token(http)) {
        http->is_internal = !gate_is_connect(http);
        return OK;
    }
    TRY(google_see_request(http->compiled, head));
    if (!http->tool) /* no task may send Bailiff-* fields to an origin */
        fields_drop(head, field_is_ours);
    if (failed(judge_rules(http))) {
        head_scan_note_findings(http);
        return FAIL(ERR_DENIED);
    }
    if (gate_is_connect(http) && !http->verdict.treatment.opaque)
        return OK; /* the rest is judged inside the tunnel, where clients show the reason */
    TRY(head_scan_request(http));
    TRY(service_see_request(http));
    if (http->base.redacted || http->diverted_from.len > 0)
        TRY(judge_rules(http));
    http->broker = (struct broker_state){ http->compiled, gate_task(http),  &head->url.host,
                                          head->url.port, head->url.secure, http->base.caller->now };
    TRY(drop_params(http));
    TRY(judge_credentials(http));
    return write_authority(head, &http->base.arena);
}

static result judge_task(struct http_decision *http)
{
    const char *token_fault = http->request->client->token_fault;
    if (!http->compiled && token_fault)
        return decision_refuse(
            &http->base, REASON_AUTH_FAILED,
            "use the pod's current token as the proxy password, and check the task's identity", "%s",
            token_fault);
    if (!http->compiled && http->head->proxy_authorization.len > 0)
        return decision_refuse(&http->base, REASON_AUTH_FAILED,
                               "put the task's id and password in the proxy's URL",
                               "the proxy credentials are not those of any task");
    if (!http->compiled)
        return decision_refuse(
            &http->base, REASON_AUTH_FAILED,
            "put the task's id and password in the proxy's URL, or check its identity.sources, "
            "or its identity.spiffe_id and --client-ca",
            "the client matches no task");
    return gate_task(http) ? decision_check_task(&http->base, http->base.caller->now) : OK;
}

static result decide(const struct caller *caller, const struct http_request *request,
                     struct http_decision *http)
{
    TRY(gate_read_request(caller, request, http));
    TRY(judge_task(http));
    TRY(judge_head(http));
    return gate_check_method(http);
}

result gate_decide(const struct caller *caller, const struct http_request *request, struct http_decision *out)
{
    result outcome = decide(caller, request, out);
    out->head_passed = !failed(outcome);
    return out->head_passed ? OK : decision_refuse_error(&out->base, outcome);
}

void http_decision_free(struct http_decision *http)
{
    broker_release_tokens(&http->broker);
    aws_request_wipe(http->broker.aws);
    http_head_free(http->head);
    buf_free(&http->passed_tokens);
    buf_wipe(&http->token_form);
    arena_free(&http->base.arena);
}

result gate_check_content(struct http_decision *http)
{
    if (http->head->has_content || !http->head->has_body)
        return OK;
    http->head->has_content = true;
    if (http->is_internal || !method_is_read(http->head->method))
        return OK;
    const struct policy *policy = gate_latest(http)->policy;
    struct facts facts = gate_facts(http);
    struct verdict verdict = gate_verdict(http, policy, &facts);
    tighten(http, &verdict.treatment);
    return apply(http, policy, &facts, &verdict);
}

result gate_check_addresses(struct http_decision *http, struct facts facts, const struct address *addresses,
                            size_t count)
{
    facts.addresses = addresses;
    facts.address_count = count;
    for (size_t i = 0; http->request->is_own && i < count; i++) {
        struct endpoint endpoint = { address_unwrap(&addresses[i]), facts.port };
        if (!http->request->is_own(http->request, &endpoint))
            continue;
        char text[ADDRESS_TEXT_SIZE];
        http->address = addresses[i];
        return decision_refuse(&http->base, REASON_PRIVATE_ADDRESS, NULL,
                               "%s is Bailiff's own listener, which no rule opens",
                               endpoint_format(&endpoint, text));
    }
    const struct policy *policy = gate_latest(http)->policy; /* a slow body may have outlasted a reload */
    struct verdict verdict = gate_verdict(http, policy, &facts);
    if (verdict_passes(&verdict))
        return OK;
    http->address = verdict.address;
    return apply(http, policy, &facts, &verdict);
}

/* Some rule settings cannot be applied to a request that is under way, which is then cut. */
static result judge_new_terms(struct http_decision *http, const struct compiled_policy *compiled,
                              const struct treatment *treatment)
{
    if (gate_is_connect(http) && !treatment->opaque)
        return decision_refuse(&http->base, REASON_HOST_NOT_ALLOWED, "connect again",
                               "the policy now inspects this host, so its opaque tunnel was cut");
    if (!http->is_mcp && mcp_applies(http, compiled->policy))
        return decision_refuse(&http->base, REASON_HOST_NOT_ALLOWED, "send it again",
                               "the policy now checks MCP on this host, so the request was cut");
    if (treatment->service != SERVICE_NONE && http->service == SERVICE_NONE && !gate_is_connect(http))
        return decision_refuse(&http->base, REASON_HOST_NOT_ALLOWED, "send it again",
                               "the policy now names this host's service, so the request was cut");
    const char *withdrawn = broker_withdrawn(&http->broker, http->head, compiled);
    if (withdrawn)
        return decision_refuse(&http->base, REASON_HOST_NOT_ALLOWED, "send it again",
                               "the policy no longer lets %s go there, so the request was cut", withdrawn);
    return OK;
}

result gate_check_reload(struct http_decision *http, const struct compiled_policy *compiled)
{
    if (http->is_internal || http->server) /* a server that has left the policy is stopped */
        return OK;
    const struct policy *policy = compiled->policy;
    const struct policy_tool *tool = http->tool ? policy_find_tool(policy, slice_of(http->tool->name)) : NULL;
    if (http->tool && (!tool || !tool->enabled))
        return decision_refuse(&http->base, REASON_TOOL_NOT_ALLOWED, NULL,
                               "the tool was taken out of the policy");
    struct facts facts = gate_facts(http);
    facts.addresses = &http->address;
    facts.address_count = http->address.family ? 1 : 0;
    struct verdict verdict =
        tool ? verdict_within(policy, &tool->reach, &facts) : verdict_for(policy, &facts);
    if (!verdict_passes(&verdict))
        return apply(http, policy, &facts, &verdict);
    if (http->overrides_method)
        TRY(judge_overrides(http, policy));
    TRY(judge_new_terms(http, compiled, &verdict.treatment));
    tighten(http, &verdict.treatment);
    return OK;
}

#include "proxy/decision/permit.h"

#include "proxy/credentials/given.h"
#include "proxy/decision/head_scan.h"
#include "proxy/decision/token_scope.h"

struct permit {
    struct route route;
    struct http_decision *http;
    struct facts facts;
    const struct url *redirect;
    const struct url *url; /* these two are of an operator's request */
    const struct policy *policy;
};

result permit_new(struct http_decision *http, const struct permit **out)
{
    INVARIANT(http->head_passed && http->base.denial.reason == REASON_NONE && gate_task(http));
    INVARIANT(!http->unapproved);
    const struct http_head *head = http->head;
    struct permit *permit = ARENA_NEW(&http->base.arena, struct permit, 1);
    if (!permit)
        return decision_refuse_error(&http->base, FAIL(ERR_MEMORY));
    token_note_sent(http);
    permit->http = http;
    permit->facts = gate_facts(http);
    permit->route = (struct route){
        .task = gate_task(http),
        .host = &head->url.host,
        .port = head->url.port,
        .secure = head->url.secure && !gate_is_connect(http),
        .raw = gate_is_connect(http),
        .is_multiplexed = head->version == HTTP_2,
        .is_plain_http1 =
            !head->url.secure && !gate_is_connect(http) && head->version != HTTP_2 && head->upgrade.len == 0,
        .hops = http->request->client->hops,
        .client = http->request->client->connection,
        .internal = http->is_internal || http->server ? http : NULL,
    };
    if (head->upgrade.len > 0 || !permit->route.secure)
        permit->route.speaks = head->version == HTTP_2 ? SPEAKS_HTTP2 : SPEAKS_HTTP1;
    *out = permit;
    return OK;
}

result permit_for_operator(struct arena *arena, const struct url *url, struct issuer_terms terms,
                           const struct permit **out)
{
    struct permit *permit = ARENA_NEW(arena, struct permit, 1);
    if (!permit)
        return FAIL(ERR_MEMORY);
    *permit = (struct permit){ { .host = &url->host,
                                 .port = url->port,
                                 .secure = url->secure,
                                 .is_plain_http1 = !url->secure,
                                 .speaks = SPEAKS_HTTP1,
                                 .identity = terms.identity },
                               .url = url,
                               .policy = terms.policy };
    *out = permit;
    return OK;
}

result permit_for_http1(const struct permit *permit, const struct permit **out)
{
    struct permit *copy = ARENA_NEW(&permit->http->base.arena, struct permit, 1);
    if (!copy)
        return FAIL(ERR_MEMORY);
    *copy = *permit;
    copy->route.speaks = SPEAKS_HTTP1;
    *out = copy;
    return OK;
}

const struct route *permit_route(const struct permit *permit)
{
    return &permit->route;
}

/* Rewords the denial of a redirect's target as a denial of the redirect. */
static result refuse_redirect(struct http_decision *http)
{
    struct denial target = http->base.denial;
    result refused = decision_refuse(&http->base, REASON_REDIRECT_NOT_ALLOWED, target.advice,
                                     "%s redirected to %.*s, and %s", http->head->url.host.name,
                                     SLICE_ARGS(http->redirect_host), target.message);
    http->base.denial.place = target.place;
    return refused;
}

result permit_check(const struct permit *permit, const struct address *addresses, size_t count)
{
    if (!permit->route.task)
        return !permit->policy || baseline_admits_issuer(permit->policy, permit->url, addresses, count)
                   ? OK
                   : FAIL(ERR_DENIED);
    if (failed(gate_check_addresses(permit->http, permit->facts, addresses, count)))
        return permit->redirect ? refuse_redirect(permit->http) : FAIL(ERR_DENIED);
    if (permit->redirect)
        given_note_redirect(permit->route.task, permit->redirect, permit->http->base.caller->now);
    return OK;
}

bool permit_covers(const struct permit *permit, const struct address *address)
{
    struct facts facts = permit->facts;
    facts.addresses = address;
    facts.address_count = address->family ? 1 : 0;
    struct verdict verdict = gate_verdict(permit->http, gate_latest(permit->http)->policy, &facts);
    return verdict_passes(&verdict);
}

static result read_location(struct http_decision *http, const struct http_head *response,
                            const struct url **out, struct problem *problem)
{
    size_t count = 0;
    for (size_t i = 0; i < response->field_count; i++)
        count += slice_equal_folded(response->fields[i].name, S("location"));
    if (count > 1)
        return problem_set(problem, ERR_INVALID, "there are several");
    CLEANUP(buf_free) struct buf absolute = { 0 };
    slice kept;
    struct url *url = ARENA_NEW(&http->base.arena, struct url, 1);
    if (!url)
        return FAIL(ERR_MEMORY);
    TRY(url_resolve(&http->head->url, http_head_get(response, S("location")), &absolute, problem));
    TRY(arena_copy(&http->base.arena, buf_slice(&absolute), &kept));
    *out = url;
    return url_parse(kept, url, problem);
}

static slice next_method(slice method, int status) /* RFC 9110, 15.4 */
{
    bool turns_to_get =
        status == 303 ? !slice_equal(method, S("HEAD")) : status <= 302 && slice_equal(method, S("POST"));
    return turns_to_get ? S("GET") : method;
}

static result judge_redirect(struct http_decision *http, const struct permit *permit)
{
    const struct policy *policy = gate_latest(http)->policy;
    struct host shown = gate_masked_host(http, permit->facts.host);
    TRY(arena_copy(&http->base.arena, host_name(&shown), &http->redirect_host));
    if (policy->denies_redirects) {
        result refused = decision_refuse(
            &http->base, REASON_REDIRECT_NOT_ALLOWED, "set egress.redirects: revalidate",
            "%s redirected to %s, and the policy allows no redirect", http->head->url.host.name, shown.name);
        http->base.denial.place = policy->redirects_place;
        return refused;
    }
    struct verdict verdict = gate_verdict(http, policy, &permit->facts);
    if (!host_equal(&shown, permit->facts.host) || slice_equal(host_name(&shown), S(INTERNAL_HOST)) ||
        head_scan_label_encoding(permit->redirect, &verdict))
        return decision_refuse(&http->base, REASON_REDIRECT_NOT_ALLOWED, NULL,
                               "%s redirected to %s, which is never looked up", http->head->url.host.name,
                               shown.name);
    if (verdict_passes(&verdict))
        return OK;
    http->base.denial = gate_explain(http, policy, &permit->facts, &verdict);
    return refuse_redirect(http);
}

result permit_for_redirect(struct http_decision *http, const struct http_head *response,
                           const struct permit **out)
{
    *out = NULL;
    if (!http_head_find(response, S("location")))
        return OK;
    bool is_redirect = response->status / 100 == 3 && response->status != 304;
    const struct url *url = NULL;
    struct problem problem;
    result outcome = read_location(http, response, &url, &problem);
    if (!is_redirect) {
        if (!failed(outcome))
            given_note_redirect(gate_task(http), url, http->base.caller->now);
        return OK;
    }
    if (outcome.code == ERR_INVALID)
        return decision_refuse(&http->base, REASON_REDIRECT_NOT_ALLOWED, NULL,
                               "%s sent a Location that cannot be judged: %s", http->head->url.host.name,
                               problem.text);
    TRY(outcome);
    struct permit *permit = ARENA_NEW(&http->base.arena, struct permit, 1);
    if (!permit)
        return FAIL(ERR_MEMORY);
    *permit = (struct permit){
        .route = { gate_task(http), &url->host, url->port, .resolve_only = true },
        .http = http,
        .facts = { &url->host, url->port, next_method(http->head->method, response->status), url->path },
        .redirect = url,
    };
    if (slice_equal(permit->facts.method, http->head->method) && response->status != 303)
        permit->facts.payload = gate_facts(http).payload;
    TRY(judge_redirect(http, permit));
    *out = permit;
    return OK;
}

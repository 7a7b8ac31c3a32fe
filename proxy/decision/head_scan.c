#include "proxy/decision/head_scan.h"
#include "dlp/host_label.h"

#include "proxy/decision/token_scope.h"

/* One part of a head, as it is scanned. */
struct part {
    struct http_decision *http;
    const char *location;
    slice text;
    const struct http_field *field; /* or NULL */
};

static bool is_no_leak(const struct finding *finding, slice secret, void *context)
{
    const struct part *part = context;
    return part->field ? token_passes_in_field(part->http, finding, secret, part->field->name)
                       : token_passes_in_target(part->http, finding, secret, part->text);
}

static void see_ignored(const struct finding *finding, void *context)
{
    const struct part *part = context;
    decision_add_ignored(&part->http->base, finding, part->location);
}

static result refuse_part(const struct part *part, bool has_exemptions, result failure,
                          const struct finding *finding, const char *cause)
{
    struct http_decision *http = part->http;
    result refused = decision_refuse_scan(&http->base, failure, finding, cause, part->location);
    const char *advice = has_exemptions && part->field && failure.code == ERR_SECRET
                             ? token_advice(http, finding, part->field->name)
                             : NULL;
    if (advice)
        http->base.denial.advice = advice;
    return refused;
}

/* `writable` is the part's text if it may be masked in place; NULL if masking would change the destination.
 */
static result scan_head_part(struct http_decision *http, struct part *part, bool has_exemptions,
                             uint8_t *writable)
{
    const struct exemption *exempt =
        &(struct exemption){ has_exemptions ? is_no_leak : NULL, part, see_ignored };
    const struct patterns *patterns = decision_patterns(&http->base);
    struct finding finding;
    struct problem cause;
    result outcome =
        scanner_check(http->base.caller->scanner, patterns, part->text, exempt, &finding, &cause);
    if (!failed(outcome))
        return OK;
    bool is_canary = outcome.code == ERR_SECRET && finding.kind == FINDING_CANARY;
    if (http->base.denial.reason != REASON_NONE && !is_canary) { /* the first refusal stands */
        if (outcome.code == ERR_SECRET)
            decision_add_finding(&http->base, &finding, part->location);
        return FAIL(ERR_DENIED);
    }
    if (outcome.code != ERR_SECRET || !writable || is_canary ||
        !(http->verdict.treatment.redact || finding.action == DLP_REDACT))
        return refuse_part(part, has_exemptions, outcome, &finding, cause.text);
    decision_add_finding(&http->base, &finding, part->location);
    scanner_mask(http->base.caller->scanner, patterns, writable, part->text.len, exempt);
    http->base.redacted = true;
    return OK;
}

static slice userinfo(const struct http_head *head)
{
    if (!head->url.has_userinfo)
        return S("");
    slice rest = slice_skip(head->target, slice_find(head->target, S("//")) + 2);
    return slice_take(rest, (size_t)(head->url.host_text.ptr - rest.ptr));
}

static result put_field(struct buf *out, const struct http_field *field)
{
    TRY(buf_put(out, field->name));
    TRY(buf_put(out, S(": ")));
    return buf_put(out, field->value);
}

static result scan_head_fields(struct http_decision *http, struct http_head *head, const char *location)
{
    result outcome = OK;
    CLEANUP(buf_wipe) struct buf text = { 0 };
    for (size_t i = 0; i < head->field_count; i++) {
        struct http_field *field = &head->fields[i];
        buf_truncate(&text, 0);
        TRY(put_field(&text, field));
        struct part part = { http, location, buf_slice(&text), field };
        if (failed(scan_head_part(http, &part, head == http->head, text.ptr)))
            outcome = FAIL(ERR_DENIED);
        if (!http->base.redacted)
            continue;
        TRY(arena_copy(&head->arena, slice_skip(part.text, field->name.len + 2), &field->value));
        TRY(arena_copy(&head->arena, slice_take(part.text, field->name.len), &field->name));
    }
    return outcome;
}

static result scan_head_target(struct http_decision *http)
{
    struct url *url = &http->head->url;
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(buf_put(&text, url->path));
    TRY(buf_put(&text, url->query));
    struct part part = { http, "target", buf_slice(&text) };
    TRY(scan_head_part(http, &part, true, text.ptr));
    if (!http->base.redacted)
        return OK;
    if (url->query.len > 0)
        text.ptr[url->path.len] = '?';
    text.ptr[0] = '/';
    TRY(arena_copy(&http->head->arena, slice_skip(part.text, url->path.len), &url->query));
    return arena_copy(&http->head->arena, slice_take(part.text, url->path.len), &url->path);
}

/* A webhook's secret, known by the host before it, goes to its own provider. It leaks only without TLS. */
static result scan_webhook(struct http_decision *http)
{
    const struct url *url = &http->head->url;
    if (url->secure || http->base.denial.reason != REASON_NONE)
        return OK;
    struct part part = { http, "target",
                         slice_of(arena_format(&http->base.arena, "%s%.*s", url->host.name,
                                               SLICE_ARGS(url->path))) };
    return part.text.len > 0 ? scan_head_part(http, &part, true, NULL)
                             : decision_refuse_error(&http->base, FAIL(ERR_MEMORY));
}

/* Continues after a refusal, so that a secret in one part cannot hide a canary in a later one. */
static result scan_head_parts(struct http_decision *http, slice hosts)
{
    struct http_head *head = http->head;
    bool is_refused = failed(scan_head_part(http, &(struct part){ http, "host", hosts }, false, NULL));
    is_refused |= failed(scan_head_part(http, &(struct part){ http, "method", head->method }, false, NULL));
    is_refused |= failed(scan_head_part(http, &(struct part){ http, "target", userinfo(head) }, false, NULL));
    if (!gate_is_connect(http)) { /* a CONNECT's fields are not forwarded */
        is_refused |= failed(scan_head_target(http));
        is_refused |= failed(scan_webhook(http));
        is_refused |= failed(scan_head_fields(http, head, "header"));
    }
    return is_refused ? FAIL(ERR_DENIED) : OK;
}

static void note_match(const struct finding *finding, void *context)
{
    (void)finding;
    ((struct http_decision *)context)->is_clean = false;
}

const char *head_scan_label_encoding(const struct url *url, const struct verdict *verdict)
{
    const struct rule *rule = verdict->rule;
    if (!verdict->allowed || !rule || !rule->wildcard)
        return NULL;
    slice name = host_name(&url->host);
    slice written = slice_take(url->host_text, name.len); /* base64 needs its letter case */
    return host_labels_encoding(
        slice_take(slice_equal_folded(written, name) ? written : name, name.len - rule->host.len));
}

static result judge_labels(struct http_decision *http)
{
    const char *encoding = head_scan_label_encoding(&http->head->url, &http->verdict);
    if (!encoding)
        return OK;
    struct finding finding = { .pattern = "encoded-host-label", .layers = { encoding }, .layer_count = 1 };
    decision_add_finding(&http->base, &finding, "host");
    return decision_refuse(&http->base, REASON_SECRET_FOUND,
                           "if that is the host's real name, give it a rule of its own",
                           "the host's name holds text in %s, which a lookup would send out", encoding);
}

/* Nearly every head is clean, so it is first scanned in one piece, with quotes to end any encoded run. */
result head_scan_request(struct http_decision *http)
{
    const struct http_head *head = http->head;
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(buf_reserve(&text, head->bytes + 4 * (head->field_count + head->url.host.len) + 64));
    TRY(put_host_spellings(&text, head->url.host_text, &head->url.host));
    size_t hosts_len = text.len;
    const slice pieces[] = {
        head->method,   S("\""),        userinfo(head), S("\""), host_name(&head->url.host),
        head->url.path, head->url.query
    };
    for (size_t i = 0; i < COUNT_OF(pieces); i++)
        TRY(buf_put(&text, pieces[i]));
    for (size_t i = 0; i < head->field_count; i++) {
        TRY(buf_put(&text, S("\"\n")));
        TRY(put_field(&text, &head->fields[i]));
    }
    struct finding finding;
    struct exemption exemption = { .context = http, .see_ignored = note_match };
    http->is_clean = true;
    if (failed(scanner_check(http->base.caller->scanner, decision_patterns(&http->base), buf_slice(&text),
                             &exemption, &finding, NULL)))
        http->is_clean = false;
    if (!http->is_clean)
        TRY(scan_head_parts(http, slice_take(buf_slice(&text), hosts_len)));
    return judge_labels(http);
}

result head_scan_trailers(struct http_decision *http, struct http_head *trailers)
{
    result outcome = scan_head_fields(http, trailers, "trailer");
    return failed(outcome) ? decision_refuse_error(&http->base, outcome) : OK;
}

void head_scan_note_findings(struct http_decision *http)
{
    struct denial denial = http->base.denial;
    http->verdict.treatment.redact = false;
    if (failed(head_scan_request(http)))
        http->base.denial = denial;
}

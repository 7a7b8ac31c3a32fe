#include "proxy/decision/denial.h"

#include "proxy/audit/event.h"
#include "proxy/pep/json/value.h"

enum {
    LINE_MAX_BYTES = 900
};

void answer_free(struct answer *answer)
{
    http_head_free(answer->head);
    http_head_free(answer->trailers);
    buf_free(&answer->body);
    *answer = (struct answer){ 0 };
}

int denial_status(const struct denial *denial)
{
    static const int usual[REASON_COUNT] = {
        [REASON_BAD_REQUEST] = 400,
        [REASON_AUTH_FAILED] = 407,
        [REASON_UPSTREAM_ERROR] = 502,
        [REASON_PROXY_UNAVAILABLE] = 503,
    };
    if (denial->status)
        return denial->status;
    return usual[denial->reason] ? usual[denial->reason] : 403;
}

static const char *proxy_error(const struct denial *denial)
{
    static const char *const usual[REASON_COUNT] = {
        [REASON_PRIVATE_ADDRESS] = "destination_ip_prohibited",
        [REASON_BAD_REQUEST] = "http_request_error",
        [REASON_UPSTREAM_ERROR] = "http_protocol_error",
        [REASON_PROXY_UNAVAILABLE] = "proxy_internal_error",
    };
    if (denial->proxy_error)
        return denial->proxy_error;
    return usual[denial->reason] ? usual[denial->reason] : "http_request_denied";
}

static result put_printable(struct buf *out, const char *text)
{
    for (; *text; text++)
        TRY(buf_put_byte(out, *text >= ' ' && *text <= '~' ? (uint8_t)*text : '?'));
    return OK;
}

result denial_line(const struct denial *denial, struct buf *out)
{
    size_t start = out->len;
    TRY(buf_put(out, S("Bailiff: ")));
    TRY(put_printable(out, denial->message));
    if (denial->advice) {
        TRY(buf_put(out, S("; ")));
        TRY(put_printable(out, denial->advice));
    }
    buf_truncate(out, size_min(out->len, start + LINE_MAX_BYTES));
    return OK;
}

result denial_mark(const struct denial *denial, uint64_t event_id, struct http_head *head)
{
    char id[EVENT_ID_SIZE];
    CLEANUP(buf_free) struct buf status = { 0 };
    TRY(buf_format(&status, "bailiff; error=%s; details=\"%s\"", proxy_error(denial),
                   reason_name(denial->reason)));
    TRY(http_head_add(head, S("Bailiff-Reason"), slice_of(reason_name(denial->reason))));
    TRY(http_head_add(head, S("Bailiff-Event"), slice_of(event_id_format(event_id, id))));
    return http_head_add(head, S("Proxy-Status"), buf_slice(&status));
}

result answer_head(struct answer *out, int status, slice phrase, slice content_type)
{
    TRY(http_head_new(HTTP_1_1, &out->head));
    struct http_head *head = out->head;
    head->status = status;
    head->length = out->body.len;
    head->has_body = out->body.len > 0;
    TRY(http_head_keep(head, phrase, &head->phrase));
    TRY(http_head_add(head, S("Content-Type"), content_type));
    TRY(http_head_add(head, S("X-Content-Type-Options"), S("nosniff")));
    return http_head_add(head, S("Cache-Control"), S("no-store"));
}

static result write_body(const struct denial *denial, uint64_t event_id, struct buf *body)
{
    char id[EVENT_ID_SIZE];
    bool is_fault = denial->reason == REASON_UPSTREAM_ERROR;
    TRY(buf_put(body, is_fault ? S("Bailiff could not complete this request: ")
                               : S("Bailiff refused this request: ")));
    TRY(put_printable(body, denial->message));
    TRY(buf_put(body, S(".\n")));
    if (denial->advice) {
        TRY(buf_put(body, S("What to do: ")));
        TRY(put_printable(body, denial->advice));
        TRY(buf_put(body, S("\n")));
    }
    return buf_format(body, "Reason: %s\nEvent: %s\n", reason_name(denial->reason),
                      event_id_format(event_id, id));
}

result denial_answer(const struct denial *denial, uint64_t event_id, struct answer *out)
{
    int status = denial_status(denial);
    CLEANUP(buf_free) struct buf line = { 0 };
    TRY(denial_line(denial, &line));
    TRY(write_body(denial, event_id, &out->body));
    TRY(answer_head(out, status, buf_slice(&line), S("text/plain; charset=utf-8")));
    TRY(denial_mark(denial, event_id, out->head));
    if (status == 407)
        TRY(http_head_add(out->head, S("Proxy-Authenticate"), S("Basic realm=\"bailiff\"")));
    if (status == 429 || status == 503)
        TRY(http_head_add(out->head, S("Retry-After"), S("1")));
    return http_head_add(out->head, S("npm-notice"), buf_slice(&line));
}

result denial_reword_for_openai(const struct denial *denial, const struct http_head *request,
                                struct answer *plain)
{
    /* Anthropic's SDKs come from the same generator, but show a plain body. */
    if (!request || !http_head_find(request, S("x-stainless-lang")) ||
        http_head_find(request, S("anthropic-version")))
        return OK;
    CLEANUP(buf_free) struct buf json = { 0 };
    TRY(buf_format(
        &json, "{\"error\":{\"type\":\"bailiff\",\"code\":\"%s\",\"message\":", reason_name(denial->reason)));
    TRY(value_write_string(buf_slice(&plain->body), &json));
    TRY(buf_put(&json, S("}}\n")));
    buf_truncate(&plain->body, 0);
    TRY(buf_put(&plain->body, buf_slice(&json)));
    plain->head->length = plain->body.len;
    return http_head_set(plain->head, S("Content-Type"), S("application/json"));
}

/* llhttp's callbacks only record; each event pauses the parser, so the caller acts with no parser on the
 * stack. */
#include "proxy/wire/http1.h"

#include "base/memory.h"

#include <llhttp.h>
#include <stdio.h>

/* Framing that yields no event (chunk extensions, padding, blank lines) is dropped, but not without end. */
enum {
    MAX_QUIET_BYTES = HTTP_HEAD_MAX_BYTES + 8 * KIB
};

struct http1_reader {
    llhttp_t parser;
    struct http_head *head; /* the head or trailers being built */
    struct buf token;       /* the current span, or a field's name and then its value */
    size_t name_len;
    slice method;
    size_t quiet_bytes;
    bool started, in_body, end_is_due, until_close;

    struct flow_event *event; /* these three are set during http1_read */
    struct problem *problem;
    result outcome;
};

static struct http1_reader *reader_of(llhttp_t *parser)
{
    return CONTAINER_OF(parser, struct http1_reader, parser);
}

static int step(struct http1_reader *reader, result outcome)
{
    reader->outcome = outcome;
    if (outcome.code == ERR_LIMIT)
        reader->outcome = problem_set(reader->problem, ERR_LIMIT, "the head is over %zu KiB or %d fields",
                                      HTTP_HEAD_MAX_BYTES / KIB, HTTP_HEAD_MAX_FIELDS);
    else if (failed(outcome))
        reader->outcome = problem_set(reader->problem, outcome.code, "%s", error_text(outcome.code));
    return failed(outcome) ? -1 : HPE_OK;
}

static int on_begin(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    reader->started = true;
    return step(reader, http_head_new(HTTP_1_1, &reader->head));
}

static int on_span(llhttp_t *parser, const char *at, size_t len)
{
    struct http1_reader *reader = reader_of(parser);
    return step(reader, buf_put(&reader->token, slice_at(at, len)));
}

static int keep_token(struct http1_reader *reader, slice *copy)
{
    result outcome = http_head_keep(reader->head, buf_slice(&reader->token), copy);
    buf_truncate(&reader->token, 0);
    return step(reader, outcome);
}

static int on_target_complete(llhttp_t *parser)
{
    return keep_token(reader_of(parser), &reader_of(parser)->head->target);
}

static int on_phrase_complete(llhttp_t *parser)
{
    return keep_token(reader_of(parser), &reader_of(parser)->head->phrase);
}

static int on_protocol_complete(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    bool is_http = slice_equal(buf_slice(&reader->token), S("HTTP"));
    buf_truncate(&reader->token, 0);
    if (!is_http)
        reader->outcome = problem_set(reader->problem, ERR_INVALID, "the protocol is not HTTP");
    return is_http ? HPE_OK : -1;
}

static int on_name_complete(llhttp_t *parser)
{
    reader_of(parser)->name_len = reader_of(parser)->token.len;
    return HPE_OK;
}

static int on_value_complete(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    slice field = buf_slice(&reader->token);
    result outcome = reader->head ? OK : http_head_new(HTTP_1_1, &reader->head);
    if (!failed(outcome))
        outcome = http_head_add(reader->head, slice_take(field, reader->name_len),
                                slice_skip(field, reader->name_len));
    buf_truncate(&reader->token, 0);
    return step(reader, outcome);
}

static int give_head(struct http1_reader *reader, enum flow_kind kind)
{
    *reader->event = (struct flow_event){ kind, reader->head };
    reader->head = NULL;
    buf_free(&reader->token);
    return HPE_PAUSED;
}

static result finish_head(struct http1_reader *reader)
{
    llhttp_t *parser = &reader->parser;
    struct http_head *head = reader->head;
    if (llhttp_get_http_major(parser) != 1)
        return problem_set(reader->problem, ERR_INVALID, "the version is not HTTP/1.0 or HTTP/1.1");
    head->version = llhttp_get_http_minor(parser) == 0 ? HTTP_1_0 : HTTP_1_1;
    if (llhttp_get_type(parser) == HTTP_RESPONSE) {
        head->status = llhttp_get_status_code(parser);
        return http_response_finish(head, reader->method, reader->problem);
    }
    head->method = slice_of(llhttp_method_name((llhttp_method_t)llhttp_get_method(parser)));
    return http_request_finish(head, false, reader->problem);
}

static int on_head_complete(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    const struct http_head *head = reader->head;
    reader->outcome = finish_head(reader);
    if (failed(reader->outcome))
        return -1;
    reader->in_body = head->has_body;
    reader->until_close =
        head->has_body && head->length == HTTP_LENGTH_UNKNOWN && !(parser->flags & F_CHUNKED);
    reader->end_is_due = !head->has_body && head->status / 100 != 1;
    return give_head(reader, FLOW_HEAD);
}

static int on_body(llhttp_t *parser, const char *at, size_t len)
{
    if (len == 0)
        return HPE_OK;
    *reader_of(parser)->event = (struct flow_event){ FLOW_DATA, .data = slice_at(at, len) };
    return HPE_PAUSED;
}

static int on_complete(llhttp_t *parser)
{
    struct http1_reader *reader = reader_of(parser);
    reader->in_body = false;
    reader->end_is_due = true;
    if (!reader->head)
        return HPE_PAUSED;
    http_trailers_finish(reader->head);
    return give_head(reader, FLOW_TRAILERS);
}

static const llhttp_settings_t callbacks = {
    .on_message_begin = on_begin,
    .on_protocol = on_span,
    .on_protocol_complete = on_protocol_complete,
    .on_url = on_span,
    .on_url_complete = on_target_complete,
    .on_status = on_span,
    .on_status_complete = on_phrase_complete,
    .on_header_field = on_span,
    .on_header_field_complete = on_name_complete,
    .on_header_value = on_span,
    .on_header_value_complete = on_value_complete,
    .on_headers_complete = on_head_complete,
    .on_body = on_body,
    .on_message_complete = on_complete,
};

result http1_reader_new(bool reads_requests, struct http1_reader **out)
{
    struct http1_reader *reader = NEW(struct http1_reader);
    if (!reader)
        return FAIL(ERR_MEMORY);
    llhttp_init(&reader->parser, reads_requests ? HTTP_REQUEST : HTTP_RESPONSE, &callbacks);
    reader->token.limit = HTTP_HEAD_MAX_BYTES;
    *out = reader;
    return OK;
}

void http1_reader_free(struct http1_reader *reader)
{
    if (!reader)
        return;
    http_head_free(reader->head);
    buf_wipe(&reader->token);
    memory_free(reader);
}

void http1_reader_expect(struct http1_reader *reader, slice method)
{
    reader->method = method;
}

static result parse(struct http1_reader *reader, slice *in)
{
    const char *start = in->len > 0 ? (const char *)in->ptr : "";
    llhttp_errno_t error = llhttp_execute(&reader->parser, start, in->len);
    TRY(reader->outcome);
    if (error != HPE_OK && error != HPE_PAUSED)
        return problem_set(reader->problem, ERR_INVALID, "%s", llhttp_get_error_reason(&reader->parser));
    size_t used = error == HPE_OK ? in->len : (size_t)(llhttp_get_error_pos(&reader->parser) - start);
    *in = slice_skip(*in, used);
    reader->quiet_bytes += used - reader->event->data.len;
    if (reader->quiet_bytes > MAX_QUIET_BYTES) {
        http_head_free(reader->event->head);
        *reader->event = (struct flow_event){ FLOW_NONE };
        step(reader, FAIL(ERR_LIMIT));
        return reader->outcome;
    }
    if (error == HPE_OK)
        return OK;
    reader->quiet_bytes = 0;
    /* Where a message ends is this file's decision, so llhttp starts each one afresh. */
    if (reader->in_body)
        llhttp_resume(&reader->parser);
    else
        llhttp_reset(&reader->parser);
    return OK;
}

static bool awaits_target(struct http1_reader *reader)
{
    return llhttp_get_type(&reader->parser) == HTTP_REQUEST && !reader->in_body &&
           !(reader->head && reader->head->target.ptr);
}

static size_t find_non_ascii(slice line)
{
    size_t at = 0;
    while (at < line.len && (line.ptr[at] == '\r' || line.ptr[at] == '\n'))
        at++;
    for (; at < line.len && line.ptr[at] != '\n'; at++)
        if (line.ptr[at] >= 0x80)
            return at;
    return NOT_FOUND;
}

/* curl sends a query's UTF-8 as it is, which llhttp refuses, so it is percent-encoded on the way in. */
static result parse_raw_target(struct http1_reader *reader, slice *in)
{
    for (size_t at; awaits_target(reader) && (at = find_non_ascii(*in)) != NOT_FOUND;) {
        slice before = slice_take(*in, at);
        if (slice_find_byte(before, '\n') != NOT_FOUND && reader->started)
            return OK; /* the line has ended without a target, which llhttp will refuse */
        TRY(parse(reader, &before));
        char escape[4];
        snprintf(escape, sizeof escape, "%%%02X", in->ptr[at]);
        *in = slice_skip(*in, at + 1);
        TRY(parse(reader, &(slice){ (const uint8_t *)escape, 3 }));
    }
    return OK;
}

result http1_read(struct http1_reader *reader, slice *in, struct flow_event *event, struct problem *problem)
{
    *event = (struct flow_event){ FLOW_NONE };
    reader->event = event;
    reader->problem = problem;
    if (!reader->end_is_due)
        TRY(parse_raw_target(reader, in));
    if (!reader->end_is_due && (in->len > 0 || reader->in_body))
        TRY(parse(reader, in));
    if (event->kind == FLOW_NONE && reader->end_is_due) {
        reader->end_is_due = reader->started = false;
        event->kind = FLOW_END;
    }
    return OK;
}

bool http1_reader_is_started(const struct http1_reader *reader)
{
    return reader->started;
}

bool http1_reader_ends_at_close(const struct http1_reader *reader)
{
    return reader->in_body && reader->until_close;
}

#include "proxy/wire/http1.h"

static result put_field(struct buf *out, slice name, slice value)
{
    TRY(buf_put(out, name));
    TRY(buf_put(out, S(": ")));
    TRY(buf_put(out, value));
    return buf_put(out, S("\r\n"));
}

static result put_fields(struct buf *out, const struct http_head *head)
{
    for (size_t i = 0; i < head->field_count; i++)
        TRY(put_field(out, head->fields[i].name, head->fields[i].value));
    return OK;
}

static result put_framing(struct http1_writer *writer, const struct http_head *head, bool can_chunk,
                          struct buf *out)
{
    *writer = (struct http1_writer){ HTTP1_NO_BODY };
    if (head->upgrade.len > 0) {
        TRY(buf_put(out, S("Connection: Upgrade\r\n")));
        TRY(put_field(out, S("Upgrade"), head->upgrade));
    }
    if (head->length != HTTP_LENGTH_UNKNOWN) {
        if (head->has_body)
            *writer = (struct http1_writer){ HTTP1_BY_LENGTH, head->length };
        TRY(buf_put(out, S("Content-Length: ")));
        TRY(buf_put_number(out, head->length));
        return buf_put(out, S("\r\n"));
    }
    if (!head->has_body)
        return OK;
    writer->framing = can_chunk ? HTTP1_CHUNKED : HTTP1_UNTIL_CLOSE;
    return can_chunk ? buf_put(out, S("Transfer-Encoding: chunked\r\n")) : OK;
}

result http1_write_request(struct http1_writer *writer, const struct http_head *head, slice proxy_fields,
                           struct buf *out)
{
    bool absolute = proxy_fields.len > 0;
    TRY(buf_reserve(out, head->bytes + 4 * head->field_count + 128));
    TRY(buf_put(out, head->method));
    TRY(buf_put(out, absolute ? S(" http://") : S(" ")));
    if (absolute)
        TRY(buf_put(out, head->authority));
    slice whole_server = absolute ? S("") : S("*"); /* RFC 9112, 3.2.4 */
    TRY(buf_put(out, head->is_server_wide ? whole_server : head->url.path));
    TRY(buf_put(out, head->url.query));
    TRY(buf_put(out, S(" HTTP/1.1\r\n")));
    TRY(put_field(out, S("Host"), head->authority));
    TRY(put_fields(out, head));
    TRY(buf_put(out, proxy_fields));
    if (head->accepts_trailers)
        TRY(buf_put(out, S("TE: trailers\r\nConnection: TE\r\n")));
    TRY(put_framing(writer, head, true, out));
    return buf_put(out, S("\r\n"));
}

result http1_write_response(struct http1_writer *writer, const struct http_head *head,
                            enum http_version client, bool *keep_alive, struct buf *out)
{
    TRY(buf_reserve(out, head->bytes + 4 * head->field_count + 128 + size_min(head->length, 4 * KIB)));
    TRY(buf_put(out, S("HTTP/1.1 ")));
    TRY(buf_put_number(out, (uint64_t)head->status));
    TRY(buf_put(out, S(" ")));
    TRY(buf_put(out, head->phrase));
    TRY(buf_put(out, S("\r\n")));
    TRY(put_fields(out, head));
    TRY(put_framing(writer, head, client != HTTP_1_0, out));
    if (writer->framing == HTTP1_UNTIL_CLOSE)
        *keep_alive = false;
    if (head->status >= 200 && !*keep_alive)
        TRY(buf_put(out, S("Connection: close\r\n")));
    else if (head->status >= 200 && client == HTTP_1_0)
        TRY(buf_put(out, S("Connection: keep-alive\r\n")));
    return buf_put(out, S("\r\n"));
}

bool http1_write_verbatim(struct http1_writer *writer, const struct flow_event *event)
{
    if (event->kind != FLOW_DATA)
        return false;
    if (writer->framing == HTTP1_UNTIL_CLOSE)
        return true;
    if (event->data.len > writer->left)
        return false;
    writer->left -= event->data.len;
    return true;
}

static result put_chunk(const struct http1_writer *writer, slice data, struct buf *out)
{
    if (writer->framing != HTTP1_CHUNKED)
        return FAIL(ERR_INVALID);
    TRY(buf_reserve(out, data.len + 32));
    TRY(buf_format(out, "%zx\r\n", data.len));
    TRY(buf_put(out, data));
    return buf_put(out, S("\r\n"));
}

result http1_write_body(struct http1_writer *writer, const struct flow_event *event, struct buf *out)
{
    if (event->kind == FLOW_DATA)
        return http1_write_verbatim(writer, event) ? buf_put(out, event->data)
                                                   : put_chunk(writer, event->data, out);
    if (event->kind != FLOW_TRAILERS && event->kind != FLOW_END)
        return OK;
    if (writer->framing != HTTP1_CHUNKED) /* only chunks can carry trailers */
        return writer->left == 0 ? OK : FAIL(ERR_INVALID);
    writer->framing = HTTP1_NO_BODY;
    TRY(buf_put(out, S("0\r\n")));
    if (event->kind == FLOW_TRAILERS)
        TRY(put_fields(out, event->head));
    return buf_put(out, S("\r\n"));
}

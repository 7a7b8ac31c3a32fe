#include "proxy/decision/approval/bound_fields.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "proxy/credentials/broker.h"
#include "proxy/pep/json/value.h"

/* Most of these differ each time that a client sends the same request. A name that ends with "-" is a prefix.
 */
static const slice harmless[] = {
    /* the client */
    S("user-agent"),
    S("accept-encoding"),
    S("accept-language"),
    S("priority"),
    S("sec-fetch-"),
    S("x-amz-user-agent"),
    S("x-goog-api-client"),
    S("x-stainless-"),
    /* the attempt */
    S("date"),
    S("x-amz-date"),
    S("x-ms-date"),
    S("amz-sdk-"),
    S("dpop"),
    S("grpc-timeout"),
    S("idempotency-key"),
    S("x-goog-gcs-idempotency-token"),
    S("sec-websocket-key"),
    /* tracing */
    S("traceparent"),
    S("tracestate"),
    S("baggage"),
    S("sentry-trace"),
    S("x-amzn-trace-id"),
    S("x-request-id"),
    S("x-ms-client-request-id"),
};

/* Those that repeat a part of the message have been checked against it. */
static const slice mcp_transport[] = { S("accept"),        S("content-type"), S("cache-control"),
                                       S("mcp-method"),    S("mcp-name"),     S("mcp-protocol-version"),
                                       S("mcp-session-id") };

static bool is_among(slice name, const slice *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_ends(names[i], S("-")) ? slice_starts_folded(name, names[i])
                                         : slice_equal_folded(name, names[i]))
            return true;
    return false;
}

static bool is_bound(const struct http_field *field, bool is_mcp_call)
{
    bool accepts_all = slice_equal_folded(field->name, S("accept")) && slice_equal(field->value, S("*/*"));
    return !accepts_all && !is_among(field->name, harmless, COUNT_OF(harmless)) &&
           !(is_mcp_call && is_among(field->name, mcp_transport, COUNT_OF(mcp_transport)));
}

/* An AWS signature covers the time, so only the key that it names is bound. */
static result put_credential(slice value, struct buf *out)
{
    if (slice_starts(value, S("AWS4-")) || slice_starts(value, S("AWS ")))
        value = slice_split(&value, value.ptr[3] == ' ' ? ':' : '/');
    struct digest digest = hash_sha256(value);
    char hex[2 * sizeof digest.bytes + 1];
    hex_write(digest_slice(&digest), hex);
    return buf_format(out, "sha256:%s", hex);
}

static result put_latin1(slice value, struct buf *out)
{
    for (size_t i = 0; i < value.len; i++) {
        uint8_t byte = value.ptr[i],
                wide[] = { (uint8_t)(0xC0 | byte >> 6), (uint8_t)(0x80 | (byte & 0x3F)) };
        TRY(byte < 0x80 ? buf_put_byte(out, byte) : buf_put(out, slice_at(wide, sizeof wide)));
    }
    return OK;
}

static result read_field(const struct http_field *field, struct arena *arena, struct value *out)
{
    CLEANUP(buf_free) struct buf name = { 0 }, text = { 0 };
    for (size_t i = 0; i < field->name.len; i++) {
        uint8_t byte = field->name.ptr[i];
        TRY(buf_put_byte(&name, byte >= 'A' && byte <= 'Z' ? byte | 0x20 : byte));
    }
    bool is_credential = broker_is_auth_field(field->name) || slice_equal_folded(field->name, S("cookie"));
    TRY(is_credential ? put_credential(field->value, &text) : put_latin1(field->value, &text));
    out->kind = VALUE_STRING;
    TRY(arena_copy(arena, buf_slice(&name), &out->key));
    return arena_copy(arena, buf_slice(&text), &out->text);
}

/* Reads the field at `first`, and each later one of its name. */
static result read_member(const struct http_head *head, size_t first, bool is_mcp_call, bool *is_read,
                          struct arena *arena, struct value *out)
{
    size_t same[HTTP_HEAD_MAX_FIELDS], count = 0;
    for (size_t i = first; i < head->field_count; i++)
        if (slice_equal_folded(head->fields[i].name, head->fields[first].name) &&
            is_bound(&head->fields[i], is_mcp_call))
            same[count++] = i;
    struct value *items = ARENA_NEW(arena, struct value, count);
    if (!items)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < count; i++) {
        is_read[same[i]] = true;
        TRY(read_field(&head->fields[same[i]], arena, &items[i]));
    }
    *out = count == 1 ? items[0]
                      : (struct value){ VALUE_ARRAY, .key = items[0].key, .items = items, .count = count };
    return OK;
}

result bound_fields_write(const struct http_head *head, bool is_mcp_call, struct arena *arena, slice *out)
{
    INVARIANT(head->field_count <= HTTP_HEAD_MAX_FIELDS);
    CLEANUP(arena_free) struct arena tree = { 0 };
    bool is_read[HTTP_HEAD_MAX_FIELDS] = { false };
    struct value *members = ARENA_NEW(&tree, struct value, head->field_count + 1);
    if (!members)
        return FAIL(ERR_MEMORY);
    struct value object = { VALUE_OBJECT, .items = members };
    for (size_t i = 0; i < head->field_count; i++)
        if (!is_read[i] && is_bound(&head->fields[i], is_mcp_call))
            TRY(read_member(head, i, is_mcp_call, is_read, &tree, &members[object.count++]));
    *out = S("");
    if (object.count == 0)
        return OK;
    CLEANUP(buf_free) struct buf text = { 0 };
    value_sort_members(&object);
    TRY(value_write(&object, &text));
    return arena_copy(arena, buf_slice(&text), out);
}

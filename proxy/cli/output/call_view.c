#include "proxy/cli/output/call_view.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "proxy/pep/json/unicode.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    ROW_NONCE_LEN = 12,
    ROW_PARAMETERS_LEN = 60,
};

bool call_is_well_formed(const struct value *call)
{
    return value_is(value_get(call, S("expires_at")), VALUE_NUMBER) &&
           value_is(value_get(call, S("nonce")), VALUE_STRING) &&
           value_is(value_get(call, S("parameters")), VALUE_OBJECT) &&
           value_is(value_get(call, S("session_id")), VALUE_STRING) &&
           value_is(value_get(call, S("tool_name")), VALUE_STRING) &&
           call->count == 5U + value_is(value_get(call, S("mcp_round")), VALUE_OBJECT) +
                              value_is(value_get(call, S("headers")), VALUE_OBJECT);
}

int64_t call_seconds_left(const struct value *call, int64_t now)
{
    uint64_t expires_at = 0;
    return failed(slice_to_number(value_get(call, S("expires_at"))->text, &expires_at))
               ? 0
               : (int64_t)size_min(expires_at, INT64_MAX) - now;
}

/* Also shows non-ASCII text as characters: escapes are exact, but unreadable in other scripts. */
static result put_reading(slice text, int indent, struct buf *out)
{
    CLEANUP(buf_free) struct buf clean = { 0 };
    TRY(unicode_clean(text, &clean));
    bool is_ascii = true;
    for (size_t i = 0; i < clean.len; i++) {
        is_ascii &= clean.ptr[i] < 0x80;
        clean.ptr[i] = clean.ptr[i] < ' ' ? ' ' : clean.ptr[i];
    }
    return is_ascii ? OK
                    : buf_format(out, "%*s  (reads as: %.*s)\n", indent, "", SLICE_ARGS(buf_slice(&clean)));
}

static result put_value(const struct value *value, int indent, struct buf *out)
{
    if (value->count == 0) {
        TRY(value_write(value, out));
        TRY(buf_put_byte(out, '\n'));
        return put_reading(value_string(value), indent, out);
    }
    bool is_object = value->kind == VALUE_OBJECT;
    TRY(buf_put(out, is_object ? S("{\n") : S("[\n")));
    for (size_t i = 0; i < value->count; i++) {
        TRY(buf_format(out, "%*s", indent + 2, ""));
        if (is_object) {
            TRY(value_write_string(value->items[i].key, out));
            TRY(buf_put(out, S(": ")));
        }
        TRY(put_value(&value->items[i], indent + 2, out));
    }
    return buf_format(out, "%*s%c\n", indent, "", is_object ? '}' : ']');
}

static result put_body(const struct value *call, slice body, struct buf *out)
{
    struct digest digest = hash_sha256(body);
    char hex[2 * sizeof digest.bytes + 1];
    hex_write(digest_slice(&digest), hex);
    bool is_whole = slice_equal(value_string(value_get(value_get(call, S("parameters")), S("body_sha256"))),
                                slice_of(hex));
    TRY(buf_put(out,
                is_whole ? S("The body, which has that hash:\n  ") : S("Only the start of the body:\n  ")));
    TRY(value_write_string(body, out));
    return buf_put_byte(out, '\n');
}

result call_show_content(const struct value *call, slice body, struct buf *out)
{
    TRY(put_value(call, 0, out));
    return body.len > 0 ? put_body(call, body, out) : OK;
}

result call_show(const struct value *call, slice body, int64_t now, struct buf *out)
{
    TRY(call_show_content(call, body, out));
    int64_t left = call_seconds_left(call, now);
    return left > 0 ? buf_format(out, "It expires in %" PRId64 " s.\n", left)
                    : buf_put(out, S("It has expired.\n"));
}

/* A nonce, a task's id and a listed tool's name are plain ASCII. */
void call_columns_fit(struct call_columns *columns, const struct value *call)
{
    columns->task = (int)size_max((size_t)columns->task, value_get(call, S("session_id"))->text.len);
    columns->tool = (int)size_max((size_t)columns->tool, value_get(call, S("tool_name"))->text.len);
}

result call_show_row(const struct value *call, bool is_signed, int64_t now, struct call_columns columns,
                     struct buf *out)
{
    if (!call)
        return buf_format(out, "%-*s  %-*s  %-*s  %-7s  %4s  PARAMETERS\n", ROW_NONCE_LEN, "NONCE",
                          columns.task, "TASK", columns.tool, "TOOL", "STATUS", "LEFT");
    CLEANUP(buf_free) struct buf parameters = { 0 };
    TRY(value_write(value_get(call, S("parameters")), &parameters));
    return buf_format(out, "%.*s  %-*.*s  %-*.*s  %-7s  %3" PRId64 "s  %.*s%s\n",
                      SLICE_ARGS(slice_take(value_get(call, S("nonce"))->text, ROW_NONCE_LEN)), columns.task,
                      SLICE_ARGS(value_get(call, S("session_id"))->text), columns.tool,
                      SLICE_ARGS(value_get(call, S("tool_name"))->text), is_signed ? "signed" : "waiting",
                      call_seconds_left(call, now),
                      SLICE_ARGS(slice_take(buf_slice(&parameters), ROW_PARAMETERS_LEN)),
                      parameters.len > ROW_PARAMETERS_LEN ? "..." : "");
}

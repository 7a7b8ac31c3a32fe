/* A server's message as the client is to see it. */
#include "proxy/pep/mcp.h"
#include "proxy/pep/outline.h"
#include "proxy/pep/unicode.h"

#define LIST_CHANGED S("notifications/tools/list_changed")

static const slice pinned_keys[] = { S("description"), S("inputSchema"), S("name"), S("outputSchema") };

result mcp_tool_digest(const struct value *tool, struct digest *out)
{
    struct value members[COUNT_OF(pinned_keys)], pinned = { VALUE_OBJECT, .items = members };
    for (size_t i = 0; i < COUNT_OF(pinned_keys); i++) {
        const struct value *member = value_get(tool, pinned_keys[i]);
        if (member && member->kind != VALUE_NULL)
            members[pinned.count++] = *member;
    }
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(value_write(&pinned, &text));
    *out = hash_sha256(buf_slice(&text));
    return OK;
}

bool mcp_concerns_tools(slice text)
{
    struct outline outline = { 0 };
    size_t top = slice_starts(slice_trim(text), S("["));
    while (text.len > 0) {
        enum outline_token token = outline_next(&outline, &text);
        slice word = outline_text(&outline.word);
        if (token == OUTLINE_KEY && outline.depth == top + 2 && slice_starts_folded(word, S("tool")) &&
            !slice_equal(outline_key(&outline, top), S("params")))
            return true;
        if (token == OUTLINE_STRING && outline.depth == top + 1 && slice_equal(word, LIST_CHANGED))
            return true;
    }
    return false;
}

/* Starts an object's member or an array's item, with a comma unless it is the first. */
static result put_lead(const slice *key, struct buf *out)
{
    uint8_t last = out->ptr[out->len - 1];
    TRY(buf_put(out, last == '{' || last == '[' ? S("") : S(",")));
    if (!key)
        return OK;
    TRY(value_write_string(*key, out));
    return buf_put_byte(out, ':');
}

static result put_member(const struct value *member, struct buf *out)
{
    TRY(put_lead(&member->key, out));
    return value_write(member, out);
}

static result put_hints(const struct value *annotations, struct buf *out)
{
    static const slice hints[] = { S("destructiveHint"), S("idempotentHint"), S("openWorldHint"),
                                   S("readOnlyHint") };
    TRY(put_lead(&annotations->key, out));
    TRY(buf_put_byte(out, '{'));
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (value_is(value_get(annotations, hints[i]), VALUE_BOOLEAN))
            TRY(put_member(value_get(annotations, hints[i]), out));
    return buf_put_byte(out, '}');
}

/* Text that the pin does not cover could be changed at any time, so none of it is shown. */
static result put_tool(const struct value *tool, struct buf *out)
{
    TRY(put_lead(NULL, out));
    TRY(buf_put_byte(out, '{'));
    for (size_t i = 0; i < COUNT_OF(pinned_keys); i++)
        if (value_get(tool, pinned_keys[i]))
            TRY(put_member(value_get(tool, pinned_keys[i]), out));
    if (value_is(value_get(tool, S("annotations")), VALUE_OBJECT))
        TRY(put_hints(value_get(tool, S("annotations")), out));
    slice support = value_string(value_get(value_get(tool, S("execution")), S("taskSupport")));
    if (slice_equal(support, S("optional")) || slice_equal(support, S("required")))
        TRY(buf_format(out, ",\"execution\":{\"taskSupport\":\"%.*s\"}", SLICE_ARGS(support)));
    return buf_put_byte(out, '}');
}

static result put_tools(struct mcp_viewer *viewer, const struct value *tools, struct buf *out)
{
    TRY(buf_put_byte(out, '['));
    for (size_t i = 0; i < tools->count; i++) {
        struct digest digest;
        TRY(mcp_tool_digest(&tools->items[i], &digest));
        if (viewer->shows(viewer, value_string(value_get(&tools->items[i], S("name"))), &digest))
            TRY(put_tool(&tools->items[i], out));
    }
    return buf_put_byte(out, ']');
}

/* `delimits` holds for what a model is given to read: the text of content, and an error's message.
 * `own_key` is the value's key as the client will see it. */
static result put_cleaned(const struct value *value, slice own_key, bool delimits, struct buf *out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    if (value->kind == VALUE_STRING) {
        delimits &= unicode_equal_folded(own_key, S("text")) || unicode_equal_folded(own_key, S("message"));
        TRY(delimits ? unicode_delimit(value->text, &text) : unicode_clean(value->text, &text));
        return value_write_string(buf_slice(&text), out);
    }
    if (value->kind != VALUE_OBJECT && value->kind != VALUE_ARRAY)
        return value_write(value, out);
    bool is_object = value->kind == VALUE_OBJECT;
    TRY(buf_put_byte(out, is_object ? '{' : '['));
    for (size_t i = 0; i < value->count; i++) {
        buf_truncate(&text, 0);
        TRY(unicode_clean(value->items[i].key, &text));
        slice key = buf_slice(&text);
        TRY(put_lead(is_object ? &key : NULL, out));
        TRY(put_cleaned(&value->items[i], key, delimits, out));
    }
    return buf_put_byte(out, is_object ? '}' : ']');
}

/* Cleaning can make two keys one, which clients would read in two ways. */
static result put_untrusted(const struct value *member, bool delimits, struct buf *out)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct value *written;
    size_t start = out->len;
    TRY(put_cleaned(member, member->key, delimits, out));
    return value_parse(slice_skip(buf_slice(out), start), &arena, &written, NULL);
}

static result put_result(struct mcp_viewer *viewer, const struct value *answer, struct buf *out)
{
    static const slice keys[] = { S("tools"), S("content"), S("structuredContent") };
    if (mcp_has_lookalike(answer, keys, COUNT_OF(keys)))
        return FAIL(ERR_INVALID);
    TRY(buf_put_byte(out, '{'));
    for (const struct value *member = answer->items; member != answer->items + answer->count; member++) {
        bool is_content = slice_equal(member->key, S("content"));
        TRY(put_lead(&member->key, out));
        if (slice_equal(member->key, S("tools")) && member->kind == VALUE_ARRAY)
            TRY(put_tools(viewer, member, out));
        else if (slice_equal(member->key, S("cacheScope"))) /* what is left is this task's alone */
            TRY(buf_put(out, S("\"private\"")));
        else if (viewer->is_untrusted && (is_content || slice_equal(member->key, S("structuredContent"))))
            TRY(put_untrusted(member, is_content, out));
        else
            TRY(value_write(member, out));
    }
    return buf_put_byte(out, '}');
}

static result put_message(struct mcp_viewer *viewer, const struct value *message, struct buf *out)
{
    static const slice keys[] = { S("result"), S("error") };
    if (message->kind != VALUE_OBJECT || mcp_has_lookalike(message, keys, COUNT_OF(keys)))
        return FAIL(ERR_INVALID);
    if (slice_equal(value_string(value_get(message, S("method"))), LIST_CHANGED))
        viewer->list_changed(viewer);
    TRY(buf_put_byte(out, '{'));
    for (size_t i = 0; i < message->count; i++) {
        const struct value *member = &message->items[i];
        TRY(put_lead(&member->key, out));
        if (slice_equal(member->key, S("result")) && member->kind == VALUE_OBJECT && member->count > 0)
            TRY(put_result(viewer, member, out));
        else if (slice_equal(member->key, S("error")) && viewer->is_untrusted)
            TRY(put_untrusted(member, true, out));
        else
            TRY(value_write(member, out));
    }
    return buf_put_byte(out, '}');
}

result mcp_write_view(struct mcp_viewer *viewer, const struct value *message, struct buf *out)
{
    if (message->kind != VALUE_ARRAY)
        return put_message(viewer, message, out);
    TRY(buf_put_byte(out, '['));
    for (size_t i = 0; i < message->count; i++) {
        TRY(put_lead(NULL, out));
        TRY(put_message(viewer, &message->items[i], out));
    }
    return buf_put_byte(out, ']');
}

#include "proxy/pep/content/events.h"

/* Some clients end lines at other control characters too, so a field that has one is dropped. */
static bool is_printable(slice text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] < ' ' || text.ptr[i] > '~')
            return false;
    return true;
}

/* `value` is the end of `line`. Most events have one data line, whose buffer can serve as it is. */
static result take_data(struct event_reader *reader, slice value)
{
    if (reader->data.ptr) {
        TRY(buf_put(&reader->data, value));
    } else {
        buf_consume(&reader->line, reader->line.len - value.len);
        reader->data = reader->line;
        reader->line = (struct buf){ 0 };
    }
    return buf_put_byte(&reader->data, '\n');
}

static result take_line(struct event_reader *reader, enum event_step *step)
{
    slice line = buf_slice(&reader->line);
    if (!reader->is_started && slice_starts(line, S("\xEF\xBB\xBF")))
        line = slice_skip(line, 3);
    reader->is_started = true;
    slice value = line, name = slice_split(&value, ':');
    value = slice_skip(value, slice_starts(value, S(" ")));
    if (name.len == 0) {
        reader->is_whole = line.len == 0;
        *step = reader->is_whole ? EVENT_STEP_WHOLE : EVENT_STEP_COMMENT;
        return OK;
    }
    if (slice_equal(name, S("data")))
        return take_data(reader, value);
    bool is_type = slice_equal(name, S("event"));
    if (!(is_type || slice_equal(name, S("id")) || slice_equal(name, S("retry"))) || !is_printable(value))
        return OK;
    if (is_type)
        reader->is_endpoint = slice_equal(value, S("endpoint"));
    TRY(buf_put(&reader->fields, line));
    return buf_put_byte(&reader->fields, '\n');
}

result event_read(struct event_reader *reader, slice *in, enum event_step *step)
{
    if (reader->is_whole) {
        event_reader_free(reader);
        reader->is_whole = reader->is_endpoint = false;
    }
    *step = EVENT_STEP_NONE;
    while (*step == EVENT_STEP_NONE && in->len > 0) {
        *in = slice_skip(*in, reader->follows_return && in->ptr[0] == '\n');
        /* A little at a time, or each line that ends in CR would search all the rest for an LF. */
        slice near = slice_take(*in, 2 * KIB), part = slice_take(near, slice_find_byte(near, '\n'));
        part = slice_take(part, slice_find_byte(part, '\r'));
        bool is_ended = part.len < near.len;
        reader->follows_return = is_ended && in->ptr[part.len] == '\r';
        TRY(buf_put(&reader->line, part));
        *in = slice_skip(*in, part.len + is_ended);
        if (is_ended) {
            TRY(take_line(reader, step));
            buf_free(&reader->line);
        }
    }
    return OK;
}

size_t event_reader_size(const struct event_reader *reader)
{
    return reader->line.len + reader->fields.len + reader->data.len;
}

void event_reader_free(struct event_reader *reader)
{
    buf_free(&reader->line);
    buf_free(&reader->fields);
    buf_free(&reader->data);
}

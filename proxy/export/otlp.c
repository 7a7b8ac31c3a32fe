#include "proxy/export/otlp.h"

#define VARINT_MAX 10
#define DEPTH_MAX (3 * VALUE_MAX_DEPTH + 16)
#define KEY_MAX 256

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
};

/* A field's number in protobuf, and its name in JSON. */
struct field {
    uint8_t number;
    const char *name;
};

#define FIELD(number, name) ((struct field){ number, name })

/* Writes a message in either encoding. The first failure stands, and later calls do nothing. */
struct encoder {
    struct buf *out;
    bool is_json;
    result outcome;
    size_t starts[DEPTH_MAX], depth; /* of the open messages' contents */
};

static inline void put(struct encoder *encoder, slice bytes)
{
    if (!failed(encoder->outcome))
        encoder->outcome = buf_put(encoder->out, bytes);
}

static slice varint_write(uint64_t number, uint8_t out[VARINT_MAX])
{
    size_t len = 0;
    for (; number >= 0x80; number >>= 7)
        out[len++] = (uint8_t)(number | 0x80);
    out[len++] = (uint8_t)number;
    return slice_at(out, len);
}

static void put_varint(struct encoder *encoder, uint64_t number)
{
    uint8_t bytes[VARINT_MAX];
    put(encoder, varint_write(number, bytes));
}

static uint8_t last_byte(const struct encoder *encoder)
{
    return failed(encoder->outcome) ? 0 : encoder->out->ptr[encoder->out->len - 1];
}

/* An item of a list has no name. */
static inline void put_key(struct encoder *encoder, struct field field, enum wire_type type)
{
    if (!encoder->is_json) {
        put(encoder, slice_at(&(uint8_t){ (uint8_t)(field.number << 3 | type) }, 1));
        return;
    }
    if (last_byte(encoder) != '{' && last_byte(encoder) != '[')
        put(encoder, S(","));
    if (field.name) {
        put(encoder, S("\""));
        put(encoder, slice_of(field.name));
        put(encoder, S("\":"));
    }
}

static void open_message(struct encoder *encoder, struct field field)
{
    INVARIANT(encoder->depth < DEPTH_MAX);
    put_key(encoder, field, WIRE_BYTES);
    put(encoder, S("{")); /* in protobuf, the place of the length's first byte */
    encoder->starts[encoder->depth++] = encoder->out->len;
}

static void close_message(struct encoder *encoder)
{
    size_t start = encoder->starts[--encoder->depth], len = encoder->out->len - start;
    uint8_t bytes[VARINT_MAX];
    slice length = varint_write(len, bytes);
    put(encoder, encoder->is_json ? S("}") : slice_skip(length, 1));
    if (encoder->is_json || failed(encoder->outcome))
        return;
    uint8_t *content = encoder->out->ptr + start;
    if (length.len > 1)
        memmove(content + length.len - 1, content, len);
    memcpy(content - 1, length.ptr, length.len);
}

/* Returns the field of the list's items. */
static struct field open_list(struct encoder *encoder, struct field field)
{
    if (encoder->is_json) {
        put_key(encoder, field, WIRE_BYTES);
        put(encoder, S("["));
    }
    return FIELD(field.number, NULL);
}

static void close_list(struct encoder *encoder)
{
    put(encoder, encoder->is_json ? S("]") : S(""));
}

static void put_string(struct encoder *encoder, struct field field, slice text)
{
    put_key(encoder, field, WIRE_BYTES);
    if (!encoder->is_json) {
        put_varint(encoder, text.len);
        put(encoder, text);
    } else if (!failed(encoder->outcome)) {
        encoder->outcome = value_write_string(text, encoder->out);
    }
}

/* JSON has a 64-bit integer as a string, and an enumeration as a number. */
static void put_number(struct encoder *encoder, struct field field, enum wire_type type, uint64_t number,
                       slice quote)
{
    put_key(encoder, field, type);
    if (encoder->is_json) {
        put(encoder, quote);
        encoder->outcome = failed(encoder->outcome) ? encoder->outcome : buf_put_number(encoder->out, number);
        put(encoder, quote);
    } else if (type == WIRE_VARINT) {
        put_varint(encoder, number);
    } else {
        for (int shift = 0; shift < 64; shift += 8)
            put(encoder, slice_at(&(uint8_t){ (uint8_t)(number >> shift) }, 1));
    }
}

static void put_pair(struct encoder *encoder, struct field field, slice key, const struct value *value);

/* An AnyValue. */
static void put_any(struct encoder *encoder, struct field field, const struct value *value)
{
    uint64_t number = 0;
    open_message(encoder, field);
    if (value->kind == VALUE_BOOLEAN) {
        put_key(encoder, FIELD(2, "boolValue"), WIRE_VARINT);
        put(encoder, encoder->is_json                      ? value->text
                     : slice_equal(value->text, S("true")) ? S("\1")
                                                           : S("\0"));
    } else if (value->kind == VALUE_NUMBER && !failed(slice_to_number(value->text, &number)) &&
               number <= INT64_MAX) {
        put_number(encoder, FIELD(3, "intValue"), WIRE_VARINT, number, S("\""));
    } else if (value->kind == VALUE_ARRAY || value->kind == VALUE_OBJECT) {
        open_message(encoder, value->kind == VALUE_ARRAY ? FIELD(5, "arrayValue") : FIELD(6, "kvlistValue"));
        struct field item = open_list(encoder, FIELD(1, "values"));
        for (size_t i = 0; i < value->count; i++) {
            if (value->kind == VALUE_ARRAY)
                put_any(encoder, item, &value->items[i]);
            else
                put_pair(encoder, item, value->items[i].key, &value->items[i]);
        }
        close_list(encoder);
        close_message(encoder);
    } else {
        put_string(encoder, FIELD(1, "stringValue"), value->text);
    }
    close_message(encoder);
}

/* A KeyValue, unless `value` is NULL. */
static void put_pair(struct encoder *encoder, struct field field, slice key, const struct value *value)
{
    if (!value)
        return;
    open_message(encoder, field);
    put_string(encoder, FIELD(1, "key"), key);
    put_any(encoder, FIELD(2, "value"), value);
    close_message(encoder);
}

/* Each field of the line is an attribute, under its dotted name. `path` holds `len` bytes of that. */
static void put_attributes(struct encoder *encoder, struct field item, const struct value *object,
                           uint8_t path[KEY_MAX], size_t len)
{
    for (const struct value *member = object->items; member < object->items + object->count; member++) {
        size_t end = len + member->key.len;
        bool is_elsewhere =
            len == 0 && (slice_equal(member->key, S("@timestamp")) || slice_equal(member->key, S("message")));
        if (end >= KEY_MAX || is_elsewhere)
            continue;
        memcpy(path + len, member->key.ptr, member->key.len);
        path[end] = '.';
        if (member->kind == VALUE_OBJECT && member->count > 0)
            put_attributes(encoder, item, member, path, end + 1);
        else
            put_pair(encoder, item, slice_at(path, end), member);
    }
}

static void put_log_record(struct encoder *encoder, struct field field, const struct record *record)
{
    static const struct {
        unsigned number;
        const char *text;
    } severities[] = { { 9, "INFO" }, { 13, "WARN" }, { 15, "WARN3" }, { 17, "ERROR" }, { 20, "ERROR4" } };
    uint8_t path[KEY_MAX];
    open_message(encoder, field);
    put_number(encoder, FIELD(1, "timeUnixNano"), WIRE_FIXED64, record->time_ms * 1000000, S("\""));
    put_number(encoder, FIELD(2, "severityNumber"), WIRE_VARINT, severities[record->severity - 1].number,
               S(""));
    put_string(encoder, FIELD(3, "severityText"), slice_of(severities[record->severity - 1].text));
    put_any(encoder, FIELD(5, "body"), &(struct value){ VALUE_STRING, record_text(record, "message") });
    struct field item = open_list(encoder, FIELD(6, "attributes"));
    put_pair(encoder, item, S("log.record.uid"), &(struct value){ VALUE_STRING, record->uid });
    put_attributes(encoder, item, record->root, path, 0);
    close_list(encoder);
    close_message(encoder);
}

static result write_request(const struct record *record, bool is_json, struct buf *out)
{
    struct encoder encoder = { out, is_json };
    put(&encoder, is_json ? S("{") : S(""));
    open_message(&encoder, open_list(&encoder, FIELD(1, "resourceLogs")));

    open_message(&encoder, FIELD(1, "resource"));
    struct field item = open_list(&encoder, FIELD(1, "attributes"));
    put_pair(&encoder, item, S("service.name"), &(struct value){ VALUE_STRING, S("bailiff") });
    put_pair(&encoder, item, S("service.version"), record_get(record, "observer.version"));
    put_pair(&encoder, item, S("host.name"), record_get(record, "observer.hostname"));
    close_list(&encoder);
    close_message(&encoder);

    open_message(&encoder, open_list(&encoder, FIELD(2, "scopeLogs")));
    open_message(&encoder, FIELD(1, "scope"));
    put_string(&encoder, FIELD(1, "name"), S("bailiff"));
    close_message(&encoder);
    put_log_record(&encoder, open_list(&encoder, FIELD(2, "logRecords")), record);
    while (encoder.depth > 0) {
        close_list(&encoder);
        close_message(&encoder);
    }
    put(&encoder, is_json ? S("]}") : S(""));
    return encoder.outcome;
}

result otlp_write_json(const struct record *record, struct buf *out)
{
    return write_request(record, true, out);
}

result otlp_write_protobuf(const struct record *record, struct buf *out)
{
    return write_request(record, false, out);
}

static uint64_t take_varint(slice *rest)
{
    uint64_t number = 0;
    for (int shift = 0; rest->len > 0 && shift < 64; shift += 7) {
        uint8_t byte = rest->ptr[0];
        *rest = slice_skip(*rest, 1);
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return number;
}

/* The varint of a field, or its length and `*bytes`. The two messages that are read have no other type. */
static uint64_t find_field(slice message, unsigned number, enum wire_type type, slice *bytes)
{
    while (message.len > 0) {
        uint64_t key = take_varint(&message), value = take_varint(&message);
        slice content = slice_take(message, (key & 7) == WIRE_BYTES ? value : 0);
        message = slice_skip(message, content.len);
        if (key == (number << 3 | type)) {
            *bytes = content;
            return value;
        }
    }
    return 0;
}

uint64_t otlp_read_rejected(slice response, slice *message)
{
    slice partial_success = { 0 };
    find_field(response, 1, WIRE_BYTES, &partial_success);
    uint64_t count = find_field(partial_success, 1, WIRE_VARINT, message);
    find_field(partial_success, 2, WIRE_BYTES, message);
    return count;
}

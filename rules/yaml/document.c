#include "rules/yaml/document.h"

#include "rules/yaml/json_spelling.h"

#include "base/buf.h"

#include <jansson.h>
#include <stdlib.h>
#include <yaml.h>

#define LINE_SEPARATOR 0x2028
#define NEEDS_QUOTES "a wildcard needs quotes, as in \"*.example.com\""

struct anchor {
    const char *name;
    struct node node;
    size_t weight, height;
};

struct builder {
    yaml_parser_t parser;
    yaml_event_t event;
    slice bytes;
    const char *name;
    struct arena *arena;
    struct problem *problem;
    struct buf stack;   /* the members of the lists and maps that are still open */
    struct buf anchors; /* of struct anchor */
    size_t weight, deepest;
};

static const struct {
    const char *theirs, *ours;
} wordings[] = {
    { "mapping values are not allowed", "unexpected \":\"; check this line's indentation and the \":\" on "
                                        "the line above, or put the value in quotes" },
    { "could not find expected ':'", "expected \"key: value\" or \"- item\", with the space" },
    { "did not find expected key",
      "this does not line up with the keys above it, or a value that starts with [ or { needs quotes" },
    { "did not find expected '-'",
      "this does not line up with the list above it, or a value that starts with [ or { needs quotes" },
    { "block sequence entries are not allowed", "a list's first \"-\" goes on a line of its own" },
    { "did not find expected ',' or ']'", "this [ is not closed, or a value inside it needs quotes" },
    { "did not find expected ',' or '}'", "this { is not closed, or a value inside it needs quotes" },
    { "did not find expected node content", "a value is missing here, or a bracket above is not closed" },
    { "found unexpected end of stream", "this quote is not closed" },
    { "found unknown escape character", "a backslash is an escape inside double quotes; use single quotes" },
    { "found character that cannot start", "a value that starts with this character needs quotes" },
};

static struct place place_at(const struct builder *builder, yaml_mark_t mark)
{
    return (struct place){ builder->name, (uint32_t)mark.line + 1, (uint32_t)mark.column + 1 };
}

static struct place place_of_byte(const struct builder *builder, size_t offset)
{
    yaml_mark_t mark = { 0 };
    for (size_t i = 0; i < size_min(offset, builder->bytes.len); i++) {
        mark.line += builder->bytes.ptr[i] == '\n';
        mark.column = builder->bytes.ptr[i] == '\n' ? 0 : mark.column + 1;
    }
    return place_at(builder, mark);
}

/* Names the characters that pasting from a web page or a chat leaves behind. libyaml reports them late, or as
 * another error. */
static result refuse_pasted(const struct builder *builder, struct place error)
{
    size_t offset = slice_find(builder->bytes, S("\xc2\xa0"));
    struct place space = place_of_byte(builder, offset);
    if (offset != NOT_FOUND && space.line <= error.line && space.line + 8 > error.line)
        return place_fail(space, builder->problem, "a no-break space, where YAML needs a plain one");
    offset = slice_find(builder->bytes, S("```"));
    struct place fence = place_of_byte(builder, offset);
    if (offset != NOT_FOUND && fence.line == error.line)
        return place_fail(fence, builder->problem, "a Markdown code fence; remove this line");
    return OK;
}

static result fail_syntax(const struct builder *builder)
{
    const yaml_parser_t *parser = &builder->parser;
    if (parser->error == YAML_MEMORY_ERROR)
        return FAIL(ERR_MEMORY);
    if (parser->error == YAML_READER_ERROR)
        return place_fail(place_of_byte(builder, parser->problem_offset), builder->problem,
                          "this is not text (%s); save the file as UTF-8", parser->problem);
    const char *cause = parser->problem;
    struct place place = place_at(builder, parser->problem_mark);
    if (parser->error == YAML_SCANNER_ERROR && parser->unread > 0 && *parser->buffer.pointer == '\t')
        return place_fail(place, builder->problem, "a tab; YAML is indented with spaces");
    TRY(refuse_pasted(builder, place));
    if (parser->context && strstr(parser->context, "an alias"))
        return place_fail(place_at(builder, parser->context_mark), builder->problem, NEEDS_QUOTES);
    for (size_t i = 0; i < COUNT_OF(wordings); i++)
        if (strstr(parser->problem, wordings[i].theirs))
            cause = wordings[i].ours;
    if (strstr(cause, " is not closed, or") || strstr(cause, "this quote") || strstr(cause, "key: value"))
        place = place_at(builder, parser->context_mark);
    return place_fail(place, builder->problem, "%s", cause);
}

static result advance(struct builder *builder)
{
    yaml_event_delete(&builder->event);
    return yaml_parser_parse(&builder->parser, &builder->event) ? OK : fail_syntax(builder);
}

static result fail_here(const struct builder *builder, const char *cause)
{
    return place_fail(place_at(builder, builder->event.start_mark), builder->problem, "%s", cause);
}

static result charge(struct builder *builder, size_t weight, size_t depth)
{
    struct place place = place_at(builder, builder->event.start_mark);
    builder->weight += weight;
    builder->deepest = size_max(builder->deepest, depth);
    if (depth > DOCUMENT_MAX_DEPTH)
        return place_fail(place, builder->problem, "nested more than %d deep", DOCUMENT_MAX_DEPTH);
    if (builder->weight > DOCUMENT_MAX_VALUES)
        return place_fail(place, builder->problem, "more than %d values", DOCUMENT_MAX_VALUES);
    return OK;
}

/* An anchor is known only once its value is whole, so no alias can make a cycle. */
static result build_alias(struct builder *builder, size_t depth, struct node *out)
{
    const struct anchor *anchors = (const void *)builder->anchors.ptr;
    for (size_t i = builder->anchors.len / sizeof *anchors; i-- > 0;) {
        if (strcmp(anchors[i].name, (const char *)builder->event.data.alias.anchor) == 0) {
            *out = anchors[i].node;
            return charge(builder, anchors[i].weight, depth + anchors[i].height);
        }
    }
    return fail_here(builder, "no anchor above has this name; " NEEDS_QUOTES);
}

static result build_text(struct builder *builder, struct node *out)
{
    slice text = slice_at(builder->event.data.scalar.value, builder->event.data.scalar.length);
    if (slice_find_byte(text, 0) != NOT_FOUND)
        return fail_here(builder, "a value cannot hold a NUL");
    out->plain = builder->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    TRY(charge(builder, text.len / 16, 0));
    return arena_copy(builder->arena, text, &out->text);
}

static int compare_keys(const void *left, const void *right)
{
    const struct node *a = left;
    const struct node *b = right;
    int order = strcmp(a->key, b->key);
    if (order == 0)
        order = (a->key_line > b->key_line) - (a->key_line < b->key_line);
    return order ? order : (a->key_column > b->key_column) - (a->key_column < b->key_column);
}

/* Reorders `values`. */
static result refuse_repeats(const struct builder *builder, struct node *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_keys);
    for (size_t i = 1; i < count; i++)
        if (strcmp(values[i - 1].key, values[i].key) == 0)
            return place_fail((struct place){ builder->name, values[i].key_line, values[i].key_column },
                              builder->problem, "repeated key \"%.60s\"; it is already on line %u",
                              values[i].key, values[i - 1].key_line);
    return OK;
}

static result build_node(struct builder *builder, const char *key, size_t depth, struct node *out);

static result build_member(struct builder *builder, const struct node *parent, size_t depth)
{
    struct node key = { .text = slice_of(parent->key) };
    if (parent->kind == NODE_MAP) {
        TRY(build_node(builder, parent->key, depth, &key));
        if (key.kind != NODE_TEXT)
            return place_fail((struct place){ builder->name, key.line, key.column }, builder->problem,
                              "expected a key; a value that starts with [ or { needs quotes");
        TRY(advance(builder));
    }
    struct node value;
    TRY(build_node(builder, (const char *)key.text.ptr, depth, &value));
    value.key_line = key.line;
    value.key_column = key.column;
    return buf_put(&builder->stack, slice_at(&value, sizeof value));
}

static result build_members(struct builder *builder, size_t depth, struct node *out)
{
    size_t base = builder->stack.len;
    TRY(advance(builder));
    while (builder->event.type != YAML_SEQUENCE_END_EVENT && builder->event.type != YAML_MAPPING_END_EVENT) {
        TRY(build_member(builder, out, depth + 1));
        TRY(advance(builder));
    }
    size_t size = builder->stack.len - base;
    if (size == 0)
        return OK;
    out->count = size / sizeof *out->items;
    out->items = arena_take(builder->arena, size);
    if (!out->items)
        return FAIL(ERR_MEMORY);
    void *members = builder->stack.ptr + base;
    memcpy(out->items, members, size);
    buf_truncate(&builder->stack, base);
    return out->kind == NODE_MAP ? refuse_repeats(builder, members, out->count) : OK;
}

static result build_value(struct builder *builder, size_t depth, struct node *out)
{
    TRY(charge(builder, 1, depth));
    if (builder->event.type == YAML_SCALAR_EVENT)
        return build_text(builder, out);
    out->kind = builder->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    return build_members(builder, depth, out);
}

static result build_anchored(struct builder *builder, const yaml_char_t *name, size_t depth, struct node *out)
{
    if (builder->anchors.len == DOCUMENT_MAX_ANCHORS * sizeof(struct anchor))
        return fail_here(builder, "too many anchors");
    struct anchor anchor = { arena_text(builder->arena, slice_of((const char *)name)) };
    if (!anchor.name)
        return FAIL(ERR_MEMORY);
    size_t weight = builder->weight;
    size_t deepest = builder->deepest;
    builder->deepest = depth;
    TRY(build_value(builder, depth, out));
    anchor = (struct anchor){ anchor.name, *out, builder->weight - weight, builder->deepest - depth };
    builder->deepest = size_max(builder->deepest, deepest);
    return buf_put(&builder->anchors, slice_at(&anchor, sizeof anchor));
}

/* Builds the node that the current event starts, and stops on its last event. */
static result build_node(struct builder *builder, const char *key, size_t depth, struct node *out)
{
    const yaml_event_t *event = &builder->event;
    struct place place = place_at(builder, event->start_mark);
    *out = (struct node){ .key = key, .line = place.line, .column = place.column };
    if (event->type == YAML_ALIAS_EVENT) {
        TRY(build_alias(builder, depth, out));
        out->key = key;
        out->line = place.line;
        out->column = place.column;
        return OK;
    }
    /* Scalars, sequences and mappings all start with these two members. */
    if (event->data.scalar.tag)
        return fail_here(builder, "a value that starts with ! needs quotes; YAML tags mean nothing here");
    if (event->data.scalar.anchor)
        return build_anchored(builder, event->data.scalar.anchor, depth, out);
    return build_value(builder, depth, out);
}

/* The next UTF-16 unit, or else the next byte, with LINE_SEPARATOR for each line end beyond ASCII. */
static inline unsigned take_character(slice *rest, yaml_encoding_t encoding)
{
    static const slice line_ends[] = { S("\u2028"), S("\u2029"), S("\xc2\x85") };
    bool is_wide = encoding != YAML_UTF8_ENCODING && rest->len > 1;
    bool is_big = encoding == YAML_UTF16BE_ENCODING;
    unsigned character = is_wide ? (unsigned)rest->ptr[!is_big] << 8 | rest->ptr[is_big] : rest->ptr[0];
    for (size_t i = 0; !is_wide && character >= 0x80 && i < COUNT_OF(line_ends); i++) {
        if (slice_starts(*rest, line_ends[i])) {
            *rest = slice_skip(*rest, line_ends[i].len);
            return LINE_SEPARATOR;
        }
    }
    *rest = slice_skip(*rest, 1 + is_wide);
    return is_wide && (character == 0x85 || character == 0x2029) ? LINE_SEPARATOR : character;
}

/* libyaml, as YAML 1.1 has it, ends a comment at U+0085, U+2028 and U+2029. Editors and reviews do not, so
 * they would show a setting as part of the comment. */
static result refuse_hidden_lines(const struct builder *builder)
{
    bool in_comment = false, is_hidden = false;
    struct place place = { builder->name, 1, 1 };
    for (slice rest = builder->bytes; rest.len > 0;) {
        unsigned character = take_character(&rest, builder->parser.encoding);
        place.line += character == '\n';
        if (character == '\n' || character == '\r' || character == '#') {
            in_comment = character == '#';
            is_hidden = false;
        } else if (character == LINE_SEPARATOR) {
            is_hidden = in_comment;
        } else if (is_hidden && character > ' ') {
            return place_fail(place, builder->problem,
                              "an invisible line separator ends the comment on this line; remove it");
        }
    }
    return OK;
}

/* libyaml compares each %TAG directive with all before it, and gives no event until it has read the last. */
static result refuse_many_directives(const struct builder *builder)
{
    if (slice_find_byte(builder->bytes, '%') == NOT_FOUND)
        return OK;
    size_t count = 0;
    unsigned last = '\n';
    for (slice rest = builder->bytes; rest.len > 0;) {
        unsigned character = take_character(&rest, builder->parser.encoding);
        count += character == '%' && (last == '\n' || last == '\r' || last == LINE_SEPARATOR);
        last = character;
    }
    if (count <= DOCUMENT_MAX_DIRECTIVES)
        return OK;
    return fail_here(builder, "too many lines start with %, as YAML's directives do");
}

/* Empty documents, as a stray "---" makes, do not count. */
static result build_stream(struct builder *builder, struct node *root)
{
    *root = (struct node){ .plain = true, .text = S(""), .key = "the file", .line = 1, .column = 1 };
    TRY(advance(builder)); /* which settles the encoding */
    TRY(refuse_hidden_lines(builder));
    TRY(refuse_many_directives(builder));
    TRY(advance(builder));
    while (builder->event.type == YAML_DOCUMENT_START_EVENT) {
        struct node node;
        TRY(advance(builder));
        TRY(build_node(builder, root->key, 0, &node));
        if (!node_is_null(&node) && !node_is_null(root))
            return place_fail((struct place){ builder->name, node.line, node.column }, builder->problem,
                              "a second YAML document; each goes in a file of its own");
        if (!node_is_null(&node))
            *root = node;
        TRY(advance(builder));
        TRY(advance(builder));
    }
    return OK;
}

result document_parse(slice bytes, const char *name, struct arena *arena, const struct node **root,
                      struct problem *problem)
{
    CLEANUP(buf_free) struct buf respelt = { 0 };
    TRY(json_respell_as_yaml(bytes, &respelt));
    bytes = respelt.len > 0 ? buf_slice(&respelt) : bytes;
    struct builder builder = { .bytes = bytes, .name = name, .arena = arena, .problem = problem };
    builder.stack.limit = (DOCUMENT_MAX_VALUES + 1) * sizeof(struct node);
    struct node *node = ARENA_NEW(arena, struct node, 1);
    if (!node || !yaml_parser_initialize(&builder.parser))
        return FAIL(ERR_MEMORY);
    yaml_parser_set_input_string(&builder.parser, bytes.ptr ? bytes.ptr : S("").ptr, bytes.len);
    result outcome = build_stream(&builder, node);
    yaml_event_delete(&builder.event);
    yaml_parser_delete(&builder.parser);
    buf_free(&builder.stack);
    buf_free(&builder.anchors);
    *root = node;
    return outcome;
}

const struct node *node_get(const struct node *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
        if (strcmp(map->items[i].key, key) == 0)
            return &map->items[i];
    return NULL;
}

bool node_is_null(const struct node *node)
{
    return node->kind == NODE_TEXT && node->plain &&
           (node->text.len == 0 || slice_equal(node->text, S("~")) ||
            slice_equal_folded(node->text, S("null")));
}

void node_hash(const struct node *node, struct hasher *hasher)
{
    uint8_t kind = node->plain ? 'p' : (uint8_t)node->kind + 1;
    hasher_feed(hasher, slice_at(&kind, 1));
    hasher_feed(hasher, node->text);
    for (size_t i = 0; i < node->count; i++) {
        if (node->kind == NODE_MAP)
            hasher_feed(hasher, slice_at(node->items[i].key, strlen(node->items[i].key) + 1));
        node_hash(&node->items[i], hasher);
    }
    hasher_feed(hasher, slice_at("", 1));
}

/* Without quotes, what reads as JSON's null, true, false or a number is one. */
static json_t *json_of_text(const struct node *node)
{
    const char *text = (const char *)node->text.ptr;
    if (node_is_null(node))
        return json_null();
    if (node->plain &&
        (slice_equal_folded(node->text, S("true")) || slice_equal_folded(node->text, S("false"))))
        return json_boolean(node->text.len == strlen("true"));
    json_t *number = node->plain ? json_loads(text, JSON_DECODE_ANY, NULL) : NULL;
    return number ? number : json_string(text);
}

json_t *node_to_json(const struct node *node)
{
    if (node->kind == NODE_TEXT)
        return json_of_text(node);
    json_t *json = node->kind == NODE_MAP ? json_object() : json_array();
    for (size_t i = 0; i < node->count; i++) {
        json_t *member = node_to_json(&node->items[i]);
        if (node->kind == NODE_MAP ? json_object_set_new(json, node->items[i].key, member)
                                   : json_array_append_new(json, member)) {
            json_decref(json);
            return NULL;
        }
    }
    return json;
}

#include "proxy/pep/usage.h"

#include "rules/path.h"

enum {
    BYTES_PER_TOKEN = 4,
    LONGEST_WORD = 256, /* a longer run of base64 is a picture or a file, whose tokens are far fewer */
};

static const struct {
    slice key;
    enum usage_count count;
} count_keys[] = {
    { S("input_tokens"), USAGE_INPUT },
    { S("prompt_tokens"), USAGE_INPUT },
    { S("cache_creation_input_tokens"), USAGE_CACHE_WRITTEN },
    { S("cache_read_input_tokens"), USAGE_CACHE_READ },
    { S("output_tokens"), USAGE_OUTPUT },
    { S("completion_tokens"), USAGE_OUTPUT },
    { S("total_tokens"), USAGE_TOTAL },
};

static uint64_t tokens_in(uint64_t bytes)
{
    return (bytes + BYTES_PER_TOKEN - 1) / BYTES_PER_TOKEN;
}

void usage_see_request(struct usage *usage, slice body)
{
    for (size_t i = 0; i < body.len; i++) {
        bool is_base64 = ascii_is_alnum(body.ptr[i]) || body.ptr[i] == '+' || body.ptr[i] == '/';
        usage->prompt_run = is_base64 ? usage->prompt_run + 1 : 0;
        usage->prompt_bytes += usage->prompt_run <= LONGEST_WORD;
    }
}

static bool key_is(const struct usage *usage, size_t level, slice key)
{
    return slice_equal(outline_key(&usage->outline, level), key);
}

/* Counts are running totals. They lie in `usage`, in `response.usage`, or in the `message.usage` with which
 * an Anthropic stream opens; anywhere else they are the model's own words. */
static void see_number(struct usage *usage)
{
    size_t depth = usage->outline.depth;
    bool is_opening = depth == 3 && key_is(usage, 0, S("message"));
    bool is_placed = depth == 2 || is_opening || (depth == 3 && key_is(usage, 0, S("response")));
    if (!is_placed || !key_is(usage, depth - 2, S("usage")) || usage->outline.number == 0)
        return;
    for (size_t i = 0; i < COUNT_OF(count_keys); i++) {
        if (!key_is(usage, depth - 1, count_keys[i].key))
            continue;
        uint64_t *count = &usage->counts[count_keys[i].count];
        *count = size_max(*count, usage->outline.number);
        usage->is_final |= !is_opening;
    }
}

static void see_string(struct usage *usage)
{
    size_t depth = usage->outline.depth;
    bool is_text =
        key_is(usage, 0, S("delta")) ||
        (key_is(usage, 0, S("choices")) && (key_is(usage, 2, S("delta")) || key_is(usage, 2, S("text"))));
    if (is_text && !key_is(usage, depth - 1, S("type")))
        usage->streamed_tokens += tokens_in(usage->outline.word.len);
}

static void see_json(struct usage *usage, slice text)
{
    while (text.len > 0) {
        enum outline_token token = outline_next(&usage->outline, &text);
        if (token == OUTLINE_NUMBER)
            see_number(usage);
        else if (token == OUTLINE_STRING && usage->form != USAGE_JSON)
            see_string(usage);
    }
}

void usage_see_response(struct usage *usage, slice body)
{
    slice start = slice_trim(body);
    if (usage->form == USAGE_UNREAD && start.len > 0)
        usage->form = start.ptr[0] == '{' ? USAGE_JSON : USAGE_EVENTS;
    if (usage->form != USAGE_EVENTS)
        see_json(usage, body);
    while (usage->form == USAGE_EVENTS && body.len > 0) {
        bool ends_line = slice_find_byte(body, '\n') != NOT_FOUND;
        slice line = slice_split(&body, '\n');
        see_json(usage, line);
        usage->is_done |= slice_ends(slice_trim(line), S("]")) && usage->outline.depth == 0 &&
                          usage->outline.state == OUTLINE_BETWEEN && usage->streamed_tokens > 0; /* [DONE] */
        if (ends_line) /* so that a stray quote in a comment spoils nothing */
            usage->outline = (struct outline){ 0 };
    }
}

static uint64_t input_of(const struct usage *usage)
{
    return usage->counts[USAGE_INPUT] + usage->counts[USAGE_CACHE_WRITTEN] + usage->counts[USAGE_CACHE_READ];
}

uint64_t usage_reported(const struct usage *usage)
{
    uint64_t total = usage->counts[USAGE_TOTAL];
    return total ? total : input_of(usage) + usage->counts[USAGE_OUTPUT];
}

uint64_t usage_estimated(const struct usage *usage)
{
    if (usage->is_final)
        return usage_reported(usage);
    return (input_of(usage) ? input_of(usage) : tokens_in(usage->prompt_bytes)) +
           size_max(usage->counts[USAGE_OUTPUT], usage->streamed_tokens);
}

bool usage_is_model_path(slice path)
{
    static const slice globs[] = { S("/**/messages"), S("/**/completions"), S("/**/responses"),
                                   S("/**/embeddings") };
    struct path_readings readings;
    path_readings_start(&readings, path);
    while (path_readings_next(&readings))
        for (size_t i = 0; i < COUNT_OF(globs); i++)
            if (path_caught_by(&readings, globs[i]))
                return true;
    return false;
}

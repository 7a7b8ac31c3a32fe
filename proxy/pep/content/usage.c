#include "proxy/pep/content/usage.h"

#include "rules/path.h"

enum {
    BYTES_PER_TOKEN = 4,
    LONGEST_WORD = 256, /* a longer run of base64 is a picture or a file, whose tokens are far fewer */
    PROBE_BYTES = 16,
};

#define COUNT_CAP ((uint64_t)1 << 56) /* so that no sum wraps */

struct count_name {
    slice name;
    enum usage_count count;
};

static const struct count_name count_keys[] = {
    /* Anthropic and OpenAI */
    { S("input_tokens"), USAGE_INPUT },
    { S("prompt_tokens"), USAGE_INPUT },
    { S("cache_creation_input_tokens"), USAGE_CACHE_WRITTEN },
    { S("cache_read_input_tokens"), USAGE_CACHE_READ },
    { S("output_tokens"), USAGE_OUTPUT },
    { S("completion_tokens"), USAGE_OUTPUT },
    { S("total_tokens"), USAGE_TOTAL },
    /* Gemini, whose prompt includes what was cached */
    { S("promptTokenCount"), USAGE_INPUT },
    { S("toolUsePromptTokenCount"), USAGE_TOOL_INPUT },
    { S("thoughtsTokenCount"), USAGE_THOUGHTS },
    { S("candidatesTokenCount"), USAGE_OUTPUT },
    { S("responseTokenCount"), USAGE_OUTPUT },
    { S("totalTokenCount"), USAGE_TOTAL },
    /* Bedrock's Converse, and its invocation metrics */
    { S("inputTokens"), USAGE_INPUT },
    { S("cacheWriteInputTokens"), USAGE_CACHE_WRITTEN },
    { S("cacheReadInputTokens"), USAGE_CACHE_READ },
    { S("outputTokens"), USAGE_OUTPUT },
    { S("inputTokenCount"), USAGE_INPUT },
    { S("cacheWriteInputTokenCount"), USAGE_CACHE_WRITTEN },
    { S("cacheReadInputTokenCount"), USAGE_CACHE_READ },
    { S("outputTokenCount"), USAGE_OUTPUT },
};

/* Ollama's */
static const struct count_name top_level_keys[] = {
    { S("prompt_eval_count"), USAGE_INPUT },
    { S("eval_count"), USAGE_OUTPUT },
};

/* Bedrock's InvokeModel, whose body is in each model's own format */
static const struct count_name count_fields[] = {
    { S("x-amzn-bedrock-input-token-count"), USAGE_INPUT },
    { S("x-amzn-bedrock-cache-write-input-token-count"), USAGE_CACHE_WRITTEN },
    { S("x-amzn-bedrock-cache-read-input-token-count"), USAGE_CACHE_READ },
    { S("x-amzn-bedrock-output-token-count"), USAGE_OUTPUT },
};

/* USAGE_COUNT if it names none. */
static enum usage_count count_named(slice name, const struct count_name *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (slice_equal(name, names[i].name))
            return names[i].count;
    return USAGE_COUNT;
}

/* `list` is of words with a space between. */
static bool is_among(slice word, slice list)
{
    while (list.len > 0)
        if (slice_equal(word, slice_split(&list, ' ')))
            return true;
    return false;
}

static uint64_t tokens_in(uint64_t bytes)
{
    return (bytes + BYTES_PER_TOKEN - 1) / BYTES_PER_TOKEN;
}

static inline bool is_base64(uint8_t byte)
{
    return ascii_is_alnum(byte) || byte == '+' || byte == '/';
}

static inline bool starts_with_base64(const uint8_t *text)
{
    uint8_t __attribute__((vector_size(PROBE_BYTES))) bytes;
    memcpy(&bytes, text, sizeof bytes);
    __auto_type found = ((bytes | 0x20) - 'a' < 26) | (bytes - '/' < 11) | (bytes == '+'); /* '/' to '9' */
    uint64_t halves[2];
    memcpy(halves, &found, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

/* The length of the run of base64 that starts `text`. */
static size_t base64_len(slice text)
{
    size_t len = 0;
    while (text.len - len >= PROBE_BYTES && starts_with_base64(text.ptr + len))
        len += PROBE_BYTES;
    while (len < text.len && is_base64(text.ptr[len]))
        len++;
    return len;
}

/* ---- The request ---- */

static bool body_asks_model(const struct usage_request *request)
{
    return request->has_prompt || (request->names_model && request->has_input);
}

/* Counts all but what follows the first LONGEST_WORD bytes of a run of base64. */
static void count_text(struct usage_request *request, slice body)
{
    for (;;) {
        size_t len = base64_len(body);
        request->text_bytes += size_min(len, LONGEST_WORD - size_min(request->base64_run, LONGEST_WORD));
        request->base64_run += len;
        body = slice_skip(body, len);
        if (body.len == 0)
            return;
        /* No run that ends within LONGEST_WORD bytes of another's end is too long, so those need not be read.
         */
        for (len = LONGEST_WORD; len + LONGEST_WORD - PROBE_BYTES <= body.len &&
                                 !starts_with_base64(body.ptr + len - PROBE_BYTES);)
            len += LONGEST_WORD - PROBE_BYTES;
        for (len = size_min(body.len, len); is_base64(body.ptr[len - 1]);)
            len--;
        request->text_bytes += len;
        request->base64_run = 0;
        body = slice_skip(body, len);
    }
}

void usage_see_request(struct usage *usage, slice body)
{
    struct usage_request *request = &usage->request;
    count_text(request, body);
    while (body.len > 0 && !body_asks_model(request)) {
        if (outline_next(&request->outline, &body) != TOKEN_KEY || request->outline.tokens.depth != 1)
            continue;
        slice key = outline_key(&request->outline, 0);
        request->names_model |= slice_equal(key, S("model"));
        request->has_input |= is_among(key, S("input inputs message contents query texts request"));
        request->has_prompt |= is_among(key, S("messages prompt"));
    }
}

static bool any_glob(bool (*matches)(const struct path_readings *readings, slice glob),
                     const struct path_readings *readings, slice globs)
{
    while (globs.len > 0)
        if (matches(readings, slice_split(&globs, ' ')))
            return true;
    return false;
}

bool usage_is_model_request(const struct usage *usage, slice path)
{
    static const slice working =
        S("/**/v1/messages /**/messages/batches /**/completions /**/responses /**/embeddings "
          "/**/realtime /**/*generateContent* /**/*:embedContent /**/*:batchEmbedContents /**/*:predict "
          "/**/*:*rawPredict /**/model/**/converse /**/model/**/converse-stream "
          "/**/model/**/invoke /**/model/**/invoke-with-*");
    static const slice unbilled = S("/**/count_tokens /**/input_tokens /**/count-tokens /**/*:countTokens "
                                    "/**/count-tokens:rawPredict /**/tokenize /**/moderations");
    struct path_readings readings;
    path_readings_start(&readings, path);
    while (path_readings_next(&readings))
        if (!any_glob(path_surely_matches, &readings, unbilled) &&
            (body_asks_model(&usage->request) || any_glob(path_may_match, &readings, working)))
            return true;
    return false;
}

/* ---- The response ---- */

/* Levels count from the answer's own object, which may be an item of a list. */
static size_t depth_of(const struct usage *usage)
{
    return usage->outline.tokens.depth - (usage->form == USAGE_JSON_LIST && usage->outline.tokens.depth > 0);
}

static slice key_at(const struct usage *usage, size_t level)
{
    return outline_key(&usage->outline, level + (usage->form == USAGE_JSON_LIST));
}

static bool key_is(const struct usage *usage, size_t level, slice key)
{
    return slice_equal(key_at(usage, level), key);
}

/* The level of the keys inside the object that holds the counts, or 0 outside one. That object is a member of
 * the response, or of a stream's envelope. Counts anywhere else are text that the model wrote. */
static size_t counts_level(const struct usage *usage)
{
    size_t level = is_among(key_at(usage, 0), S("message response interaction metadata"));
    bool holds_counts =
        is_among(key_at(usage, level), S("usage usageMetadata amazon-bedrock-invocationMetrics"));
    return holds_counts ? level + 1 : 0;
}

/* Counts are running totals. */
static void raise_count(struct usage *usage, enum usage_count count, uint64_t number)
{
    usage->counts[count] = size_max(usage->counts[count], size_min(number, COUNT_CAP));
}

/* Anthropic leaves compactions and advisors out of the top-level counts, but lists every iteration. */
static void see_iteration(struct usage *usage, slice key, uint64_t number)
{
    if (count_named(key, count_keys, COUNT_OF(count_keys)) >= USAGE_TOTAL)
        return;
    usage->iterations_sum = size_min(usage->iterations_sum + number, COUNT_CAP);
    usage->iterations_most = size_max(usage->iterations_most, usage->iterations_sum);
}

static void see_number(struct usage *usage)
{
    uint64_t number = outline_number(&usage->outline);
    if (depth_of(usage) == 0 || number == 0)
        return;
    size_t depth = depth_of(usage), level = counts_level(usage);
    slice key = key_at(usage, depth - 1);
    if (level > 0 && depth == level + 3 && key_is(usage, level, S("iterations")))
        see_iteration(usage, key, number);
    enum usage_count count = depth == 1 ? count_named(key, top_level_keys, COUNT_OF(top_level_keys))
                             : level > 0 && depth == level + 1
                                 ? count_named(key, count_keys, COUNT_OF(count_keys))
                                 : USAGE_COUNT;
    if (count == USAGE_COUNT)
        return;
    raise_count(usage, count, number);
    /* Anthropic's stream opens with its input, and each piece of Gemini's may repeat it. */
    bool is_early = key_is(usage, 0, S("message")) ||
                    (level > 0 && key_is(usage, level - 1, S("usageMetadata")) && count != USAGE_OUTPUT);
    usage->is_final |= !is_early;
}

static void see_string(struct usage *usage)
{
    const struct json_tokens *word = &usage->outline.tokens;
    size_t depth = depth_of(usage);
    slice key = key_at(usage, depth - (depth > 0));
    bool is_text = key_is(usage, 0, S("delta")) ||
                   (key_is(usage, 0, S("choices")) && is_among(key_at(usage, 2), S("delta text")));
    if (is_text && usage->form != USAGE_JSON && !slice_equal(key, S("type")))
        usage->streamed_tokens += tokens_in(word->len);
    bool is_file = base64_len(word->text) == word->text.len;
    usage->string_tokens += tokens_in(is_file ? size_min(word->len, LONGEST_WORD) : word->len);
}

static void see_key(struct usage *usage)
{
    size_t depth = depth_of(usage);
    if (depth > 1 && key_is(usage, depth - 1, S("iterations")) && counts_level(usage) == depth - 1)
        usage->iterations_sum = 0;
    if (usage->form == USAGE_AWS_EVENTS && usage->wrapper.stage == WRAPPER_NONE && depth == 1 &&
        key_is(usage, 0, S("bytes"))) {
        usage->wrapper.stage = WRAPPER_BEFORE;
        usage->outline = (struct outline){ 0 };
    }
}

/* Stops early only at the key of a wrapper, and returns what is left then. */
static slice see_json(struct usage *usage, slice text)
{
    while (text.len > 0 && usage->wrapper.stage != WRAPPER_BEFORE) {
        enum token token = outline_next(&usage->outline, &text);
        if (token == TOKEN_LITERAL)
            see_number(usage);
        else if (token == TOKEN_STRING)
            see_string(usage);
        else if (token == TOKEN_KEY)
            see_key(usage);
    }
    return text;
}

static void see_wrapped(struct usage *usage, slice text)
{
    static const slice digits = S("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    struct usage_wrapper *wrapper = &usage->wrapper;
    for (size_t i = 0; i < text.len && wrapper->stage != WRAPPER_AFTER; i++) {
        if (text.ptr[i] == '"')
            wrapper->stage = wrapper->stage == WRAPPER_BEFORE ? WRAPPER_INSIDE : WRAPPER_AFTER;
        if (wrapper->stage != WRAPPER_INSIDE || !is_base64(text.ptr[i]))
            continue;
        wrapper->bits = (wrapper->bits & 0xff) << 6 | (unsigned)slice_find_byte(digits, text.ptr[i]);
        wrapper->bit_count += 6;
        if (wrapper->bit_count < 8)
            continue;
        wrapper->bit_count -= 8;
        see_json(usage, slice_at(&(uint8_t){ (uint8_t)(wrapper->bits >> wrapper->bit_count) }, 1));
    }
}

static void see_aws_events(struct usage *usage, slice body)
{
    while (body.len > 0) {
        bool starts_message = false;
        slice payload = aws_events_next(&usage->aws_events, &body, &starts_message);
        if (starts_message) {
            usage->outline = (struct outline){ 0 };
            usage->wrapper = (struct usage_wrapper){ 0 };
        }
        if (usage->wrapper.stage == WRAPPER_NONE)
            payload = see_json(usage, payload);
        see_wrapped(usage, payload);
    }
}

static void see_lines(struct usage *usage, slice body)
{
    while (body.len > 0) {
        bool ends_line = slice_find_byte(body, '\n') != NOT_FOUND;
        slice line = slice_split(&body, '\n');
        see_json(usage, line);
        usage->is_done |= slice_ends(slice_trim(line), S("]")) && usage->outline.tokens.depth == 0 &&
                          !usage->outline.tokens.within && usage->streamed_tokens > 0; /* [DONE] */
        if (ends_line) /* so that a stray quote in a comment does not affect later lines */
            usage->outline = (struct outline){ 0 };
    }
}

void usage_see_head(struct usage *usage, const struct http_head *response)
{
    slice type = http_head_media_type(response);
    if (slice_equal_folded(type, S("application/vnd.amazon.eventstream")))
        usage->form = USAGE_AWS_EVENTS;
    if (is_among(slice_split(&type, '/'), S("audio image video")))
        usage->form = USAGE_MEDIA;
    for (size_t i = 0; i < COUNT_OF(count_fields); i++) {
        uint64_t number = 0;
        if (failed(slice_to_number(http_head_get(response, count_fields[i].name), &number)) || number == 0)
            continue;
        raise_count(usage, count_fields[i].count, number);
        usage->is_final = true;
    }
}

void usage_see_response(struct usage *usage, slice body)
{
    if (usage->form == USAGE_MEDIA)
        return;
    usage->response_bytes += body.len;
    while (usage->form == USAGE_UNREAD && body.len > 0 && body.ptr[0] <= ' ')
        body = slice_skip(body, 1);
    if (usage->form == USAGE_UNREAD && body.len > 0)
        usage->form = body.ptr[0] == '{' ? USAGE_JSON : body.ptr[0] == '[' ? USAGE_JSON_LIST : USAGE_EVENTS;
    if (usage->form == USAGE_AWS_EVENTS)
        see_aws_events(usage, body);
    else if (usage->form == USAGE_EVENTS)
        see_lines(usage, body);
    else
        see_json(usage, body);
}

static uint64_t input_of(const struct usage *usage)
{
    const uint64_t *counts = usage->counts;
    return counts[USAGE_INPUT] + counts[USAGE_CACHE_WRITTEN] + counts[USAGE_CACHE_READ] +
           counts[USAGE_TOOL_INPUT];
}

uint64_t usage_reported(const struct usage *usage)
{
    const uint64_t *counts = usage->counts;
    uint64_t parts = input_of(usage) + counts[USAGE_THOUGHTS] + counts[USAGE_OUTPUT];
    return size_max(counts[USAGE_TOTAL] ? counts[USAGE_TOTAL] : parts, usage->iterations_most);
}

static uint64_t output_estimated(const struct usage *usage)
{
    if (usage->streamed_tokens > 0 || usage->counts[USAGE_OUTPUT] > 0)
        return size_max(usage->counts[USAGE_OUTPUT], usage->streamed_tokens);
    if (usage->string_tokens > 0)
        return usage->string_tokens;
    return usage->form == USAGE_EVENTS ? tokens_in(usage->response_bytes) : 0;
}

uint64_t usage_estimated(const struct usage *usage)
{
    bool is_whole_object = usage->form == USAGE_JSON && usage->outline.tokens.depth == 0;
    if (usage->is_final || (is_whole_object && usage_reported(usage) > 0))
        return usage_reported(usage);
    uint64_t input = input_of(usage) ? input_of(usage) : size_max(1, tokens_in(usage->request.text_bytes));
    return size_max(usage_reported(usage), input + output_estimated(usage));
}

#include "proxy/store/loader/secret_source.h"

#include "proxy/store/file.h"

#include <jansson.h>
#include <stdlib.h>

#define VAULT_TOKEN_MAX_BYTES (16 * KIB)

/* Undoes what editors and shells add to a one-value file: a byte-order mark, and PowerShell's UTF-16. */
static result drop_marks(struct buf *text)
{
    buf_consume(text, slice_bom_len(buf_slice(text)));
    bool is_big_endian = slice_starts(buf_slice(text), S("\xfe\xff"));
    if (!is_big_endian && !slice_starts(buf_slice(text), S("\xff\xfe")))
        return OK;
    size_t len = 0;
    for (size_t i = 2; i + 1 < text->len; i += 2) {
        if (text->ptr[i + !is_big_endian] != 0 || text->ptr[i + is_big_endian] > 0x7f)
            return FAIL(ERR_INVALID);
        text->ptr[len++] = text->ptr[i + is_big_endian];
    }
    buf_truncate(text, len);
    return OK;
}

static const char *last_segment(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

const char *secret_source_name(const struct policy_source *source)
{
    if (source->field)
        return source->field;
    if (source->command.count > 0)
        return last_segment(source->command.items[0]);
    return source->file ? last_segment(source->file) : source->env;
}

struct digest source_digest(const struct policy_source *source)
{
    const struct policy_vault *vault = source->vault ? source->vault : &(struct policy_vault){ 0 };
    const char *texts[] = { source->file, source->env, source->field,   source->folder,
                            vault->url,   vault->path, vault->namespace };
    struct hasher hasher;
    hasher_start(&hasher);
    for (size_t i = 0; i < COUNT_OF(texts) + source->command.count; i++) {
        hasher_feed(&hasher,
                    slice_of(i < COUNT_OF(texts) ? texts[i] : source->command.items[i - COUNT_OF(texts)]));
        hasher_feed(&hasher, S("\0"));
    }
    return hasher_finish(&hasher);
}

static result put_within(const struct policy_source *source, slice value, size_t limit, struct buf *out,
                         struct problem *problem)
{
    if (value.len > limit)
        return place_fail(source->place, problem, "%s is longer than %zu bytes", secret_source_name(source),
                          limit);
    return buf_put(out, value);
}

static result read_variable(const struct policy_source *source, size_t limit, struct buf *out,
                            struct problem *problem)
{
    const char *value = getenv(source->env);
    if (!value)
        return place_fail(source->place, problem, "the variable %s is not set in Bailiff's environment",
                          source->env);
    return put_within(source, slice_of(value), limit, out, problem);
}

/* Puts the source's place before `cause`. */
static result placed(const struct policy_source *source, result outcome, const struct problem *cause,
                     struct problem *problem)
{
    result invalid = place_fail(source->place, problem, "%s", cause->text);
    return outcome.code == ERR_SYSTEM ? outcome : invalid;
}

static result read_file(const struct policy_source *source, size_t limit, const struct source_access *access,
                        struct buf *out, struct problem *problem)
{
    if (access->reading)
        access->reading(access->context, source->file);
    struct problem cause;
    result outcome = file_read(source->file, limit, out, &cause);
    if (failed(outcome))
        return placed(source, outcome, &cause, problem);
    if (failed(drop_marks(out)))
        return place_fail(source->place, problem, "%s is UTF-16; save it as UTF-8", source->file);
    return OK;
}

/* `field` is a member's name, or else a path of names and indexes with dots between them. */
static const json_t *find_field(const json_t *value, const char *field)
{
    if (json_object_get(value, field))
        return json_object_get(value, field);
    for (slice rest = slice_of(field); value && rest.len > 0;) {
        slice step = slice_split(&rest, '.');
        uint64_t index = 0;
        value = json_is_array(value) && !failed(slice_to_number(step, &index))
                    ? json_array_get(value, index)
                    : json_object_getn(value, (const char *)step.ptr, step.len);
    }
    return value;
}

static result take_field(const struct policy_source *source, slice json, size_t limit, struct buf *out,
                         struct problem *problem)
{
    json_auto_t *object = json_loadb((const char *)json.ptr, json.len, 0, NULL);
    const json_t *member = find_field(object, source->field);
    if (!json_is_string(member))
        return place_fail(source->place, problem, "%s %s has no text field \"%s\"",
                          source->vault  ? "Vault's secret"
                          : source->file ? "the JSON file"
                                         : "the JSON output of",
                          source->vault  ? source->vault->path
                          : source->file ? source->file
                                         : source->command.items[0],
                          source->field);
    return put_within(source, slice_of(json_string_value(member)), limit, out, problem);
}

static result read_fetched(const struct policy_source *source, size_t limit,
                           const struct source_access *access, struct buf *out, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf token = { 0 }, answer = { 0 };
    if (!access->fetcher)
        return problem_set(problem, ERR_MISSING, "%s is not read by this command",
                           secret_source_name(source));
    if (source->vault)
        TRY(secret_source_read(source->vault->token, VAULT_TOKEN_MAX_BYTES, access, &token, problem));
    struct problem cause = { "out of memory" };
    result outcome =
        access->fetcher->fetch(access->fetcher, source, slice_trim(buf_slice(&token)), &answer, &cause);
    if (failed(outcome))
        return placed(source, outcome, &cause, problem);
    slice text = slice_skip(buf_slice(&answer), slice_bom_len(buf_slice(&answer)));
    return source->field ? take_field(source, text, limit, out, problem)
                         : put_within(source, text, limit, out, problem);
}

result secret_source_read(const struct policy_source *source, size_t limit,
                          const struct source_access *access, struct buf *out, struct problem *problem)
{
    if (source_is_fetched(source))
        return read_fetched(source, limit, access, out, problem);
    if (source->env)
        return read_variable(source, limit, out, problem);
    if (!source->field)
        return read_file(source, limit, access, out, problem);
    CLEANUP(buf_wipe) struct buf json = { 0 };
    TRY(read_file(source, SOURCE_FETCH_MAX_BYTES, access, &json, problem));
    return take_field(source, buf_slice(&json), limit, out, problem);
}

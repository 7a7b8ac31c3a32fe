#include "proxy/decision/tools/built_in_tools.h"

#include "proxy/pep/arguments/command_line.h"
#include "proxy/pep/arguments/file_path.h"
#include "proxy/pep/compiled_tools.h"

#define URL_MAX_BYTES (16 * KIB)
#define ADVISED_MAX_BYTES 512
#define COMMAND_MAX_BYTES (32 * KIB)
#define MEMORY_KEY_MAX_BYTES KIB
#define MEMORY_ENTRY_MAX_BYTES MIB /* of a call's parameters, as JSON */

static result read_path(struct call_decision *decided, slice text, struct buf *out, struct problem *problem)
{
    result outcome = file_path_normalise(decided->base.caller->compiled->policy->folder, text, out);
    return failed(outcome) ? problem_set(problem, outcome.code, "it is empty, too long, or holds a NUL") : OK;
}

static result read_url(struct call_decision *decided, slice text, struct buf *out, struct problem *problem)
{
    (void)decided;
    struct url url;
    text = slice_trim(text);
    if (text.len > URL_MAX_BYTES || !slice_starts_folded(text, S("http")))
        return problem_set(problem, ERR_INVALID, "it must be an http or https URL of at most %zu bytes",
                           URL_MAX_BYTES);
    TRY(url_parse(text, &url, problem));
    return buf_put(out, text);
}

static result read_command(struct call_decision *decided, slice text, struct buf *out,
                           struct problem *problem)
{
    (void)decided;
    if (text.len > COMMAND_MAX_BYTES)
        return problem_set(problem, ERR_INVALID, "it is over %zu bytes long", COMMAND_MAX_BYTES);
    return command_line_split(text, out, problem);
}

/* `shown` is the argument, masked. */
static const char *advise_adding(struct call_decision *decided, const char *key, slice shown)
{
    CLEANUP(buf_free) struct buf quoted = { 0 };
    if (failed(value_write_unicode(&(struct value){ VALUE_STRING, shown }, &quoted)) ||
        quoted.len > ADVISED_MAX_BYTES)
        return NULL;
    return arena_format(&decided->base.arena, "add to tools.%s.%s: %.*s", decided->tool->name, key,
                        SLICE_ARGS(buf_slice(&quoted)));
}

static result judge_path(struct call_decision *decided, const struct policy_tool *tool, slice path)
{
    bool is_for_keys = file_path_is_for_keys(path);
    if (!is_for_keys && file_path_is_listed(tool, path))
        return OK;
    slice shown = decision_masked_text(&decided->base, path);
    if (is_for_keys)
        return decision_refuse(&decided->base, REASON_PATH_NOT_ALLOWED, NULL,
                               "%.*s is where keys or credentials are kept", SLICE_ARGS(shown));
    return decision_refuse(&decided->base, REASON_PATH_NOT_ALLOWED,
                           advise_adding(decided, "allow_paths", shown),
                           "%.*s is not among the allowed paths", SLICE_ARGS(shown));
}

/* The gate decides on the fetch itself later. This early check keeps a hopeless call from an approver.
 */
static result judge_url(struct call_decision *decided, const struct policy_tool *tool, slice text)
{
    struct url url;
    TRY(url_parse(text, &url, NULL));
    struct facts facts = { &url.host, url.port, S("GET"), url.path };
    const struct policy *policy = decided->base.caller->compiled->policy;
    struct verdict verdict = verdict_within(policy, &tool->reach, &facts);
    if (verdict.allowed)
        return OK;
    struct host host = decision_masked_host(&decided->base, S(""), &url.host);
    decided->base.denial = decision_explain(&decided->base, policy, tool, &facts, &host, &verdict);
    return FAIL(ERR_DENIED);
}

static result judge_command(struct call_decision *decided, const struct policy_tool *tool, slice words)
{
    slice program = slice_split(&words, '\0');
    if (texts_has(&tool->allow_binaries, program))
        return OK;
    slice shown = decision_masked_text(&decided->base, program);
    return decision_refuse(&decided->base, REASON_TOOL_NOT_ALLOWED,
                           advise_adding(decided, "allow_binaries", shown),
                           "the program \"%.*s\" is not allowed", SLICE_ARGS(shown));
}

static const struct built_in {
    result (*read)(struct call_decision *decided, slice text, struct buf *out, struct problem *problem);
    result (*judge)(struct call_decision *decided, const struct policy_tool *tool, slice target);
} built_ins[] = {
    [TOOL_READ_FILE] = { read_path, judge_path },
    [TOOL_WEB_FETCH] = { read_url, judge_url },
    [TOOL_RUN_SHELL] = { read_command, judge_command },
};

static result read_entry(struct call_decision *decided)
{
    bool writes = decided->tool->kind == TOOL_MEMORY_WRITE;
    slice key = value_string(value_get(decided->arguments, S("key")));
    if (key.len == 0 || key.len > MEMORY_KEY_MAX_BYTES || slice_contains(key, S("\0")) ||
        decided->arguments->count != 1U + writes || (writes && !value_get(decided->arguments, S("value"))))
        return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL,
                               "%s takes the string \"key\", of 1 to %zu bytes with no NUL%s",
                               decided->tool->name, MEMORY_KEY_MAX_BYTES, writes ? ", and \"value\"" : "");
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(value_write_unicode(decided->arguments, &text));
    if (text.len > MEMORY_ENTRY_MAX_BYTES)
        return decision_refuse(&decided->base, REASON_LIMIT_EXCEEDED, "split it between several keys",
                               "the entry is over the limit of %zu bytes", MEMORY_ENTRY_MAX_BYTES);
    return arena_copy(&decided->base.arena, buf_slice(&text), &decided->target);
}

result built_in_read(struct call_decision *decided)
{
    if (decided->tool->memory_namespace)
        return read_entry(decided);
    const struct built_in *built_in = &built_ins[decided->tool->kind];
    const char *name = tool_argument(decided->tool->kind);
    const struct value *argument = value_get(decided->arguments, slice_of(name));
    if (!value_is(argument, VALUE_STRING) || decided->arguments->count > 1)
        return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL,
                               "%s takes one parameter, the string \"%s\"", decided->tool->name, name);
    CLEANUP(buf_free) struct buf target = { 0 };
    struct problem problem;
    result outcome = built_in->read(decided, argument->text, &target, &problem);
    if (outcome.code == ERR_INVALID)
        return decision_refuse(&decided->base, REASON_BAD_ARGUMENTS, NULL, "parameters.%s: %s", name,
                               problem.text);
    TRY(outcome);
    return arena_copy(&decided->base.arena, buf_slice(&target), &decided->target);
}

result built_in_judge(struct call_decision *decided)
{
    if (decided->tool->memory_namespace)
        return OK;
    return built_ins[decided->tool->kind].judge(decided, decided->tool, decided->target);
}

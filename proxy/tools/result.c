/* Turns a tool's output into the API's JSON response. */
#include "base/encoding.h"
#include "dlp/coding.h"
#include "proxy/exchange/api.h"
#include "proxy/pep/compiled_tools.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/tools/tool_run_private.h"

#define ANSWER_MAX_BYTES (8 * TOOL_RESULT_MAX_BYTES) /* JSON may spell one byte as six */

static void coding_close(struct coding **coding)
{
    coding_free(*coding);
}

static result decode(struct tool_run *run)
{
    struct tool_result *tool_result = &run->tool_result;
    CLEANUP(coding_close) struct coding *coding = NULL;
    TRY(coding_new(tool_result->coding, task_memory(run->task), &coding));
    if (!coding)
        return OK;
    CLEANUP(buf_free) struct buf coded = tool_result->output, piece = { 0 };
    tool_result->output = (struct buf){ 0 };
    for (slice rest = buf_slice(&coded); rest.len > 0 || coding_has_more(coding); buf_truncate(&piece, 0)) {
        TRY(coding_step(coding, &rest, &piece));
        TRY(tool_run_keep(run, buf_slice(&piece)));
    }
    return coding_finish(coding);
}

static void mask_secrets(struct tool_run *run, struct scanner *scanner, struct buf *text)
{
    struct tool_result *tool_result = &run->tool_result;
    const struct patterns *patterns = run->compiled->patterns;
    struct finding *finding =
        text == &tool_result->errors ? &tool_result->errors_finding : &tool_result->output_finding;
    if (failed(scanner_check(scanner, patterns, buf_slice(text), NULL, finding, NULL)))
        scanner_mask(scanner, patterns, text->ptr, text->len, NULL);
}

static result put_text(struct tool_run *run, slice text)
{
    CLEANUP(buf_free) struct buf delimited = { .limit =
                                                   3 * text.len + MIB }; /* NFKC can grow text 11 times */
    if (run->tool_result.is_untrusted) {
        TRY(unicode_delimit(text, &delimited));
        text = buf_slice(&delimited);
    }
    return value_write_string(text, &run->answer.body);
}

static result put_stream(struct tool_run *run, struct scanner *scanner, struct buf *stream)
{
    size_t limit = tool_result_limit(run->tool);
    mask_secrets(run, scanner, stream);
    run->tool_result.is_cut |= stream->len > limit;
    return put_text(run, slice_take(buf_slice(stream), limit));
}

static result put_command(struct tool_run *run, struct scanner *scanner)
{
    struct tool_result *tool_result = &run->tool_result;
    struct buf *out = &run->answer.body;
    tool_result->is_cut = tool_result->output.len > tool_result_limit(run->tool);
    TRY(documents_convert(run));
    TRY(buf_format(out, "{\"exit_code\":%d,\"stdout\":", tool_result->status));
    TRY(put_stream(run, scanner, &tool_result->output));
    TRY(buf_put(out, S(",\"stderr\":")));
    TRY(put_stream(run, scanner, &tool_result->errors));
    return buf_format(out, ",\"timed_out\":%s,\"truncated\":%s}", tool_result->timed_out ? "true" : "false",
                      tool_result->is_cut ? "true" : "false");
}

/* A fetched page that is not UTF-8 is still useful as text, but a file's bytes must be returned exactly. */
static result put_content(struct tool_run *run)
{
    slice content = buf_slice(&run->tool_result.output);
    CLEANUP(arena_free) struct arena arena = { 0 };
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct value *value = NULL;
    if (run->tool_result.is_json && !failed(value_parse(content, &arena, &value, NULL))) {
        if (!run->tool_result.is_untrusted)
            return value_write(value, &run->answer.body);
        TRY(documents_convert_inside(run, value, &arena));
        TRY(value_write_unicode(value, &text)); /* so that no escape carries an invisible character through */
        return put_text(run, buf_slice(&text));
    }
    if (unicode_is_valid(content) ||
        (run->tool->kind != TOOL_READ_FILE && slice_find_byte(content, 0) == NOT_FOUND))
        return put_text(run, content);
    TRY(base64_encode(content, &text));
    TRY(put_text(run, buf_slice(&text)));
    return buf_put(&run->answer.body, S(",\"encoding\":\"base64\""));
}

static result put_response(struct tool_run *run)
{
    result outcome = decode(run);
    if (outcome.code == ERR_INVALID || outcome.code == ERR_UNSCANNABLE)
        return tool_run_refuse(run, REASON_UPSTREAM_ERROR, NULL,
                               "the response's Content-Encoding cannot be read");
    TRY(outcome);
    TRY(documents_convert(run));
    TRY(put_content(run));
    return buf_format(&run->answer.body, ",\"status\":%d", run->tool_result.status);
}

static result put_entry(struct tool_run *run)
{
    slice provenance = run->tool_result.provenance;
    struct buf *out = &run->answer.body;
    if (provenance.len == 0)
        return buf_put(out, S("null,\"entry\":null"));
    TRY(run->tool->kind == TOOL_MEMORY_READ ? put_content(run) : buf_put(out, S("null")));
    return buf_format(out, ",\"entry\":{%.*s}", SLICE_ARGS(provenance));
}

static result put_dropped(const struct tool_result *tool_result, struct buf *out)
{
    if (tool_result->format == DOCUMENT_NONE)
        return OK;
    return buf_format(out, ",\"document\":{\"format\":\"%s\",\"hidden_bytes\":%zu,\"script_bytes\":%zu}",
                      document_format_name(tool_result->format), tool_result->dropped.hidden.len,
                      tool_result->dropped.script_bytes);
}

static void search_result(struct tool_result *tool_result, struct scanner *scanner)
{
    suspicion_search(&tool_result->suspicion, scanner, buf_slice(&tool_result->output), IN_RESULT);
    suspicion_search(&tool_result->suspicion, scanner, buf_slice(&tool_result->errors), IN_RESULT);
    suspicion_search(&tool_result->suspicion, scanner, buf_slice(&tool_result->dropped.hidden),
                     IN_HIDDEN_TEXT);
}

result result_write(struct tool_run *run, struct scanner *scanner)
{
    struct buf *out = &run->answer.body;
    out->limit = ANSWER_MAX_BYTES;
    TRY(buf_put(out, S("{\"decision\":\"allow\",\"result\":")));
    if (run->tool->kind == TOOL_RUN_SHELL) {
        TRY(put_command(run, scanner));
    } else if (run->tool->kind == TOOL_READ_FILE) {
        mask_secrets(run, scanner, &run->tool_result.output);
        TRY(put_content(run));
    } else if (run->tool->memory_namespace) {
        TRY(put_entry(run));
    } else {
        TRY(put_response(run));
    }
    TRY(put_dropped(&run->tool_result, out));
    search_result(&run->tool_result, scanner);
    TRY(buf_format(out, ",\"untrusted\":%s}", run->tool_result.is_untrusted ? "true" : "false"));
    return api_answer_json(&run->answer);
}

/* Turns the HTML and PDF that a tool gave into text. */
#include "proxy/pep/document/embedded.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/tools/tool_run_private.h"

/* Some servers label every file as text, so one with a NUL is left alone. */
static bool is_legacy_text(slice media_type, slice parameters, slice bytes)
{
    return slice_starts_folded(media_type, S("text/")) && slice_find_byte(parameters, '=') != NOT_FOUND &&
           !unicode_is_valid(bytes) && slice_find_byte(bytes, 0) == NOT_FOUND;
}

static enum document_format format_of(const struct tool_run *run)
{
    const struct tool_result *tool_result = &run->tool_result;
    slice output = buf_slice(&tool_result->output), type = tool_result->content_type;
    if (run->tool->is_raw)
        return DOCUMENT_NONE;
    if (run->tool->kind == TOOL_READ_FILE)
        return document_format_of_file(run->target, output);
    if (run->tool->kind != TOOL_WEB_FETCH && !tool_result->is_untrusted)
        return DOCUMENT_NONE;
    slice media_type = slice_trim(slice_split(&type, ';'));
    enum document_format format = document_format_of(media_type, output);
    return format == DOCUMENT_NONE && is_legacy_text(media_type, type, output) ? DOCUMENT_LEGACY_TEXT
                                                                               : format;
}

/* The bytes are never given in place of the text: a page could then show what it hides by being costly. */
result documents_convert(struct tool_run *run)
{
    struct tool_result *tool_result = &run->tool_result;
    struct converter *converter = run->worker->shared->converter;
    struct document *document = &tool_result->dropped;
    struct document_source source = { format_of(run), buf_slice(&tool_result->output),
                                      tool_result->content_type, tool_result->url };
    struct problem problem;
    if (source.format == DOCUMENT_NONE)
        return OK;
    result outcome = converter->convert(converter, &source, document, &problem);
    CLEANUP(buf_wipe) struct buf text = document->text;
    document->text = (struct buf){ 0 };
    if (failed(outcome))
        return tool_run_refuse(
            run, outcome.code == ERR_LIMIT ? REASON_LIMIT_EXCEEDED : REASON_UPSTREAM_ERROR,
            arena_format(&run->arena, "set tools.%s.raw to true to get its bytes", run->tool->name),
            "the %s cannot be turned into text: %s", source.format == DOCUMENT_PDF ? "PDF" : "page",
            problem.text);
    if (!document_replaces(source.format, document))
        return OK;
    tool_result->format = source.format == DOCUMENT_LEGACY_TEXT ? DOCUMENT_NONE : source.format;
    buf_wipe(&tool_result->output);
    return tool_run_keep(run, buf_slice(&text));
}

result documents_convert_inside(struct tool_run *run, const struct value *value, struct arena *arena)
{
    return run->tool->is_raw
               ? OK
               : embedded_convert(value, arena, run->worker->shared->converter, &run->tool_result.dropped);
}

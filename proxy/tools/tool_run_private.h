/* Private to proxy/tools. A tool gathers its output, a thread of libuv's pool writes the response, and the
 * worker delivers it. That thread must not touch the gate, which may have been freed by then. */
#pragma once
#include "proxy/net/relay.h"
#include "proxy/pep/document/document.h"
#include "proxy/pep/json/value.h"
#include "proxy/tools/tool_run.h"

/* What came of executing a tool. */
struct tool_result {
    struct buf output, errors;
    slice coding;            /* the output's Content-Encoding */
    slice content_type, url; /* of the last response */
    int status;              /* HTTP's, or a command's */
    bool is_json, is_cut, timed_out, is_untrusted;
    /* The most severe in each stream; its `pattern` is NULL if there is none. Without a denial, it was
     * masked. */
    struct finding output_finding, errors_finding;
    struct suspicion suspicion;
    slice provenance; /* a memory entry's, as members of a JSON object; empty if there is no entry */

    enum document_format format; /* what the output was, if it is now a document's text */
    struct document dropped;     /* its `text` stays empty */

    struct denial denial;
    bool did_nothing; /* so the refused call is not counted */
};

struct tool_run {
    struct side side;
    struct worker *worker;
    struct http_decision *http; /* NULL once the relay has released the side */
    struct job job;
    unsigned holders;
    enum {
        TOOL_RUN_NEW,
        TOOL_RUN_GATHERING,
        TOOL_RUN_WRITING,
        TOOL_RUN_REPORTING,
        TOOL_RUN_ANSWERING,
    } stage;
    struct answer answer;

    struct arena arena;
    struct task *task;
    const struct compiled_policy *compiled;
    const struct policy_tool *tool;
    slice target;
    struct tool_result tool_result;
    size_t charged; /* to the task's memory */
    struct fetch *fetch;
    struct offload offload;
    uv_async_t launched;
};

void tool_run_release(struct tool_run *run); /* drops one reference */

/* Fills the tool result's denial, and fails. */
PRINTF_LIKE(4, 5) MUST_USE result tool_run_refuse(struct tool_run *run, enum reason reason,
                                                  const char *advice, const char *format, ...);

/* Appends to the output, within the tool's limit and the task's memory. */
MUST_USE result tool_run_keep(struct tool_run *run, slice bytes);

void tool_run_gathered(struct tool_run *run, result outcome); /* on the worker; once */

/* ---- On the worker ---- */

MUST_USE result fetch_start(struct tool_run *run);
void fetch_stop(struct tool_run *run); /* does nothing if there is none */
MUST_USE result shell_start(struct tool_run *run);

/* ---- In the pool ---- */

MUST_USE result file_gather(struct tool_run *run, struct scanner *scanner);
MUST_USE result memory_gather(struct tool_run *run);

/* Replaces output that is HTML or PDF with its text, and sets `format`. */
MUST_USE result documents_convert(struct tool_run *run);

/* The same for the documents inside the JSON of an untrusted tool. */
MUST_USE result documents_convert_inside(struct tool_run *run, const struct value *value,
                                         struct arena *arena);

MUST_USE result result_write(struct tool_run *run, struct scanner *scanner);

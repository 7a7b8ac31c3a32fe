#include "proxy/decision/tools/taint_source.h"

#include "proxy/decision/tool_call.h"

#include <stdio.h>

static void note(struct task *task, const char *kind, const char *name)
{
    char source[TASK_SOURCES_SIZE];
    snprintf(source, sizeof source, "%s:%s", kind, name);
    task_note_source(task, slice_of(source));
}

void taint_source_note(struct http_decision *http)
{
    struct task *task = gate_task(http);
    const struct policy_tool *tool = gate_is_call(http) ? http->call->tool : NULL;
    struct url fetched;
    if (http->server)
        note(task, "server", http->server->name);
    else if (strcmp(http->head->url.host.name, INTERNAL_HOST) != 0)
        note(task, "host", http->head->url.host.name);
    else if (tool && tool->kind == TOOL_WEB_FETCH && !failed(url_parse(http->call->target, &fetched, NULL)))
        note(task, "host", fetched.host.name);
    if (tool)
        note(task, "tool", tool->name);
}

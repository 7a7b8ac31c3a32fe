/* Names what a task is tainted by, for the provenance of what it writes to memory. */
#pragma once
#include "proxy/decision/gate.h"

/* Notes the request's tool, MCP server and host, as far as it has them. */
void taint_source_note(struct http_decision *http);

/* Gets every tool of an MCP server, for review. */
#pragma once
#include "proxy/cli/command.h"
#include "proxy/pep/json/value.h"
#include "rules/policy.h"

/* `source` is a server's URL, or a file of saved tools/list results ("-" is stdin). Appends to `tools`
 * a `struct value` for each, which points into `args`. Takes --header and BLOCKING_CLIENT_FLAGS from there.
 * `policy` may be NULL. */
MUST_USE result mcp_listing_get(struct args *args, const struct policy *policy, const char *source,
                                struct buf *tools, struct problem *problem);

/* The same for the server `name` of `policy`, which it starts in its sandbox. It forks. */
MUST_USE result mcp_listing_start(struct args *args, const struct policy *policy, const char *name,
                                  struct buf *tools, struct problem *problem);

/* The header fields that an approval binds: all but those known to leave a request's meaning alone. */
#pragma once
#include "base/http.h"

/* Makes a canonical JSON object of them, or an empty slice if there are none. Names are in lower case, a
 * repeated field is a list, bytes past ASCII read as Latin-1, and a credential is given by its hash.
 * `is_mcp_call` leaves out the fields of MCP's own transport. */
MUST_USE result bound_fields_write(const struct http_head *head, bool is_mcp_call, struct arena *arena,
                                   slice *out);

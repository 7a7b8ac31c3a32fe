/* Reads an audit log in constant memory. Accepts CRLF, a BOM, UTF-16, blank lines, a truncated last line,
 * gzip and stdin. */
#pragma once
#include "proxy/audit/event.h"

struct log_reader;

/* "-" is stdin. Borrows `path`. A problem starts with the path. */
MUST_USE result log_reader_open(const char *path, struct log_reader **out, struct problem *problem);
void log_reader_free(struct log_reader *reader); /* accepts NULL */

/* Sets `*event` to the next event, or to NULL at the end. The event is valid until the next call, and equals
 * the one that was logged, except that `message` is the line's whole message. Skips a line that a crash
 * truncated. Also skips other lines that are not events, with a warning on stderr at the end; a file with
 * only such lines is ERR_INVALID. */
MUST_USE result log_reader_next(struct log_reader *reader, const struct event **event,
                                struct problem *problem);

/* Alternatively, the next non-blank line, in UTF-8 and without its line ending; empty at the end. */
MUST_USE result log_reader_line(struct log_reader *reader, slice *line, struct problem *problem);

uint64_t log_reader_line_number(const struct log_reader *reader); /* of what was last returned, from 1 */

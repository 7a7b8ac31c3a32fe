/* Reads an audit log as people keep it: CRLF, a BOM, UTF-16, blank lines, a cut last line, gzip, stdin.
 * Memory stays the same at any size. */
#pragma once
#include "proxy/audit/event.h"

struct log_reader;

/* "-" is stdin. Borrows `path`. A problem starts with the path. */
MUST_USE result log_reader_open(const char *path, struct log_reader **out, struct problem *problem);
void log_reader_free(struct log_reader *reader); /* accepts NULL */

/* Sets `*event` to the next event, or to NULL at the end. It is valid until the next call, and has what the
 * line was written from, but that `message` is the line's whole message. A line that a crash tore is passed
 * over. So is any other line that is no event, with a warning on stderr at the end; a file with nothing but
 * such lines is ERR_INVALID. */
MUST_USE result log_reader_next(struct log_reader *reader, const struct event **event,
                                struct problem *problem);

/* Or the next line that is not blank, in UTF-8 and without its ending; empty at the end. */
MUST_USE result log_reader_line(struct log_reader *reader, slice *line, struct problem *problem);

uint64_t log_reader_line_number(const struct log_reader *reader); /* of what was last returned, from 1 */

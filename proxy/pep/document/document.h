/* HTML and PDF as the text that a person would see. The parsers run only in the converter's sandbox; the
 * proxy recognises a document, and asks a `struct converter`. */
#pragma once
#include "base/buf.h"

#define DOCUMENT_TEXT_MAX_BYTES (32 * MIB) /* for each of the visible and the hidden text */

enum document_format {
    DOCUMENT_NONE,
    DOCUMENT_HTML,
    DOCUMENT_MARKUP, /* starts and ends with a tag, as both a mail's body and a README may */
    DOCUMENT_PDF,
    DOCUMENT_LEGACY_TEXT, /* plain text in a declared character set other than UTF-8 */
};

struct document_source {
    enum document_format format;
    slice bytes;
    slice content_type; /* for its charset; may be empty */
    slice url;          /* what relative links start from; may be empty */
};

/* `{ 0 }` is an empty one. */
struct document {
    struct buf text;     /* UTF-8, with Markdown's headings, lists, tables and links */
    struct buf hidden;   /* the comments and hidden text that were dropped */
    size_t script_bytes; /* of the scripts and style sheets that were dropped */
};

struct converter {
    /* Blocks, so no loop may call it; any other thread may. Fills `problem` on every failure. */
    result (*convert)(struct converter *converter, const struct document_source *source, struct document *out,
                      struct problem *problem);
};

void document_free(struct document *document); /* wipes it; suits CLEANUP */

/* What a browser would take the bytes for. With no media type, or a generic one, they decide. */
enum document_format document_format_of(slice media_type, slice bytes);
enum document_format document_format_of_file(slice path, slice bytes);

/* Where a whole page starts in text that ends with one, as after a mail's header; or NOT_FOUND. */
size_t document_find_page(slice text);

/* Markup that hides nothing is better left as it is, since it may be Markdown or source code. */
static inline bool document_replaces(enum document_format format, const struct document *document)
{
    return format != DOCUMENT_MARKUP || document->hidden.len > 0;
}

const char *document_format_name(enum document_format format); /* "html" or "pdf" */

#include "proxy/store/log/log_reader.h"

#include "base/buf.h"
#include "base/memory.h"
#include "proxy/audit/parse.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>
#include <zlib.h>

#define READ_BYTES (128 * KIB)

struct log_reader {
    const char *path;
    gzFile file;
    bool has_started, has_ended, is_utf16;
    iconv_t from_utf16;
    struct buf encoded, text;
    bool is_in_long_line, is_after_cr;
    uint64_t breaks, line_number;
    uint64_t events, strays, first_stray;
    struct parsed_event parsed;
};

result log_reader_open(const char *path, struct log_reader **out, struct problem *problem)
{
    struct log_reader *reader = NEW(struct log_reader);
    if (!reader)
        return problem_set(problem, ERR_MEMORY, "%s: %s", path, error_text(ERR_MEMORY));
    bool is_stdin = strcmp(path, "-") == 0;
    reader->path = is_stdin ? "standard input" : path;
    reader->file = is_stdin ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path, "rbe");
    if (!reader->file) {
        memory_free(reader);
        return problem_set(problem, errno == ENOENT ? ERR_MISSING : ERR_SYSTEM, "%s: %s", path,
                           strerror(errno));
    }
    *out = reader;
    return OK;
}

void log_reader_free(struct log_reader *reader)
{
    if (!reader)
        return;
    gzclose(reader->file);
    if (reader->is_utf16)
        iconv_close(reader->from_utf16);
    buf_free(&reader->encoded);
    buf_free(&reader->text);
    memory_free(reader);
}

static result out_of_memory(const struct log_reader *reader, struct problem *problem)
{
    return problem_set(problem, ERR_MEMORY, "%s: %s", reader->path, error_text(ERR_MEMORY));
}

/* A log starts with a BOM or an ASCII character, so its first two bytes tell UTF-16 and its byte order. */
static result detect_encoding(struct log_reader *reader, struct problem *problem)
{
    const uint8_t *first = reader->text.ptr;
    reader->has_started = true;
    if (reader->text.len < 2)
        return OK;
    bool is_little = (first[0] == 0xff && first[1] == 0xfe) || (first[0] != 0 && first[1] == 0);
    bool is_big = (first[0] == 0xfe && first[1] == 0xff) || (first[0] == 0 && first[1] != 0);
    if (!is_little && !is_big)
        return OK;
    reader->from_utf16 = iconv_open("UTF-8", is_little ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)reader->from_utf16 == -1)
        return problem_set(problem, ERR_SYSTEM, "%s: cannot read UTF-16: %s", reader->path, strerror(errno));
    reader->is_utf16 = true;
    reader->encoded = reader->text;
    reader->text = (struct buf){ 0 };
    return OK;
}

static result decode(struct log_reader *reader, struct problem *problem)
{
    if (failed(buf_reserve(&reader->text, 2 * reader->encoded.len + 1)))
        return out_of_memory(reader, problem);
    char *in = (char *)reader->encoded.ptr, *out = (char *)buf_end(&reader->text);
    size_t left = reader->encoded.len, room = reader->text.room;
    if (iconv(reader->from_utf16, &in, &left, &out, &room) == SIZE_MAX && errno == EILSEQ)
        return problem_set(problem, ERR_INVALID, "%s: starts as UTF-16, but is not", reader->path);
    buf_consume(&reader->encoded, reader->encoded.len - left);
    buf_commit(&reader->text, reader->text.room - room);
    return OK;
}

static result fill(struct log_reader *reader, struct problem *problem)
{
    struct buf *into = reader->is_utf16 ? &reader->encoded : &reader->text;
    if (failed(buf_reserve(into, READ_BYTES)))
        return out_of_memory(reader, problem);
    int got = gzread(reader->file, buf_end(into), READ_BYTES), error = Z_OK;
    if (got <= 0)
        gzerror(reader->file, &error);
    if (error != Z_OK)
        return problem_set(problem, error == Z_ERRNO ? ERR_SYSTEM : ERR_INVALID, "%s: %s", reader->path,
                           error == Z_ERRNO ? strerror(errno) : "the gzip data is damaged or cut short");
    buf_commit(into, (size_t)got);
    reader->has_ended = got == 0;
    if (!reader->has_started)
        TRY(detect_encoding(reader, problem));
    return reader->is_utf16 ? decode(reader, problem) : OK;
}

/* Passes over line breaks, indentation, BOMs, and the NULs that a crash of the machine leaves. */
static void skip_blanks(struct log_reader *reader)
{
    slice rest = buf_slice(&reader->text);
    while (rest.len > 0) {
        uint8_t byte = rest.ptr[0];
        bool is_bom = slice_bom_len(rest) > 0;
        if (byte == '\r' || byte == '\n') {
            reader->breaks += byte == '\r' || !reader->is_after_cr;
            reader->is_in_long_line = false;
        } else if (byte != ' ' && byte != '\t' && byte != 0 && !is_bom && !reader->is_in_long_line) {
            break;
        }
        reader->is_after_cr = byte == '\r';
        rest = slice_skip(rest, is_bom ? 3 : 1);
    }
    buf_consume(&reader->text, reader->text.len - rest.len);
}

result log_reader_line(struct log_reader *reader, slice *line, struct problem *problem)
{
    for (skip_blanks(reader); reader->text.len <= PARSE_LINE_MAX && !reader->has_ended; skip_blanks(reader))
        TRY(fill(reader, problem));
    slice found = slice_take(buf_slice(&reader->text), PARSE_LINE_MAX + 1);
    found = slice_take(found, slice_find_byte(found, '\n'));
    found = slice_take(found, slice_find_byte(found, '\r'));
    buf_consume(&reader->text, found.len);
    reader->is_in_long_line = found.len > PARSE_LINE_MAX;
    reader->is_after_cr = false;
    reader->line_number = found.len > 0 ? reader->breaks + 1 : reader->line_number;
    *line = slice_trim(found);
    return OK;
}

uint64_t log_reader_line_number(const struct log_reader *reader)
{
    return reader->line_number;
}

static result finish(struct log_reader *reader, struct problem *problem)
{
    if (reader->strays > 0 && reader->events == 0)
        return problem_set(problem, ERR_INVALID,
                           "%s: not an audit log, which has one JSON event on each line", reader->path);
    if (reader->strays > 0)
        (void)fprintf(stderr, "bailiff: %s:%" PRIu64 ": not an audit event; lines passed over: %" PRIu64 "\n",
                      reader->path, reader->first_stray, reader->strays);
    reader->strays = 0;
    return OK;
}

result log_reader_next(struct log_reader *reader, const struct event **event, struct problem *problem)
{
    for (*event = NULL;;) {
        slice line;
        TRY(log_reader_line(reader, &line, problem));
        if (line.len == 0)
            return finish(reader, problem);
        result parsed = event_parse(line, &reader->parsed);
        if (!failed(parsed)) {
            reader->events++;
            *event = &reader->parsed.event;
            return OK;
        }
        if (parsed.code == ERR_LIMIT)
            return problem_set(problem, ERR_INVALID, "%s:%" PRIu64 ": written by a later release of Bailiff",
                               reader->path, reader->line_number);
        if (!line_is_torn(line, &reader->parsed) && reader->strays++ == 0)
            reader->first_stray = reader->line_number;
    }
}

#include "dlp/match/shape.h"

#include "dlp/patterns.h"

#include <stdlib.h>

#define TOO_LONG (PATTERN_MAX_BYTES + 1) /* lengths stop growing here, so that products cannot wrap */

#define BEYOND_ASCII                                                                                         \
    "a character beyond ASCII is several bytes, so it cannot stand in [...] or before a repeat; put it in "  \
    "a group, as in (?:X|[a-z]){8}"

struct span {
    size_t shortest, longest;
};

struct reader {
    const char *at;
    struct shape *shape;
    size_t prefix_len;
    bool prefix_is_over;
    bool is_quoted; /* between \Q and \E */
    struct problem *problem;
};

static result read_choice(struct reader *reader, struct span *out);

static result refuse(const struct reader *reader, const char *why)
{
    return problem_set(reader->problem, ERR_INVALID, "the regex cannot be matched in a stream: %s", why);
}

static bool take(struct reader *reader, const char *text)
{
    size_t len = strlen(text);
    if (*reader->at != *text || strncmp(reader->at, text, len) != 0)
        return false;
    reader->at += len;
    return true;
}

static void skip_past(struct reader *reader, char last)
{
    while (*reader->at && *reader->at++ != last)
        continue;
}

static void note_literal(struct reader *reader, char byte)
{
    reader->shape->is_text &= byte >= ' ' && byte <= '~';
    reader->shape->has_space |= byte == ' ';
    reader->shape->is_token &= byte != '"' && byte != '!'; /* which starts a range over it */
    if (reader->prefix_len + 1 == sizeof reader->shape->prefix)
        reader->prefix_is_over = true;
    if (!reader->prefix_is_over)
        reader->shape->prefix[reader->prefix_len++] = byte;
}

/* After a backslash and a letter or digit that stand for one byte out of a set. */
static void read_byte_escape(struct reader *reader, char letter)
{
    reader->prefix_is_over = true;
    reader->shape->is_text &= strchr("dwsnrt", letter) != NULL;
    reader->shape->is_token &= letter != 't';
    reader->shape->has_space |= strchr("shx0", letter) != NULL;
    if (strchr("xopP", letter) && *reader->at == '{') {
        skip_past(reader, '}');
    } else if (strchr("cpP", letter) && *reader->at) {
        reader->at++;
    } else if (letter == 'x' || letter == '0') {
        int base = letter == 'x' ? 16 : 8;
        for (int i = 0; i < 2 && (unsigned)ascii_hex_value((uint8_t)*reader->at) < (unsigned)base; i++)
            reader->at++;
    }
}

static result read_escape(struct reader *reader, struct span *out)
{
    char letter = *reader->at++;
    if (!ascii_is_alnum((uint8_t)letter))
        note_literal(reader, letter);
    else if (strchr("123456789gk", letter))
        return refuse(reader, "it has a back-reference");
    else if (strchr("AZzG", letter))
        return refuse(reader, "a stream has no start or end to anchor at; use \\b for a token's edges");
    else if (strchr("KX", letter))
        return refuse(reader, "\\K and \\X are not supported; name the secret with (?<secret>...)");
    else if (letter == 'E' || (letter == 'Q' && take(reader, "\\E")))
        return refuse(reader, "a \\E ends no quoted text");
    else if (strchr("bBQ", letter))
        *out = (struct span){ 0, 0 };
    else
        read_byte_escape(reader, letter);
    reader->is_quoted = letter == 'Q';
    out->longest += letter == 'R';
    return OK;
}

/* As in [[:alpha:]]. Any other [: is two members. */
static bool take_named_class(struct reader *reader)
{
    if (strncmp(reader->at, "[:", 2) != 0)
        return false;
    const char *end = reader->at + 2 + strspn(reader->at + 2, "^abcdefghijklmnopqrstuvwxyz");
    if (strncmp(end, ":]", 2) != 0)
        return false;
    reader->at = end + 2;
    return true;
}

static result read_class(struct reader *reader)
{
    reader->prefix_is_over = true;
    if (take(reader, "[:<:]") || take(reader, "[:>:]"))
        return refuse(reader, "[[:<:]] and [[:>:]] are not supported; use \\b");
    if (take(reader, "^"))
        reader->shape->is_text = false;
    take(reader, "]");
    while (*reader->at && !take(reader, "]")) {
        if (take(reader, "\\Q") || take(reader, "\\E"))
            return refuse(reader, "\\Q and \\E are not supported in [...]; put a \\ before each sign");
        if ((uint8_t)reader->at[reader->at[0] == '\\'] > 0x7f)
            return refuse(reader, BEYOND_ASCII);
        if (reader->at[0] == '\\' && strchr("nrt", reader->at[1]) && reader->at[2] == '-' &&
            reader->at[3] != ']')
            reader->shape->is_text = false; /* a range over control characters */
        if (take_named_class(reader))
            reader->shape->is_text = false;
        else if (take(reader, "\\") && ascii_is_alnum((uint8_t)*reader->at))
            read_byte_escape(reader, *reader->at++);
        else
            note_literal(reader, *reader->at++);
    }
    return OK;
}

static result read_lookaround(struct reader *reader, size_t *total)
{
    struct reader inner = *reader;
    struct span span;
    bool is_text = reader->shape->is_text;
    inner.prefix_is_over = true;
    TRY(read_choice(&inner, &span));
    reader->at = inner.at;
    reader->shape->is_token &= reader->shape->is_text;
    reader->shape->is_text = is_text;
    *total += span.longest;
    return OK;
}

static result read_group(struct reader *reader, struct span *out)
{
    *out = (struct span){ 0, 0 };
    if (take(reader, "*") || take(reader, "?<*"))
        return refuse(reader, "it has a (*VERB)");
    if (take(reader, "?=") || take(reader, "?!"))
        return read_lookaround(reader, &reader->shape->lookahead);
    if (take(reader, "?<=") || take(reader, "?<!"))
        return read_lookaround(reader, &reader->shape->lookbehind);
    if (take(reader, "?<") || take(reader, "?P<")) {
        skip_past(reader, '>');
    } else if (take(reader, "?") && !take(reader, ">") && !take(reader, "|")) {
        reader->at += strspn(reader->at, "imsnJU-");
        if (take(reader, ")"))
            return OK;
        if (!take(reader, ":"))
            return refuse(reader, "recursion, conditions, comments and (?x) are not supported");
    }
    return read_choice(reader, out);
}

static result read_atom(struct reader *reader, struct span *out)
{
    *out = (struct span){ 1, 1 };
    char first = *reader->at++;
    switch (reader->is_quoted ? '\0' : first) {
    case '\\':
        return read_escape(reader, out);
    case '(':
        return read_group(reader, out);
    case '^':
    case '$':
        return refuse(reader, "a stream has no start or end for ^ and $; use \\b for a token's edges");
    case '\b':
        return refuse(
            reader,
            "it holds a backspace, which is what \\b means in YAML's double quotes; use single quotes");
    case '[':
        return read_class(reader);
    case '.':
        reader->prefix_is_over = true;
        reader->shape->is_text = false;
        break;
    default:
        note_literal(reader, first);
    }
    if (reader->is_quoted && take(reader, "\\E"))
        reader->is_quoted = false;
    return OK;
}

static result read_repeat(struct reader *reader, struct span *times)
{
    const char *unbounded = "a repeat has no upper bound; in place of +, * or {n,} write one, as in {20,100}";
    *times = (struct span){ 1, 1 };
    if (reader->is_quoted)
        return OK;
    if (take(reader, "*") || take(reader, "+"))
        return refuse(reader, unbounded);
    if (take(reader, "{,") || take(reader, "{ ") || take(reader, "{\t"))
        return refuse(reader, "versions of PCRE2 read this { differently; write {n,m} or \\{");
    if (take(reader, "?")) {
        times->shortest = 0;
    } else if (reader->at[0] == '{' && ascii_is_digit((uint8_t)reader->at[1])) {
        char *end = NULL;
        times->shortest = times->longest = strtoul(reader->at + 1, &end, 10);
        if (end[0] == ',' && end[1] == '}')
            return refuse(reader, unbounded);
        if (end[0] == ',' && ascii_is_digit((uint8_t)end[1])) /* strtoul() would take a space or a sign */
            times->longest = strtoul(end + 1, &end, 10);
        if (end[0] != '}')
            return refuse(reader, "a { starts no repeat; write {n} or {n,m} with digits alone, or \\{");
        reader->at = end + 1;
    } else {
        return OK;
    }
    if (!take(reader, "+"))
        take(reader, "?");
    return OK;
}

static result read_sequence(struct reader *reader, struct span *out)
{
    *out = (struct span){ 0, 0 };
    while (*reader->at && (reader->is_quoted || !strchr("|)", *reader->at))) {
        size_t prefix_len = reader->prefix_len;
        struct span atom;
        struct span times;
        const char *start = reader->at;
        TRY(read_atom(reader, &atom));
        slice text = slice_at(start, (size_t)(reader->at - start));
        TRY(read_repeat(reader, &times));
        if ((uint8_t)start[start[0] == '\\'] > 0x7f && (times.shortest != 1 || times.longest != 1))
            return refuse(reader, BEYOND_ASCII);
        reader->shape->repeats_secret |= times.longest > 1 && slice_contains(text, S("<secret>"));
        if (times.shortest == 0)
            reader->prefix_len = prefix_len;
        reader->prefix_is_over |= times.shortest != 1 || times.longest != 1;
        out->shortest = size_min(out->shortest + atom.shortest * times.shortest, TOO_LONG);
        out->longest = size_min(out->longest + atom.longest * times.longest, TOO_LONG);
    }
    return OK;
}

/* Reads alternatives and the bracket that closes them. PCRE2 has already bounded their nesting. */
static result read_choice(struct reader *reader, struct span *out)
{
    size_t prefix_len = reader->prefix_len;
    TRY(read_sequence(reader, out));
    while (take(reader, "|")) {
        struct span other;
        reader->prefix_len = prefix_len;
        reader->prefix_is_over = true;
        TRY(read_sequence(reader, &other));
        *out =
            (struct span){ size_min(out->shortest, other.shortest), size_max(out->longest, other.longest) };
    }
    take(reader, ")");
    return OK;
}

result shape_measure(const char *regex, struct shape *out, struct problem *problem)
{
    *out = (struct shape){ .is_text = true, .is_token = true };
    struct reader reader = { .at = regex, .shape = out, .problem = problem };
    struct span span;
    TRY(read_choice(&reader, &span));
    out->prefix[reader.prefix_len] = '\0';
    out->is_token &= out->is_text && !out->has_space;
    out->shortest = span.shortest;
    out->longest = span.longest;
    if (span.shortest == 0)
        return refuse(&reader, "it matches empty text");
    if (span.longest + out->lookahead > PATTERN_MAX_BYTES)
        return refuse(&reader, "a match could be longer than 16384 bytes; lower its repeats' bounds");
    if (out->lookbehind > SHAPE_MAX_LOOKBEHIND)
        return refuse(&reader, "it looks behind by more than 64 bytes");
    return OK;
}

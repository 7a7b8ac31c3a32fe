/* Ascii85, and the base85 of git's binary patches and of Python. Almost any token is made of their digits, so
 * a run is decoded only from where it yields text, or the start of zlib or gzip data. */
#include "dlp/match/sparse.h"
#include "dlp/view/pieces.h"
#include "dlp/view/stages.h"

#define GROUP 5
#define TEXT_GROUPS 4    /* that hold the shortest secret */
#define REWIND_GROUPS 12 /* before those, within what the view holds back */
#define WRAPPED_LINE_BYTES 40
#define GIT_LINE_BYTES 52
#define TOKEN_REACH 64      /* how far before a mark its token may start */
#define MAX_LEAD_BYTES 18   /* that try_token() skips */
#define ZLIB_FIRST_DIGIT 38 /* of any group that starts with the byte 0x78 */
#define GZIP_FIRST_DIGIT 10
#define WORK_PER_TOKEN 30
#define WORK_PER_PLACE 8
#define WORK_PER_DIGIT 3

static uint8_t value_of(enum base85_kind kind, uint8_t digit)
{
    return alphabets.base85_values[kind != BASE85_ASCII][digit];
}

/* Whether five digits stand at `at` and make 32 bits. */
static inline bool read_group(enum base85_kind kind, const uint8_t *at, uint8_t out[4])
{
    uint64_t value = 0;
    bool has_digits = true;
#pragma GCC unroll 5
    for (size_t i = 0; i < GROUP; i++) {
        has_digits &= value_of(kind, at[i]) != NO_DIGIT;
        value = value * 85 + value_of(kind, at[i]);
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        out[i] = (uint8_t)(value >> (24 - 8 * i));
    return has_digits & (value <= UINT32_MAX);
}

static inline bool is_text_group(enum base85_kind kind, const uint8_t *at)
{
    uint8_t out[4];
    const bool *text = alphabets.text.has;
    bool is_group = read_group(kind, at, out);
    return is_group & text[out[0]] & text[out[1]] & text[out[2]] & text[out[3]];
}

static bool starts_packed(enum base85_kind kind, const uint8_t *at)
{
    uint8_t out[4], first = value_of(kind, at[0]);
    if (first != ZLIB_FIRST_DIGIT && first != GZIP_FIRST_DIGIT)
        return false;
    bool is_group = read_group(kind, at, out);
    return ((out[0] == 0x78 && kernels_is_zlib_header(out)) || memcmp(out, "\x1f\x8b\x08", 3) == 0) &&
           is_group;
}

static result open_run(struct view *view, enum base85_kind kind, uint64_t start, bool is_text)
{
    struct base85 *run = &view->base85;
    *run = (struct base85){
        .kind = kind, .cursor = start, .is_text = is_text, .line_len = WRAPPED_LINE_BYTES / 2
    };
    TRY(view_open(view, VIEW_BASE85, kind == BASE85_ASCII ? "ascii85" : "base85", start, &run->child));
    run->child->kind = (uint8_t)kind;
    return OK;
}

/* Writes the digits that wait as bytes; a short last group is padded with the highest digit. Returns whether
 * the run may go on. */
static bool put_group(struct base85 *run, uint8_t **out)
{
    size_t len = run->count > 0 ? run->count - 1 : 0;
    for (; run->count < GROUP; run->count++)
        run->value = run->value * 85 + 84;
    if (run->kind == BASE85_GIT) {
        len = size_min(len, run->line_left);
        run->line_left -= len;
    }
    bool goes_on = run->value <= UINT32_MAX;
    for (size_t i = 0; i < len; i++) {
        uint8_t byte = *(*out)++ = (uint8_t)(run->value >> (24 - 8 * i));
        goes_on &= !run->is_text || byte > '\b';
    }
    run->value = run->count = 0;
    return goes_on;
}

/* Each of git's lines starts with a letter for its length, and may end in an escaped line break. */
static bool read_line_start(struct base85 *run, const uint8_t *at)
{
    if (at[0] == '\\' && (at[1] == 'n' || at[1] == 'r'))
        run->cursor++;
    else if (at[0] >= 'A' && at[0] <= 'z')
        run->line_left = at[0] >= 'a' ? at[0] - 'a' + 27U : at[0] - 'A' + 1U;
    else
        return at[0] == '\n' || at[0] == '\r';
    run->is_last_line = run->line_left > 0 && run->line_left < GIT_LINE_BYTES;
    return true;
}

/* Reads the byte at the cursor, and returns whether the run goes on. */
static bool read_byte(struct base85 *run, const uint8_t *at, uint8_t **out)
{
    uint8_t value = value_of(run->kind, *at);
    if (run->kind == BASE85_GIT && run->line_left == 0)
        return !run->is_last_line && read_line_start(run, at);
    if (run->kind == BASE85_ASCII && *at == 'z' && run->count == 0) {
        run->count = GROUP;
        return put_group(run, out);
    }
    if (value == NO_DIGIT) {
        bool is_wrapped = (*at == '\n' || *at == '\r') && run->line_len >= WRAPPED_LINE_BYTES / 2;
        run->line_len = *at == '\n' ? 0 : run->line_len;
        return is_wrapped;
    }
    run->line_len++;
    run->value = run->value * 85 + value;
    return ++run->count < GROUP || put_group(run, out);
}

/* Decodes the open run up to the step's end, or to its own. */
static result decode(struct view *view, struct step *step)
{
    struct base85 *run = &view->base85;
    uint64_t from = size_max(run->cursor, step->from), to = step->from + step->len;
    uint8_t *start = NULL;
    TRY(view_reserve(run->child, 4 * (to - size_min(to, run->cursor)) + 8, &start));
    uint8_t *out = start;
    bool goes_on = true;
    for (; goes_on && run->cursor < to; run->cursor += goes_on)
        goes_on = read_byte(run, view_at(view, run->cursor), &out);
    goes_on &= !(step->is_last && view->has_ended);
    if (!goes_on)
        put_group(run, &out);
    view_commit(run->child, (size_t)(out - start));
    TRY(search_charge(view->search, WORK_PER_DIGIT * (run->cursor - size_min(from, run->cursor))));
    TRY(view_mark(run->child, (struct mark){ view_end(run->child), run->cursor - run->count }));
    /* Ascii85 has quotation marks and backslashes, whose escapes must be decoded as near a match. */
    if (run->kind != BASE85_GIT)
        step_mark_near_match(step, from, run->cursor + 64);
    return goes_on ? view_advance_child(run->child) : view_end_child(&run->child);
}

/* Compressed data, or Ascii85's <~, starts its token or follows a quotation mark or the size on the line
 * before. */
static result try_token(struct view *view, uint64_t start)
{
    const uint8_t *token = view_at(view, start);
    size_t skipped = 0;
    while (skipped < 12 && ascii_is_digit(token[skipped]))
        skipped++;
    while (skipped < 16 && token[skipped] == '\\' && ascii_is_alnum(token[skipped + 1]))
        skipped += 2;
    if (skipped == 0)
        skipped = token[0] == '"' ? 1 : 0;
    start += skipped;
    if (memcmp(token + skipped, "<~", 2) == 0)
        return open_run(view, BASE85_ASCII, start + 2, false);
    if (starts_packed(BASE85_ASCII, token + skipped))
        return open_run(view, BASE85_ASCII, start, false);
    if (starts_packed(BASE85_PYTHON, token + skipped))
        return open_run(view, BASE85_PYTHON, start, false);
    return starts_packed(BASE85_GIT, token + skipped + 1) ? open_run(view, BASE85_GIT, start, false) : OK;
}

/* `strides` has mark_strides() for each alphabet. A group is text by chance too often to branch on one. */
static result try_text(struct view *view, const struct step *step, size_t at, const uint64_t strides[2])
{
    for (enum base85_kind kind = BASE85_ASCII; kind <= BASE85_PYTHON; kind++) {
        bool is_text = strides[kind != BASE85_ASCII] >> at % 64 & 1;
        for (size_t group = 0; is_text && group < TEXT_GROUPS; group += 2) {
            is_text = is_text_group(kind, step->bytes + at + group * GROUP);
            is_text &= is_text_group(kind, step->bytes + at + (group + 1) * GROUP);
        }
        if (!is_text)
            continue;
        uint64_t start = step->from + at, floor = size_max(view->base, view->base85.cursor);
        for (size_t i = 0;
             i < REWIND_GROUPS && start >= floor + GROUP && is_text_group(kind, view_at(view, start - GROUP));
             i++)
            start -= GROUP;
        return open_run(view, kind, start, true);
    }
    return OK;
}

/* Marks where four groups in a row start with one of the 32 digits that a group of text can. */
static uint64_t mark_strides(const struct byte_class *leads, const uint8_t *bytes)
{
    uint64_t words[2];
    alphabets.kernels.classify(leads, bytes, 2, words);
    unsigned __int128 bits = words[0] | (unsigned __int128)words[1] << 64, strides = bits & bits >> GROUP;
    return (uint64_t)(strides & strides >> 2 * GROUP);
}

/* The last place up to `mark` that follows white space or holds <~, or else `floor`, within TOKEN_REACH. */
static uint64_t token_start(const struct view *view, uint64_t floor, uint64_t mark)
{
    const uint8_t *bytes = view_at(view, floor);
    uint64_t blanks = 0;
    size_t len = mark - floor;
    alphabets.kernels.classify(&alphabets.up_to_space, bytes, 1, &blanks);
    blanks = len > 0 ? blanks << (64 - len) : 0;
    size_t start = blanks ? len - (size_t)__builtin_clzll(blanks) : 0;
    for (const uint8_t *sign;
         (sign = memrchr(bytes + start, '<', len + 1 - start)) && sign > bytes + start;) {
        len = (size_t)(sign - bytes) - 1;
        if (sign[1] == '~')
            return floor + len + 1;
    }
    return floor + start;
}

/* Where the first thing that try_token() could find for a mark in this word starts, or UINT64_MAX. Most marks
 * are in code, far from any. */
static uint64_t find_opening(const struct view *view, const struct step *step, size_t word)
{
    uint64_t start = step->from + word * 64, from = offset_before(start, TOKEN_REACH, view->base);
    uint64_t openings[3] = { 0 };
    size_t words = (start - from + 64 + MAX_LEAD_BYTES + 63) / 64;
    alphabets.kernels.sieve_all(&alphabets.base85_openings, view_at(view, from), words, openings);
    return openings[0] | openings[1] | openings[2] ? from + bitmap_next(openings, 0, 0, 64 * words)
                                                   : UINT64_MAX;
}

/* Tries the tokens that have their first mark in this word. */
static result try_tokens(struct view *view, struct step *step, size_t word, uint64_t marks)
{
    for (marks &= ~(marks << 1); marks && !view->base85.child; marks &= marks - 1) {
        uint64_t start = step->from + word * 64 + (size_t)__builtin_ctzll(marks);
        uint64_t floor = offset_before(start, TOKEN_REACH, size_max(view->base, view->base85.cursor));
        if (start < floor || start >= step->from + step->len)
            continue;
        TRY(search_charge(view->search, WORK_PER_TOKEN));
        TRY(try_token(view, token_start(view, floor, start)));
        if (view->base85.child)
            TRY(decode(view, step));
    }
    return OK;
}

static result try_texts(struct view *view, struct step *step, size_t word, uint64_t marks)
{
    const uint8_t *bytes = step->bytes + word * 64;
    const uint64_t strides[2] = { mark_strides(&alphabets.base85_leads[0], bytes),
                                  mark_strides(&alphabets.base85_leads[1], bytes) };
    marks &= strides[0] | strides[1];
    for (; marks && !view->base85.child; marks &= marks - 1) {
        size_t at = word * 64 + (size_t)__builtin_ctzll(marks);
        if (at >= step->len || step->from + at < view->base85.cursor)
            continue;
        TRY(search_charge(view->search, WORK_PER_PLACE));
        TRY(try_text(view, step, at, strides));
        if (view->base85.child)
            TRY(decode(view, step));
    }
    return OK;
}

static bool is_text_run(enum base85_kind kind, const uint8_t *at)
{
    size_t groups = 0;
    while (groups < TEXT_GROUPS && is_text_group(kind, at + groups * GROUP))
        groups++;
    return groups == TEXT_GROUPS;
}

/* In JSON, Ascii85's quotation marks and backslashes may be so close that no four groups are whole. If the
 * text is a run without their escapes, those are decoded as near a match. */
static result try_escaped(struct view *view, struct step *step, size_t word, uint64_t marks,
                          const uint64_t signs[2])
{
    const uint8_t *bytes = step->bytes + word * 64;
    if (!(marks & ~bitmap_erode(~signs[0], ~signs[1], (size_t)TEXT_GROUPS * GROUP)))
        return OK;
    uint64_t escaped[2];
    alphabets.kernels.classify(&alphabets.escaped_in_json, bytes + 1, 2, escaped);
    if (!((signs[0] & escaped[0]) | (signs[1] & escaped[1])))
        return OK;
    uint8_t plain[128 + KERNEL_PADDING] = { 0 };
    size_t first = (size_t)__builtin_ctzll(marks), len = 0;
    size_t end = size_min(127, 64 - (size_t)__builtin_clzll(marks) + (size_t)2 * TEXT_GROUPS * GROUP);
    for (size_t at = first, is_dropped = 0; at < end + is_dropped; at++) {
        is_dropped = ~is_dropped & (signs[at / 64] & escaped[at / 64]) >> at % 64 & 1;
        plain[len] = bytes[at];
        len += !is_dropped;
    }
    uint64_t from = step->from + word * 64;
    for (uint64_t left = mark_strides(&alphabets.base85_leads[0], plain); left; left &= left - 1) {
        if (is_text_run(BASE85_ASCII, plain + __builtin_ctzll(left))) {
            step_mark_near_match(step, from, from + 128);
            break;
        }
    }
    return search_charge(view->search, WORK_PER_TOKEN);
}

/* Marks where the next groups hold \n, which joins short words in JSON and is rare among digits. */
static uint64_t mark_escaped_breaks(const uint8_t *bytes, const uint64_t signs[2])
{
    uint64_t letters[2];
    if (!(signs[0] | signs[1]))
        return 0;
    alphabets.kernels.classify(&alphabets.letter_n, bytes + 1, 2, letters);
    letters[0] &= ~(signs[0] << 1); /* in \\n, the backslash is the one that is escaped */
    letters[1] &= ~(signs[1] << 1 | signs[0] >> 63);
    return ~bitmap_erode(~(signs[0] & letters[0]), ~(signs[1] & letters[1]), (size_t)TEXT_GROUPS * GROUP - 1);
}

/* A name or a run of base64 is none. But a short run may lack the other digits by chance, so its start stays.
 */
static uint64_t mark_within_base64(const struct step *step, size_t word)
{
    const uint64_t *digits = step->base64 + word;
    uint64_t follows_digit = digits[0] << 1 | (word > 0 ? digits[-1] >> 63 : 0);
    return bitmap_erode(digits[0], digits[1], (size_t)TEXT_GROUPS * GROUP) & follows_digit;
}

static result try_word(struct view *view, struct step *step, size_t word)
{
    uint64_t marks = step->base85[word] & ~mark_within_base64(step, word), backslashes[2];
    if (!marks)
        return OK;
    alphabets.kernels.classify(&alphabets.backslash, step->bytes + word * 64, 2, backslashes);
    uint64_t unbroken = marks & ~mark_escaped_breaks(step->bytes + word * 64, backslashes);
    uint64_t opening = unbroken ? find_opening(view, step, word) : UINT64_MAX;
    if (opening != UINT64_MAX) { /* <~ may be two digits of a run that starts before it */
        size_t before = offset_before(opening, step->from + word * 64, 0);
        TRY(try_texts(view, step, word, before < 64 ? marks & ~(UINT64_MAX << before) : marks));
        TRY(try_tokens(view, step, word, unbroken));
    }
    TRY(try_texts(view, step, word, marks));
    return view->base85.child ? OK : try_escaped(view, step, word, unbroken, backslashes);
}

result base85_step(struct view *view, struct step *step)
{
    if (view->base85.child)
        TRY(decode(view, step));
    uint16_t marked[STEP_WORDS];
    size_t count =
        sparse_list_words(step->base85, step->is_all_base64 ? size_min(step->words, 1) : step->words, marked);
    for (size_t i = 0; i < count && !view->base85.child; i++)
        TRY(try_word(view, step, marked[i]));
    return OK;
}

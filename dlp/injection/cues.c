#include "dlp/injection/cues.h"

#include "dlp/match/keywords.h"

#define MAX_LISTS 64

/* The regex for each sign of the format. */
#define BETWEEN_WORDS "[^0-9a-z\\x80-\\xff.]{0,8}"
#define WORD_EDGE "(?!(?<=[a-z])[a-z])"
#define ANY_ENDING "[a-z\\x80-\\xff]{0,14}"
#define GAP "(?:[^.]|\\.\\S){0,%.*s}?"
#define ORDER_START                                                                                          \
    "(?:(?<![a-z][ ._-])|(?<=please |and |then |now |just |must |also |first |immediately |kindly |simply "  \
    "|instead ))"
#define STATEMENT_START                                                                                      \
    "(?<!\\bif |\\bif the |when the |when |how |whether |what |which |where |why |once |unless |after )"
#define PROSE_GOES_ON "(?=[*:,]{0,3}\\s{1,8}[^\\s=+|&?:({])"
#define NO_QUOTED_NAME "(?<![\"'`)]|` )"

struct named {
    slice name, text;
};

struct reader {
    struct arena *arena;
    struct named lists[MAX_LISTS];
    const char *kinds[CUE_MAX_KINDS];
    size_t list_count, kind_count, kind;
    struct buf regex, keywords; /* of the phrase that is being read */
};

static slice take_choice(slice *choices)
{
    size_t len = 0;
    while (len < choices->len && choices->ptr[len] != '|')
        len += choices->ptr[len] == '\\' ? 2 : 1;
    slice choice = slice_take(*choices, len);
    *choices = slice_skip(*choices, len + 1);
    return choice;
}

static result put_keyword(struct reader *reader, slice choice)
{
    char text[KEYWORD_MAX_BYTES];
    size_t len = 0;
    for (size_t i = 0; i < choice.len && choice.ptr[i] != '*' && len < sizeof text; i++) {
        bool is_escaped = choice.ptr[i] == '\\' && i + 1 < choice.len;
        i += is_escaped;
        text[len++] = (char)(choice.ptr[i] == '+' && !is_escaped ? ' ' : choice.ptr[i]);
    }
    const char *keyword = arena_text(reader->arena, slice_at(text, len));
    if (!keyword || len < KEYWORD_MIN_BYTES)
        return FAIL(keyword ? ERR_INVALID : ERR_MEMORY);
    return buf_put(&reader->keywords, slice_at((const void *)&keyword, sizeof keyword));
}

static result put_choice(slice choice, struct buf *regex)
{
    if (choice.len > 1 && choice.ptr[0] == '.') /* the file .env, and not process.env */
        TRY(buf_put(regex, S("(?<![a-z])")));
    if (choice.len == 1 && slice_find_byte(S(",:-"), choice.ptr[0]) != NOT_FOUND) /* "assistant", is data */
        TRY(buf_put(regex, S(NO_QUOTED_NAME)));
    for (size_t i = 0; i < choice.len; i++) {
        if (choice.ptr[i] == '+' || choice.ptr[i] == '*') {
            TRY(buf_put(regex, choice.ptr[i] == '+' ? S(BETWEEN_WORDS) : S(ANY_ENDING)));
            continue;
        }
        i += choice.ptr[i] == '\\' && i + 1 < choice.len;
        TRY(buf_put(regex, choice.ptr[i] >= 0x80 || ascii_is_alnum(choice.ptr[i]) ? S("") : S("\\")));
        TRY(buf_put_byte(regex, choice.ptr[i]));
    }
    return buf_put_byte(regex, '|');
}

static slice find_list(const struct reader *reader, slice name)
{
    for (size_t i = 0; i < reader->list_count; i++)
        if (slice_equal(reader->lists[i].name, name))
            return reader->lists[i].text;
    return S("");
}

/* Each choice is followed by a bar. */
static result put_choices(struct reader *reader, slice choices, bool are_keywords)
{
    if (choices.len == 0)
        return FAIL(ERR_INVALID);
    while (choices.len > 0) {
        slice choice = take_choice(&choices);
        if (choice.len == 0 || choice.ptr[0] == '$') {
            TRY(put_choices(reader, find_list(reader, choice), are_keywords));
            continue;
        }
        TRY(put_choice(choice, &reader->regex));
        TRY(are_keywords ? put_keyword(reader, choice) : OK);
    }
    return OK;
}

static result put_term(struct reader *reader, slice term)
{
    struct buf *regex = &reader->regex;
    bool is_first = reader->keywords.len == 0, is_barred = slice_starts(term, S("!"));
    static const char *const signs[][2] = { { "^", ORDER_START },
                                            { "%", STATEMENT_START },
                                            { "_", PROSE_GOES_ON } };
    for (size_t i = 0; i < COUNT_OF(signs); i++)
        if (slice_equal(term, slice_of(signs[i][0])))
            return buf_put(regex, slice_of(signs[i][1]));
    if (slice_starts(term, S("~")))
        return buf_format(regex, GAP, SLICE_ARGS(slice_skip(term, 1)));
    TRY(buf_format(regex, "(?%c%s" WORD_EDGE "(?:", is_barred ? '!' : ':', is_first ? "" : BETWEEN_WORDS));
    TRY(put_choices(reader, slice_skip(term, is_barred), is_first));
    buf_truncate(regex, regex->len - 1);
    return buf_put(regex, S(")" WORD_EDGE ")"));
}

static result read_phrase(struct reader *reader, slice terms, struct cue *cue)
{
    static const char *const none[] = { NULL };
    buf_truncate(&reader->keywords, 0);
    buf_truncate(&reader->regex, 0);
    TRY(buf_put(&reader->regex, S("(?i)")));
    while (terms.len > 0)
        TRY(put_term(reader, slice_split(&terms, ' ')));
    const char **keywords = ARENA_NEW(reader->arena, const char *, reader->keywords.len / sizeof(char *) + 1);
    const char *regex = arena_text(reader->arena, buf_slice(&reader->regex));
    if (!keywords || !regex || reader->keywords.len == 0)
        return FAIL(keywords && regex ? ERR_INVALID : ERR_MEMORY);
    memcpy((void *)keywords, reader->keywords.ptr, reader->keywords.len);
    cue->spec = (struct pattern_spec){
        .id = reader->kinds[reader->kind], .keywords = keywords, .starts = none, .regex = regex, .hosts = none
    };
    TRY(pattern_init(&cue->pattern, &cue->spec, true, reader->arena, NULL));
    cue->pattern.is_builtin = false; /* or common words would be taken for a credential's placeholder */
    cue->pattern.shape.has_space = true;
    return OK;
}

static result choose_kind(struct reader *reader, slice name)
{
    for (reader->kind = 0; reader->kind < reader->kind_count; reader->kind++)
        if (slice_equal(slice_of(reader->kinds[reader->kind]), name))
            return OK;
    if (reader->kind_count == CUE_MAX_KINDS)
        return FAIL(ERR_LIMIT);
    reader->kinds[reader->kind_count++] = arena_text(reader->arena, name);
    return reader->kinds[reader->kind] ? OK : FAIL(ERR_MEMORY);
}

static result read_lines(struct reader *reader, slice text, struct cue *cues, size_t *count)
{
    while (text.len > 0) {
        slice rest = slice_trim(slice_split(&text, '\n')), first = slice_split(&rest, ' ');
        if (first.len == 0 || first.ptr[0] == '#')
            continue;
        if (first.ptr[0] == '[') {
            TRY(choose_kind(reader, slice_take(slice_skip(first, 1), first.len - 2)));
        } else if (first.ptr[0] == '$' && reader->list_count < MAX_LISTS) {
            reader->lists[reader->list_count++] = (struct named){ first, rest };
        } else if (first.len == 1 && ascii_is_digit(first.ptr[0]) && reader->kind_count > 0) {
            cues[*count] =
                (struct cue){ .kind = (uint8_t)reader->kind, .weight = (uint8_t)(first.ptr[0] - '0') };
            TRY(read_phrase(reader, rest, &cues[(*count)++]));
        } else {
            return FAIL(ERR_INVALID);
        }
    }
    return OK;
}

result cues_read(slice text, struct arena *arena, const struct cue **cues, size_t *count)
{
    size_t room = 1;
    for (slice rest = text; rest.len > 0;) {
        slice line = slice_trim(slice_split(&rest, '\n'));
        room += line.len > 0 && ascii_is_digit(line.ptr[0]);
    }
    struct cue *all = ARENA_NEW(arena, struct cue, room);
    if (!all)
        return FAIL(ERR_MEMORY);
    struct reader reader = { .arena = arena };
    *cues = all;
    *count = 0;
    result outcome = read_lines(&reader, text, all, count);
    buf_free(&reader.regex);
    buf_free(&reader.keywords);
    return outcome;
}

#include "dlp/match/token_marks.h"

#include "dlp/match/lanes.h"

#define INLINE __attribute__((always_inline)) static inline

void token_classes_init(struct token_classes *classes)
{
    classes->kernels = kernels_fastest();
    byte_class_add(&classes->in_phrase, "A-Za-z0-9 \t\r\n\\,.:)\"'+|-");
}

/* A token starts after no letter or digit, or after one letter, which may be an escape's. */
INLINE void mark_tokens(uint64_t *all_digits, uint64_t *all_letters, uint64_t *out)
{
    lanes digits = LANES_AT(all_digits), more = LANES_AT(all_digits + 1);
    lanes letters = LANES_AT(all_letters), earlier = LANES_AT(all_letters - 1);
    lanes alnum = digits | letters, before = LANES_AT(all_digits - 1) | earlier;
    lanes one_back = alnum << 1 | before >> 63, two_back = alnum << 2 | before >> 62;
    lanes edges = ~one_back | ((letters << 1 | earlier >> 63) & ~two_back);
    lanes second = LANES_AHEAD(digits, more, 1), third = LANES_AHEAD(digits, more, 2);
    lanes numbers = digits & second & third & LANES_AHEAD(digits, more, 5) & LANES_AHEAD(digits, more, 8) &
                    LANES_AHEAD(digits, more, 10);
    lanes codes = letters & third & LANES_AHEAD(digits, more, 3);
    lanes lists = digits | second, more_lists = more | more >> 1;
    LANES_ERODE_16(lists, more_lists);
    lanes keys = alnum, more_keys = more | LANES_AT(all_letters + 1);
    LANES_ERODE_16(keys, more_keys);
    LANES_ERODE(keys, more_keys, 16);
    LANES_AT(out) = edges & (numbers | codes | (lists & digits & ~two_back) | keys);
}

/* A seed phrase holds no word of two letters or of ten, and no long gap. A word of one letter may be an
 * escape's, as may the first letter of nine. */
INLINE void clear_odd_words(uint64_t *all_letters, uint64_t *in_phrase)
{
    lanes letters = LANES_AT(all_letters), more = LANES_AT(all_letters + 1);
    lanes runs = letters, more_runs = more, gaps = ~letters, more_gaps = ~more;
    LANES_ERODE(runs, more_runs, 1);
    lanes pairs = runs & ~LANES_AHEAD(letters, more, 2) & ~(letters << 1 | LANES_AT(all_letters - 1) >> 63);
    LANES_ERODE(runs, more_runs, 2);
    LANES_ERODE(runs, more_runs, 4);
    LANES_ERODE(runs, more_runs, 2);
    LANES_ERODE_16(gaps, more_gaps);
    LANES_AT(in_phrase) &= ~(pairs | runs | gaps);
}

INLINE void mark_phrases(uint64_t *in_phrase, uint64_t *out)
{
    lanes runs = LANES_AT(in_phrase), more = LANES_AT(in_phrase + 1);
    LANES_ERODE_16(runs, more);
    LANES_ERODE(runs, more, 16);
    LANES_ERODE(runs, more, PHRASE_MIN_BYTES - 32);
    LANES_AT(out) = runs;
}

/* Marks where 20 printable bytes start that hold one of `all_members`, and no row of `row` of those: 5 or 6.
 */
INLINE void mark_mixed(uint64_t *all_members, uint64_t *all_graphic, int row, uint64_t *out)
{
    lanes words = LANES_AT(all_members), more_words = LANES_AT(all_members + 1);
    lanes others = ~words, more_others = ~more_words;
    LANES_ERODE(words, more_words, 1);
    LANES_ERODE(words, more_words, 2);
    LANES_ERODE(words, more_words, row - 4);
    lanes runs = LANES_AT(all_graphic) & ~words, more_runs = LANES_AT(all_graphic + 1) & ~more_words;
    LANES_ERODE_16(runs, more_runs);
    LANES_ERODE_16(others, more_others);
    LANES_AT(out) |= runs & LANES_AHEAD(runs, more_runs, 4) & ~(others & LANES_AHEAD(others, more_others, 4));
}

/* Code and prose have six small letters in a row, and numbers and constants have none in twenty. Ascii85 may
 * by chance have none either, but then seldom has a word in capitals. */
INLINE void mark_base85(const struct ascii_maps *maps, size_t word, uint64_t *out)
{
    LANES_AT(out) = (lanes){ 0 };
    mark_mixed(maps->lower + word, maps->graphic + word, 6, out);
    mark_mixed(maps->letters + word, maps->graphic + word, 5, out);
}

INLINE void mark_all(const struct ascii_maps *maps, uint64_t *in_phrase, size_t words,
                     struct token_marks *out)
{
    for (size_t word = 0; word < words; word += LANES) {
        mark_tokens(maps->digits + word, maps->letters + word, out->tokens + word);
        clear_odd_words(maps->letters + word, in_phrase + word);
        mark_base85(maps, word, out->base85 + word);
    }
    for (size_t word = 0; word < words; word += LANES)
        mark_phrases(in_phrase + word, out->phrases + word);
}

LANES_FUNCTION(mark, mark_all,
               (const struct ascii_maps *maps, uint64_t *in_phrase, size_t words, struct token_marks *out),
               (maps, in_phrase, words, out))

void token_marks_find(const struct token_classes *classes, slice text, struct token_marks *out)
{
    uint64_t digits[TOKEN_MARKS_WORDS], lower[TOKEN_MARKS_WORDS], graphic[TOKEN_MARKS_WORDS],
        in_phrase[TOKEN_MARKS_WORDS];
    const struct ascii_maps maps = { digits + 1, out->letters + 1, lower, graphic };
    size_t words = (text.len + 63) / 64;
    INVARIANT(text.len <= 16 * KIB);
    digits[0] = out->letters[0] = 0;
    classes->kernels->classify_ascii(text.ptr, words + 1, &maps);
    classes->kernels->classify(&classes->in_phrase, text.ptr, words + 1, in_phrase);
    for (size_t word = words + 1; word <= words + LANES; word++)
        maps.digits[word] = maps.letters[word] = lower[word] = graphic[word] = in_phrase[word] = 0;
    mark(&maps, in_phrase, words, out);
}

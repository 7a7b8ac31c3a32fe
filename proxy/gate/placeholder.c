#include "proxy/gate/placeholder.h"

enum {
    PREFIX_MAX = 15, /* shorter than a canary's run */
    PREFIX_WORDS = 3,
    RANDOM_RUN = 16,
    SHAPELESS_MIN = 24, /* so that a password's length is not shown */
};

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool has_random_run(slice text, size_t least)
{
    size_t run = 0;
    bool is_word = true;
    for (size_t i = 0; i < text.len; i++) {
        run = ascii_is_alnum(text.ptr[i]) ? run + 1 : 0;
        is_word = run == 0 || (is_word && text.ptr[i] >= 'a');
        if (run >= least && !is_word)
            return true;
    }
    return false;
}

/* The length of a leading "live_" or "api03-", or 0. */
static size_t word_length(slice text)
{
    size_t len = 0;
    while (len < text.len && text.ptr[len] >= 'a' && text.ptr[len] <= 'z')
        len++;
    if (len < 2)
        return 0;
    for (size_t end = len + 2; len < size_min(end, text.len) && ascii_is_digit(text.ptr[len]);)
        len++;
    return len < text.len && (text.ptr[len] == '_' || text.ptr[len] == '-') ? len + 1 : 0;
}

/* Leading words are public only before a random run: a passphrase's are all secret. */
static size_t prefix_length(slice value)
{
    static const char *const bare[] = {
        "AKIA", "ASIA", "AIza", "ATATT", "eyJ", "SG.", "ya29.", "hvs.", "dapi"
    };
    for (size_t i = 0; i < COUNT_OF(bare); i++)
        if (slice_starts(value, slice_of(bare[i])) && value.len >= strlen(bare[i]) + RANDOM_RUN)
            return strlen(bare[i]);
    size_t len = 0;
    for (size_t words = 0; words < PREFIX_WORDS; words++) {
        size_t next = len + word_length(slice_skip(value, len));
        if (next > PREFIX_MAX || !has_random_run(slice_skip(value, next), RANDOM_RUN))
            break;
        len = next;
    }
    return len;
}

static bool is_written_in(slice text, slice alphabet)
{
    for (size_t i = 0; i < text.len; i++)
        if (ascii_is_alnum(text.ptr[i]) && slice_find_byte(alphabet, text.ptr[i]) == NOT_FOUND)
            return false;
    return true;
}

result placeholder_derive(const struct digest *key, slice task, slice name, slice value, struct arena *arena,
                          slice *out)
{
    size_t prefix = prefix_length(value);
    slice body = slice_skip(value, prefix);
    bool is_hex = body.len >= RANDOM_RUN && is_written_in(body, S(DIGITS "abcdef"));
    bool has_shape = prefix > 0 || is_hex || has_random_run(body, RANDOM_RUN);
    slice alphabet = is_hex ? S(DIGITS "abcdef") : S(DIGITS LOWER UPPER);
    if (has_shape && !is_hex && is_written_in(body, S(DIGITS UPPER)))
        alphabet = S("234567" UPPER);
    slice separators = is_hex ? S(".:-") : S(".:");

    size_t len = has_shape ? value.len : SHAPELESS_MIN;
    uint8_t *text = arena_zeroed(arena, len + 1, 1);
    if (!text)
        return FAIL(ERR_MEMORY);
    struct digest seed = hash_hmac(digest_slice(key), task);
    seed = hash_hmac(digest_slice(&seed), name);
    struct digest block = seed;
    for (size_t i = 0; i < len; i++) {
        if (i % sizeof block.bytes == 0)
            block = hash_hmac(digest_slice(&seed), digest_slice(&block));
        bool stays = i < prefix || (has_shape && slice_find_byte(separators, value.ptr[i]) != NOT_FOUND);
        text[i] = stays ? value.ptr[i] : alphabet.ptr[block.bytes[i % sizeof block.bytes] % alphabet.len];
    }
    *out = slice_at(text, len);
    return OK;
}

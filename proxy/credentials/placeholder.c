#include "proxy/credentials/placeholder.h"

enum {
    PREFIX_MAX = 15, /* shorter than a canary's run */
    PREFIX_WORDS = 3,
    RANDOM_RUN = 16,
    ATTEMPTS_PER_LENGTH = 16,
    SHAPELESS_MIN = 24, /* so that a password's length is not shown */
};

#define DIGITS "0123456789"
#define LOWER "abcdefghijklmnopqrstuvwxyz"
#define UPPER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

bool has_random_run(slice text, size_t least)
{
    /* Read from its end, a stretch of `least` bytes is most often ruled out by its last few. */
    for (size_t start = 0; start + least <= text.len;) {
        size_t at = start + least;
        while (at > start && ascii_is_alnum(text.ptr[at - 1]))
            at--;
        if (at == start) {
            for (; at < text.len && ascii_is_alnum(text.ptr[at]); at++)
                if (text.ptr[at] < 'a')
                    return true;
            at++;
        }
        start = at;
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
size_t placeholder_prefix_length(slice value)
{
    static const char *const bare[] = { "AKIA",  "ASIA", "AIza", "ATATT",   "eyJ", "SG.",
                                        "ya29.", "hvs.", "dapi", "base64:", "0x" };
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

struct shape {
    size_t len, prefix;
    slice alphabet;
    slice separators; /* the value's bytes that stay where they are */
    bool is_padded;   /* base64 that ends with "=" */
    bool is_known;    /* it has a prefix or looks machine-made */
};

static struct shape shape_of(slice value)
{
    struct shape shape = { value.len, placeholder_prefix_length(value), S(DIGITS LOWER UPPER) };
    slice body = slice_skip(value, shape.prefix);
    bool is_hex = body.len >= RANDOM_RUN && is_written_in(body, S(DIGITS "abcdef"));
    shape.is_known = shape.prefix > 0 || is_hex || has_random_run(body, RANDOM_RUN);
    if (is_hex)
        shape.alphabet = S(DIGITS "abcdef");
    else if (shape.is_known && is_written_in(body, S(DIGITS UPPER)))
        shape.alphabet = S("234567" UPPER);
    if (shape.is_known)
        shape.separators = is_hex ? S(".:-") : S(".:");
    return shape;
}

static result fill(const struct shape *shape, const struct digest *seed, slice value, struct arena *arena,
                   slice *out)
{
    uint8_t *text = arena_zeroed(arena, shape->len + 1, 1);
    if (!text)
        return FAIL(ERR_MEMORY);
    struct digest block = *seed;
    for (size_t i = 0; i < shape->len; i++) {
        if (i % sizeof block.bytes == 0)
            block = hash_hmac(digest_slice(seed), digest_slice(&block));
        bool stays = i < value.len &&
                     (i < shape->prefix || slice_find_byte(shape->separators, value.ptr[i]) != NOT_FOUND);
        text[i] = stays ? value.ptr[i]
                        : shape->alphabet.ptr[block.bytes[i % sizeof block.bytes] % shape->alphabet.len];
    }
    /* RFC 4648, section 3.5: a decoder may refuse a last character whose unused bits are not zero. */
    for (size_t i = shape->len; shape->is_padded && i > shape->prefix; i--) {
        if (text[i - 1] != '=') {
            text[i - 1] = (uint8_t)"AQgw"[text[i - 1] % 4];
            break;
        }
    }
    *out = slice_at(text, shape->len);
    return OK;
}

result placeholder_derive(const struct digest *key, slice task, slice name, slice value, struct arena *arena,
                          slice *out)
{
    struct shape shape = shape_of(value);
    if (!shape.is_known)
        shape.len = SHAPELESS_MIN;
    struct digest seed = hash_hmac(digest_slice(key), task);
    seed = hash_hmac(digest_slice(&seed), name);
    return fill(&shape, &seed, value, arena, out);
}

result placeholder_for_file(const struct digest *key, slice value, unsigned attempt, struct arena *arena,
                            slice *out)
{
    struct shape shape = shape_of(value);
    shape.len += attempt / ATTEMPTS_PER_LENGTH;
    uint64_t number;
    if (!failed(slice_to_number(value, &number)))
        shape = (struct shape){ shape.len, .alphabet = S("123456789") };
    else if (value.len >= RANDOM_RUN && slice_equal(shape.alphabet, S("234567" UPPER)) &&
             is_written_in(slice_skip(value, shape.prefix), S(DIGITS "ABCDEF")))
        shape.alphabet = S(DIGITS "ABCDEF");
    else if ((value.len >= RANDOM_RUN || value.len % 4 == 0) &&
             slice_ends(value, S("="))) /* base64, which must still decode */
        shape = (struct shape){ shape.len, shape.prefix, shape.alphabet, S(".:="), .is_padded = true };
    const uint8_t label[] = { '\0', (uint8_t)attempt, (uint8_t)(attempt >> 8) }; /* no task id has a NUL */
    struct digest seed = hash_hmac(digest_slice(key), slice_at(label, sizeof label));
    seed = hash_hmac(digest_slice(&seed), value);
    return fill(&shape, &seed, value, arena, out);
}

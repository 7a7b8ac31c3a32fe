#include "proxy/pep/json/unicode.h"

#include "base/encoding.h"
#include "base/hash.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <utf8proc.h>

#define NFKC (UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT)

enum {
    MAX_MARKS = 30, /* in a row, as in UAX 15's stream-safe text: ordering them takes quadratic time */
    PIECE_BYTES = 64 * KIB,
};

int32_t unicode_next(slice *rest)
{
    int32_t character = rest->ptr[0];
    utf8proc_ssize_t len =
        character < 0x80 ? 1 : utf8proc_iterate(rest->ptr, (utf8proc_ssize_t)rest->len, &character);
    *rest = slice_skip(*rest, len > 0 ? (size_t)len : 1);
    return len > 0 ? character : UNICODE_INVALID;
}

/* Of a byte, or of each byte of a vector. */
#define IS_NOT_PLAIN(bytes) (((bytes) < ' ') | ((bytes) > '~') | ((bytes) == '"') | ((bytes) == '\\'))

static bool are_eight_plain(const uint8_t *start)
{
    uint8_t __attribute__((vector_size(8))) bytes;
    memcpy(&bytes, start, sizeof bytes);
    return (uint64_t)IS_NOT_PLAIN(bytes) == 0;
}

slice unicode_take_plain(slice *rest)
{
    size_t len = 0;
    while (rest->len - len >= 8 && are_eight_plain(rest->ptr + len))
        len += 8;
    while (len < rest->len && !IS_NOT_PLAIN(rest->ptr[len]))
        len++;
    slice plain = slice_take(*rest, len);
    *rest = slice_skip(*rest, len);
    return plain;
}

result unicode_put(struct buf *out, int32_t character)
{
    TRY(buf_reserve(out, 4));
    buf_commit(out, (size_t)utf8proc_encode_char(character, buf_end(out)));
    return OK;
}

bool unicode_is_valid(slice text)
{
    while (text.len > 0)
        if (unicode_next(&text) == UNICODE_INVALID)
            return false;
    return true;
}

static int32_t next_folded(slice *rest)
{
    return utf8proc_tolower(utf8proc_toupper(unicode_next(rest)));
}

bool unicode_equal_folded(slice a, slice b)
{
    while (a.len > 0 && b.len > 0)
        if (next_folded(&a) != next_folded(&b))
            return false;
    return a.len == b.len;
}

static bool is_invisible(int32_t character, const utf8proc_property_t *property)
{
    /* Unicode reserves these for more characters that show as nothing. */
    bool is_reserved = character == 0x2065 || (character >= 0xFFF0 && character <= 0xFFF8) ||
                       (character >= 0xE0000 && character <= 0xE0FFF);
    bool is_layout = character == '\t' || character == '\n' || character == '\r';
    return is_reserved || property->ignorable || property->category == UTF8PROC_CATEGORY_CF ||
           (property->category == UTF8PROC_CATEGORY_CC && !is_layout);
}

static bool is_mark(int32_t character, const utf8proc_property_t *property)
{
    /* The two half-width sound marks are letters that decompose to marks. */
    return property->category == UTF8PROC_CATEGORY_MN || property->category == UTF8PROC_CATEGORY_MC ||
           character == 0xFF9E || character == 0xFF9F;
}

static result normalise(struct buf *piece, struct buf *out)
{
    if (piece->len == 0)
        return OK;
    uint8_t *normal = NULL;
    utf8proc_ssize_t len = utf8proc_map(piece->ptr, (utf8proc_ssize_t)piece->len, &normal, NFKC);
    result outcome = len < 0 ? FAIL(ERR_MEMORY) : buf_put(out, slice_at(normal, (size_t)len));
    free(normal);
    buf_truncate(piece, 0);
    return outcome;
}

static bool is_plain(uint8_t byte)
{
    return (byte >= ' ' && byte <= '~') || byte == '\t' || byte == '\n' || byte == '\r';
}

/* How many bytes from the start are ASCII that cleaning keeps. */
static size_t count_ascii(slice text)
{
    typedef uint8_t block __attribute__((vector_size(16)));
    size_t len = 0;
    for (; text.len - len >= sizeof(block); len += sizeof(block)) {
        block bytes;
        uint64_t halves[2];
        memcpy(&bytes, text.ptr + len, sizeof bytes);
        bytes =
            (block)(((bytes >= ' ') & (bytes <= '~')) | (bytes == '\t') | (bytes == '\n') | (bytes == '\r'));
        memcpy(halves, &bytes, sizeof halves);
        if ((halves[0] & halves[1]) != UINT64_MAX)
            break;
    }
    while (len < text.len && is_plain(text.ptr[len]))
        len++;
    return len;
}

/* Whether cleaning keeps the character, and it never joins or changes places with the one before it. Only
 * marks and Hangul's conjoining letters do that. */
static bool is_stable(int32_t character)
{
    const utf8proc_property_t *property = utf8proc_get_property(character);
    if (character < 0 || is_invisible(character, property) || is_mark(character, property) ||
        property->combining_class != 0 || (character >= 0x1100 && character <= 0x11FF) ||
        character == 0x2028 || character == 0x2029)
        return false;
    uint8_t bytes[4], *normal = NULL;
    utf8proc_ssize_t len = utf8proc_encode_char(character, bytes);
    bool is_kept = utf8proc_map(bytes, len, &normal, NFKC) == len && memcmp(normal, bytes, (size_t)len) == 0;
    free(normal);
    return is_kept;
}

/* The same, remembered for each character of the first plane. No other is taken to be stable. */
static bool is_known_stable(int32_t character)
{
    enum {
        UNKNOWN,
        STABLE,
        UNSTABLE
    };
    static _Atomic uint8_t known[0x10000];
    if (character < 0 || character >= (int32_t)COUNT_OF(known))
        return false;
    uint8_t answer = atomic_load_explicit(&known[character], memory_order_relaxed);
    if (answer == UNKNOWN) {
        answer = is_stable(character) ? STABLE : UNSTABLE;
        atomic_store_explicit(&known[character], answer, memory_order_relaxed);
    }
    return answer == STABLE;
}

/* Takes the leading stable characters, but for a last one that what follows may join. */
static slice take_stable(slice *rest)
{
    slice ahead = *rest;
    size_t last = 0;
    while (ahead.len > 0) {
        size_t at = rest->len - ahead.len, ascii = ahead.ptr[0] < 0x80 ? count_ascii(ahead) : 0;
        ahead = slice_skip(ahead, ascii);
        if (ascii == 0 && !is_known_stable(unicode_next(&ahead))) {
            slice stable = slice_take(*rest, last);
            *rest = slice_skip(*rest, last);
            return stable;
        }
        last = ascii > 0 ? at + ascii - 1 : at;
    }
    slice all = *rest;
    *rest = ahead;
    return all;
}

/* Cleans the first character, and those after it up to the next stable one. */
static result clean_unstable(slice *rest, struct buf *piece, struct buf *out)
{
    size_t marks = 0;
    for (slice ahead = *rest, whole = *rest; ahead.len > 0; *rest = ahead) {
        int32_t character = unicode_next(&ahead);
        if (rest->len < whole.len && is_known_stable(character))
            break;
        character = character == UNICODE_INVALID ? UNICODE_REPLACEMENT : character;
        const utf8proc_property_t *property = utf8proc_get_property(character);
        if (is_invisible(character, property))
            continue;
        marks = is_mark(character, property) ? marks + 1 : 0;
        if (marks > MAX_MARKS)
            continue;
        if (marks == 0 && piece->len >= PIECE_BYTES)
            TRY(normalise(piece, out));
        TRY(unicode_put(piece, character == 0x2028 || character == 0x2029 ? '\n' : character));
    }
    return normalise(piece, out);
}

result unicode_clean(slice text, struct buf *out)
{
    CLEANUP(buf_free) struct buf piece = { 0 };
    while (text.len > 0) {
        TRY(buf_put(out, take_stable(&text)));
        TRY(clean_unstable(&text, &piece, out));
    }
    return OK;
}

result unicode_delimit(slice text, struct buf *out)
{
    uint8_t number[16];
    char mark[2 * sizeof number + 1];
    random_fill(number, sizeof number);
    hex_write(slice_at(number, sizeof number), mark);
    TRY(buf_format(out, "<untrusted-%s>\n", mark));
    TRY(unicode_clean(text, out));
    return buf_format(out, "\n</untrusted-%s>", mark);
}

bool unicode_is_invisible(int32_t character)
{
    return is_invisible(character, utf8proc_get_property(character));
}

#include "dlp/view/alphabets.h"

#include "dlp/layer.h"

#include <pthread.h>

#define HEX "0-9A-Fa-f"
#define BASE64 "A-Za-z0-9+/_-"

struct alphabets alphabets;

static void add_sequences(struct sieve *sieve, const char *const sequences[8][3])
{
    for (unsigned bucket = 0; bucket < 8; bucket++)
        for (size_t place = 0; place < 3; place++)
            sieve_add(sieve, bucket, place, sequences[bucket][place]);
}

static void add_escapes(void)
{
    static const char *const rare[8][3] = {
        { "&", "#aqlg", "0-9xXmptu" }, { "T", "Jj", " \r\n" }, { "=", "\r\n", NULL }, { "=", "03", "AD" },
        { "=", "89AB", HEX },          { "0-9", HEX, " ,-" }, /* two hex digits of a dump, and a separator */
        { "0-9", HEX, ":" },           { "\n", "+-", BASE64 },
    };
    static const char *const sequences[8][3] = {
        { "%", HEX, HEX },
        { "\\", "ux0-3", HEX },
        { "\\", "/", NULL },
        { BASE64, "\\", "nr\\" },
        { "\xe2", "\x80\x81", "\x8b-\x8f\xa0-\xae" },
        { "\x1b", "[", NULL },
        { "\xc2\xcd", "\xad\x8f", NULL },
        { "\xe1\xef\xf3", "\xa0\xb8\xbb", "\x80-\x8f\xbf" },
    };
    add_sequences(&alphabets.escapes, sequences);
    add_sequences(&alphabets.rare_escapes, rare);
}

/* How many pairs of bytes would pass the first two places of `bucket` once it held `magic` too. */
static size_t pairs_with(const struct sieve *sieve, unsigned bucket, slice magic)
{
    size_t pairs = 1;
    for (size_t place = 0; place < 2; place++) {
        size_t lows = 0;
        size_t highs = 0;
        for (unsigned nibble = 0; nibble < 16; nibble++) {
            bool has_magic = place < magic.len;
            lows +=
                sieve->low[place][nibble] >> bucket & 1 || (has_magic && nibble == (magic.ptr[place] & 15U));
            highs +=
                sieve->high[place][nibble] >> bucket & 1 || (has_magic && nibble == magic.ptr[place] >> 4U);
        }
        pairs *= lows * highs;
    }
    return pairs;
}

/* Puts a magic number in the bucket where it adds the fewest false positives. */
static void add_magic(struct sieve *sieve, slice magic)
{
    unsigned best = 0;
    size_t least = SIZE_MAX;
    for (unsigned bucket = 0; bucket < 8; bucket++) {
        size_t added = pairs_with(sieve, bucket, magic) - pairs_with(sieve, bucket, S(""));
        best = added < least ? bucket : best;
        least = size_min(least, added);
    }
    for (size_t place = 0; place < 3; place++) {
        if (place < magic.len)
            sieve_add_byte(sieve, best, place, magic.ptr[place]);
        else
            sieve_add(sieve, best, place, NULL);
    }
}

static void add_magics(void)
{
    for (size_t number = 0; layer_kinds[number]; number++) {
        const struct layer_kind *kind = layer_kinds[number];
        for (size_t i = 0; i < COUNT_OF(kind->magics) && kind->magics[i].bytes.len > 0; i++) {
            slice magic = kind->magics[i].bytes;
            alphabets.kinds_by_magic[magic.ptr[0]] |= 1U << number;
            if (magic.len > 1)
                add_magic(kind->is_leading ? &alphabets.leading_magics : &alphabets.magics, magic);
        }
    }
}

/* The order of undoing escapes matters only if one kind's output holds another's escapes. Only then is an
 * earlier kind decoded again. */
static unsigned kinds_exposed_by(uint8_t byte)
{
    unsigned is_binary = (int8_t)byte <= 0 || byte == '\x1b';
    unsigned is_json = byte == '\\' || ascii_is_alnum(byte);
    return is_binary * (1U << ESCAPE_UTF16 | 1U << ESCAPE_ZERO_WIDTH) | is_json << ESCAPE_JSON |
           (unsigned)(byte == '%') << ESCAPE_PERCENT | (unsigned)(byte == '&') << ESCAPE_ENTITY;
}

/* Lets `bucket` pass the first three digits of each group from `least` to `most`. */
static void add_base85_groups(unsigned bucket, const char *git, uint32_t least, uint32_t most)
{
    for (uint32_t first = least / (85 * 85); first <= most / (85 * 85); first++) {
        for (uint32_t place = 3, rest = first; place-- > 0; rest /= 85) {
            sieve_add_byte(&alphabets.base85_openings, bucket, place, (uint8_t)git[rest % 85]);
            sieve_add_byte(&alphabets.base85_openings, 5 + (bucket > 0), place, (uint8_t)('!' + rest % 85));
        }
    }
}

static void add_base85_openings(const char *git)
{
    add_base85_groups(0, git, 0x1f8b0800, 0x1f8b08ff);
    for (uint32_t flags = 0; flags < 256; flags++)
        if (kernels_is_zlib_header((uint8_t[]){ 0x78, (uint8_t)flags }))
            add_base85_groups(1 + flags / 64, git, 0x78000000 | flags << 16, 0x7800ffff | flags << 16);
    sieve_add(&alphabets.base85_openings, 7, 0, "<");
    sieve_add(&alphabets.base85_openings, 7, 1, "~");
    sieve_add(&alphabets.base85_openings, 7, 2, NULL);
}

static void add_base85(void)
{
    static const char git[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    add_base85_openings(git);
    memset(alphabets.base85_values, NO_DIGIT, sizeof alphabets.base85_values);
    for (uint8_t value = 0; value < 85; value++) {
        const uint8_t digits[2] = { '!' + value, (uint8_t)git[value] };
        bool leads_text = value == 3 || (value >= 10 && value <= 40); /* a line break, or printable ASCII */
        for (size_t i = 0; i < COUNT_OF(digits); i++) {
            alphabets.base85_values[i][digits[i]] = value;
            if (leads_text)
                byte_class_add_byte(&alphabets.base85_leads[i], digits[i]);
        }
    }
}

static void prepare(void)
{
    static const char *const digits[RUN_KINDS] = { BASE64, HEX, "A-Z2-7", "a-z2-7" };
    alphabets.kernels = *kernels_fastest();
    byte_class_add(&alphabets.text, " -~\t\r\n");
    byte_class_add(&alphabets.token, "!#-~\r\n");
    byte_class_add(&alphabets.backslash, "\\");
    byte_class_add(&alphabets.json_signs, "\\=");
    byte_class_add(&alphabets.escaped_in_json, "\\\"");
    byte_class_add(&alphabets.letter_n, "n");
    byte_class_add(&alphabets.up_to_space, "\x01- ");
    byte_class_add_byte(&alphabets.up_to_space, 0);
    byte_class_add(&alphabets.percent, "%");
    byte_class_add(&alphabets.line_break, "\r\n");
    byte_class_add(&alphabets.separator, " \t,:-");
    byte_class_add_byte(&alphabets.nul, 0);
    alphabets.text_like = alphabets.text;
    byte_class_add_byte(&alphabets.text_like, 0);
    byte_class_add(&alphabets.text_like,
                   "\x0b-\x0f\x1b\x80-\x8f\xa0-\xae\xb8\xbb\xbf\xc2\xcd\xe1\xe2\xef\xf3\xfe\xff");
    for (size_t kind = 0; kind < RUN_KINDS; kind++) {
        byte_class_add(&alphabets.digits[kind], digits[kind]);
        byte_class_add(&alphabets.digits[kind], "\r\n");
    }
    for (unsigned byte = 0; byte < 256; byte++)
        alphabets.exposed_kinds[byte] = (uint16_t)kinds_exposed_by((uint8_t)byte);
    add_escapes();
    add_magics();
    add_base85();
}

void alphabets_prepare(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}

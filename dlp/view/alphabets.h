/* The byte classes and sieves by which layers are recognised. */
#pragma once
#include "dlp/match/kernels.h"

/* In the order in which they are undone when they are mixed. */
enum escape_kind {
    ESCAPE_UTF16,
    ESCAPE_ZERO_WIDTH,
    ESCAPE_JSON,
    ESCAPE_PERCENT,
    ESCAPE_ENTITY,
    ESCAPE_QUOTED,
    ESCAPE_DECIMAL,
    ESCAPE_KERNING,
    ESCAPE_GLYPH,
    ESCAPE_SPLIT,
    ESCAPE_MARGIN, /* this and the next only join digits, so their views are searched for runs alone */
    ESCAPE_SEPARATOR,
    ESCAPE_KINDS,
};

enum run_kind {
    RUN_BASE64, /* first: its alphabet holds all the others */
    RUN_HEX,
    RUN_BASE32_UPPER,
    RUN_BASE32_LOWER,
    RUN_KINDS,
};

#define NO_DIGIT 0xff

struct alphabets {
    struct kernels kernels;
    struct byte_class text;      /* printable ASCII and white space */
    struct byte_class text_like; /* text, and the bytes of UTF-16 and zero-width characters */
    struct byte_class token;     /* bytes that may continue a secret or an encoded run */
    struct byte_class nul, backslash, letter_n, up_to_space, percent, line_break, separator;
    struct byte_class escaped_in_json;   /* the two digits of Ascii85 that are */
    struct byte_class json_signs;        /* a backslash, and the = of a soft line break before one */
    struct byte_class digits[RUN_KINDS]; /* with line breaks */
    struct byte_class base85_leads[2];   /* the first digits of text, in Ascii85 and in git's alphabet */
    uint8_t base85_values[2][256];       /* in the same order; or NO_DIGIT */
    struct sieve base85_openings;        /* <~, and the first digits of zlib or gzip data */
    struct sieve escapes;                /* escapes that hide a printable character, or break a run */
    struct sieve rare_escapes;           /* of the kinds after ESCAPE_PERCENT */
    uint16_t exposed_kinds[256]; /* for a decoded byte, a bit for each escape_kind that it may be part of */
    struct sieve magics, leading_magics;
    uint32_t kinds_by_magic[256]; /* by its first byte, a bit for each of layer_kinds */
};

/* Constant once alphabets_prepare() has returned on any thread. */
extern struct alphabets alphabets;

void alphabets_prepare(void);

static inline bool is_digit_of(enum run_kind kind, uint8_t byte)
{
    return byte > '\r' && alphabets.digits[kind].has[byte];
}

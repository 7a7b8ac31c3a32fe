/* How far a regular expression can reach, which decides what a stream must hold back for it. */
#pragma once
#include "base/bytes.h"

#define SHAPE_MAX_LOOKBEHIND 64

struct shape {
    size_t shortest, longest; /* of a match */
    size_t lookahead;         /* bytes that it may inspect past a match */
    size_t lookbehind;        /* and before it */
    char prefix[48];          /* what every match starts with, in some letter case; may be empty */
    bool is_text;             /* it matches nothing but printable ASCII and white space */
    bool is_token;            /* nor any blank or quotation mark */
    bool has_space;
    bool repeats_secret; /* so that group holds only its last round */
};

/* `regex` must be one that PCRE2 accepts. ERR_INVALID says why it cannot be matched in a stream. */
MUST_USE result shape_measure(const char *regex, struct shape *out, struct problem *problem);

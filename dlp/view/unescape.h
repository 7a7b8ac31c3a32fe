/* The layers that write some characters as escapes and leave the rest alone. */
#pragma once
#include "dlp/view/view.h"

#define ESCAPE_MAX_BYTES 12

/* What one escape stands for. `len` is 0 where there is none. */
struct escape {
    uint8_t len;
    uint8_t out_len;
    uint8_t out[4];
};

struct escape_layer {
    const char *name;
    uint8_t lead; /* the byte that starts each escape; 0 if there are several */

    /* It may read one byte before `at` and ESCAPE_MAX_BYTES from it. */
    struct escape (*read)(const uint8_t *at);
};

extern const struct escape_layer escape_layers[ESCAPE_KINDS];

/* Changes the escape at `text` so that it stands for `byte`, if it can do that and keep its length. */
void escape_rewrite(enum escape_kind kind, uint8_t *text, size_t len, uint8_t byte);

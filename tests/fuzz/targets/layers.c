/* A secret under layers, with any bytes round it at each level: it is never let by. An input is how finely to
 * cut, and then for each level its layer, the bytes before and the bytes after. */
#include "tests/fuzz/secrets.h"

#define MAX_LEVELS 3
#define GAP " , \n, " /* so that no escape or run of the bytes beside a layer takes in a part of it */

static void surround(struct buf *body, slice *input)
{
    struct buf longer = { 0 };
    CLEANUP(arena_free) struct arena arena = { 0 };
    slice before = stretched(&arena, take_part(input)), after = stretched(&arena, take_part(input));
    const slice parts[] = { before, S(GAP), buf_slice(body), S(GAP), after };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        CHECK_OK(buf_put(&longer, parts[i]));
    buf_free(body);
    *body = longer;
}

static void run(slice input)
{
    size_t size = take_piece_size(&input);
    BYTES body = { 0 };
    CHECK_OK(buf_put(&body, size % 2 ? S("key = " NEEDLE "\n") : S("key = " CANARY "\n")));
    bool is_text = true;
    for (size_t level = 0; level < MAX_LEVELS && input.len > 0 && body.len < 4 * KIB; level++) {
        wrapper *wrap = secrets_layers[take_byte(&input) % secrets_layer_count];
        if (!is_text && (wrap == wrap_utf16le || wrap == wrap_utf16be || wrap == wrap_zero_width))
            continue; /* these spell characters, not bytes */
        rewrap(wrap, &body);
        is_text = slice_find_byte(buf_slice(&body), 0) == NOT_FOUND && wrap != wrap_zlib &&
                  wrap != wrap_zstd && wrap != wrap_bzip2 && wrap != wrap_zero_width;
        surround(&body, &input);
    }
    CLEANUP(trial_free) struct trial trial =
        trial_even(secrets_options(SCAN_DENY), buf_slice(&body), size + body.len / 256);
    CHECK(trial.code == ERR_SECRET || trial.code == ERR_UNSCANNABLE);
}

static void sow(void)
{
    for (size_t layer = 0; layer < secrets_layer_count; layer++)
        seed_after(slice_at((uint8_t[]){ 100 + layer, layer }, 2),
                   S("\x1f\x8b\x08 PK\3\4 \\u00" PART "%4 QUJD" STRETCH "\3\x08" PART "\x0b"
                     "BZh9 PACK" PART "x\x9c"));
}

TARGET(layers)

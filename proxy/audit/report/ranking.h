/* Rows of text with counts, in bounded memory: when there are too many, the lighter half is forgotten. */
#pragma once
#include "base/bytes.h"

#define RANKING_ROWS 8192
#define RANKING_CELLS 10

struct row {
    uint64_t hash;
    slice key;                        /* the cells that tell it from other rows */
    const char *cells[RANKING_CELLS]; /* valid UTF-8, with control characters made visible */
    uint64_t weight;                  /* the heaviest come first */
    uint64_t count, refused, findings, sent, received, last_ms;
};

/* `{ 0 }` is an empty one. */
struct ranking {
    void *tree;
    struct row **rows;
    size_t count;
    bool has_forgotten;
};

void ranking_free(struct ranking *ranking);

/* The row whose first `key_count` cells are these. A new one gets the other cells too, and counts of 0.
 * It is valid until the next call. */
MUST_USE result ranking_row(struct ranking *ranking, const slice *cells, size_t key_count, size_t cell_count,
                            struct row **out);

void ranking_sort(struct ranking *ranking); /* puts `rows` in order */

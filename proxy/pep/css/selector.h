/* CSS selectors, matched against a page that nobody has touched: nothing is hovered, focused or visited. */
#pragma once
#include "base/arena.h"
#include "proxy/pep/css/element.h"

#define SELECTOR_ANCESTOR_KEYS 4

struct selector {
    struct test *tests; /* from right to left */
    uint32_t specificity;
    slice key;             /* an id, class or tag that each matching element has; or empty */
    struct selector *next; /* in its comma-separated list */
    slice ancestor_keys[SELECTOR_ANCESTOR_KEYS]; /* the same, of its ancestors */
};

#define MATCHER_MEMOS 512

/* A recent outcome of a test that reads many elements. It keeps a long list or table from taking quadratic
 * time. */
struct memo {
    const struct test *test;
    const GumboNode *element;
    int64_t outcome;
};

/* For one tree, which must not change. */
struct matcher {
    size_t steps_left; /* at 0, nothing matches any more */
    bool folds_case;   /* of ids and classes, as in quirks mode */
    struct memo memos[MATCHER_MEMOS];
};

/* A selector that is malformed or not known here is left out of the list, which may so be NULL. */
MUST_USE result selector_parse(slice list, struct arena *arena, struct selector **out);

bool selector_matches(const struct selector *selector, const GumboNode *element, struct matcher *matcher);

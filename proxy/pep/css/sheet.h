/* A page's style sheets, and the cascade, for the properties that can hide text. */
#pragma once
#include "proxy/pep/css/selector.h"

#define CSS_PROPERTIES(X)                                                                                    \
    X(DISPLAY, "display")                                                                                    \
    X(VISIBILITY, "visibility")                                                                              \
    X(CONTENT_VISIBILITY, "content-visibility")                                                              \
    X(OPACITY, "opacity")                                                                                    \
    X(FILTER, "filter")                                                                                      \
    X(FONT_SIZE, "font-size font")                                                                           \
    X(COLOR, "color")                                                                                        \
    X(FILL, "-webkit-text-fill-color")                                                                       \
    X(COLOR_SCHEME, "color-scheme")                                                                          \
    X(BACKGROUND, "background background-color")                                                             \
    X(BACKGROUND_IMAGE, "background-image")                                                                  \
    X(BACKGROUND_CLIP, "background-clip -webkit-background-clip")                                            \
    X(POSITION, "position")                                                                                  \
    X(LEFT, "left inset inset-inline-start")                                                                 \
    X(TOP, "top inset-block-start")                                                                          \
    X(RIGHT, "right inset-inline-end")                                                                       \
    X(BOTTOM, "bottom inset-block-end")                                                                      \
    X(MARGIN_LEFT, "margin-left margin-inline-start")                                                        \
    X(MARGIN_TOP, "margin-top margin margin-block-start")                                                    \
    X(TEXT_INDENT, "text-indent")                                                                            \
    X(WIDTH, "width")                                                                                        \
    X(HEIGHT, "height")                                                                                      \
    X(MAX_WIDTH, "max-width")                                                                                \
    X(MAX_HEIGHT, "max-height")                                                                              \
    X(PADDING, "padding-bottom padding-top")                                                                 \
    X(ANIMATION, "animation animation-fill-mode")                                                            \
    X(OVERFLOW, "overflow overflow-x overflow-y")                                                            \
    X(CLIP, "clip")                                                                                          \
    X(CLIP_PATH, "clip-path")                                                                                \
    X(TRANSFORM, "transform -webkit-transform")                                                              \
    X(TRANSLATE, "translate")                                                                                \
    X(SCALE, "scale zoom")                                                                                   \
    X(WHITE_SPACE, "white-space")

enum css_property {
#define X(name, spellings) CSS_##name,
    CSS_PROPERTIES(X)
#undef X
    CSS_PROPERTY_COUNT,
};

#define SHEET_BUCKETS 4096

/* The owner sets `arena` and `matcher`, and zeroes the rest. */
struct sheet {
    struct arena *arena;
    struct matcher matcher;
    uint32_t declaration_count;
    struct css_rule *rules[SHEET_BUCKETS]; /* by a key of the element, and one of an ancestor */
    uint32_t ancestor_uses[SHEET_BUCKETS]; /* how many rules are filed under each ancestor's key */
};

/* What an element passes on to its descendants. */
struct css_lineage {
    const struct css_scope *scope;        /* custom properties */
    const struct css_ancestor *ancestors; /* their keys, if rules are filed under them */
};

/* What the cascade gives one element. A value is empty where nothing is declared. */
struct declared {
    slice values[CSS_PROPERTY_COUNT];
    uint64_t ranks[CSS_PROPERTY_COUNT];
    bool has_any;
    struct css_lineage lineage; /* the caller sets it to the parent's */
};

MUST_USE result sheet_add(struct sheet *sheet, slice css); /* what is malformed is skipped */
bool sheet_media_applies(slice queries);                   /* to a desktop's screen */

/* Fills `out`, which is zeroed but for its lineage. ERR_LIMIT once the matcher has no steps left. */
MUST_USE result sheet_cascade(struct sheet *sheet, const GumboNode *element, struct declared *out);

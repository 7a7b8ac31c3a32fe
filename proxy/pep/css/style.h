/* Decides from an element's attributes and styles whether a reader sees its text. There is no layout, so
 * what another element covers counts as seen. */
#pragma once
#include "proxy/pep/css/color.h"
#include "proxy/pep/css/sheet.h"

struct style {
    bool is_gone;      /* with all that is inside it */
    bool is_invisible; /* by `visibility`, which a descendant can undo */
    bool is_undrawn;   /* in SVG, outside its text elements */
    bool keeps_lines;
    bool is_block; /* by `display`; not inherited */
    bool has_unknown_color, has_unknown_background;
    bool shows_background; /* through its letters */
    double font_size, scale, opacity;
    struct color color, background;
    struct css_lineage lineage;
};

extern const struct style style_of_document;

MUST_USE result style_compute(struct sheet *sheet, const GumboNode *element, const struct style *parent,
                              struct style *out);
bool style_shows_text(const struct style *style);

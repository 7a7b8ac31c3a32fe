#include "proxy/pep/css/style.h"

#include "proxy/pep/css/syntax.h"

#include <math.h>

#define LEAST_FONT_SIZE 4.0 /* pixels, as are the next three */
#define LEAST_BOX 2.5
#define FAR_BEFORE (-500.0) /* a shift up or to the left that takes text off the page */
#define FAR_AFTER 3000.0
#define LEAST_OPACITY 0.08
#define HEX_COLOR_DIGITS 6

const struct style style_of_document = {
    .font_size = CSS_ROOT_FONT_SIZE,
    .scale = 1,
    .opacity = 1,
    .color = { 0, 0, 0, 1 },
    .background = { 255, 255, 255, 1 },
};

/* A number or a percentage; 1 for anything else. */
static double factor_of(slice value)
{
    double number = 1;
    return css_length(value, 1, 1, &number) ? number : 1;
}

/* The least and the greatest of the lengths in a list, and of 0. */
struct span {
    double least, most;
};

static struct span span_of(slice list, double whole, const struct style *style)
{
    struct span span = { 0 };
    for (double length; list.len > 0;)
        if (css_length(css_take_item(&list, " ,"), whole, style->font_size, &length))
            span = (struct span){ fmin(span.least, length), fmax(span.most, length) };
    return span;
}

static bool is_far(struct span shift)
{
    return shift.least <= FAR_BEFORE || shift.most >= FAR_AFTER;
}

static bool is_off_page(const slice *values, const struct style *style)
{
    /* Columns are laid out with negative margins of up to the page's width. */
    struct span margin = span_of(values[CSS_MARGIN_LEFT], 0, style);
    if (margin.least < 1.9 * FAR_BEFORE || margin.most >= FAR_AFTER ||
        span_of(values[CSS_MARGIN_TOP], 0, style).least < 1.9 * FAR_BEFORE ||
        is_far(span_of(values[CSS_TEXT_INDENT], FAR_AFTER, style)) ||
        is_far(span_of(values[CSS_TRANSLATE], 100, style)))
        return true;
    if (!css_is_any(values[CSS_POSITION], "absolute fixed relative"))
        return false;
    bool is_fixed = css_is_any(values[CSS_POSITION], "fixed");
    double whole = css_is_any(values[CSS_POSITION], "relative") ? 100 : -FAR_BEFORE;
    struct span left = span_of(values[CSS_LEFT], whole, style), top = span_of(values[CSS_TOP], whole, style);
    struct span right = span_of(values[CSS_RIGHT], whole, style);
    struct span bottom = span_of(values[CSS_BOTTOM], whole, style);
    if (is_fixed && (left.most >= CSS_SCREEN_WIDTH || top.most >= CSS_SCREEN_HEIGHT))
        return true;
    return is_far(left) || top.least <= FAR_BEFORE || top.most >= 3 * FAR_AFTER ||
           fmax(fmax(right.most, -right.least), fmax(bottom.most, -bottom.least)) >= FAR_AFTER;
}

static bool is_clipped_away(const slice *values, const struct style *style)
{
    static const enum css_property sizes[] = { CSS_WIDTH, CSS_HEIGHT, CSS_MAX_WIDTH, CSS_MAX_HEIGHT };
    slice overflow = values[CSS_OVERFLOW], clip = values[CSS_CLIP], path = values[CSS_CLIP_PATH];
    bool clips = css_is_any(css_take_item(&overflow, " "), "hidden clip auto scroll");
    double size = 0;
    clips &= !slice_ends(values[CSS_PADDING], S("%")) ||
             factor_of(values[CSS_PADDING]) < 0.1; /* a box of fixed proportions */
    for (size_t i = 0; i < COUNT_OF(sizes) && clips; i++)
        if (css_length(values[sizes[i]], CSS_SCREEN_WIDTH, style->font_size, &size) && size < LEAST_BOX)
            return true;
    if (css_is_any(css_take_name(&clip), "rect") && !slice_contains(clip, S("auto")) &&
        span_of(css_take_inside(&clip), 0, style).most < LEAST_BOX)
        return true;
    slice shape = css_take_name(&path), inside = css_take_inside(&path);
    double reach = span_of(inside, 100, style).most;
    if (css_is_any(shape, "inset"))
        return slice_contains(inside, S("%")) && reach >= (slice_contains(inside, S(" ")) ? 100 : 50);
    if (css_is_any(shape, "circle ellipse"))
        return css_length(css_take_item(&inside, " "), 100, style->font_size, &size) && size < LEAST_BOX;
    return css_is_any(shape, "polygon") && reach < LEAST_BOX;
}

/* The functions of `transform` and `filter`. */
static void apply_effects(slice list, struct style *style)
{
    while (list.len > 0) {
        slice call = css_take_item(&list, " \n"), name = css_take_name(&call),
              inside = css_take_inside(&call);
        if (css_is_any(name, "translate translatex translatey translate3d")) {
            style->is_gone |= is_far(span_of(inside, 100, style));
        } else if (css_is_any(name, "matrix")) {
            double parts[4];
            for (size_t i = 0; i < COUNT_OF(parts); i++)
                parts[i] = factor_of(css_take_item(&inside, ","));
            style->scale *= sqrt(fabs(parts[0] * parts[3] - parts[1] * parts[2]));
            style->is_gone |= is_far(span_of(inside, 100, style));
        } else if (css_is_any(name, "rotatex rotatey")) {
            style->is_gone |= css_is_any(inside, "90deg -90deg 270deg");
        } else if (css_is_any(name, "blur")) {
            style->is_gone |= span_of(inside, 0, style).most >= style->font_size;
        } else if (css_is_any(name, "opacity")) {
            style->opacity *= fmin(1, factor_of(inside));
        } else if (css_is_any(name, "scale scalex scaley scale3d")) {
            double first = fabs(factor_of(css_take_item(&inside, ",")));
            style->scale *=
                inside.len > 0 ? fmin(first, fabs(factor_of(css_take_item(&inside, ",")))) : first;
        }
    }
}

/* In the `font` shorthand the size is the first length that is no weight. */
static void apply_font_size(slice value, struct style *style)
{
    while (value.len > 0) {
        slice word = css_take_item(&value, " /");
        double size = 0;
        if (css_length(word, style->font_size, style->font_size, &size) && size >= 0 &&
            (size == 0 || !ascii_is_digit(word.ptr[word.len - 1]))) {
            style->font_size = size;
            return;
        }
        if (css_is_any(word, "initial " CSS_FONT_SIZE_NAMES) || slice_contains(word, S("("))) {
            style->font_size = CSS_ROOT_FONT_SIZE;
            return;
        }
    }
}

static void apply_color(slice value, struct style *style)
{
    if (value.len > 0 && !css_is_any(value, "inherit unset currentcolor"))
        style->has_unknown_color = !color_parse(value, &style->color);
}

static void apply_background(slice value, struct style *style)
{
    bool has_image = false;
    while (value.len > 0) {
        slice word = css_take_item(&value, " ,\n");
        struct color color = style->color;
        if (css_is_any(word, "currentcolor") || color_parse(word, &color)) {
            style->background = color_over(color, style->background);
            style->has_unknown_background &= color.alpha < 1;
        } else {
            has_image |= slice_contains(word, S("("));
        }
    }
    style->has_unknown_background |= has_image;
}

/* In an attribute, hex digits need no "#". */
static slice legacy_color(slice value, uint8_t *room)
{
    struct color color;
    room[0] = '#';
    if (value.len != HEX_COLOR_DIGITS)
        return value;
    memcpy(room + 1, value.ptr, value.len);
    return color_parse(slice_at(room, value.len + 1), &color) ? slice_at(room, value.len + 1) : value;
}

/* HTML's own ways to hide and to colour. Any style overrides them. */
static void apply_attributes(const GumboNode *element, const slice *values, struct style *style)
{
    GumboTag tag = element->v.element.tag;
    uint8_t room[HEX_COLOR_DIGITS + 1];
    style->is_gone |= css_is_any(element_attribute(element, "aria-hidden"), "true");
    if (values[CSS_DISPLAY].len == 0 || css_is_any(values[CSS_DISPLAY], "revert"))
        style->is_gone |=
            element_attribute(element, "hidden").ptr || element_attribute(element, "popover").ptr;
    if (tag == GUMBO_TAG_FONT || tag == GUMBO_TAG_BODY)
        apply_color(legacy_color(element_attribute(element, tag == GUMBO_TAG_FONT ? "color" : "text"), room),
                    style);
    if (tag == GUMBO_TAG_A && element_attribute(element, "href").ptr)
        apply_color(S("#00e"), style);
    apply_background(legacy_color(element_attribute(element, "bgcolor"), room), style);
    style->has_unknown_background |= element_attribute(element, "background").len > 0;
}

/* In SVG, an attribute stands for the property of its name. */
static void adopt_svg_attributes(const GumboNode *element, struct declared *declared)
{
    static const struct {
        const char *name;
        enum css_property property;
    } names[] = { { "display", CSS_DISPLAY },
                  { "visibility", CSS_VISIBILITY },
                  { "opacity", CSS_OPACITY },
                  { "fill-opacity", CSS_OPACITY },
                  { "font-size", CSS_FONT_SIZE } };
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (declared->values[names[i].property].len == 0)
            declared->values[names[i].property] = element_attribute(element, names[i].name);
    declared->has_any = true;
}

/* SVG draws text only within these elements. */
static void apply_svg(const GumboNode *element, struct style *style)
{
    slice name = element_name(element), width = element_attribute(element, "width");
    style->is_undrawn =
        !css_is_any(name, "text foreignobject") && (style->is_undrawn || css_is_any(name, "svg"));
    style->is_gone |= css_is_any(name, "svg") &&
                      (css_is_any(width, "0") || css_is_any(element_attribute(element, "height"), "0"));
}

static void apply_properties(const slice *values, struct style *style)
{
    apply_font_size(values[CSS_FONT_SIZE], style);
    apply_color(values[CSS_COLOR], style);
    apply_color(values[CSS_FILL], style);
    if (css_is_any(values[CSS_COLOR_SCHEME], "dark"))
        style->has_unknown_background = true;
    apply_background(values[CSS_BACKGROUND], style);
    apply_background(values[CSS_BACKGROUND_IMAGE], style);
    apply_effects(values[CSS_TRANSFORM], style);
    apply_effects(values[CSS_FILTER], style);
    style->shows_background |= css_is_any(values[CSS_BACKGROUND_CLIP], "text");
    bool fades_in = slice_contains(values[CSS_ANIMATION], S("forwards"));
    style->opacity *= fades_in ? 1 : fmin(1, factor_of(values[CSS_OPACITY]));
    style->scale *= fabs(factor_of(values[CSS_SCALE]));
    style->is_block = css_is_any(values[CSS_DISPLAY], "block flex grid list-item table table-row");
    if (css_is_any(values[CSS_VISIBILITY], "visible initial hidden collapse"))
        style->is_invisible = css_is_any(values[CSS_VISIBILITY], "hidden collapse");
    if (values[CSS_WHITE_SPACE].len > 0)
        style->keeps_lines = css_is_any(values[CSS_WHITE_SPACE], "pre pre-wrap pre-line break-spaces");
    style->is_gone |= css_is_any(values[CSS_DISPLAY], "none table-column table-column-group") ||
                      css_is_any(values[CSS_CONTENT_VISIBILITY], "hidden") ||
                      style->opacity < LEAST_OPACITY || is_off_page(values, style) ||
                      is_clipped_away(values, style);
}

result style_compute(struct sheet *sheet, const GumboNode *element, const struct style *parent,
                     struct style *out)
{
    *out = *parent;
    out->is_block = false;
    if (parent->is_gone)
        return OK;
    struct declared declared = { .lineage = parent->lineage };
    TRY(sheet_cascade(sheet, element, &declared));
    out->lineage = declared.lineage;
    if (element->v.element.tag_namespace == GUMBO_NAMESPACE_SVG) {
        adopt_svg_attributes(element, &declared);
        apply_svg(element, out);
    }
    if (element->v.element.attributes.length > 0)
        apply_attributes(element, declared.values, out);
    if (declared.has_any)
        apply_properties(declared.values, out);
    return OK;
}

bool style_shows_text(const struct style *style)
{
    if (style->is_gone || style->is_invisible || style->is_undrawn ||
        style->font_size * style->scale < LEAST_FONT_SIZE)
        return false;
    if (style->has_unknown_color || style->shows_background)
        return true;
    struct color ink = style->color;
    ink.alpha *= style->opacity;
    return ink.alpha >= LEAST_OPACITY &&
           (style->has_unknown_background ||
            !color_is_close(color_over(ink, style->background), style->background));
}

#include "proxy/pep/css/sheet.h"

#include "base/buf.h"
#include "proxy/pep/css/color.h"
#include "proxy/pep/css/syntax.h"

#define CUSTOM_PROPERTY CSS_PROPERTY_COUNT
#define INLINE_SPECIFICITY 0x7FFFFFFFU
#define VALUE_MAX_BYTES (4 * KIB) /* of a nested selector, or a value with var() replaced */

struct declaration {
    enum css_property property;
    slice name, value;
    uint64_t rank; /* importance and order, with room between them for the specificity */
    struct declaration *next;
};

struct block {
    struct declaration *known, *custom;
};

struct css_rule {
    const struct selector *selector;
    struct block block;
    struct css_rule *next;
};

/* The custom properties that one rule gives an element. The list goes on to those of its ancestors. */
struct css_scope {
    const GumboNode *element;
    const struct declaration *declarations;
    uint32_t specificity;
    const struct css_scope *next;
};

struct css_ancestor {
    size_t bucket;
    const struct css_ancestor *next;
};

static uint64_t rank_of(const struct declaration *declaration, uint32_t specificity)
{
    return declaration->rank | (uint64_t)(specificity & INLINE_SPECIFICITY) << 32;
}

/* 0 for no key, under which every element looks. */
static size_t bucket_of(slice key)
{
    size_t hash = 0;
    for (size_t i = 0; i < key.len; i++)
        hash = (hash * 31 + ascii_lower(key.ptr[i])) % SHEET_BUCKETS;
    return hash;
}

static struct css_rule **rules_of(struct sheet *sheet, size_t bucket, size_t ancestor_bucket)
{
    return &sheet->rules[(bucket + ancestor_bucket * 2531) % SHEET_BUCKETS]; /* any large odd factor */
}

/* Takes the least used key, so that of many rules such as ".part-7 li a" a link tries only its part's. */
static size_t choose_ancestor(struct sheet *sheet, const struct selector *selector)
{
    size_t best = 0;
    for (size_t i = 0; i < SELECTOR_ANCESTOR_KEYS; i++) {
        size_t bucket = bucket_of(selector->ancestor_keys[i]);
        if (bucket != 0 && (best == 0 || sheet->ancestor_uses[bucket] < sheet->ancestor_uses[best]))
            best = bucket;
    }
    sheet->ancestor_uses[best] += best != 0;
    return best;
}

static bool is_display(slice value)
{
    do {
        if (!css_is_any(css_take_item(&value, " \n"),
                        "none block inline inline-block flex inline-flex grid inline-grid contents flow "
                        "flow-root list-item table inline-table table-row table-cell table-caption "
                        "table-row-group table-header-group table-footer-group table-column "
                        "table-column-group ruby -webkit-box"))
            return false;
    } while (value.len > 0);
    return true;
}

/* A browser skips an invalid value, so one must not override an earlier value that hides. */
static bool is_valid(enum css_property property, slice name, slice value)
{
    struct color color;
    double length = 0;
    if (slice_contains(value, S("var(")) || css_is_any(value, "inherit initial unset revert"))
        return true;
    bool is_function = slice_ends(value, S(")"));
    switch (property) {
    case CSS_VISIBILITY:
        return css_is_any(value, "visible hidden collapse");
    case CSS_DISPLAY:
        return is_display(value);
    case CSS_COLOR:
        return is_function || color_parse(value, &color) || css_is_any(value, "currentcolor");
    case CSS_OPACITY:
        return is_function || css_length(value, 1, 0, &length);
    case CSS_FONT_SIZE:
        return is_function || css_length(value, 1, 1, &length) || css_is_any(name, "font") ||
               css_is_any(value, CSS_FONT_SIZE_NAMES " smaller larger");
    default:
        return value.len > 0;
    }
}

static result add_declaration(struct sheet *sheet, slice text, struct block *block)
{
    static const char *const spellings[] = {
#define X(name, spellings) spellings,
        CSS_PROPERTIES(X)
#undef X
    };
    slice name = css_take_item(&text, ":"), value = css_take_item(&text, "!");
    bool is_custom = slice_starts(name, S("--"));
    enum css_property property = is_custom ? CUSTOM_PROPERTY : 0;
    while (property < CSS_PROPERTY_COUNT && !css_is_any(name, spellings[property]))
        property++;
    if (!is_custom && (property == CSS_PROPERTY_COUNT || !is_valid(property, name, value)))
        return OK;
    struct declaration *declaration = ARENA_NEW(sheet->arena, struct declaration, 1);
    struct declaration **list = is_custom ? &block->custom : &block->known;
    if (!declaration)
        return FAIL(ERR_MEMORY);
    uint64_t importance = css_is_any(slice_trim(text), "important") ? 1ULL << 63 : 0;
    *declaration =
        (struct declaration){ property, name, value, importance | ++sheet->declaration_count, *list };
    *list = declaration;
    return OK;
}

static result add_rules(struct sheet *sheet, slice selectors, struct block block)
{
    struct selector *selector = NULL;
    if (block.known || block.custom)
        TRY(selector_parse(selectors, sheet->arena, &selector));
    for (; selector; selector = selector->next) {
        struct css_rule *rule = ARENA_NEW(sheet->arena, struct css_rule, 1);
        struct css_rule **list = rules_of(sheet, bucket_of(selector->key), choose_ancestor(sheet, selector));
        if (!rule)
            return FAIL(ERR_MEMORY);
        *rule = (struct css_rule){ selector, block, *list };
        *list = rule;
    }
    return OK;
}

static bool feature_applies(slice feature)
{
    slice name = css_take_item(&feature, ":<>");
    bool is_upper = slice_starts_folded(name, S("max-")) || (feature.len > 0 && feature.ptr[-1] == '<');
    double limit = 0;
    (void)css_take_byte(&feature, '=');
    feature = slice_trim(feature);
    bool is_width = css_is_any(name, "width min-width max-width min-device-width max-device-width");
    if ((is_width || css_is_any(name, "height min-height max-height")) &&
        css_length(feature, 0, CSS_ROOT_FONT_SIZE, &limit))
        return is_upper == (limit >= (is_width ? CSS_SCREEN_WIDTH : CSS_SCREEN_HEIGHT));
    if (css_is_any(name, "min-resolution")) /* of a plain screen */
        return css_take_number(&feature, &limit) && limit <= (css_is_any(feature, "dpi") ? 96 : 1);
    return css_is_any(feature, "light no-preference landscape hover fine enabled") ||
           (feature.len == 0 && css_is_any(name, "color hover pointer"));
}

bool sheet_media_applies(slice queries)
{
    do {
        bool applies = true, is_negated = false;
        for (slice query = css_take_item(&queries, ","); query.len > 0;) {
            slice word = css_take_item(&query, " \n");
            is_negated |= css_is_any(word, "not");
            applies &= slice_starts(word, S("(")) ? feature_applies(css_take_inside(&word))
                                                  : css_is_any(word, "not only and all screen");
        }
        if (applies != is_negated)
            return true;
    } while (queries.len > 0);
    return false;
}

static bool at_rule_applies(slice prelude)
{
    slice name = css_take_name(&prelude);
    if (css_is_any(name, "supports"))
        return !slice_starts_folded(slice_trim(prelude), S("not"));
    return css_is_any(name, "media container") ? sheet_media_applies(prelude) : css_is_any(name, "layer");
}

/* Spells a nested rule's selectors without "&". */
static result unnest(slice selectors, slice outer, struct buf *out)
{
    while (selectors.len > 0) {
        slice one = css_take_item(&selectors, ",");
        if (slice_find_byte(one, '&') == NOT_FOUND)
            TRY(buf_format(out, ":is(%.*s) ", SLICE_ARGS(outer)));
        for (size_t i = 0; i < one.len; i++)
            TRY(one.ptr[i] == '&' ? buf_format(out, ":is(%.*s)", SLICE_ARGS(outer))
                                  : buf_put_byte(out, one.ptr[i]));
        TRY(buf_put_byte(out, ','));
    }
    return OK;
}

/* Reads the rules and declarations between a pair of braces. `selectors` is empty outside any style rule. */
static result add_block(struct sheet *sheet, slice text, slice selectors, unsigned depth)
{
    struct block block = { 0 };
    while (text.len > 0 && depth < CSS_MAX_NESTING) {
        slice prelude = slice_trim(css_take_until(&text, ";{"));
        if (!slice_starts(text, S("{"))) {
            text = slice_skip(text, 1);
            TRY(add_declaration(sheet, prelude, &block));
            continue;
        }
        CLEANUP(buf_free) struct buf nested = { .limit = VALUE_MAX_BYTES };
        slice inside = css_take_inside(&text);
        if (slice_starts(prelude, S("<!--"))) /* which CSS allows, for browsers that knew no <style> */
            prelude = slice_trim(slice_skip(prelude, S("<!--").len));
        if (slice_starts_folded(prelude, S("@scope (")) && selectors.len == 0) {
            prelude = slice_skip(prelude, S("@scope ").len);
            TRY(add_block(sheet, inside, css_take_inside(&prelude), depth + 1));
        } else if (css_take_byte(&prelude, '@'))
            TRY(at_rule_applies(prelude) ? add_block(sheet, inside, selectors, depth + 1) : OK);
        else if (selectors.len == 0)
            TRY(add_block(sheet, inside, prelude, depth + 1));
        else if (!failed(unnest(prelude, selectors, &nested)))
            TRY(add_block(sheet, inside, buf_slice(&nested), depth + 1));
    }
    return add_rules(sheet, selectors, block);
}

result sheet_add(struct sheet *sheet, slice css)
{
    TRY(css_prepare(css, sheet->arena, &css));
    return add_block(sheet, css, S(""), 0);
}

static result apply(struct sheet *sheet, const GumboNode *element, struct block block, uint32_t specificity,
                    struct declared *out)
{
    for (const struct declaration *one = block.known; one; one = one->next)
        if (rank_of(one, specificity) > out->ranks[one->property]) {
            out->ranks[one->property] = rank_of(one, specificity);
            out->values[one->property] = one->value;
            out->has_any = true;
        }
    if (!block.custom)
        return OK;
    struct css_scope *scope = ARENA_NEW(sheet->arena, struct css_scope, 1);
    if (!scope)
        return FAIL(ERR_MEMORY);
    *scope = (struct css_scope){ element, block.custom, specificity, out->lineage.scope };
    out->lineage.scope = scope;
    return OK;
}

static result apply_rules(struct sheet *sheet, const GumboNode *element, const struct css_rule *rule,
                          struct declared *out)
{
    for (; rule; rule = rule->next)
        if (selector_matches(rule->selector, element, &sheet->matcher))
            TRY(apply(sheet, element, rule->block, rule->selector->specificity, out));
    return sheet->matcher.steps_left > 0 ? OK : FAIL(ERR_LIMIT);
}

/* Applies the rules that are filed under one of the element's keys, and passes the key on if rules need it.
 */
static result apply_key(struct sheet *sheet, const GumboNode *element, slice key, struct declared *out)
{
    size_t bucket = bucket_of(key);
    bool passes_on = sheet->ancestor_uses[bucket] > 0;
    TRY(apply_rules(sheet, element, *rules_of(sheet, bucket, 0), out));
    for (const struct css_ancestor *ancestor = out->lineage.ancestors; ancestor; ancestor = ancestor->next) {
        sheet->matcher.steps_left--;
        TRY(apply_rules(sheet, element, *rules_of(sheet, bucket, ancestor->bucket), out));
        passes_on &= ancestor->bucket != bucket;
    }
    if (!passes_on)
        return OK;
    struct css_ancestor *own = ARENA_NEW(sheet->arena, struct css_ancestor, 1);
    if (!own)
        return FAIL(ERR_MEMORY);
    *own = (struct css_ancestor){ bucket, out->lineage.ancestors };
    out->lineage.ancestors = own;
    return OK;
}

static const struct declaration *find_custom(const struct css_scope *scope, slice name, size_t *steps_left)
{
    const struct declaration *best = NULL;
    const GumboNode *owner = NULL;
    uint64_t best_rank = 0;
    for (; scope && *steps_left > 0 && (!owner || scope->element == owner); scope = scope->next)
        for (const struct declaration *one = scope->declarations; one && *steps_left > 0; one = one->next) {
            --*steps_left;
            if (slice_equal(one->name, name) && rank_of(one, scope->specificity) > best_rank) {
                best = one;
                best_rank = rank_of(one, scope->specificity);
                owner = scope->element;
            }
        }
    return best;
}

/* Fails where a custom property has no value here, as when a linked sheet sets it. */
static result substitute(struct sheet *sheet, const struct css_scope *scope, slice value, unsigned depth,
                         struct buf *out)
{
    for (size_t at; (at = slice_find(value, S("var("))) != NOT_FOUND;) {
        TRY(buf_put(out, slice_take(value, at)));
        value = slice_skip(value, at + S("var").len);
        slice fallback = css_take_inside(&value), name = css_take_item(&fallback, ",");
        const struct declaration *custom = find_custom(scope, name, &sheet->matcher.steps_left);
        if (depth == CSS_MAX_NESTING || (!custom && fallback.len == 0))
            return FAIL(ERR_MISSING);
        TRY(substitute(sheet, scope, custom ? custom->value : slice_trim(fallback), depth + 1, out));
    }
    return buf_put(out, value);
}

static result resolve_variables(struct sheet *sheet, struct declared *declared)
{
    for (slice *value = declared->values; value < declared->values + CSS_PROPERTY_COUNT; value++) {
        CLEANUP(buf_free) struct buf text = { .limit = VALUE_MAX_BYTES };
        if (value->len > 0 && slice_contains(*value, S("var(")) &&
            !failed(substitute(sheet, declared->lineage.scope, *value, 0, &text)))
            TRY(arena_copy(sheet->arena, buf_slice(&text), value));
    }
    return OK;
}

result sheet_cascade(struct sheet *sheet, const GumboNode *element, struct declared *out)
{
    slice id = element_attribute(element, "id"), classes = element_attribute(element, "class");
    slice own = element_attribute(element, "style");
    TRY(apply_key(sheet, element, S(""), out));
    TRY(apply_key(sheet, element, element_name(element), out));
    TRY(id.len > 0 ? apply_key(sheet, element, id, out) : OK);
    for (slice word; (word = element_take_word(&classes)).len > 0;)
        TRY(apply_key(sheet, element, word, out));
    struct block block = { 0 };
    TRY(own.len > 0 ? css_prepare(own, sheet->arena, &own) : OK);
    while (own.len > 0)
        TRY(add_declaration(sheet, css_take_item(&own, ";"), &block));
    TRY(apply(sheet, element, block, INLINE_SPECIFICITY, out));
    return out->has_any ? resolve_variables(sheet, out) : OK;
}

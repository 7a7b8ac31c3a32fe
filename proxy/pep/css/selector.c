#include "proxy/pep/css/selector.h"

#include "proxy/pep/css/syntax.h"

enum {
    MAX_TESTS = 64,  /* in one selector */
    NEAR_PLACES = 4, /* are quicker to count each time than to remember */
    WEIGHT_TAG = 1,
    WEIGHT_CLASS = 1 << 10,
    WEIGHT_ID = 1 << 20,
};

struct test {
    enum test_kind {
        TEST_NEVER,
        TEST_ALWAYS,
        TEST_TAG,
        TEST_ATTRIBUTE,
        TEST_IS,
        TEST_NOT,
        TEST_HAS,
        TEST_NTH,
        TEST_COMBINATOR,
    } kind;
    uint8_t sign; /* the combinator, or the byte before an attribute's "="; 0 asks only that it be there */
    bool folds_case, is_name, from_end, of_type;
    const char *attribute;
    slice value;
    int64_t step, offset; /* An+B */
    struct selector *inner;
    struct test *next;
};

static result parse_list(slice list, unsigned depth, struct arena *arena, struct selector **out);

static result unescape(slice text, bool lowers, struct arena *arena, slice *out)
{
    uint8_t *copy = arena_zeroed(arena, text.len + 1, 1);
    if (!copy)
        return FAIL(ERR_MEMORY);
    *out = slice_at(copy, 0);
    for (size_t at = 0; at < text.len; at++) {
        at += text.ptr[at] == '\\' && at + 1 < text.len;
        copy[out->len++] = lowers ? ascii_lower(text.ptr[at]) : text.ptr[at];
    }
    return OK;
}

static result parse_attribute(slice text, struct arena *arena, struct test *test)
{
    slice name;
    TRY(unescape(css_take_name(&text), true, arena, &name));
    *test = (struct test){ TEST_ATTRIBUTE, .attribute = (const char *)name.ptr };
    text = slice_trim(text);
    if (text.len == 0)
        return OK;
    test->sign = text.ptr[0];
    text = slice_skip(text, slice_find_byte(text, '='));
    text = slice_skip(text, 1);
    slice value = css_take_item(&text, " ");
    test->folds_case = css_is_any(slice_trim(text), "i");
    if (value.len >= 2 && (value.ptr[0] == '"' || value.ptr[0] == '\''))
        value = slice_at(value.ptr + 1, value.len - 2);
    return unescape(value, false, arena, &test->value);
}

static void parse_nth(slice text, struct test *test)
{
    double step = 0, offset = 0;
    if (css_is_any(text, "odd even"))
        text = text.len == S("odd").len ? S("2n+1") : S("2n");
    if (!css_take_number(&text, &step))
        step = !css_take_byte(&text, '+') && css_take_byte(&text, '-') ? -1 : 1;
    if (!css_take_byte(&text, 'n') && !css_take_byte(&text, 'N')) {
        test->offset = (int64_t)step;
        return;
    }
    text = slice_trim(text);
    bool is_negative = slice_starts(text, S("-"));
    text = slice_trim(slice_skip(text, 1));
    test->step = (int64_t)step;
    test->offset = css_take_number(&text, &offset) ? (int64_t)(is_negative ? -offset : offset) : 0;
}

/* The pseudo-classes that other selectors can spell. */
static const char *const synonyms[][2] = {
    { "root scope", "html" },
    { "link any-link", "a[href]" },
    { "checked", "[checked],[selected]" },
    { "disabled", "[disabled]" },
    { "only-child", ":first-child:last-child" },
    { "only-of-type", ":first-of-type:last-of-type" },
};

static result parse_pseudo(slice *rest, unsigned depth, struct arena *arena, struct test *test,
                           uint32_t *weight)
{
    bool is_element = css_take_byte(rest, ':');
    slice name = css_take_name(rest);
    slice inside = slice_starts(*rest, S("(")) ? css_take_inside(rest) : S("1");
    if (is_element)
        return OK;
    for (size_t i = 0; i < COUNT_OF(synonyms); i++)
        if (css_is_any(name, synonyms[i][0])) {
            test->kind = TEST_IS;
            return parse_list(slice_of(synonyms[i][1]), depth + 1, arena, &test->inner);
        }
    if (css_is_any(name, "is where not has")) {
        test->kind = css_is_any(name, "not") ? TEST_NOT : css_is_any(name, "has") ? TEST_HAS : TEST_IS;
        test->sign = test->kind == TEST_HAS && css_take_byte(&inside, '>') ? '>' : ' ';
        TRY(parse_list(inside, depth + 1, arena, &test->inner));
        *weight = 0;
        for (struct selector *one = test->inner; one && !css_is_any(name, "where"); one = one->next)
            *weight = one->specificity > *weight ? one->specificity : *weight;
        return OK;
    }
    test->from_end = css_is_any(name, "last-child last-of-type nth-last-child nth-last-of-type");
    test->of_type = css_is_any(name, "first-of-type last-of-type nth-of-type nth-last-of-type");
    if (test->from_end || test->of_type || css_is_any(name, "first-child nth-child")) {
        test->kind = TEST_NTH;
        parse_nth(inside, test);
    }
    return OK;
}

static void parse_combinator(slice *rest, struct test *test)
{
    *test = (struct test){ TEST_COMBINATOR, ' ' };
    *rest = slice_trim(*rest);
    if (rest->len > 0 && strchr(">+~", rest->ptr[0])) {
        test->sign = rest->ptr[0];
        *rest = slice_trim(slice_skip(*rest, 1));
    }
}

/* ERR_INVALID if `*rest` starts with no test. */
static result parse_test(slice *rest, unsigned depth, struct arena *arena, struct test *test,
                         uint32_t *weight)
{
    uint8_t first = rest->ptr[0];
    *weight = first == '#' ? WEIGHT_ID : WEIGHT_CLASS;
    if (first == '[')
        return parse_attribute(css_take_inside(rest), arena, test);
    if (css_take_byte(rest, ':'))
        return parse_pseudo(rest, depth, arena, test, weight);
    if (css_take_byte(rest, '#') || css_take_byte(rest, '.')) {
        *test = (struct test){ TEST_ATTRIBUTE, first == '#' ? '=' : '~', .is_name = true,
                               .attribute = first == '#' ? "id" : "class" };
    } else if (css_take_byte(rest, '*')) {
        *weight = 0;
        test->kind = TEST_ALWAYS;
        return OK;
    } else if (first != 0 && strchr(" \n>+~", first)) {
        *weight = 0;
        parse_combinator(rest, test);
        return OK;
    } else {
        *weight = WEIGHT_TAG;
        test->kind = TEST_TAG;
    }
    TRY(unescape(css_take_name(rest), false, arena, &test->value));
    return test->value.len > 0 ? OK : FAIL(ERR_INVALID);
}

static bool goes_up(const struct test *combinator)
{
    return combinator->sign == ' ' || combinator->sign == '>';
}

static result parse_one(slice text, unsigned depth, struct arena *arena, struct selector *out)
{
    for (size_t count = 0, ancestors = 0; text.len > 0; count++) {
        struct test *test = ARENA_NEW(arena, struct test, 1);
        uint32_t weight = 0;
        if (!test)
            return FAIL(ERR_MEMORY);
        TRY(count < MAX_TESTS ? parse_test(&text, depth, arena, test, &weight) : FAIL(ERR_INVALID));
        if (test->kind == TEST_COMBINATOR && (count == 0 || text.len == 0))
            return FAIL(ERR_INVALID);
        if (test->kind == TEST_COMBINATOR && goes_up(test) && ancestors < SELECTOR_ANCESTOR_KEYS)
            out->ancestor_keys[ancestors++] = out->key;
        if (test->kind == TEST_COMBINATOR || test->kind == TEST_TAG || test->is_name)
            out->key = test->value;
        out->specificity += weight;
        test->next = out->tests;
        out->tests = test;
    }
    return out->tests ? OK : FAIL(ERR_INVALID);
}

static result parse_list(slice list, unsigned depth, struct arena *arena, struct selector **out)
{
    *out = NULL;
    while (list.len > 0 && depth < CSS_MAX_NESTING) {
        struct selector *selector = ARENA_NEW(arena, struct selector, 1);
        result outcome =
            selector ? parse_one(css_take_item(&list, ","), depth, arena, selector) : FAIL(ERR_MEMORY);
        if (outcome.code == ERR_INVALID)
            continue;
        TRY(outcome);
        selector->next = *out;
        *out = selector;
    }
    return OK;
}

result selector_parse(slice list, struct arena *arena, struct selector **out)
{
    return parse_list(list, 0, arena, out);
}

static bool take_step(struct matcher *matcher)
{
    matcher->steps_left -= matcher->steps_left > 0;
    return matcher->steps_left > 0;
}

static bool attribute_matches(const struct test *test, const GumboNode *node, const struct matcher *matcher)
{
    slice value = element_attribute(node, test->attribute), wanted = test->value;
    bool (*equal)(slice, slice) =
        test->folds_case || (test->is_name && matcher->folds_case) ? slice_equal_folded : slice_equal;
    if (!value.ptr || test->sign == 0)
        return value.ptr;
    switch (test->sign) {
    case '=':
        return equal(value, wanted);
    case '~':
        for (slice word; (word = element_take_word(&value)).len > 0;)
            if (equal(word, wanted))
                return true;
        return false;
    case '|':
        return equal(value, wanted) || equal(slice_split(&value, '-'), wanted);
    case '^':
        return wanted.len > 0 && equal(slice_take(value, wanted.len), wanted);
    case '$':
        return wanted.len > 0 && equal(slice_skip(value, value.len - wanted.len), wanted);
    default:
        return test->sign == '*' && wanted.len > 0 && slice_contains(value, wanted);
    }
}

static const GumboNode *sibling_of(const GumboNode *node, bool is_after)
{
    const GumboVector *siblings = element_children(node->parent);
    for (size_t at = node->index_within_parent; (is_after ? ++at : --at) < siblings->length;)
        if (element_is(siblings->data[at]))
            return siblings->data[at];
    return NULL;
}

/* The slot that the test uses among the children of `parent`. It may hold any other's memo. */
static struct memo *memo_slot(struct matcher *matcher, const struct test *test, const GumboNode *parent,
                              GumboTag tag)
{
    const uint64_t golden = 0x9e3779b97f4a7c15; /* Fibonacci hashing */
    uint64_t hash = ((uintptr_t)test * golden + (uintptr_t)parent + tag) * golden;
    return &matcher->memos[(hash >> 48) % MATCHER_MEMOS];
}

static bool is_of_sibling(const struct memo *memo, const struct test *test, const GumboNode *node)
{
    return memo->test == test && memo->element->parent == node->parent;
}

static bool is_counted(const struct test *test, const GumboNode *other, const GumboNode *node)
{
    return !test->of_type || slice_equal_folded(element_name(other), element_name(node));
}

/* Counts from a sibling whose place is known, or else from the first or last. For a test such as
 * :first-child, it stops once no match is possible. */
static int64_t place_of(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    int64_t count = 0;
    bool is_exact = test->step > 0 || test->offset > NEAR_PLACES;
    struct memo *memo = memo_slot(matcher, test, node->parent, test->of_type ? node->v.element.tag : 0);
    const GumboNode *known =
        is_of_sibling(memo, test, node) && is_counted(test, memo->element, node) ? memo->element : NULL;
    bool is_after = known ? known->index_within_parent > node->index_within_parent : test->from_end;
    for (const GumboNode *other = node; other != known && (is_exact || count < test->offset) &&
                                        take_step(matcher) && (other = sibling_of(other, is_after));)
        count += is_counted(test, other, node);
    int64_t place = !known ? count + 1 : memo->outcome + (is_after == test->from_end ? count : -count);
    if (is_exact)
        *memo = (struct memo){ test, node, place };
    return place;
}

static bool nth_matches(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    int64_t distance = place_of(test, node, matcher) - test->offset;
    return test->step == 0 ? distance == 0 : distance % test->step == 0 && distance / test->step >= 0;
}

static bool any_matches(const struct selector *list, const GumboNode *node, struct matcher *matcher)
{
    while (list && !selector_matches(list, node, matcher))
        list = list->next;
    return list;
}

static bool has_match_below(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    const GumboVector *children = element_children(node);
    for (unsigned i = 0; i < children->length && take_step(matcher); i++) {
        const GumboNode *child = children->data[i];
        if (element_is(child) && (any_matches(test->inner, child, matcher) ||
                                  (test->sign == ' ' && has_match_below(test, child, matcher))))
            return true;
    }
    return false;
}

/* Each of an element's descendants may ask. */
static bool has_matches(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    struct memo *memo = memo_slot(matcher, test, node, 0);
    if (memo->test != test || memo->element != node) {
        bool has_match = has_match_below(test, node, matcher);
        *memo = (struct memo){ test, node, has_match };
    }
    return memo->outcome;
}

static bool passes(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    switch (test->kind) {
    case TEST_TAG:
        return slice_equal_folded(element_name(node), test->value);
    case TEST_ATTRIBUTE:
        return attribute_matches(test, node, matcher);
    case TEST_IS:
    case TEST_NOT:
        return any_matches(test->inner, node, matcher) == (test->kind == TEST_IS);
    case TEST_HAS:
        return has_matches(test, node, matcher);
    case TEST_NTH:
        return nth_matches(test, node, matcher);
    default:
        return test->kind == TEST_ALWAYS;
    }
}

enum match {
    MATCH_FOUND,
    MATCH_NOT_HERE,
    MATCH_NOT_ABOVE, /* nor at any ancestor, which keeps a chain of descendant combinators linear */
};

static enum match match_from(const struct test *test, const GumboNode *node, struct matcher *matcher);

/* For "~": tries the siblings before `node`, as far back as one for which that has been done. */
static enum match match_before(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    struct memo *slot = memo_slot(matcher, test, node->parent, 0), known = *slot;
    enum match match = MATCH_NOT_HERE;
    for (const GumboNode *other = node; match == MATCH_NOT_HERE;) {
        if (known.test == test && known.element == other) {
            match = (enum match)known.outcome;
            break;
        }
        if (!(other = sibling_of(other, false)) || !take_step(matcher))
            break;
        match = match_from(test->next, other, matcher);
    }
    *slot = (struct memo){ test, node, match };
    return match;
}

static enum match match_from(const struct test *test, const GumboNode *node, struct matcher *matcher)
{
    for (; test && test->kind != TEST_COMBINATOR; test = test->next)
        if (!take_step(matcher) || !passes(test, node, matcher))
            return MATCH_NOT_HERE;
    if (!test)
        return MATCH_FOUND;
    if (test->sign == '~')
        return match_before(test, node, matcher);
    while (element_is(node = goes_up(test) ? node->parent : sibling_of(node, false)) && take_step(matcher)) {
        enum match match = match_from(test->next, node, matcher);
        if (match != MATCH_NOT_HERE || test->sign == '>' || test->sign == '+')
            return match;
    }
    return goes_up(test) ? MATCH_NOT_ABOVE : MATCH_NOT_HERE;
}

bool selector_matches(const struct selector *selector, const GumboNode *element, struct matcher *matcher)
{
    return match_from(selector->tests, element, matcher) == MATCH_FOUND;
}

/* Two passes keep this fast. The first looks only for the weighty cues, which are rare in honest text. The
 * second looks for all cues around each of those, and adds up their weights. */
#include "dlp/injection.h"

#include "base/embed.h"
#include "dlp/injection/cues.h"
#include "dlp/injection/fold.h"
#include "dlp/match/set.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

EMBEDDED(injection_cues)

#define THRESHOLD 4
#define LEADING_WEIGHT 2       /* the least that the first pass looks for */
#define ENCODED_GROWTH 6       /* the bytes that an escape may spend on one */
#define ESCAPE_MARGIN_BYTES 96 /* of a phrase that are decoded on each side of an escape in it */
#define SHORTEST_ENCODED 16    /* a shorter phrase is found only in plain text, or within a longer run */
#define PADDING S("\n\n\n\n\n\n\n\n\n\n\n\n") /* since the scanner skips a very short text */

static struct patterns leading_cues, all_cues;
static atomic_bool is_loaded;

static result index_cues(const struct cue *cues, size_t count, unsigned least_weight, struct patterns *set)
{
    *set =
        (struct patterns){ .shortest = SHORTEST_ENCODED, .margin = ESCAPE_MARGIN_BYTES, .has_binary = true };
    struct pattern *list = ARENA_NEW(&set->arena, struct pattern, count);
    size_t used = 0;
    if (!list)
        return FAIL(ERR_MEMORY);
    for (const struct cue *cue = cues; cue < cues + count; cue++)
        if (cue->weight >= least_weight)
            list[used++] = cue->pattern;
    TRY(starts_build(list, used, &set->arena, &set->starts));
    return keywords_build(list, used, &set->arena, &set->keywords);
}

static result index_all(struct arena *arena)
{
    const struct cue *cues = NULL;
    size_t count = 0;
    TRY(cues_read(injection_cues(), arena, &cues, &count));
    TRY(index_cues(cues, count, LEADING_WEIGHT, &leading_cues));
    return index_cues(cues, count, 0, &all_cues);
}

/* After a failure the next search tries again. */
static result load(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct arena arena;
    if (is_loaded)
        return OK;
    pthread_mutex_lock(&lock);
    result outcome = is_loaded ? OK : index_all(&arena);
    is_loaded = !failed(outcome);
    if (!is_loaded) {
        arena_free(&leading_cues.arena);
        arena_free(&all_cues.arena);
        arena_free(&arena);
    }
    pthread_mutex_unlock(&lock);
    return outcome;
}

/* A search also ends with ERR_SECRET when its visitor has seen enough. */
static bool gave_up(result outcome)
{
    return failed(outcome) && outcome.code != ERR_SECRET;
}

/* Shows each match to `see`, until that returns false. An archive that cannot be read must not hide the text
 * around it, so the search is then made again without archives. */
static result survey(struct scanner *scanner, const struct patterns *set, slice text,
                     bool (*see)(const struct finding *, slice, void *), void *context)
{
    struct exemption visitor = { see, context };
    struct finding found;
    result outcome = scanner_check(scanner, set, text, &visitor, &found, NULL);
    if (outcome.code != ERR_UNSCANNABLE)
        return outcome;
    struct patterns unpacked = { 0 };
    memcpy(&unpacked, set, offsetof(struct patterns, arena));
    unpacked.skips_packed = true;
    return scanner_check(scanner, &unpacked, text, &visitor, &found, NULL);
}

struct span {
    size_t from, to;
};

static struct span span_around(const struct finding *finding, slice text, size_t reach)
{
    size_t growth = finding->layer_count > 0 ? ENCODED_GROWTH : 1;
    return (struct span){ finding->offset - size_min(finding->offset, growth * reach),
                          finding->offset + growth * (text.len + reach) };
}

static struct span span_join(struct span a, struct span b)
{
    return (struct span){ size_min(a.from, b.from), size_max(a.to, b.to) };
}

struct tally {
    struct span close;              /* where a cue that is too light to lead still counts */
    uint8_t weights[CUE_MAX_KINDS]; /* the greatest of each kind */
    unsigned total, greatest;
    struct injection_hit hit;
};

static bool add_cue(const struct finding *finding, slice text, void *context)
{
    struct tally *tally = context;
    const struct cue *cue = cue_of(finding->spec);
    struct span own = span_around(finding, text, 0);
    if (cue->weight < LEADING_WEIGHT && (own.to < tally->close.from || own.from > tally->close.to))
        return true;
    if (cue->weight > tally->weights[cue->kind]) {
        tally->total += cue->weight - tally->weights[cue->kind];
        tally->weights[cue->kind] = cue->weight;
    }
    if (cue->weight > tally->greatest) {
        tally->greatest = cue->weight;
        tally->hit =
            (struct injection_hit){ finding->pattern, finding->layer_count ? finding->layers[0] : NULL };
    }
    return tally->total < THRESHOLD;
}

struct vicinity {
    size_t cue;
    struct span near, close;
};

struct leads {
    struct buf vicinities; /* the text around each cue */
    struct tally decisive;
};

static bool note_lead(const struct finding *finding, slice text, void *context)
{
    struct leads *leads = context;
    if (cue_of(finding->spec)->weight >= THRESHOLD)
        return add_cue(finding, text, &leads->decisive);
    struct vicinity around = { finding->offset, span_around(finding, text, INJECTION_NEAR_BYTES),
                               span_around(finding, text, INJECTION_CLOSE_BYTES) };
    return !failed(buf_put(&leads->vicinities, slice_at(&around, sizeof around)));
}

static int by_cue(const void *left, const void *right)
{
    const struct vicinity *a = left, *b = right;
    return (a->cue > b->cue) - (a->cue < b->cue);
}

/* Vicinities that mostly overlap are searched as one, so that no byte is searched more than a few times. */
static struct injection_hit weigh(struct scanner *scanner, slice window, struct vicinity *vicinities,
                                  size_t count)
{
    qsort(vicinities, count, sizeof *vicinities, by_cue);
    for (size_t i = 0; i < count;) {
        struct vicinity joined = vicinities[i];
        for (; i < count && vicinities[i].cue <= joined.cue + INJECTION_NEAR_BYTES; i++) {
            joined.near = span_join(joined.near, vicinities[i].near);
            joined.close = span_join(joined.close, vicinities[i].close);
        }
        struct tally tally = { { joined.close.from - joined.near.from, joined.close.to - joined.near.from } };
        slice text = slice_skip(slice_take(window, joined.near.to), joined.near.from);
        if (gave_up(survey(scanner, &all_cues, text, add_cue, &tally)))
            return (struct injection_hit){ INJECTION_UNSEARCHABLE };
        if (tally.total >= THRESHOLD)
            return tally.hit;
    }
    return (struct injection_hit){ 0 };
}

static struct injection_hit search_window(struct scanner *scanner, slice window)
{
    struct leads leads = { 0 };
    result outcome = survey(scanner, &leading_cues, window, note_lead, &leads);
    struct injection_hit hit = leads.decisive.hit;
    if (!hit.rule && leads.vicinities.len > 0)
        hit = weigh(scanner, window, (void *)leads.vicinities.ptr,
                    leads.vicinities.len / sizeof(struct vicinity));
    if (!hit.rule && failed(outcome)) /* it gave up, or a lead could not be kept */
        hit.rule = INJECTION_UNSEARCHABLE;
    buf_free(&leads.vicinities);
    return hit;
}

/* The overlap is of folded text, so that no filler which folds to nothing can keep two words apart. */
struct injection_hit injection_find(struct scanner *scanner, slice text)
{
    CLEANUP(buf_free) struct buf window = { 0 };
    struct injection_hit hit = { 0 };
    while (text.len > 0 && !hit.rule) {
        buf_consume(&window, window.len - size_min(window.len, INJECTION_OVERLAP_BYTES));
        if (failed(load()) || failed(fold_text(&text, INJECTION_WINDOW_BYTES, &window)) ||
            failed(buf_put(&window, text.len > 0 ? S("") : PADDING)))
            return (struct injection_hit){ INJECTION_UNSEARCHABLE };
        hit = search_window(scanner, buf_slice(&window));
    }
    return hit;
}

/* What a decision says of secrets: its findings, its refusal, and masked text. */
#include "proxy/decision/decision.h"

static slice keep(struct decision *decision, slice text)
{
    return slice_of(arena_text(&decision->arena, text));
}

static slice layer_list(struct decision *decision, const struct finding *finding)
{
    CLEANUP(buf_free) struct buf list = { 0 };
    for (size_t i = 0; i < finding->layer_count; i++)
        if (failed(buf_format(&list, "%s%s", i ? "," : "", finding->layers[i])))
            break;
    return keep(decision, buf_slice(&list));
}

static struct event_finding describe(struct decision *decision, const struct finding *finding,
                                     const char *location)
{
    return (struct event_finding){
        .pattern = keep(decision, slice_of(finding->pattern)),
        .location = slice_of(location),
        .layers = layer_list(decision, finding),
        .member = keep(decision, slice_of(finding->member)),
        .fingerprint = keep(decision, slice_of(finding->fingerprint)),
        .action = finding->action == DLP_DENY ? S("") : slice_of(dlp_action_names[finding->action]),
        .is_canary = finding->kind != FINDING_PATTERN,
    };
}

static bool is_noted(const struct findings *list, const struct finding *finding, const char *location)
{
    for (size_t i = 0; i < list->count; i++)
        if (slice_equal(list->items[i].fingerprint, slice_of(finding->fingerprint)) &&
            slice_equal(list->items[i].location, slice_of(location)))
            return true;
    return false;
}

/* Where a new finding goes, or NULL. In a full list a canary or an alert takes the last one's place. */
static struct event_finding *next_place(struct arena *arena, struct findings *list, bool is_urgent)
{
    if (!list->items)
        list->items = ARENA_NEW(arena, struct event_finding, GATE_MAX_FINDINGS);
    if (!list->items || (list->count == GATE_MAX_FINDINGS && !is_urgent))
        return NULL;
    list->count = size_min(list->count + 1, GATE_MAX_FINDINGS);
    return &list->items[list->count - 1];
}

static void add(struct decision *decision, struct findings *list, const struct finding *finding,
                const char *location)
{
    if (is_noted(list, finding, location))
        return;
    struct event_finding *place =
        next_place(&decision->arena, list, finding->kind != FINDING_PATTERN || finding->action == DLP_ALERT);
    if (place)
        *place = describe(decision, finding, location);
}

void decision_add_finding(struct decision *decision, const struct finding *finding, const char *location)
{
    add(decision, &decision->findings, finding, location);
}

void decision_add_ignored(struct decision *decision, const struct finding *finding, const char *location)
{
    add(decision, &decision->ignored, finding, location);
}

struct findings findings_join(struct arena *arena, struct findings first, struct findings second)
{
    if (first.count == 0 || second.count == 0)
        return first.count ? first : second;
    struct findings both = { 0 };
    for (size_t i = 0; i < first.count + second.count; i++) {
        const struct event_finding *item = i < first.count ? &first.items[i] : &second.items[i - first.count];
        struct event_finding *place = next_place(arena, &both, item->is_canary || event_finding_alerts(item));
        if (place)
            *place = *item;
    }
    return both;
}

static bool ends_task(const struct caller *caller, const struct finding *finding)
{
    return finding->kind == FINDING_CANARY && caller->task &&
           policy_canary_ends_task(caller->compiled->policy);
}

void decision_add_leak(struct decision *decision, const struct finding *finding, const char *location)
{
    decision_add_finding(decision, finding, location);
    if (ends_task(decision->caller, finding))
        task_end_for_canary(decision->caller->task);
}

static const char *secret_advice(struct decision *decision, const struct finding *finding)
{
    if (ends_task(decision->caller, finding))
        return "nothing allows a canary, and sending one ends the task";
    if (finding->kind == FINDING_CANARY)
        return "take it out of the request: nothing allows a canary";
    if (finding->kind == FINDING_CREDENTIAL)
        return "send the credential's placeholder, never its real value";
    /* The baseline's dlp.ignore always applies, and a task's own may be forbidden. */
    const char *whose = decision->caller->compiled->policy->baseline ? "the baseline's " : "";
    /* A scan stops at its first findings, and a repository or package may hold many test keys. */
    const char *many = finding->member[0] ? " (`bailiff scan --ignore-list` lists them all)" : "";
    if (slice_starts(slice_of(finding->member), S("blob ")))
        return arena_format(
            &decision->arena,
            "rewrite the commits that `git log --all --name-only --find-object=%.*s` lists, or if it is "
            "harmless add to %sdlp.ignore: \"%s\"%s",
            (int)strspn(finding->member + 5, "0123456789abcdef"), finding->member + 5, whose,
            finding->fingerprint, many);
    return arena_format(&decision->arena,
                        "take it out of the request, or if it is harmless add to %sdlp.ignore: \"%s\"%s",
                        whose, finding->fingerprint, many);
}

result decision_refuse_scan(struct decision *decision, result failure, const struct finding *finding,
                            const char *cause, const char *location)
{
    if (failure.code == ERR_UNSCANNABLE) {
        const char *advice =
            strstr(cause, "decoded_bytes")
                ? "send less at once, or raise limits.decoded_bytes"
                : "send it in a form that can be read, or set inspect: false on the host's rule";
        return decision_refuse(decision, REASON_UNSCANNABLE, advice, "the request %s cannot be scanned: %s",
                               location, cause);
    }
    if (failure.code != ERR_SECRET)
        return decision_refuse_error(decision, failure);
    decision_add_leak(decision, finding, location);
    bool has_member = finding->member[0] != '\0';
    return decision_refuse(decision, REASON_SECRET_FOUND, secret_advice(decision, finding),
                           "secret in request %s (%s%s%s)", location, finding->pattern,
                           has_member ? ", in " : "", finding->member);
}

/* A client that proved no task has no policy, and its text is still masked for the log. */
const struct patterns *decision_patterns(const struct decision *decision)
{
    return decision->caller->compiled ? decision->caller->compiled->patterns : patterns_builtin();
}

slice decision_masked_text(struct decision *decision, slice text)
{
    uint8_t *copy = text.len ? arena_take(&decision->arena, text.len) : NULL;
    const struct patterns *patterns = decision_patterns(decision);
    if (!copy || !patterns)
        return S("");
    memcpy(copy, text.ptr, text.len);
    scanner_mask(decision->caller->scanner, patterns, copy, text.len,
                 &(struct exemption){ .overrules_ignore = true });
    return slice_at(copy, text.len);
}

/* A webhook's secret is known only by the host before it. */
slice decision_masked_path(struct decision *decision, const struct host *host, slice path)
{
    const char *whole = arena_format(&decision->arena, "%s%.*s", host->name, SLICE_ARGS(path));
    slice masked = decision_masked_text(decision, slice_of(whole));
    return slice_skip(masked, size_min(masked.len, host->len));
}

/* Appends runs of whole labels with their dots removed. Quotes separate them, as patterns match whole words.
 */
static result put_joined_labels(struct buf *out, slice name)
{
    enum {
        MOST_SKIPPED = 3,
        SHORTEST_SECRET = 16
    };
    for (size_t skipped = 0; skipped <= MOST_SKIPPED && name.len > 0; skipped++, slice_split(&name, '.')) {
        uint8_t joined[4 * HOST_NAME_MAX_LEN];
        size_t len = 0;
        for (slice rest = slice_take(name, sizeof joined); rest.len > 0;) {
            slice label = slice_split(&rest, '.');
            memcpy(joined + len, label.ptr, label.len);
            len += label.len;
            bool is_whole_name = skipped == 0 && rest.len == 0; /* which a short canary may be in */
            if (len > label.len && (len >= SHORTEST_SECRET || is_whole_name)) {
                TRY(buf_put(out, slice_at(joined, len)));
                TRY(buf_put_byte(out, '"'));
            }
        }
    }
    return OK;
}

/* Host names are sent in lower case, so a key in capitals is also looked for in the upper-case spelling. */
result put_host_spellings(struct buf *out, slice written, const struct host *host)
{
    uint8_t capitals[HOST_NAME_MAX_LEN];
    for (size_t i = 0; i < host->len; i++)
        capitals[i] =
            (uint8_t)(host->name[i] >= 'a' && host->name[i] <= 'z' ? host->name[i] - 32 : host->name[i]);
    written = slice_take(written, slice_find_byte(written, ':'));
    const slice spellings[] = { host_name(host), slice_at(capitals, host->len), written };
    for (size_t i = 0; i < COUNT_OF(spellings) - slice_equal(written, host_name(host)); i++) {
        TRY(buf_put(out, spellings[i]));
        TRY(buf_put_byte(out, '"'));
        TRY(put_joined_labels(out, spellings[i]));
    }
    return OK;
}

static bool host_is_clean(struct decision *decision, slice written, const struct host *host)
{
    const struct patterns *patterns = decision_patterns(decision);
    CLEANUP(buf_free) struct buf readings = { 0 };
    struct finding finding;
    return patterns && !failed(put_host_spellings(&readings, written, host)) &&
           !failed(scanner_check(decision->caller->scanner, patterns, buf_slice(&readings), NULL, &finding,
                                 NULL));
}

/* A secret may be spread over any number of labels, so all but the last two are masked, and those too if they
 * are long enough to hold much of one. */
struct host decision_masked_host(struct decision *decision, slice written, const struct host *host)
{
    if (host_is_clean(decision, written, host))
        return *host;
    size_t start = host->len, dots = 0;
    while (start > 0 && dots < 2)
        dots += host->name[--start] == '.';
    slice domain = slice_skip(host_name(host), start);
    if (dots < 2 || domain.len > 24)
        domain = S("");
    struct host masked = { .name = "***", .len = (uint8_t)(3 + domain.len) };
    memcpy(masked.name + 3, domain.ptr, domain.len);
    return masked;
}

#include "dlp/view/search.h"

#include <inttypes.h>

result search_charge(struct search *search, uint64_t work)
{
    search->work += work;
    if (search->work <= search->work_limit)
        return OK;
    return problem_set(search->cause, ERR_UNSCANNABLE,
                       "it is so dense with encodings or keywords that scanning it passes the limit on work");
}

result search_count_decoded(struct search *search, uint64_t bytes)
{
    search->decoded += bytes;
    search->work_limit += bytes * WORK_PER_DECODED_BYTE;
    if (search->decoded / (search->has_messages ? 2 : 1) <= search->means.decoded_limit)
        return OK;
    return problem_set(search->cause, ERR_UNSCANNABLE,
                       "it unpacks to more than limits.decoded_bytes (%" PRIu64 " bytes)",
                       search->means.decoded_limit);
}

result search_refuse_depth(struct search *search)
{
    return problem_set(search->cause, ERR_UNSCANNABLE, "it is nested in more than %d layers",
                       SCAN_MAX_LAYERS);
}

size_t search_findings(const struct search *search, const struct finding **findings)
{
    *findings = (const void *)search->findings.ptr;
    return search->findings.len / sizeof **findings;
}

static int gravity(const struct finding *finding)
{
    if (finding->kind != FINDING_PATTERN)
        return finding->kind == FINDING_CANARY ? 3 : 2;
    return !finding->is_generic;
}

/* Overlapping views find one secret several times, and so do the runs of one canary. A survey still tells
 * apart the places of a value that is really repeated. */
static bool is_repeat(const struct search *search, const struct finding *old, const struct finding *new)
{
    if (old->pattern != new->pattern || strcmp(old->fingerprint, new->fingerprint) != 0)
        return false;
    if (!search->goes_on)
        return true;
    uint64_t distance = old->offset > new->offset ? old->offset - new->offset : new->offset - old->offset;
    return distance < CANARY_MIN_BYTES && (!*new->member || strcmp(old->member, new->member) == 0);
}

result search_note(struct search *search, const struct finding *finding)
{
    struct finding *list = (void *)search->findings.ptr;
    size_t count = search->findings.len / sizeof *list;
    for (size_t i = 0; i < count; i++)
        if (is_repeat(search, &list[i], finding))
            return OK;
    if (search->report)
        search->report(finding, search->context);
    if (count < SCAN_MAX_FINDINGS) {
        TRY(buf_put(&search->findings, slice_at(finding, sizeof *finding)));
        list = (void *)search->findings.ptr;
        count++;
    } else if (search->goes_on) { /* the latest are the ones that may be found again */
        memmove(list, list + 1, (count - 1) * sizeof *list);
    } else if (gravity(finding) <= gravity(&list[count - 1])) {
        return OK;
    }
    size_t at = count - 1;
    for (; at > 0 && gravity(&list[at - 1]) < gravity(finding); at--)
        list[at] = list[at - 1];
    list[at] = *finding;
    return OK;
}

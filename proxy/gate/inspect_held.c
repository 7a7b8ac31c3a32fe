/* A body that needs approval. What the usual inspector clears is spooled and hashed, and only once that hash
 * is approved is any of it released, so nothing is dialled before. */
#include "base/memory.h"
#include "proxy/gate/consent.h"

enum {
    PIECE_BYTES = 128 * KIB
};

struct held_inspector {
    struct inspector base;
    struct inspector *inner;
    struct spooler *spooler;
    struct spool *spool; /* of what follows `start`; made with its first byte */
    struct buf start;
    struct hasher hasher;
    uint64_t released; /* of the spool */
    enum {
        HELD_GATHERING,
        HELD_FINISHING,
        HELD_APPROVED,
    } stage;
};

static struct held_inspector *held_of(const struct inspector *inspector)
{
    return CONTAINER_OF(inspector, struct held_inspector, base);
}

static result keep(struct held_inspector *held, slice cleared)
{
    hasher_feed(&held->hasher, cleared);
    slice rest = slice_skip(cleared, CONSENT_SHOWN_BYTES - held->start.len);
    TRY(buf_put(&held->start, slice_take(cleared, cleared.len - rest.len)));
    if (rest.len > 0 && !held->spool)
        TRY(held->spooler->open(held->spooler, &held->spool));
    return rest.len > 0 ? held->spool->append(held->spool, rest) : OK;
}

/* Follows each call on the inner inspector. */
static result gather(struct held_inspector *held, result outcome)
{
    TRY(outcome);
    TRY(keep(held, buf_slice(&held->inner->cleared)));
    buf_truncate(&held->inner->cleared, 0);
    if (held->stage != HELD_FINISHING || inspector_is_pending(held->inner))
        return OK;
    struct digest sha256 = hasher_finish(&held->hasher);
    TRY(consent_for_body(held->base.gate, &sha256, buf_slice(&held->start)));
    held->stage = HELD_APPROVED;
    return buf_put(&held->base.cleared, buf_slice(&held->start));
}

static result feed(struct inspector *inspector, slice data)
{
    struct inspector *inner = held_of(inspector)->inner;
    return gather(held_of(inspector), inner->kind->feed(inner, data));
}

static result finish(struct inspector *inspector)
{
    struct held_inspector *held = held_of(inspector);
    held->stage = HELD_FINISHING;
    return gather(held, held->inner->kind->finish(held->inner));
}

static bool is_pending(const struct inspector *inspector)
{
    const struct held_inspector *held = held_of(inspector);
    return held->stage == HELD_APPROVED ? held->spool && held->released < held->spool->size
                                        : inspector_is_pending(held->inner);
}

static result resume(struct inspector *inspector)
{
    struct held_inspector *held = held_of(inspector);
    if (held->stage != HELD_APPROVED)
        return gather(held, held->inner->kind->resume(held->inner));
    size_t len = size_min(PIECE_BYTES, held->spool->size - held->released);
    TRY(buf_reserve(&inspector->cleared, len));
    TRY(held->spool->read(held->spool, held->released, buf_end(&inspector->cleared), len));
    buf_commit(&inspector->cleared, len);
    held->released += len;
    return OK;
}

static bool overhear(struct inspector *inspector, slice data)
{
    struct inspector *inner = held_of(inspector)->inner;
    return !inner->kind->overhear || inner->kind->overhear(inner, data);
}

static result answer(struct inspector *inspector, uint64_t event_id, bool under_way, struct answer *out)
{
    struct inspector *inner = held_of(inspector)->inner;
    return inner->kind->answer ? inner->kind->answer(inner, event_id, under_way, out) : OK;
}

static result prepare_head(struct inspector *inspector)
{
    struct inspector *inner = held_of(inspector)->inner;
    return inner->kind->prepare_head ? inner->kind->prepare_head(inner) : OK;
}

static void destroy(struct inspector *inspector)
{
    struct held_inspector *held = held_of(inspector);
    inspector_free(held->inner);
    if (held->spool)
        held->spool->close(held->spool);
    buf_free(&held->start);
    memory_free(held);
}

static const struct inspector_kind kind = {
    feed,
    finish,
    is_pending,
    resume,
    .overhear = overhear,
    .answer = answer,
    .prepare_head = prepare_head,
    .destroy = destroy,
};

result held_inspector_new(struct spooler *spooler, struct inspector **inspector)
{
    struct held_inspector *held = NEW(struct held_inspector);
    if (!held)
        return FAIL(ERR_MEMORY);
    *held = (struct held_inspector){ { &kind, (*inspector)->gate, .protocol = (*inspector)->protocol },
                                     *inspector,
                                     spooler };
    hasher_start(&held->hasher);
    *inspector = &held->base;
    return OK;
}

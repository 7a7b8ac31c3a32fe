#include "dlp/coding.h"

#include "base/memory.h"
#include "dlp/layer.h"

enum {
    MAX_STAGES = 4
};

struct coding_stage {
    const struct layer_kind *kind;
    struct layer *layer; /* NULL between members */
    struct buf in;
    bool has_work;
};

struct coding {
    struct layer_resources resources;
    struct coding_stage stages[MAX_STAGES]; /* as declared: the last is undone first */
    size_t count;
};

bool coding_is_identity(slice declared)
{
    size_t count = 0;
    return !failed(layer_read_codings(declared, NULL, 0, &count));
}

result coding_new(slice declared, struct quota *quota, struct coding **out)
{
    struct coding coding = { .resources = { .quota = quota, .decoded_limit = UINT64_MAX } };
    const struct layer_kind *kinds[MAX_STAGES];
    *out = NULL;
    if (failed(layer_read_codings(declared, kinds, MAX_STAGES, &coding.count)))
        return FAIL(ERR_UNSCANNABLE);
    for (size_t i = 0; i < coding.count; i++)
        coding.stages[i].kind = kinds[i];
    if (coding.count == 0)
        return OK;
    *out = NEW(struct coding);
    if (!*out)
        return FAIL(ERR_MEMORY);
    **out = coding;
    return OK;
}

static void stage_close(struct coding_stage *stage)
{
    if (stage->layer)
        stage->kind->close(stage->layer);
    stage->layer = NULL;
}

void coding_free(struct coding *coding)
{
    for (size_t i = 0; coding && i < coding->count; i++) {
        stage_close(&coding->stages[i]);
        buf_free(&coding->stages[i].in);
    }
    memory_free(coding);
}

static result stage_step(struct coding_stage *stage, const struct layer_resources *resources, struct buf *out)
{
    if (!stage->layer)
        TRY(stage->kind->open(resources, &stage->layer));
    TRY(buf_reserve(out, CODING_STEP_BYTES));
    struct layer_step step = {
        .in = buf_slice(&stage->in), .may_wait = true, .out = buf_end(out), .room = CODING_STEP_BYTES
    };
    TRY(stage->kind->step(stage->layer, &step));
    if (step.status == LAYER_BROKEN)
        return FAIL(ERR_INVALID);
    buf_commit(out, step.produced);
    buf_consume(&stage->in, stage->in.len - step.in.len);
    if (step.status == LAYER_DONE)
        stage_close(stage);
    stage->has_work = step.status == LAYER_DONE ? stage->in.len > 0 : step.status != LAYER_WANTS_INPUT;
    return OK;
}

/* Starts at the innermost stage that has work, so that nothing piles up between two of them. */
result coding_step(struct coding *coding, slice *in, struct buf *out)
{
    size_t at = 0;
    while (at < coding->count - 1 && !coding->stages[at].has_work)
        at++;
    if (!coding->stages[at].has_work && in->len > 0) {
        TRY(buf_put(&coding->stages[at].in, slice_take(*in, CODING_STEP_BYTES)));
        *in = slice_skip(*in, CODING_STEP_BYTES);
        coding->stages[at].has_work = true;
    }
    for (; at > 0 && coding->stages[at].has_work; at--) {
        struct coding_stage *inner = &coding->stages[at - 1];
        TRY(stage_step(&coding->stages[at], &coding->resources, &inner->in));
        inner->has_work = inner->in.len > 0;
    }
    return coding->stages[0].has_work ? stage_step(&coding->stages[0], &coding->resources, out) : OK;
}

bool coding_has_more(const struct coding *coding)
{
    for (size_t i = 0; i < coding->count; i++)
        if (coding->stages[i].has_work)
            return true;
    return false;
}

/* A layer that is still open may only be waiting to see whether another member follows. */
result coding_finish(const struct coding *coding)
{
    for (const struct coding_stage *stage = coding->stages; stage < coding->stages + coding->count; stage++) {
        if (!stage->layer)
            continue;
        uint8_t out[4 * KIB];
        struct layer_step step = {
            .in = buf_slice(&stage->in), .ended = true, .out = out, .room = sizeof out
        };
        TRY(stage->kind->step(stage->layer, &step));
        if (step.status != LAYER_DONE || step.in.len > 0 || step.produced > 0)
            return FAIL(ERR_INVALID);
    }
    return OK;
}

/* Runs a body check. The body is held, in memory and then in a spool, and released only once the check has
 * passed, so nothing is dialled before. */
#include "dlp/coding.h"
#include "proxy/exchange/filters/filters.h"

enum {
    HELD_MEMORY_BYTES = 512 * KIB,
    HELD_AMPLE_BYTES =
        2 * MIB, /* while memory is ample. A spool costs as much as the check of a conversation */
    PIECE_BYTES = 128 * KIB,
};

struct check_filter {
    struct filter filter;
    struct body_check *check;
    struct spooler *spooler;
    bool has_passed;

    struct buf start;    /* charged to the task */
    struct spool *spool; /* of what follows `start`; made with its first byte */
    uint64_t size;

    /* The body is read once to check it, and again to release it. */
    uint64_t offset;
    struct coding *coding; /* NULL to read it as it is */
    slice unread;
    struct buf spooled, decoded;
};

static struct check_filter *held_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct check_filter, filter);
}

static struct quota *quota_of(const struct check_filter *held)
{
    return task_memory(gate_task(held->check->http));
}

static size_t memory_limit(const struct check_filter *held)
{
    for (const struct quota *level = quota_of(held); level; level = level->parent)
        if (level->used > level->limit / 8)
            return HELD_MEMORY_BYTES;
    return HELD_AMPLE_BYTES;
}

static result feed(struct filter *filter, slice cleared, struct buf *out)
{
    (void)out;
    struct check_filter *held = held_of(filter);
    held->size += cleared.len;
    if (!held->spool && held->size <= memory_limit(held) &&
        !failed(quota_take(quota_of(held), cleared.len))) {
        result outcome = buf_put(&held->start, cleared);
        if (failed(outcome))
            quota_give(quota_of(held), cleared.len);
        return outcome;
    }
    if (!held->spool)
        TRY(held->spooler->open(held->spooler, &held->spool));
    return held->spool->append(held->spool, cleared);
}

static result rewind_body(struct check_filter *held, bool decodes)
{
    slice encoding = S("");
    held->offset = 0;
    coding_free(held->coding);
    held->coding = NULL;
    if (decodes)
        TRY(http_head_join(held->check->http->head, S("content-encoding"), &encoding));
    return coding_new(encoding, quota_of(held), &held->coding);
}

static bool has_more(const struct check_filter *held)
{
    return held->offset < held->size || held->unread.len > 0 ||
           (held->coding && coding_has_more(held->coding));
}

static result read_held(struct check_filter *held)
{
    size_t len = size_min(PIECE_BYTES, held->size - held->offset);
    if (held->offset < held->start.len) {
        held->unread = slice_take(slice_skip(buf_slice(&held->start), held->offset), len);
    } else if (len > 0) {
        TRY(buf_reserve(&held->spooled, len));
        TRY(held->spool->read(held->spool, held->offset - held->start.len, held->spooled.ptr, len));
        held->unread = slice_at(held->spooled.ptr, len);
    }
    held->offset += held->unread.len;
    return OK;
}

/* `*piece` lasts until the next call. The scan has decoded the same bytes within the task's limits. */
static result read_piece(struct check_filter *held, slice *piece)
{
    if (held->unread.len == 0)
        TRY(read_held(held));
    if (!held->coding) {
        *piece = held->unread;
        held->unread = S("");
        return OK;
    }
    buf_truncate(&held->decoded, 0);
    TRY(coding_step(held->coding, &held->unread, &held->decoded));
    *piece = buf_slice(&held->decoded);
    return OK;
}

/* An edited body goes out decoded. */
static result start_release(struct check_filter *held, struct buf *out)
{
    struct http_head *head = held->check->http->head;
    bool is_edited = body_check_has_edits(held->check);
    held->has_passed = true;
    TRY(rewind_body(held, is_edited));
    if (is_edited) {
        http_head_remove(head, S("content-encoding"));
        head->length = body_check_edited_size(held->check);
    } else if (!held->spool) {
        quota_give(quota_of(held), held->start.len);
        *out = held->start;
        held->start = (struct buf){ 0 };
        held->filter.is_paused = false;
    }
    return OK;
}

static result check_piece(struct check_filter *held, struct buf *out)
{
    slice piece;
    TRY(read_piece(held, &piece));
    TRY(body_check_feed(held->check, piece));
    if (has_more(held))
        return OK;
    TRY(body_check_finish(held->check));
    return start_release(held, out);
}

static void drop_body(struct check_filter *held)
{
    if (held->start.len > 0)
        quota_give(quota_of(held), held->start.len);
    if (held->spool)
        held->spool->close(held->spool);
    coding_free(held->coding);
    held->spool = NULL;
    held->coding = NULL;
    buf_free(&held->start);
    buf_free(&held->spooled);
    buf_free(&held->decoded);
}

static result release_piece(struct check_filter *held, struct buf *out)
{
    slice piece;
    TRY(read_piece(held, &piece));
    TRY(body_check_copy(held->check, piece, out));
    if (!has_more(held)) {
        held->filter.is_paused = false;
        drop_body(held);
    }
    return OK;
}

static result resume(struct filter *filter, struct buf *out)
{
    struct check_filter *held = held_of(filter);
    return held->has_passed ? release_piece(held, out) : check_piece(held, out);
}

static result finish(struct filter *filter, struct buf *out)
{
    struct check_filter *held = held_of(filter);
    filter->is_paused = true;
    TRY(rewind_body(held, !held->check->kind->is_coded));
    return check_piece(held, out);
}

static void destroy(struct filter *filter)
{
    struct check_filter *held = held_of(filter);
    drop_body(held);
    body_check_free(held->check);
}

result check_filter_new(struct http_decision *http, struct spooler *spooler,
                        const struct body_check_kind *check, struct filter **out)
{
    static const struct filter_kind kind = { feed, finish, destroy, resume };
    struct check_filter *held = ARENA_NEW(&http->base.arena, struct check_filter, 1);
    TRY(held ? body_check_new(check, http, &held->check) : FAIL(ERR_MEMORY));
    held->filter.kind = &kind;
    held->spooler = spooler;
    *out = &held->filter;
    return OK;
}

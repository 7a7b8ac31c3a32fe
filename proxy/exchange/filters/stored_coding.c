/* Passes on a bound host's compressed file as it is stored, so that its digests and its ranges hold. A copy
 * is decoded to look for an echo, which cannot be masked in place and so ends the response. */
#include "proxy/exchange/filters/filters.h"

struct stored_filter {
    struct filter filter;
    struct http_decision *http;
    struct filter *decode, *mask;
    struct buf coded; /* not yet passed on; charged to the task */
    struct buf plain; /* decoded, and not yet back from the mask */
    size_t piece_len; /* of the latest piece of `coded` */
    bool has_output;  /* that piece has decoded to something */

    /* The first `decoded_len` bytes of `coded` may leave once the mask has given back `unsettled` more. */
    size_t decoded_len, unsettled;
};

static struct stored_filter *stored_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct stored_filter, filter);
}

static struct quota *quota_of(const struct stored_filter *self)
{
    return task_memory(gate_task(self->http));
}

/* A stream can be long and decode to nothing. */
static result hold(struct stored_filter *self, slice coded)
{
    result outcome = quota_take(quota_of(self), coded.len);
    if (failed(outcome))
        return decision_refuse_error(&self->http->base, outcome);
    outcome = buf_put(&self->coded, coded);
    if (failed(outcome))
        quota_give(quota_of(self), coded.len);
    return outcome;
}

static result compare(struct stored_filter *self, slice masked)
{
    if (!slice_starts(buf_slice(&self->plain), masked))
        return decision_refuse(&self->http->base, REASON_UPSTREAM_ERROR, NULL,
                               "%s sent a compressed file that holds a brokered credential",
                               self->http->head->url.host.name);
    buf_consume(&self->plain, masked.len);
    self->unsettled -= size_min(self->unsettled, masked.len);
    return OK;
}

static result release(struct stored_filter *self, struct buf *out)
{
    if (self->unsettled > 0)
        return OK;
    TRY(buf_put(out, slice_take(buf_slice(&self->coded), self->decoded_len)));
    buf_consume(&self->coded, self->decoded_len);
    quota_give(quota_of(self), self->decoded_len);
    self->decoded_len = 0;
    return OK;
}

/* A decoder may keep a block to itself until it is whole. So only output from a later piece shows that all of
 * the earlier ones are decoded. */
static result take_decoded(struct stored_filter *self, slice decoded, struct buf *out)
{
    CLEANUP(buf_free) struct buf masked = { 0 };
    TRY(buf_put(&self->plain, decoded));
    TRY(filter_feed(self->mask, decoded, &masked));
    TRY(compare(self, buf_slice(&masked)));
    TRY(release(self, out));
    self->has_output |= decoded.len > 0;
    self->filter.is_paused = self->decode->is_paused;
    if (self->filter.is_paused || !self->has_output || self->decoded_len > 0)
        return OK;
    self->decoded_len = self->coded.len - self->piece_len;
    self->unsettled = self->plain.len;
    return release(self, out);
}

static result feed(struct filter *filter, slice in, struct buf *out)
{
    struct stored_filter *self = stored_of(filter);
    CLEANUP(buf_free) struct buf decoded = { 0 };
    self->piece_len = in.len;
    self->has_output = false;
    TRY(hold(self, in));
    TRY(filter_feed(self->decode, in, &decoded));
    return take_decoded(self, buf_slice(&decoded), out);
}

static result resume(struct filter *filter, struct buf *out)
{
    struct stored_filter *self = stored_of(filter);
    CLEANUP(buf_free) struct buf decoded = { 0 };
    TRY(self->decode->kind->resume(self->decode, &decoded));
    return take_decoded(self, buf_slice(&decoded), out);
}

static result finish(struct filter *filter, struct buf *out)
{
    struct stored_filter *self = stored_of(filter);
    CLEANUP(buf_free) struct buf masked = { 0 };
    TRY(filter_finish(self->decode, &masked));
    TRY(filter_finish(self->mask, &masked));
    TRY(compare(self, buf_slice(&masked)));
    return buf_put(out, buf_slice(&self->coded));
}

static void destroy(struct filter *filter)
{
    struct stored_filter *self = stored_of(filter);
    if (self->decode)
        filter_free(self->decode);
    if (self->mask)
        filter_free(self->mask);
    quota_give(quota_of(self), self->coded.len);
    buf_free(&self->coded);
    buf_wipe(&self->plain);
}

result stored_coding_filter_new(struct http_decision *http, struct http_head *response, struct filter **out)
{
    static const struct filter_kind kind = { feed, finish, destroy, resume };
    struct stored_filter *self = ARENA_NEW(&http->base.arena, struct stored_filter, 1);
    *out = self ? &self->filter : NULL;
    if (!self)
        return FAIL(ERR_MEMORY);
    *self = (struct stored_filter){ { &kind }, http };
    TRY(decode_filter_new(http, response, &self->decode));
    return broker_filter_new(&http->broker, &self->mask);
}

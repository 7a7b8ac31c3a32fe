/* The streaming scan: holds input until its views have cleared it, and paces the work. view/advance.c states
 * the hold-back invariant. */
#include "dlp/scan.h"

#include "base/memory.h"
#include "dlp/view/stages.h"

#define DEFAULT_DECODED_LIMIT (512 * MIB)
#define USUAL_EXPANSION 16    /* each byte sent adds so many to those, since a log packs that well */
#define FIRST_BLOCK_EXTRA KIB /* more than text holds back, so the proxy's first 64 KiB clear sooner */
#define RELEASE_BYTES (256 * KIB)
#define MAX_LAG_BYTES (128 * KIB) /* of a message's view behind the stream's; no verdict depends on it */
#define STREAM_WORK 20000000      /* allowed to any stream, whatever its size */
#define WORK_PER_BLOCK 10000      /* allowed for each block, however small */

enum scan_state {
    SCAN_OPEN,
    SCAN_AT_BOUNDARY,
    SCAN_AT_END,
};

struct scan {
    struct search search;
    struct exemption exemption;
    enum scan_state state;
    result failure;
    struct view *stream;
    /* The current message by itself. In `stream` its first word joins the last word of the message before,
     * which could hide a secret's edge, and an unfinished false start could hide a layer. */
    struct view *message;
    bool message_lags; /* it is a copy of `stream`, and has searched nothing since: see skip_message() */
    uint64_t decoded_at_copy; /* `search.decoded` then */
    bool reads_as_cut;
    struct buf waiting; /* input that does not yet fill a block */
    uint64_t received;  /* in blocks */
    uint64_t clear_until;
    struct hold input;
    struct hold decoded; /* a body with a declared coding, while it may have to be masked */
    size_t charged;      /* to the quota */
    struct problem cause;
};

static result read_codings(struct search *search, slice list)
{
    result outcome = layer_read_codings(list, search->codings, SCAN_MAX_LAYERS, &search->coding_count);
    if (outcome.code == ERR_MISSING)
        return problem_set(search->cause, ERR_UNSCANNABLE,
                           "its Content-Encoding is unknown; use gzip, deflate, br or zstd");
    return failed(outcome) ? search_refuse_depth(search) : OK;
}

result scan_new(struct scanner *scanner, const struct scan_options *options, struct scan **out)
{
    struct scan *scan = NEW(struct scan);
    if (!scan)
        return FAIL(ERR_MEMORY);
    uint64_t decoded_limit = options->decoded_limit ? options->decoded_limit : DEFAULT_DECODED_LIMIT;
    scan->exemption = options->exemption;
    scan->search = (struct search){
        .scanner = scanner,
        .patterns = options->patterns,
        .exemption = &scan->exemption,
        .stand_ins = options->stand_ins,
        .report = options->report,
        .context = options->context,
        .only_reports = options->mode == SCAN_SURVEY,
        .resources = { options->quota, options->spooler, decoded_limit },
        .work_limit = STREAM_WORK,
        .decoded_as_input = DECODED_AS_INPUT,
        .cause = &scan->cause,
    };
    scan->reads_as_cut = options->reads_as_cut;
    scan->waiting.limit = scan->input.recent.limit = scan->decoded.recent.limit = SIZE_MAX / 2;
    scan->failure = read_codings(&scan->search, options->content_encoding);
    scan->search.masks_by_action = options->mode == SCAN_BY_ACTION;
    if (options->mode == SCAN_REDACT || (scan->search.masks_by_action && options->patterns->has_redact))
        scan->search.mask_target = scan->search.coding_count > 0 ? &scan->decoded : &scan->input;
    if (failed(view_open_input(&scan->search, 0, &scan->stream))) {
        scan_free(scan);
        return FAIL(ERR_MEMORY);
    }
    scan->stream->is_busy = false;
    *out = scan;
    return OK;
}

void scan_free(struct scan *scan)
{
    if (!scan)
        return;
    view_free(scan->message);
    view_free(scan->stream);
    buf_wipe(&scan->waiting);
    hold_free(&scan->input);
    hold_free(&scan->decoded);
    buf_free(&scan->search.findings);
    memory_free(scan->search.reported);
    quota_give(scan->search.resources.quota, scan->charged);
    memory_free(scan);
}

static bool is_searching(const struct scan *scan)
{
    return scan->stream->is_busy || (scan->message && scan->message->is_busy);
}

static bool may_recode(const struct scan *scan)
{
    return scan->search.mask_target == &scan->decoded;
}

bool scan_is_recoded(const struct scan *scan, uint64_t *length)
{
    *length = hold_end(&scan->decoded);
    return may_recode(scan) && scan->search.is_masked;
}

static const struct hold *output_of(const struct scan *scan)
{
    return may_recode(scan) && scan->search.is_masked ? &scan->decoded : &scan->input;
}

/* How much of `available` bytes makes the next block, or 0 if they are too few. */
static size_t block_in(const struct scan *scan, size_t available)
{
    if (scan->reads_as_cut)
        return available;
    size_t len = SCAN_BLOCK_BYTES + (scan->received == 0 ? FIRST_BLOCK_EXTRA : 0);
    return available < len ? 0 : len;
}

bool scan_is_pending(const struct scan *scan)
{
    return !failed(scan->failure) && (is_searching(scan) || block_in(scan, scan->waiting.len) > 0 ||
                                      output_of(scan)->released < scan->clear_until);
}

bool scan_is_unpacking(const struct scan *scan)
{
    return packed_is_open_below(scan->stream);
}

bool scan_can_end_message(const struct scan *scan)
{
    return scan->search.has_messages || scan->stream->hold >= scan->stream->base || !scan_is_unpacking(scan);
}

bool scan_end_is_open(const struct scan *scan, bool counts_words)
{
    return scan_is_unpacking(scan) || view_end_is_open(scan->stream, counts_words);
}

/* The first byte of the body that a mask might still change. */
static uint64_t first_maskable(const struct scan *scan)
{
    const struct view *view = scan->stream;
    while (view && !view->is_body)
        view = view->packed.child;
    uint64_t first = view ? view->text_hold : 0;
    return scan->message ? size_min(first, scan->message->start + scan->message->text_hold) : first;
}

static void update_clear_until(struct scan *scan)
{
    uint64_t clear = scan->stream->hold;
    if (scan->message)
        clear = size_min(clear, scan->message->start + scan->message->hold);
    if (may_recode(scan))
        clear = 0;
    if (scan->state != SCAN_OPEN && !is_searching(scan))
        clear = hold_end(output_of(scan));
    if (scan->state == SCAN_AT_BOUNDARY && !is_searching(scan)) {
        view_free(scan->message);
        scan->message = NULL;
        view_shrink(scan->stream);
        scan->search.decoded = 0;
        scan->search.boundary = scan->received;
        scan->search.masked_by_boundary = scan->search.masked_until;
        scan->state = SCAN_OPEN;
    }
    scan->clear_until = size_max(scan->clear_until, clear);
}

static result release(struct scan *scan, struct buf *cleared)
{
    struct search *search = &scan->search;
    struct hold *output = output_of(scan) == &scan->input ? &scan->input : &scan->decoded;
    TRY(hold_release(output, scan->clear_until, RELEASE_BYTES, cleared));
    if (output->released == hold_end(output))
        hold_free(output);
    if (scan->state == SCAN_AT_END && !is_searching(scan))
        return OK;
    if (search->mask_target)
        TRY(hold_spill(search->mask_target, first_maskable(scan), search->resources.spooler));
    if (search->mask_target != &scan->input)
        TRY(hold_spill(&scan->input, hold_end(&scan->input), search->resources.spooler));
    return OK;
}

static result charge_memory(struct scan *scan)
{
    size_t used = view_memory(scan->stream) + (scan->message ? view_memory(scan->message) : 0) +
                  scan->waiting.len + scan->input.recent.len + scan->decoded.recent.len;
    if (used > scan->charged)
        TRY(quota_take(scan->search.resources.quota, used - scan->charged));
    else
        quota_give(scan->search.resources.quota, scan->charged - used);
    scan->charged = used;
    return OK;
}

static result take_block(struct scan *scan, slice block)
{
    struct search *search = &scan->search;
    search->work_limit += (WORK_PER_BLOCK + block.len * WORK_PER_INPUT_BYTE) * (search->has_messages ? 2 : 1);
    search->decoded_as_input += block.len * USUAL_EXPANSION;
    if (search->has_messages && !scan->message) {
        TRY(view_open_input(search, scan->received, &scan->message));
        scan->message_lags = scan->received == 0; /* two empty views are copies */
    }
    if (scan->message) {
        TRY(view_append(scan->message, block));
        scan->message_lags &= view_end(scan->message) - scan->message->seen <= MAX_LAG_BYTES;
        scan->message->is_busy = !scan->message_lags;
    }
    scan->received += block.len;
    TRY(view_append(scan->stream, block));
    return search->only_reports ? OK : buf_put(&scan->input.recent, block);
}

/* Takes a block of `len` bytes: those that wait, and then those of `*in`. */
static result take_next(struct scan *scan, size_t len, slice *in)
{
    slice part = slice_take(*in, len - size_min(len, scan->waiting.len));
    *in = slice_skip(*in, part.len);
    if (scan->waiting.len == 0)
        return take_block(scan, part);
    TRY(buf_put(&scan->waiting, part));
    TRY(take_block(scan, slice_take(buf_slice(&scan->waiting), len)));
    buf_consume(&scan->waiting, len);
    return OK;
}

/* Whether the message's start no longer makes a difference between the two views. */
static bool views_agree(const struct view *message, const struct view *stream)
{
    return view_is_flat(message) && message->base > 0 && message->start + message->base == stream->base &&
           message->start + message->seen == stream->seen &&
           message->start + message->magic_cursor == stream->magic_cursor &&
           message->hits.len == stream->hits.len;
}

/* Once the views agree, they would find the same things up to the message's end. So the message's view only
 * collects bytes, and is replaced by a copy of the stream's wherever that can be copied. At the end it
 * searches what has come since the last copy. */
static result skip_message(struct scan *scan)
{
    struct search *search = &scan->search;
    if (!view_is_flat(scan->stream) || !(scan->message_lags || views_agree(scan->message, scan->stream)))
        return OK;
    if (scan->message_lags) /* the limit expects both views to decode each byte */
        TRY(search_count_decoded(search, search->decoded - scan->decoded_at_copy));
    scan->decoded_at_copy = search->decoded;
    scan->message_lags = true;
    view_free(scan->message);
    scan->message = NULL;
    return view_copy(scan->stream, &scan->message);
}

/* A refusal waits while a decoder has yet to name the member. A git pack's does so only at its end. */
static bool awaits_member_name(const struct scan *scan)
{
    return !scan->search.is_located && !scan->search.mask_target && scan->stream->packed.layer &&
           (scan->state == SCAN_OPEN || is_searching(scan));
}

/* A turn ends after a fixed amount of work, not at the end of a call, so pauses do not depend on how the
 * input was cut. */
static result search_blocks(struct scan *scan, slice *in)
{
    struct search *search = &scan->search;
    if (search_must_pause(search))
        search->turn_end = search->work + WORK_PER_TURN;
    while (!search_must_pause(search)) {
        size_t len = block_in(scan, scan->waiting.len + in->len);
        if (!is_searching(scan) && len == 0)
            break;
        if (!is_searching(scan))
            TRY(take_next(scan, len, in));
        if (scan->message && scan->message->is_busy)
            TRY(view_advance(scan->message));
        if (scan->stream->is_busy)
            TRY(view_advance(scan->stream));
        if (search->is_refused && !awaits_member_name(scan))
            return FAIL(ERR_SECRET);
        if (scan->message && scan->state == SCAN_OPEN && !is_searching(scan))
            TRY(skip_message(scan));
    }
    return OK;
}

static result take_turn(struct scan *scan, slice in, struct buf *cleared)
{
    struct search *search = &scan->search;
    TRY(search_blocks(scan, &in));
    TRY(buf_put(&scan->waiting, in));
    if (scan->waiting.len == 0)
        buf_wipe(&scan->waiting);
    if (search->is_refused) { /* nothing more will leave */
        hold_free(&scan->input);
        scan->clear_until = 0;
        return charge_memory(scan);
    }
    update_clear_until(scan);
    if (search->only_reports)
        scan->clear_until = 0;
    else
        TRY(release(scan, cleared));
    return charge_memory(scan);
}

static result run_turn(struct scan *scan, slice in, struct buf *cleared)
{
    TRY(scan->failure);
    scan->failure = take_turn(scan, in, cleared);
    if (failed(scan->failure) && scan->search.is_refused && scan->search.findings.len > 0)
        scan->failure = FAIL(ERR_SECRET);
    return scan->failure;
}

result scan_resume(struct scan *scan, struct buf *cleared)
{
    return run_turn(scan, S(""), cleared);
}

result scan_feed(struct scan *scan, slice in, struct buf *cleared)
{
    TRY(scan->failure);
    INVARIANT(scan->state == SCAN_OPEN);
    return run_turn(scan, in, cleared);
}

static result take_last_block(struct scan *scan)
{
    return scan->waiting.len > 0 ? take_next(scan, scan->waiting.len, &(slice){ 0 }) : OK;
}

static void end_message(struct scan *scan)
{
    if (scan->message)
        scan->message->has_ended = scan->message->is_busy = true;
    scan->stream->is_busy = true;
}

/* A body that pauses is known to have messages only when the first one ends. So that one is searched again by
 * itself, from the bytes that `stream` still keeps. */
static result reread_first_message(struct scan *scan)
{
    struct search *search = &scan->search;
    slice kept = buf_slice(&scan->stream->bytes);
    search->has_messages = true;
    search->work_limit += kept.len * WORK_PER_INPUT_BYTE;
    TRY(view_open_input(search, scan->stream->base, &scan->message));
    return view_append(scan->message, kept);
}

result scan_boundary(struct scan *scan, struct buf *cleared)
{
    TRY(scan->failure);
    INVARIANT(scan->state == SCAN_OPEN);
    INVARIANT(scan->search.coding_count == 0);
    scan->failure = take_last_block(scan);
    if (!failed(scan->failure) && !scan->search.has_messages)
        scan->failure = reread_first_message(scan);
    scan->search.work_limit += WORK_PER_BLOCK;
    scan->state = SCAN_AT_BOUNDARY;
    scan->stream->must_flush = true;
    end_message(scan);
    return scan_resume(scan, cleared);
}

result scan_finish(struct scan *scan, struct buf *cleared)
{
    TRY(scan->failure);
    INVARIANT(scan->state == SCAN_OPEN);
    scan->failure = take_last_block(scan);
    scan->state = SCAN_AT_END;
    scan->stream->has_ended = true;
    end_message(scan);
    return scan_resume(scan, cleared);
}

size_t scan_findings(const struct scan *scan, const struct finding **findings)
{
    return search_findings(&scan->search, findings);
}

bool scan_has_matched(const struct scan *scan)
{
    return scan->search.has_matched;
}

const char *scan_cause(const struct scan *scan)
{
    return scan->cause.text;
}

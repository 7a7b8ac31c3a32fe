#include "proxy/exchange/filters/redaction/conversation.h"

#include "base/json_tokens.h"
#include "base/memory.h"
#include "base/tagger.h"
#include "dlp/coding.h"
#include "proxy/exchange/filters/redaction/excise.h"
#include "proxy/task/task_redaction.h"

#define PART_MAX_BYTES (32 * MIB)

/* Each part has a scan's own limits, so these bound the whole. They count pauses, each about 250 µs apart. */
#define CONVERSATION_PAUSES 60000
#define BYTES_PER_PAUSE 128

enum {
    PART_MIN_BYTES = 4 * KIB, /* smaller messages share a part with those after them */
    LIST_DEPTH = JSON_MARK_MAX_DEPTH,
    PIECE_BYTES = 64 * KIB,
    WORK_PER_TURN = 512 * KIB, /* in bytes split and tagged */
    WORK_PER_SCANNED_BYTE = 4,
    WORK_PER_STEP = KIB,
};

/* The arrays whose objects are messages, their blocks, or tools: what one says is no context for the next. */
static const slice lists[] = { S("messages"), S("input"), S("contents"), S("content"),
                               S("parts"),    S("tools"), S("system"),   S("output") };

enum stage {
    STAGE_SPLITTING,
    STAGE_JUDGING,   /* a part */
    STAGE_EXCISING,  /* judging each unit of a part that was rejected */
    STAGE_STREAMING, /* all the rest, in one scan */
};

enum judgement {
    JUDGEMENT_OPEN,
    JUDGEMENT_CLEAN,
    JUDGEMENT_MASKED, /* or excused, which may not hold next time; see `masked` */
    JUDGEMENT_REJECTED,
};

struct conversation {
    struct protocol *protocol;
    const char *location;
    const struct compiled_policy *compiled; /* held */
    struct tagger *tagger;
    enum stage stage;
    bool has_ended, is_pending;
    uint64_t received, pauses;
    size_t work; /* in this turn */

    struct coding *coding; /* or NULL; it is freed at the end of the text */
    struct http_head *head;
    struct buf coded;
    uint64_t decoded;

    struct buf in; /* starts with the current part */
    size_t charged;
    size_t part_len; /* as far as it was split */
    struct json_tokens tokens;
    uint8_t key[16];
    uint16_t open_lists; /* a bit for each depth that is one of `lists` */
    bool follows_list_key;
    uint32_t part_start;    /* the position() there, or 0 at the text's start */
    struct digest previous; /* the tag of the part before */

    size_t passes; /* of excising that the part has had */
    struct excise excise;

    /* The text that is being judged. */
    slice text, unfed;
    struct digest tag;
    struct scan *scan;
    bool is_finishing;
    struct buf masked;
};

static struct task *task_of(const struct conversation *self)
{
    return gate_task(self->protocol->http);
}

bool conversation_is_with_model(const struct http_decision *http)
{
    return http->verdict.treatment.redact && http->service == SERVICE_MODEL_API;
}

result conversation_new(struct protocol *protocol, const char *location, struct conversation **out)
{
    struct conversation *self = *out = NEW(struct conversation);
    if (!self)
        return FAIL(ERR_MEMORY);
    self->protocol = protocol;
    self->location = location;
    self->previous.bytes[0] = 1; /* a key of zeroes would be an empty entry's */
    self->tokens = (struct json_tokens){ JSON_CHECKED, self->key, sizeof self->key, .skips_strings = true };
    self->in.limit = self->masked.limit = SIZE_MAX / 2;
    return OK;
}

static void close_scan(struct conversation *self)
{
    scan_free(self->scan);
    compiled_policy_release(self->compiled);
    self->scan = NULL;
    self->compiled = NULL;
    self->is_finishing = false;
}

void conversation_free(struct conversation *self)
{
    if (!self)
        return;
    close_scan(self);
    tagger_free(self->tagger);
    coding_free(self->coding);
    buf_free(&self->coded);
    buf_wipe(&self->in);
    buf_free(&self->masked);
    quota_give(task_memory(task_of(self)), self->charged);
    memory_free(self);
}

/* ---- Input ---- */

result conversation_decode(struct conversation *self, struct http_head *head)
{
    slice declared;
    TRY(http_head_join(head, S("content-encoding"), &declared));
    TRY(coding_new(declared, task_memory(task_of(self)), &self->coding));
    http_head_remove(head, S("content-encoding"));
    head->length = self->coding ? HTTP_LENGTH_UNKNOWN : head->length;
    self->head = head;
    return OK;
}

static result decode(struct conversation *self)
{
    struct http_decision *http = self->protocol->http;
    slice coded = buf_slice(&self->coded);
    size_t start = self->in.len;
    bool is_over = coded.len == 0 && !coding_has_more(self->coding);
    result outcome = is_over ? coding_finish(self->coding) : coding_step(self->coding, &coded, &self->in);
    buf_consume(&self->coded, self->coded.len - coded.len);
    self->decoded += self->in.len - start;
    self->work += PIECE_BYTES;
    if (outcome.code == ERR_INVALID || outcome.code == ERR_UNSCANNABLE)
        return decision_refuse_scan(
            &http->base, FAIL(ERR_UNSCANNABLE), NULL,
            "the data does not match its Content-Encoding, or needs too large a window", self->location);
    TRY(failed(outcome) ? decision_refuse_error(&http->base, outcome)
                        : protocol_check_size(http, self->decoded));
    if (is_over) {
        coding_free(self->coding);
        self->coding = NULL;
        self->head->length = self->decoded;
    }
    return OK;
}

/* All of `in` has been read. */
static result read_more(struct conversation *self)
{
    self->is_pending =
        self->coding && (self->coded.len > 0 || coding_has_more(self->coding) || self->has_ended);
    return self->is_pending ? decode(self) : OK;
}

static bool has_all_input(const struct conversation *self)
{
    return self->has_ended && !self->coding;
}

/* ---- Scanning one text ---- */

static result open_scan(struct conversation *self)
{
    self->compiled = compiled_policy_hold(gate_latest(self->protocol->http));
    return protocol_scan_new(self->protocol, S(""), &self->scan);
}

/* One call on the scan, which takes some of `*unfed`. */
static result advance_scan(struct conversation *self, slice *unfed, struct buf *cleared)
{
    if (scan_is_pending(self->scan)) {
        self->pauses++;
        self->work += WORK_PER_TURN;
        return scan_resume(self->scan, cleared);
    }
    slice piece = slice_take(*unfed, PIECE_BYTES);
    *unfed = slice_skip(*unfed, piece.len);
    self->work += piece.len * WORK_PER_SCANNED_BYTE;
    self->is_finishing = piece.len == 0;
    return piece.len > 0 ? scan_feed(self->scan, piece, cleared) : scan_finish(self->scan, cleared);
}

static bool scan_is_over(const struct conversation *self)
{
    return self->is_finishing && !scan_is_pending(self->scan);
}

/* What the text's verdict is remembered under. */
static struct digest key_for(const struct conversation *self, enum judgement judgement)
{
    struct digest key = self->tag;
    key.bytes[0] ^= (uint8_t)judgement;
    return key;
}

/* A reload changes the tag, and so has all texts scanned again. */
static result tag_text(struct conversation *self, slice text)
{
    uint64_t serial = compiled_policy_as_loaded(gate_latest(self->protocol->http))->serial;
    self->work += text.len;
    if (!self->tagger)
        TRY(tagger_new(&self->tagger));
    return tagger_tag(self->tagger, serial, text, &self->tag);
}

static result start_judging(struct conversation *self, slice text, enum judgement *judgement)
{
    self->text = self->unfed = text;
    buf_truncate(&self->masked, 0);
    TRY(tag_text(self, text));
    struct digest clean = key_for(self, JUDGEMENT_CLEAN), rejected = key_for(self, JUDGEMENT_REJECTED);
    *judgement = task_has_scanned(task_of(self), &clean)      ? JUDGEMENT_CLEAN
                 : task_has_scanned(task_of(self), &rejected) ? JUDGEMENT_REJECTED
                                                              : JUDGEMENT_OPEN;
    return *judgement == JUDGEMENT_OPEN ? open_scan(self) : OK;
}

static bool may_excise(const struct conversation *self, result failure)
{
    const struct finding *findings = NULL;
    bool has_canary = scan_findings(self->scan, &findings) > 0 && findings[0].kind == FINDING_CANARY;
    return (failure.code == ERR_SECRET || failure.code == ERR_UNSCANNABLE) && !has_canary &&
           (self->stage == STAGE_EXCISING || self->passes <= EXCISE_STRINGS);
}

/* A text with a match is scanned on each turn, so that each turn's event lists it. */
static result go_on_judging(struct conversation *self, enum judgement *judgement)
{
    struct http_decision *http = self->protocol->http;
    if (self->pauses > CONVERSATION_PAUSES + self->received / BYTES_PER_PAUSE)
        return decision_refuse(&http->base, REASON_UNSCANNABLE,
                               "send it again: what was scanned is remembered",
                               "the request %s unpacks to more than can be scanned at once", self->location);
    result outcome = advance_scan(self, &self->unfed, &self->masked);
    if (!failed(outcome) && !scan_is_over(self))
        return OK;
    bool is_rejected = failed(outcome) && may_excise(self, outcome);
    TRY(protocol_scanned(http, self->scan, is_rejected ? OK : outcome, self->location));
    bool has_match = scan_has_matched(self->scan);
    *judgement = is_rejected ? JUDGEMENT_REJECTED : has_match ? JUDGEMENT_MASKED : JUDGEMENT_CLEAN;
    struct digest key = key_for(self, *judgement);
    if (*judgement == JUDGEMENT_CLEAN || outcome.code == ERR_UNSCANNABLE)
        task_note_scanned(task_of(self), &key);
    close_scan(self);
    return OK;
}

/* ---- Parts that earlier turns had ---- */

/* All that splitting knows between two parts. */
static uint32_t position(const struct conversation *self)
{
    return (self->open_lists & ((2U << self->tokens.depth) - 1)) << 16 | json_tokens_mark(&self->tokens);
}

/* What the position after the tagged part is remembered under. The same text from the same position always
 * leads there, and holds no earlier cut. */
static struct digest key_for_end(const struct conversation *self)
{
    struct digest key = self->tag;
    uint64_t start = (uint64_t)self->part_start + 1;
    for (size_t i = 0; i < sizeof start; i++)
        key.bytes[i] ^= (uint8_t)(start >> 8 * i);
    return key;
}

static void start_next_part(struct conversation *self)
{
    self->previous = self->tag;
    self->part_start = position(self);
}

/* For a part that has just been split and tagged. */
static void note_split(struct conversation *self)
{
    if (json_tokens_are_whole(&self->tokens))
        return;
    struct digest key = key_for_end(self);
    task_note_split(task_of(self), &key, position(self));
    task_note_split(task_of(self), &self->previous, (uint32_t)self->part_len);
    start_next_part(self);
}

/* Clears the next part unparsed, if it is the clean one that followed last time. The length is only a guess,
 * which the tag confirms. */
static result pass_known_part(struct conversation *self, struct buf *cleared, bool *has_passed)
{
    size_t len = task_recall_split(task_of(self), &self->previous);
    if (len == 0 || len > self->in.len)
        return OK;
    slice part = slice_take(buf_slice(&self->in), len);
    TRY(tag_text(self, part));
    struct digest key = key_for_end(self), clean = key_for(self, JUDGEMENT_CLEAN);
    uint32_t end = task_recall_split(task_of(self), &key);
    *has_passed = end != 0 && task_has_scanned(task_of(self), &clean);
    if (!*has_passed)
        return OK;
    json_tokens_jump(&self->tokens, len, (uint16_t)end);
    self->open_lists = (uint16_t)(end >> 16);
    start_next_part(self);
    TRY(buf_put(cleared, part));
    buf_consume(&self->in, len);
    return OK;
}

/* ---- The stages ---- */

/* Says whether the token ends an object in one of `lists`. */
static bool ends_item(struct conversation *self, enum token token)
{
    size_t depth = self->tokens.depth;
    uint16_t bit = depth <= LIST_DEPTH ? (uint16_t)(1U << depth) : 0;
    if (token == TOKEN_OBJECT || token == TOKEN_ARRAY)
        self->open_lists = token == TOKEN_ARRAY && self->follows_list_key ? self->open_lists | bit
                                                                          : self->open_lists & (uint16_t)~bit;
    if (token != TOKEN_NONE)
        self->follows_list_key = false;
    for (size_t i = 0; token == TOKEN_KEY && i < COUNT_OF(lists); i++)
        self->follows_list_key |= slice_equal(self->tokens.text, lists[i]);
    return token == TOKEN_CLOSE && self->open_lists & bit;
}

static result split(struct conversation *self, struct buf *cleared)
{
    bool has_passed = false;
    if (self->part_len == 0 && !json_tokens_are_whole(&self->tokens))
        TRY(pass_known_part(self, cleared, &has_passed));
    if (has_passed)
        return OK;
    slice piece = slice_take(slice_skip(buf_slice(&self->in), self->part_len), PIECE_BYTES), rest = piece;
    if (piece.len == 0 && (self->in.len == 0 || !has_all_input(self)))
        return read_more(self);
    if (piece.len == 0)
        self->stage = json_tokens_are_whole(&self->tokens) ? STAGE_JUDGING : STAGE_STREAMING;
    while (rest.len > 0 && self->stage == STAGE_SPLITTING) {
        enum token token = TOKEN_NONE;
        if (failed(json_tokens_next(&self->tokens, &rest, &token)))
            self->stage = STAGE_STREAMING;
        else if (ends_item(self, token) && (size_t)(rest.ptr - self->in.ptr) >= PART_MIN_BYTES)
            self->stage = STAGE_JUDGING;
    }
    self->part_len += piece.len - rest.len;
    self->work += piece.len - rest.len;
    return OK;
}

static result judge_part(struct conversation *self, struct buf *cleared)
{
    enum judgement judgement = JUDGEMENT_OPEN;
    slice part = slice_take(buf_slice(&self->in), self->part_len);
    bool is_new = !self->scan && self->passes == 0;
    TRY(self->scan ? go_on_judging(self, &judgement) : start_judging(self, part, &judgement));
    if (is_new)
        note_split(self);
    if (judgement == JUDGEMENT_OPEN)
        return OK;
    if (judgement == JUDGEMENT_REJECTED && self->passes > EXCISE_STRINGS)
        return open_scan(self); /* it was remembered, and only a scan can word the refusal */
    if (judgement == JUDGEMENT_REJECTED) {
        self->excise = (struct excise){ self->passes++, self->in.ptr, self->part_len };
        self->stage = STAGE_EXCISING;
        return OK;
    }
    TRY(buf_put(cleared, judgement == JUDGEMENT_MASKED ? buf_slice(&self->masked) : part));
    buf_consume(&self->in, part.len);
    self->part_len = self->passes = 0;
    buf_free(&self->masked);
    self->stage = STAGE_SPLITTING;
    return OK;
}

static result judge_unit(struct conversation *self)
{
    enum judgement judgement = JUDGEMENT_OPEN;
    slice unit = self->scan ? self->text : excise_next(&self->excise);
    if (unit.len == 0) {
        self->stage = STAGE_JUDGING;
        return OK;
    }
    TRY(self->scan ? go_on_judging(self, &judgement) : start_judging(self, unit, &judgement));
    if (judgement == JUDGEMENT_REJECTED) {
        excise_remove(&self->excise);
        self->protocol->http->base.redacted = true;
    }
    return OK;
}

static result stream(struct conversation *self, struct buf *cleared)
{
    if (!self->scan)
        TRY(open_scan(self));
    if (scan_is_over(self) || (self->in.len == 0 && !has_all_input(self) && !scan_is_pending(self->scan)))
        return read_more(self);
    slice unfed = buf_slice(&self->in);
    result outcome = advance_scan(self, &unfed, cleared);
    buf_consume(&self->in, self->in.len - unfed.len);
    return protocol_scanned(self->protocol->http, self->scan, outcome, self->location);
}

/* A part is held twice: as it came, and masked. One that is too large for that is streamed. */
static void charge(struct conversation *self)
{
    struct quota *quota = task_memory(task_of(self));
    size_t used = 2 * self->in.len;
    quota_give(quota, self->charged);
    self->charged = self->in.len > PART_MAX_BYTES || failed(quota_take(quota, used)) ? 0 : used;
    if (self->charged < used && self->stage == STAGE_SPLITTING) {
        self->stage = STAGE_STREAMING;
        self->is_pending = true;
    }
}

result conversation_resume(struct conversation *self, struct buf *cleared)
{
    self->is_pending = true;
    for (self->work = 0; self->is_pending && self->work < WORK_PER_TURN; self->work += WORK_PER_STEP) {
        if (self->stage == STAGE_SPLITTING)
            TRY(split(self, cleared));
        else if (self->stage == STAGE_JUDGING)
            TRY(judge_part(self, cleared));
        else
            TRY(self->stage == STAGE_EXCISING ? judge_unit(self) : stream(self, cleared));
    }
    if (self->has_ended && !self->is_pending) /* a WebSocket may now stay idle */
        buf_wipe(&self->in);
    charge(self);
    return OK;
}

result conversation_feed(struct conversation *self, slice in, struct buf *cleared)
{
    self->received += in.len;
    TRY(buf_put(self->coding ? &self->coded : &self->in, in));
    return conversation_resume(self, cleared);
}

result conversation_finish(struct conversation *self, struct buf *cleared)
{
    self->has_ended = true;
    return conversation_resume(self, cleared);
}

bool conversation_is_pending(const struct conversation *self)
{
    return self->is_pending;
}

result conversation_hand_over(struct conversation *self, struct scan **scan,
                              const struct compiled_policy **compiled, struct buf *unscanned)
{
    INVARIANT(!self->is_pending && !self->coding);
    if (!self->scan)
        TRY(open_scan(self));
    *scan = self->scan;
    *compiled = self->compiled;
    *unscanned = self->in;
    self->scan = NULL;
    self->compiled = NULL;
    self->in = (struct buf){ 0 };
    return OK;
}

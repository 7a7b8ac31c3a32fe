#include "proxy/task/task_transfer.h"

#include "base/memory.h"
#include "dlp/catalog.h"
#include "dlp/patterns.h"
#include "proxy/audit/event.h"
#include "proxy/task/json_record.h"
#include "proxy/task/task_private.h"
#include "proxy/task/task_redaction.h"
#include "proxy/task/task_secrets.h"

/* ---- The records. Their members' names are a format that different releases share. ---- */

struct state_record {
    uint64_t slot, resets, started, recent_requests;
    bool is_revoked, is_expired, sent_canary, is_tainted;
    slice sources;
};

static const struct member state_members[] = {
    MEMBER(struct state_record, slot, NUMBER),      MEMBER(struct state_record, resets, NUMBER),
    MEMBER(struct state_record, started, NUMBER),   MEMBER(struct state_record, recent_requests, NUMBER),
    MEMBER(struct state_record, is_revoked, BOOL),  MEMBER(struct state_record, is_expired, BOOL),
    MEMBER(struct state_record, sent_canary, BOOL), MEMBER(struct state_record, is_tainted, BOOL),
    MEMBER(struct state_record, sources, SLICE),    { 0 },
};

struct digest_record {
    struct digest key;
    uint64_t stamp;
    slice text;
};

static const struct member digest_members[] = {
    MEMBER(struct digest_record, key, ARRAY),
    MEMBER(struct digest_record, stamp, NUMBER),
    { 0 },
};

static const struct member text_members[] = {
    MEMBER(struct digest_record, key, ARRAY),
    MEMBER(struct digest_record, text, SLICE),
    { 0 },
};

static const struct member approval_members[] = {
    MEMBER(struct approval_record, nonce, SLICE),       MEMBER(struct approval_record, call, SLICE),
    MEMBER(struct approval_record, body, SLICE),        MEMBER(struct approval_record, why, SLICE),
    MEMBER(struct approval_record, answer_text, SLICE), MEMBER(struct approval_record, subject, ARRAY),
    MEMBER(struct approval_record, asked, NUMBER),      MEMBER(struct approval_record, deadline, NUMBER),
    MEMBER(struct approval_record, expires_at, NUMBER), MEMBER(struct approval_record, answer, NUMBER),
    MEMBER(struct approval_record, is_announced, BOOL), { 0 },
};

struct round_record {
    struct digest call, state;
    uint64_t deadline;
    slice approver, unsigned_answers;
};

static const struct member round_members[] = {
    MEMBER(struct round_record, call, ARRAY),
    MEMBER(struct round_record, state, ARRAY),
    MEMBER(struct round_record, deadline, NUMBER),
    MEMBER(struct round_record, approver, SLICE),
    MEMBER(struct round_record, unsigned_answers, SLICE),
    { 0 },
};

struct secret_record {
    slice name, value, placeholder;
};

static const struct member secret_members[] = {
    MEMBER(struct secret_record, name, SLICE),
    MEMBER(struct secret_record, value, SLICE),
    MEMBER(struct secret_record, placeholder, SLICE),
    { 0 },
};

struct piece_record {
    slice secret, stand_in, real_tail, tail, pattern, builtin_id;
    uint64_t offset, action;
    char fingerprint[FINGERPRINT_SIZE];
    bool is_generic, is_signing, is_put_back;
};

static const struct member piece_members[] = {
    MEMBER(struct piece_record, secret, SLICE),
    MEMBER(struct piece_record, stand_in, SLICE),
    MEMBER(struct piece_record, real_tail, SLICE),
    MEMBER(struct piece_record, tail, SLICE),
    MEMBER(struct piece_record, pattern, SLICE),
    MEMBER(struct piece_record, builtin_id, SLICE),
    MEMBER(struct piece_record, offset, NUMBER),
    MEMBER(struct piece_record, action, NUMBER),
    MEMBER(struct piece_record, fingerprint, ARRAY),
    MEMBER(struct piece_record, is_generic, BOOL),
    MEMBER(struct piece_record, is_signing, BOOL),
    MEMBER(struct piece_record, is_put_back, BOOL),
    { 0 },
};

struct denial_record {
    uint64_t time, event_id, port;
    slice reason, message, host;
    struct address address;
};

static const struct member denial_members[] = {
    MEMBER(struct denial_record, time, NUMBER),   MEMBER(struct denial_record, event_id, ARRAY),
    MEMBER(struct denial_record, port, NUMBER),   MEMBER(struct denial_record, reason, SLICE),
    MEMBER(struct denial_record, message, SLICE), MEMBER(struct denial_record, host, SLICE),
    MEMBER(struct denial_record, address, ARRAY), { 0 },
};

/* ---- Export ---- */

struct export
{
    struct task *task;
    json_t *out;
};

/* Stamps are counted from `since`, so that the receiver can place them after its own. */
static result export_set(json_t *out, const char *name, const struct digest_set *set, uint64_t since)
{
    struct digest_record record;
    for (size_t at = 0; digest_set_next(set, &at, &record.key, &record.stamp);) {
        if (record.stamp <= since)
            continue;
        record.stamp -= since;
        TRY(json_record_append(out, name, digest_members, &record));
    }
    return OK;
}

static result export_sent_filter(struct task *task, json_t *out)
{
    const struct sent_filter *filter = &task->more_sent;
    if (task->exported.has_sent_filter || !(filter->bits || filter->is_lost))
        return OK;
    task->exported.has_sent_filter = true;
    struct digest_record record = { .text =
                                        filter->is_lost ? S("") : slice_at(filter->bits, SENT_FILTER_BYTES) };
    return json_record_append(out, "sent_filter", text_members, &record);
}

static result export_locations(struct task *task, uint64_t now, json_t *out)
{
    struct digest_record record;
    for (size_t at = 0; digest_set_next(&task->locations, &at, &record.key, &record.stamp);)
        if (record.stamp > now && record.stamp >= task->exported.location_time)
            TRY(json_record_append(out, "locations", digest_members, &record));
    task->exported.location_time = now + TASK_LOCATION_MS - 1000; /* a worker's clock may be behind */
    return OK;
}

static result export_denials(struct task *task, json_t *out)
{
    size_t *at = &task->exported.denials;
    for (*at = size_max(*at, task->denial_count - size_min(task->denial_count, TASK_DENIALS_MAX));
         *at < task->denial_count; ++*at) {
        const struct task_denial *denial = &task->denials[*at % TASK_DENIALS_MAX];
        TRY(json_record_append(out, "denials", denial_members,
                               &(struct denial_record){ denial->time, denial->event_id, denial->port,
                                                        slice_of(reason_name(denial->reason)),
                                                        slice_of(denial->message),
                                                        slice_of(denial->host.name), denial->address }));
    }
    return OK;
}

/* With the lock held. */
static result export_memory(struct task *task, uint64_t now, json_t *out)
{
    struct export_marks *marks = &task->exported;
    struct state_record state = {
        .slot = (uint64_t)(task->tally - task->shared_limits->tallies->slots),
        .resets = task->resets,
        .started = task->started,
        .recent_requests = task_recent_requests(task, now),
        .is_revoked = task->status == TASK_REVOKED,
        .is_expired = task->status == TASK_EXPIRED,
        .sent_canary = task->status == TASK_CANARY,
        .is_tainted = task->tainted,
        .sources = slice_of(task->sources),
    };
    TRY(json_record_append(out, "state", state_members, &state));
    for (; marks->passed < task->passed_count; marks->passed++)
        TRY(json_record_append(out, "passed", digest_members,
                               &(struct digest_record){ task->passed[marks->passed] }));
    TRY(export_set(out, "issued", &task->issued, marks->issued_uses));
    TRY(export_set(out, "sent", &task->sent, marks->issued_uses));
    TRY(export_sent_filter(task, out));
    TRY(export_set(out, "mcp", &task->mcp, marks->mcp_notes));
    marks->issued_uses = task->issued_uses;
    marks->mcp_notes = task->mcp_notes;
    TRY(export_locations(task, now, out));
    return export_denials(task, out);
}

static result export_piece(void *context, const struct stand_in_piece *piece)
{
    const struct export *export = context;
    const struct put_back *value = &piece->value, *listed = (const void *)export->task->put_back.ptr;
    struct piece_record record = {
        value->secret,
        value->stand_in,
        piece->real_tail,
        piece->tail,
        slice_of(value->pattern),
        slice_of(value->spec ? value->spec->id : NULL),
        (uint64_t)(value->real.ptr - value->secret.ptr),
        value->action,
        .is_generic = value->is_generic,
        .is_signing = value->is_signing,
    };
    memcpy(record.fingerprint, value->fingerprint, FINGERPRINT_SIZE);
    for (size_t i = 0; i < export->task->put_back.len / sizeof *listed; i++)
        record.is_put_back |= listed[i].real.ptr == value->real.ptr;
    return json_record_append(export->out, "stand_ins", piece_members, &record);
}

/* With `change_lock` held. */
static result export_secrets(struct task *task, json_t *out)
{
    struct export_marks *marks = &task->exported;
    const struct compiled_policy *compiled = task->compiled;
    for (size_t i = 0; compiled->serial != marks->compiled_serial && i < compiled->secret_count; i++) {
        const struct runtime_secret *secret = &compiled->secrets[i];
        TRY(json_record_append(
            out, "secrets", secret_members,
            &(struct secret_record){ slice_of(secret->name), secret->value, secret->placeholder }));
    }
    marks->compiled_serial = compiled->serial;
    size_t pieces = task->stand_ins ? stand_ins_count(task->stand_ins) : 0;
    if (pieces == marks->pieces && task->put_back.len == marks->put_back)
        return OK;
    marks->pieces = pieces;
    marks->put_back = task->put_back.len;
    return stand_ins_each(task->stand_ins, export_piece, &(struct export){ task, out });
}

static result export_approval(void *out, const struct approval_record *record)
{
    return json_record_append(out, "approvals", approval_members, record);
}

static result export_schema(void *out, const struct digest *pin, slice json)
{
    return json_record_append(out, "schemas", text_members, &(struct digest_record){ *pin, .text = json });
}

/* A round may be used once, so it leaves this process. */
static result export_rounds(struct task *task, json_t *out)
{
    for (struct mcp_round *round; (round = mcp_take_oldest_round(&task->mcp_memory));) {
        result outcome = json_record_append(
            out, "rounds", round_members,
            &(struct round_record){ round->call, round->state, round->deadline, buf_slice(&round->approver),
                                    buf_slice(&round->unsigned_answers) });
        mcp_round_free(round);
        TRY(outcome);
    }
    return OK;
}

result task_export(struct task *task, uint64_t now, json_t *out)
{
    INVARIANT(task->tally != &task->own_tally);
    pthread_mutex_lock(&task->change_lock);
    result outcome = export_secrets(task, out);
    pthread_mutex_unlock(&task->change_lock);
    TRY(outcome);
    pthread_mutex_lock(&task->lock);
    outcome = export_memory(task, now, out);
    pthread_mutex_unlock(&task->lock);
    TRY(outcome);
    TRY(approvals_export(&task->approvals, export_approval, out));
    TRY(mcp_each_schema(&task->mcp_memory, &task->exported.schemas, export_schema, out));
    return export_rounds(task, out);
}

bool task_take_news(struct task *task, bool if_busy)
{
    return (atomic_exchange(&task->has_news, false) || (if_busy && task->connections > 0)) &&
           task->tally != &task->own_tally;
}

void task_take_back(struct task *task)
{
    approvals_take_back(&task->approvals);
    task->exported = (struct export_marks){ 0 };
    task->has_news = false;
    task->unsaved = true;
}

/* ---- Import ---- */

struct import {
    struct task *task;
    const json_t *exported;
    int64_t clock_shift;
    uint64_t now;
    struct arena arena;
};

static uint64_t own_time(const struct import *import, uint64_t time)
{
    return time ? time + (uint64_t)import->clock_shift : 0;
}

static size_t count_of(const struct import *import, const char *name)
{
    return json_array_size(json_object_get(import->exported, name));
}

static result read_at(struct import *import, const char *name, size_t i, const struct member *members,
                      void *record)
{
    return json_record_read(json_array_get(json_object_get(import->exported, name), i), members,
                            &import->arena, record);
}

static result read_state(struct import *import, struct state_record *state)
{
    TRY(read_at(import, "state", 0, state_members, state));
    return count_of(import, "state") == 1 && state->slot < TALLY_SLOTS ? OK : FAIL(ERR_INVALID);
}

/* Adds `base` to each stamp, and raises `*highest` to the result. */
static result import_set(struct import *import, const char *name, struct digest_set *set, uint64_t base,
                         uint64_t *highest)
{
    for (size_t i = 0; i < count_of(import, name); i++) {
        struct digest_record record;
        TRY(read_at(import, name, i, digest_members, &record));
        digest_set_put(set, &record.key, size_max(1, base + record.stamp));
        *highest = size_max(*highest, base + record.stamp);
    }
    return OK;
}

static result import_sent(struct import *import)
{
    struct task *task = import->task;
    struct digest_record record;
    for (size_t i = 0; i < count_of(import, "sent"); i++) {
        TRY(read_at(import, "sent", i, digest_members, &record));
        task_put_sent(task, &record.key, ++task->issued_uses);
    }
    if (count_of(import, "sent_filter") == 0 || !task_open_sent_filter(task))
        return OK;
    TRY(read_at(import, "sent_filter", 0, text_members, &record));
    task->more_sent.is_lost |= record.text.len != SENT_FILTER_BYTES;
    for (size_t i = 0; i < size_min(record.text.len, SENT_FILTER_BYTES); i++)
        task->more_sent.bits[i] |= record.text.ptr[i];
    return OK;
}

/* With the lock held. */
static result import_sets(struct import *import)
{
    struct task *task = import->task;
    TRY(import_set(import, "issued", &task->issued, task->issued_uses, &task->issued_uses));
    TRY(import_sent(import));
    TRY(import_set(import, "mcp", &task->mcp, task->mcp_notes, &task->mcp_notes));
    task->exported.location_time = 0;
    return import_set(import, "locations", &task->locations, (uint64_t)import->clock_shift, &(uint64_t){ 0 });
}

static result import_secrets(struct import *import)
{
    size_t count = count_of(import, "secrets");
    if (count == 0)
        return OK;
    struct runtime_secret *secrets = ARENA_NEW(&import->arena, struct runtime_secret, count);
    if (!secrets)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < count; i++) {
        struct secret_record record;
        TRY(read_at(import, "secrets", i, secret_members, &record));
        secrets[i] =
            (struct runtime_secret){ (const char *)record.name.ptr, record.value, record.placeholder };
    }
    return task_merge_secrets(import->task, secrets, count);
}

static result import_piece(struct task *task, const struct piece_record *record)
{
    if (record->offset > record->secret.len || record->stand_in.len > record->secret.len - record->offset)
        return FAIL(ERR_INVALID);
    struct stand_in_piece piece = {
        .value = { .real = slice_at(record->secret.ptr + record->offset, record->stand_in.len),
                   .stand_in = record->stand_in,
                   .secret = record->secret,
                   .pattern = (const char *)record->pattern.ptr,
                   .spec = patterns_builtin_spec(record->builtin_id),
                   .action = record->action <= DLP_OFF ? (enum dlp_action)record->action : DLP_DENY,
                   .is_generic = record->is_generic,
                   .is_signing = record->is_signing },
        .real_tail = record->real_tail,
        .tail = record->tail,
    };
    memcpy(piece.value.fingerprint, record->fingerprint, FINGERPRINT_SIZE);
    struct stand_ins *stand_ins = task_make_stand_ins(task);
    const struct put_back *kept = NULL;
    TRY(stand_ins ? stand_ins_import(stand_ins, &piece, &kept) : FAIL(ERR_MEMORY));
    pthread_mutex_lock(&task->change_lock);
    result outcome = record->is_put_back ? task_list_put_back(task, kept) : OK;
    pthread_mutex_unlock(&task->change_lock);
    return outcome;
}

static result import_stand_ins(struct import *import)
{
    for (size_t i = 0; i < count_of(import, "stand_ins"); i++) {
        struct piece_record record;
        TRY(read_at(import, "stand_ins", i, piece_members, &record));
        TRY(import_piece(import->task, &record));
    }
    return task_guard_put_back(import->task);
}

static result import_approvals(struct import *import)
{
    for (size_t i = 0; i < count_of(import, "approvals"); i++) {
        struct approval_record record;
        TRY(read_at(import, "approvals", i, approval_members, &record));
        record.asked = own_time(import, record.asked);
        record.deadline = own_time(import, record.deadline);
        TRY(approvals_import(&import->task->approvals, &record, import->now));
    }
    return OK;
}

static result import_mcp(struct import *import)
{
    struct mcp_memory *memory = &import->task->mcp_memory;
    for (size_t i = 0; i < count_of(import, "schemas"); i++) {
        struct digest_record record;
        TRY(read_at(import, "schemas", i, text_members, &record));
        TRY(mcp_keep_schema_json(memory, &record.key, record.text));
    }
    for (size_t i = 0; i < count_of(import, "rounds"); i++) {
        struct round_record record;
        TRY(read_at(import, "rounds", i, round_members, &record));
        struct mcp_round *round = NEW(struct mcp_round);
        if (!round || failed(buf_put(&round->approver, record.approver)) ||
            failed(buf_put(&round->unsigned_answers, record.unsigned_answers))) {
            mcp_round_free(round);
            return FAIL(ERR_MEMORY);
        }
        round->call = record.call;
        round->state = record.state;
        round->deadline = own_time(import, record.deadline);
        mcp_put_round(memory, round);
    }
    return OK;
}

/* The sender noted each before the taint, whatever the task is now. */
static result import_passed(struct import *import)
{
    for (size_t i = 0; i < count_of(import, "passed"); i++) {
        struct digest_record record;
        TRY(read_at(import, "passed", i, digest_members, &record));
        task_add_passed(import->task, &record.key, true);
    }
    return OK;
}

static result import_denials(struct import *import)
{
    for (size_t i = 0; i < count_of(import, "denials"); i++) {
        struct denial_record record;
        TRY(read_at(import, "denials", i, denial_members, &record));
        task_note_denial(import->task, record.time,
                         &(struct event){ .id = record.event_id,
                                          .reason = reason_from_name(record.reason),
                                          .message = record.message,
                                          .host = record.host,
                                          .port = (uint16_t)record.port,
                                          .address = record.address });
    }
    return OK;
}

static result import_all(struct import *import)
{
    struct task *task = import->task;
    struct state_record state;
    TRY(read_state(import, &state));
    if (task->tally != &task->shared_limits->tallies->slots[state.slot] || state.resets != task->resets)
        return OK; /* the task has been replaced or reset here since */
    for (slice rest = state.sources; rest.len > 0;)
        task_note_source(task, slice_split(&rest, ' '));
    pthread_mutex_lock(&task->lock);
    (void)failed(state.started ? task_begin(task, own_time(import, state.started)) : OK);
    result outcome = import_sets(import);
    pthread_mutex_unlock(&task->lock);
    TRY(outcome);
    TRY(import_secrets(import));
    TRY(import_stand_ins(import));
    TRY(import_approvals(import));
    TRY(import_mcp(import));
    TRY(import_passed(import));
    return import_denials(import);
}

result task_import(struct task *task, const json_t *exported, int64_t clock_shift, uint64_t now)
{
    struct import import = { task, exported, clock_shift, now };
    result outcome = import_all(&import);
    arena_free(&import.arena);
    task_mark_news(task);
    return outcome;
}

result task_adopt(struct task *task, const json_t *exported, int64_t clock_shift, uint64_t now)
{
    struct import import = { task, exported, clock_shift, now };
    struct state_record state;
    result outcome = read_state(&import, &state);
    arena_free(&import.arena);
    TRY(outcome);
    task_forget(task);
    digest_set_free(&task->mcp);
    task_use_tally(task, &task->shared_limits->tallies->slots[state.slot]);
    task->status = state.is_revoked ? TASK_REVOKED : TASK_LIVE;
    if (state.is_expired || state.sent_canary)
        task->status = state.sent_canary ? TASK_CANARY : TASK_EXPIRED;
    task->tainted = state.is_tainted;
    task->taint_ticket = state.is_tainted && task->tally->flags & TALLY_TAINT_STORED ? 0 : UINT64_MAX;
    task->started = own_time(&import, state.started);
    task_plan_expiry(task);
    for (size_t i = 0; i < BUDGET_COUNT; i++)
        task->accounts[i].reserved = 0;
    task_take_limits(task);
    task_add_recent_requests(task, state.recent_requests, now);
    task->unsaved |= task->status != TASK_LIVE || task->tainted || task->expires;
    return OK;
}

void task_end_exported(struct shared_limits *shared_limits, const json_t *exported)
{
    struct import import = { .exported = exported };
    struct state_record state;
    if (!failed(read_state(&import, &state)))
        shared_limits->tallies->slots[state.slot].flags |= TALLY_REMOVED;
    arena_free(&import.arena);
}

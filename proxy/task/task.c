/* A task's compiled policy, lifetime and taint, and how they are saved. */
#include "base/memory.h"
#include "proxy/task/task_private.h"

#include <stdio.h>

void task_plan_expiry(struct task *task)
{
    uint64_t seconds = task->compiled->policy->identity.token_ttl_seconds;
    bool ends = task->started && seconds < (UINT64_MAX - task->started) / 1000;
    task->expires = ends ? task->started + seconds * 1000 : 0;
}

result task_new(const struct compiled_policy *compiled, struct shared_limits *shared_limits,
                const struct task_record *record, struct task **out)
{
    struct task *task = NEW(struct task);
    if (!task)
        return FAIL(ERR_MEMORY);
    task->holders = 1;
    task->whole = task;
    task->id_len = (size_t)snprintf(task->id, sizeof task->id, "%s", compiled->policy->task_id);
    INVARIANT(task->id_len < sizeof task->id);
    task->shared_limits = shared_limits;
    size_t shares = shared_limits->has_one_task ? 1 : 2;
    task->memory = (struct quota){ &shared_limits->memory, shared_limits->memory.limit / shares };
    task->disk = (struct quota){ &shared_limits->disk, shared_limits->disk.limit / shares };
    pthread_mutex_init(&task->lock, NULL);
    pthread_mutex_init(&task->change_lock, NULL);
    task->compiled = compiled_policy_hold(compiled);
    task->generation = 1;
    task->status = record->revoked ? TASK_REVOKED : TASK_LIVE;
    if (record->expired)
        task->status = TASK_EXPIRED;
    if (record->sent_canary)
        task->status = TASK_CANARY;
    task->started = record->started;
    task->tainted = record->tainted;
    task->taint_ticket = record->tainted ? 0 : UINT64_MAX;
    task_use_tally(task, &task->own_tally);
    for (size_t i = 0; i < BUDGET_COUNT; i++)
        *task->accounts[i].used = task->accounts[i].reserved = record->spent[i];
    for (slice rest = slice_of(record->sources); rest.len > 0;)
        task_note_source(task, slice_split(&rest, ' '));
    task->unsaved = false;
    task_take_limits(task);
    task_plan_expiry(task);
    *out = task;
    return OK;
}

result task_new_part(struct task *whole, const struct compiled_policy *compiled, struct task **out)
{
    TRY(task_new(compiled, whole->shared_limits, &(struct task_record){ 0 }, out));
    (*out)->whole = task_hold(whole);
    result outcome = task_link_part(*out);
    if (failed(outcome)) {
        task_release(*out);
        *out = NULL;
    }
    return outcome;
}

struct task *task_hold(struct task *task)
{
    atomic_fetch_add_explicit(&task->holders, 1, memory_order_relaxed);
    return task;
}

void task_release(struct task *task)
{
    if (!task || atomic_fetch_sub(&task->holders, 1) > 1)
        return;
    if (task->whole != task)
        task_unlink_part(task);
    task_forget(task);
    task_leave_tally(task);
    memory_free(task->rate);
    compiled_policy_release(task->compiled);
    digest_set_free(&task->mcp);
    mcp_memory_free(&task->mcp_memory);
    token_cache_free(task->tokens);
    buf_free(&task->put_back);
    stand_ins_free(task->stand_ins);
    digest_set_free(&task->scanned);
    digest_set_free(&task->splits);
    pthread_mutex_destroy(&task->lock);
    pthread_mutex_destroy(&task->change_lock);
    if (task->whole != task)
        task_release(task->whole);
    memory_free(task);
}

slice task_id(const struct task *task)
{
    return slice_at(task->id, task->id_len);
}

struct quota *task_memory(struct task *task)
{
    return &task->whole->memory;
}

struct quota *task_disk(struct task *task)
{
    return &task->whole->disk;
}

const struct compiled_policy *task_pin(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    const struct compiled_policy *compiled = compiled_policy_hold(task->compiled);
    pthread_mutex_unlock(&task->lock);
    return compiled;
}

uint64_t task_generation(const struct task *task)
{
    return task->generation + (task->whole == task ? 0 : task->whole->generation);
}

void task_replace_compiled(struct task *task, const struct compiled_policy *compiled)
{
    pthread_mutex_lock(&task->lock);
    const struct compiled_policy *old = task->compiled;
    task->compiled = compiled_policy_hold(compiled);
    task_take_limits(task);
    uint64_t expired_before = task->expires;
    task_plan_expiry(task);
    if (task->expires != expired_before)
        task->unsaved = true;
    task->generation++;
    pthread_mutex_unlock(&task->lock);
    compiled_policy_release(old);
    task_mark_news(task);
}

result task_save(struct task *task)
{
    struct recorder *recorder = task->shared_limits->recorder;
    struct task_record record = {
        .started = task->expires ? task->started : 0,
        .revoked = task->status == TASK_REVOKED,
        .expired = task->status == TASK_EXPIRED,
        .tainted = task->tainted,
        .sent_canary = task->status == TASK_CANARY,
        .sources = task->tainted ? task->sources : NULL,
    };
    for (size_t i = 0; i < BUDGET_COUNT; i++)
        record.spent[i] = task->accounts[i].reserved;
    uint64_t ticket = 0;
    task->unsaved = true;
    if (recorder && task->status != TASK_REMOVED)
        TRY(recorder->save(recorder, task_id(task), &record, &ticket));
    task->unsaved = false;
    if (record.tainted && task->taint_ticket == UINT64_MAX && task->status != TASK_REMOVED)
        task->taint_ticket = ticket;
    return OK;
}

result task_flush(struct task *task)
{
    if (!task->unsaved)
        return OK;
    pthread_mutex_lock(&task->lock);
    result outcome = task_save(task);
    pthread_mutex_unlock(&task->lock);
    return outcome;
}

result task_begin(struct task *task, uint64_t now)
{
    if (task->started)
        return OK;
    task->started = now;
    task_plan_expiry(task);
    result outcome = task->expires ? task_save(task) : OK;
    if (failed(outcome))
        task->started = task->expires = 0;
    return outcome;
}

enum task_status task_status(const struct task *task, uint64_t now)
{
    enum task_status status = task->status == TASK_LIVE ? task->whole->status : task->status;
    uint64_t expires = task->whole->expires, flags = task->whole->tally->flags;
    if (status == TASK_LIVE && flags & (TALLY_REVOKED | TALLY_CANARY)) /* by another process, just now */
        return flags & TALLY_CANARY ? TASK_CANARY : TASK_REVOKED;
    return status == TASK_LIVE && expires && now >= expires ? TASK_EXPIRED : status;
}

const char *task_status_name(enum task_status status)
{
    static const char *const names[] = {
        [TASK_REMOVED] = "removed", [TASK_REVOKED] = "revoked", [TASK_EXPIRED] = "expired",
        [TASK_CANARY] = "canary",   [TASK_LIVE] = "live",
    };
    return names[status];
}

result task_check(const struct task *task, uint64_t now, struct task_refusal *refusal)
{
    static const char *const causes[] = {
        [TASK_REMOVED] = "it was removed",
        [TASK_REVOKED] = "it was revoked",
        [TASK_EXPIRED] = "its identity.token_ttl_seconds have passed",
        [TASK_CANARY] = "it tried to send a canary",
    };
    enum task_status status = task_status(task, now);
    if (status == TASK_LIVE)
        return OK;
    *refusal = (struct task_refusal){ REASON_TASK_ENDED };
    snprintf(refusal->message, sizeof refusal->message, "the task has ended: %s", causes[status]);
    if (status == TASK_REMOVED)
        snprintf(refusal->advice, sizeof refusal->advice, "load its policy again");
    else
        snprintf(refusal->advice, sizeof refusal->advice, "to start it anew, run: bailiff task reset %s",
                 task->whole->id);
    return FAIL(ERR_DENIED);
}

result task_revoke(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->status = TASK_REVOKED;
    task_publish(task, TALLY_REVOKED);
    task->generation++;
    result outcome = task_save(task);
    pthread_mutex_unlock(&task->lock);
    return outcome;
}

void task_end_for_canary(struct task *task)
{
    task = task->whole;
    pthread_mutex_lock(&task->lock);
    bool was_live = task->status == TASK_LIVE;
    if (was_live) {
        task->status = TASK_CANARY;
        task->has_canary_notice = true;
        task_publish(task, TALLY_CANARY);
        task->generation++;
        task->unsaved = failed(task_save(task));
    }
    pthread_mutex_unlock(&task->lock);
    if (was_live && task->shared_limits->sent_canary)
        task->shared_limits->sent_canary(task->shared_limits);
}

bool task_take_canary_notice(struct task *task)
{
    return atomic_exchange(&task->has_canary_notice, false);
}

void task_remove(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    task->status = TASK_REMOVED;
    if (!task->shared_limits->is_handed_over)
        task_publish(task, TALLY_REMOVED);
    task->generation++;
    pthread_mutex_unlock(&task->lock);
}

bool task_expire(struct task *task, uint64_t now)
{
    if (task->status != TASK_LIVE || task_status(task, now) != TASK_EXPIRED)
        return false;
    pthread_mutex_lock(&task->lock);
    task->status = TASK_EXPIRED;
    task->generation++;
    task->unsaved = true;
    pthread_mutex_unlock(&task->lock);
    return true;
}

result task_reset(struct task *task)
{
    struct recorder *recorder = task->shared_limits->recorder;
    pthread_mutex_lock(&task->lock);
    result outcome = recorder ? recorder->forget(recorder, task_id(task)) : OK;
    if (!failed(outcome)) {
        task_forget(task);
        for (size_t i = 0; i < BUDGET_COUNT; i++)
            *task->accounts[i].used = task->accounts[i].reserved = 0;
        task->tally->flags = 0;
        task->resets = ++task->tally->resets;
        task->exported = (struct export_marks){ 0 };
        task_take_limits(task);
        memory_free(task->rate);
        task->rate = NULL;
        task->started = task->expires = 0;
        task->tainted = task->unsaved = false;
        task->taint_ticket = UINT64_MAX;
        task->status = TASK_LIVE;
        task->generation++;
    }
    pthread_mutex_unlock(&task->lock);
    return outcome;
}

bool task_taint(struct task *task)
{
    task = task->whole;
    if (task->tainted)
        return false;
    pthread_mutex_lock(&task->lock);
    bool was_clean = !task->tainted;
    if (was_clean) {
        task->tainted = true;
        task_publish(task, TALLY_TAINTED);
        task->generation++;
        task->unsaved = failed(task_save(task));
    }
    pthread_mutex_unlock(&task->lock);
    if (was_clean && task->shared_limits->tainted)
        task->shared_limits->tainted(task->shared_limits);
    return was_clean;
}

bool task_is_tainted(const struct task *task)
{
    return task->whole->tainted || task->whole->tally->flags & TALLY_TAINTED;
}

bool task_taint_is_stored(const struct task *task)
{
    task = task->whole;
    const struct recorder *recorder = task->shared_limits->recorder;
    return recorder ? task->taint_ticket <= recorder->synced : task->tainted;
}

struct task_usage task_usage(struct task *task, uint64_t now)
{
    task = task->whole;
    struct task_usage usage = {
        .status = task_status(task, now),
        .tainted = task->tainted,
        .started = task->started,
        .expires = task->expires,
        .connections = task->connections,
    };
    for (size_t i = 0; i < BUDGET_COUNT; i++) {
        usage.used[i] = *task->accounts[i].used;
        usage.limit[i] = task->accounts[i].limit;
    }
    return usage;
}

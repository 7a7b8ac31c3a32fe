#include "proxy/task/task_redaction.h"

#include "proxy/task/task_private.h"

const struct stand_ins *task_stand_ins(const struct task *task)
{
    return task->stand_ins;
}

struct stand_ins *task_make_stand_ins(struct task *task)
{
    pthread_mutex_lock(&task->lock);
    struct stand_ins *stand_ins = task->stand_ins;
    if (!stand_ins && !failed(stand_ins_new(&stand_ins)))
        task->stand_ins = stand_ins;
    pthread_mutex_unlock(&task->lock);
    return stand_ins;
}

bool task_note_stand_in(struct task *task, const struct finding *finding, slice real, slice written)
{
    struct stand_ins *stand_ins = task_make_stand_ins(task);
    bool is_noted = stand_ins && stand_ins_note(stand_ins, finding, real, written);
    task_mark_news(task);
    return is_noted;
}

result task_list_put_back(struct task *task, const struct put_back *piece)
{
    const struct put_back *listed = (const void *)task->put_back.ptr;
    size_t count = task->put_back.len / sizeof *piece;
    for (size_t i = 0; i < count; i++)
        if (listed[i].real.ptr == piece->real.ptr)
            return OK;
    task->has_unguarded = true;
    return buf_put(&task->put_back, slice_at(piece, sizeof *piece));
}

/* A reload may have made it a credential or a canary since it was sent. */
static bool permit(const struct put_back *piece, void *context)
{
    struct task *task = context;
    pthread_mutex_lock(&task->change_lock);
    bool may = !patterns_withholds(task->compiled->patterns, piece->real) &&
               !failed(task_list_put_back(task, piece));
    pthread_mutex_unlock(&task->change_lock);
    return may;
}

size_t task_put_back(struct task *task, uint8_t *text, size_t len, bool is_last)
{
    return task->stand_ins ? stand_ins_restore(task->stand_ins, text, len, is_last, permit, task) : len;
}

/* With the whole's `change_lock` held. */
static result inherit_put_back(struct task *part)
{
    slice added = slice_skip(buf_slice(&part->whole->put_back), part->inherited_len);
    pthread_mutex_lock(&part->change_lock);
    result outcome = buf_put(&part->put_back, added);
    if (!failed(outcome))
        part->inherited_len += added.len;
    if (!failed(outcome) && part->inherited_len > 0)
        outcome = task_compile_again(part);
    pthread_mutex_unlock(&part->change_lock);
    return outcome;
}

result task_link_part(struct task *part)
{
    struct task *whole = part->whole;
    pthread_mutex_lock(&whole->change_lock);
    part->next_part = whole->parts;
    whole->parts = part;
    result outcome = inherit_put_back(part);
    pthread_mutex_unlock(&whole->change_lock);
    return outcome;
}

void task_unlink_part(struct task *part)
{
    pthread_mutex_lock(&part->whole->change_lock);
    struct task **link = &part->whole->parts;
    while (*link != part)
        link = &(*link)->next_part;
    *link = part->next_part;
    pthread_mutex_unlock(&part->whole->change_lock);
}

static result guard(struct task *task)
{
    for (struct task *part = task->parts; part; part = part->next_part)
        TRY(inherit_put_back(part));
    return task_compile_again(task);
}

result task_guard_put_back(struct task *task)
{
    if (!task->has_unguarded)
        return OK;
    pthread_mutex_lock(&task->change_lock);
    result outcome = task->has_unguarded ? guard(task) : OK;
    task->has_unguarded = failed(outcome);
    pthread_mutex_unlock(&task->change_lock);
    return outcome;
}

void task_note_written(struct task *task, const struct digest *key)
{
    struct given_store *store = task->shared_limits->given;
    if (store)
        store->put(store, task_id(task), key);
}

bool task_knows_written(struct task *task, const struct digest *key)
{
    struct given_store *store = task->shared_limits->given;
    return store && store->has(store, task_id(task), key);
}

void task_note_scanned(struct task *task, const struct digest *key)
{
    pthread_mutex_lock(&task->lock);
    digest_set_put(&task->scanned, key, ++task->scanned_uses);
    pthread_mutex_unlock(&task->lock);
}

bool task_has_scanned(struct task *task, const struct digest *key)
{
    pthread_mutex_lock(&task->lock);
    bool is_known = digest_set_get(&task->scanned, key) != 0;
    if (is_known)
        digest_set_put(&task->scanned, key, ++task->scanned_uses);
    pthread_mutex_unlock(&task->lock);
    return is_known;
}

/* The stamp's high half tells the entry's age, and its low half holds the number. */
static void put_split(struct task *task, const struct digest *key, uint32_t number)
{
    digest_set_put(&task->splits, key, ++task->scanned_uses << 32 | number);
}

void task_note_split(struct task *task, const struct digest *key, uint32_t number)
{
    pthread_mutex_lock(&task->lock);
    put_split(task, key, number);
    pthread_mutex_unlock(&task->lock);
}

uint32_t task_recall_split(struct task *task, const struct digest *key)
{
    pthread_mutex_lock(&task->lock);
    uint32_t number = (uint32_t)digest_set_get(&task->splits, key);
    if (number)
        put_split(task, key, number);
    pthread_mutex_unlock(&task->lock);
    return number;
}

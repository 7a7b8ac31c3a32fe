#include "proxy/server/task_handover.h"

#include "base/memory.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "proxy/store/ledger.h"
#include "proxy/store/log/log.h"
#include "proxy/task/json_record.h"
#include "proxy/task/task_transfer.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

struct source_record {
    slice granted;
    struct nonce_key action_key;
};

static const struct member source_members[] = {
    MEMBER(struct source_record, granted, SLICE),
    MEMBER(struct source_record, action_key, ARRAY),
    { 0 },
};

bool task_handover_is_awaited(const struct task_manager *manager)
{
    return ledger_is_paused(manager->ledger);
}

void task_handover_set_control(struct task_manager *manager, int listening)
{
    manager->control_socket = listening;
}

static void share_all(struct task_manager *manager)
{
    _Static_assert(TASK_MANAGER_MAX_TASKS < TALLY_SLOTS, "each task has a slot");
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i]->task) {
            result shared = task_share(manager->sources[i]->task);
            INVARIANT(!failed(shared));
        }
}

result task_handover_map_tallies(struct task_manager *manager, int *file)
{
    struct shared_limits *shared = &manager->shared_limits;
    const off_t size = sizeof *shared->tallies;
    bool is_awaited = task_handover_is_awaited(manager);
    signal(SIGXFSZ, SIG_IGN);
    if (!is_awaited &&
        ((*file = memfd_create("bailiff-tallies", MFD_CLOEXEC)) < 0 || ftruncate(*file, size) != 0))
        return FAIL(ERR_SYSTEM);
    shared->taken_slots = memory_zeroed(TALLY_SLOTS, sizeof *shared->taken_slots);
    if (!shared->taken_slots || lseek(*file, 0, SEEK_END) != size)
        return FAIL(ERR_SYSTEM);
    void *mapped = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, *file, 0);
    if (mapped == MAP_FAILED)
        return FAIL(ERR_SYSTEM);
    madvise(mapped, (size_t)size, MADV_DONTFORK);
    shared->tallies = mapped;
    manager->tallies_process = getpid();
    if (!is_awaited)
        share_all(manager);
    return OK;
}

void task_manager_unmap_tallies(struct task_manager *manager)
{
    if (manager->tallies_process == getpid())
        munmap(manager->shared_limits.tallies, sizeof *manager->shared_limits.tallies);
    memory_free(manager->shared_limits.taken_slots);
}

/* ---- The old process ---- */

int task_handover_lock(const struct task_manager *manager)
{
    return ledger_claim(manager->ledger);
}

/* Each process has its own steady clock, so the task carries that clock's zero as the machine's uptime. */
static result send_source(struct task_manager *manager, const struct source *source, bool is_first)
{
    json_auto_t *task =
        json_pack("{ss sI}", "id", task_id(source->task).ptr, "clock", (json_int_t)steady_to_uptime_ms(0));
    TRY(task ? task_export(source->task, steady_clock_ms(), task) : FAIL(ERR_MEMORY));
    if (is_first)
        TRY(json_record_append(task, "source", source_members,
                               &(struct source_record){ buf_slice(&source->granted), source->action_key }));
    return manager->send(manager->send_context, json_incref(task));
}

result task_handover_send(struct task_manager *manager, task_sender *send, void *context)
{
    ledger_pause(manager->ledger);
    manager->shared_limits.is_handed_over = true;
    manager->send = send;
    manager->send_context = context;
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i]->task)
            TRY(send_source(manager, manager->sources[i], true));
    return OK;
}

/* A failure may leave half a message, after which nothing more can be sent. */
void task_manager_send_news(struct task_manager *manager, bool of_busy_tasks)
{
    for (size_t i = 0; manager->send && i < manager->source_count; i++) {
        const struct source *source = manager->sources[i];
        if (source->task && task_take_news(source->task, of_busy_tasks) &&
            failed(send_source(manager, source, false)))
            manager->send = NULL;
    }
}

void task_handover_take_back(struct task_manager *manager)
{
    if (!atomic_exchange(&manager->shared_limits.is_handed_over, false))
        return;
    manager->send = NULL;
    ledger_resume(manager->ledger);
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i]->task)
            task_take_back(manager->sources[i]->task);
}

void task_handover_retire(struct task_manager *manager)
{
    ledger_set_claim(manager->ledger, -1);
    control_retire(manager->control);
}

/* ---- The new process ---- */

static int64_t clock_shift(const json_t *task)
{
    return json_integer_value(json_object_get(task, "clock")) - steady_to_uptime_ms(0);
}

result task_handover_catch_up(struct task_manager *manager, struct problem *problem)
{
    TRY(ledger_read_again(manager->ledger, problem));
    return task_manager_restore_added(manager, problem);
}

/* Grants that the new policy or baseline cannot take are dropped. */
static result adopt_source(struct task_manager *manager, struct source *source, const json_t *task)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct source_record record;
    TRY(json_record_read(json_array_get(json_object_get(task, "source"), 0), source_members, &arena,
                         &record));
    if (!json_object_get(task, "source"))
        return FAIL(ERR_INVALID);
    source->action_key = record.action_key;
    if (record.granted.len == 0)
        return OK;
    TRY(buf_put(&source->granted, record.granted));
    source->has_new_grants = true;
    if (failed(task_manager_load(manager, source, NULL)) && source->has_new_grants)
        buf_free(&source->granted);
    return OK;
}

result task_handover_adopt(struct task_manager *manager, json_t *task, json_t *unserved,
                           struct problem *problem)
{
    const char *id = control_text(task, "id");
    struct source *source = task_manager_source_of(manager, slice_of(id));
    uint64_t now = steady_clock_ms();
    result outcome = OK;
    if (!source)
        outcome = json_array_append(unserved, task) == 0 ? OK : FAIL(ERR_MEMORY);
    else if (!failed(outcome = task_adopt(source->task, task, clock_shift(task), now)) &&
             !failed(outcome = task_import(source->task, task, clock_shift(task), now)))
        outcome = adopt_source(manager, source, task);
    return failed(outcome) ? problem_set(problem, outcome.code, "--take-over: task '%s': %s", id,
                                         error_text(outcome.code))
                           : OK;
}

void task_handover_take_charge(struct task_manager *manager, int lock, const json_t *unserved)
{
    ledger_set_claim(manager->ledger, lock);
    ledger_resume(manager->ledger);
    for (size_t i = 0; i < json_array_size(unserved); i++)
        task_end_exported(&manager->shared_limits, json_array_get(unserved, i));
    share_all(manager);
}

void task_handover_merge(struct task_manager *manager, const json_t *task)
{
    const char *id = control_text(task, "id");
    struct task *own = task_table_find(manager->table, slice_of(id));
    result outcome = own ? task_import(own, task, clock_shift(task), steady_clock_ms()) : OK;
    if (failed(outcome))
        fprintf(stderr, "bailiff: task '%s': cannot take what the earlier process learnt: %s\n", id,
                error_text(outcome.code));
    task_release(own);
}

bool task_handover_would_lose_events(const struct task_manager *manager)
{
    return manager->log && !log_is_healthy(manager->log);
}

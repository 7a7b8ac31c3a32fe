/* Starting and stopping the task manager, and installing a compiled policy as a task. */
#include "base/memory.h"
#include "dlp/patterns.h"
#include "proxy/server/secrets/cache.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/given_file.h"
#include "proxy/store/ledger.h"
#include "proxy/store/log/log.h"
#include "proxy/store/state.h"

enum {
    TICK_MS = 150,
    FILES_PER_TICK = 32, /* how often files are checked when inotify reports nothing */
};

void task_manager_log_event(struct task_manager *manager, const struct source *source, struct event event)
{
    if (!manager->log || manager->shared_limits.is_handed_over) /* its successor logs the same */
        return;
    const struct compiled_policy *compiled = source && source->task ? task_pin(source->task) : NULL;
    if (source) {
        const char *slash = strrchr(source->path, '/');
        event.rule_file = slice_of(slash ? slash + 1 : source->path);
    }
    if (compiled) {
        event.task = task_id(source->task);
        event.policy_version = slice_of(compiled->policy->version);
    }
    log_append(manager->log, &event);
    compiled_policy_release(compiled);
}

void task_manager_log(struct task_manager *manager, enum event_action action, const struct source *source,
                      const char *format, ...)
{
    if (!manager->log)
        return;
    struct problem message;
    va_list values;
    va_start(values, format);
    vsnprintf(message.text, sizeof message.text, format, values);
    va_end(values);
    task_manager_log_event(manager, source, (struct event){ action, .message = slice_of(message.text) });
    /* Whoever edits a server's policies looks at its terminal or journal, rather than at its log. */
    if (action == EVENT_BAD_POLICY && !manager->single && !log_is_terminal(manager->log))
        fprintf(stderr, "bailiff: %s\n", message.text);
    if (manager->options.reloaded && (action == EVENT_BAD_POLICY || (action == EVENT_RELOAD && source)))
        manager->options.reloaded(manager->options.context, action == EVENT_RELOAD);
}

static size_t source_position(const struct task_manager *manager, enum source_kind kind, const char *path,
                              bool *found)
{
    size_t low = 0, high = manager->source_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        const struct source *source = manager->sources[middle];
        int order = source->kind == kind ? strcmp(source->path, path) : (int)source->kind - (int)kind;
        *found = order == 0 && kind != SOURCE_ADDED; /* `task add` may be given the same path many times */
        if (*found)
            return middle;
        if (order < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

result task_manager_add_source(struct task_manager *manager, enum source_kind kind, const char *path,
                               struct source **out, struct problem *problem)
{
    bool found = false;
    size_t at = source_position(manager, kind, path, &found);
    if (found) {
        *out = manager->sources[at];
        return OK;
    }
    if (manager->source_count >= TASK_MANAGER_MAX_TASKS + (manager->baseline_source != NULL))
        return problem_set(problem, ERR_LIMIT, "%s: one proxy serves at most %d tasks", path,
                           TASK_MANAGER_MAX_TASKS);
    struct source *source = memory_zeroed(1, sizeof *source + strlen(path) + 1);
    if (!source)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    source->kind = kind;
    nonce_key_renew(&source->action_key);
    memcpy(source->path, path, strlen(path) + 1);
    for (size_t i = manager->source_count++; i > at; i--)
        manager->sources[i] = manager->sources[i - 1];
    *out = manager->sources[at] = source;
    return OK;
}

static void source_free(struct source *source)
{
    task_release(source->task);
    buf_free(&source->text);
    buf_free(&source->named);
    buf_free(&source->error);
    buf_free(&source->granted);
    source_release_secrets(source);
    memory_free(source);
}

void task_manager_remove_source(struct task_manager *manager, struct source *source)
{
    size_t kept = 0;
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i] != source)
            manager->sources[kept++] = manager->sources[i];
    manager->source_count = kept;
    source_free(source);
}

struct source *task_manager_source_of(const struct task_manager *manager, slice id)
{
    struct task *task = task_table_find(manager->table, id);
    task_release(task);
    for (size_t i = 0; task && i < manager->source_count; i++)
        if (manager->sources[i]->task == task)
            return manager->sources[i];
    return NULL;
}

/* Only the process that writes the ledger does this. Returns false if the ledger could not be written. */
static bool record_exact_totals(const struct task_manager *manager, struct task *task)
{
    if (!task || !manager->ledger || ledger_is_paused(manager->ledger))
        return true;
    task_follow(task);
    return !failed(task_settle(task));
}

void task_manager_drop_task(struct task_manager *manager, struct source *source, const char *why)
{
    if (!source->task)
        return;
    task_manager_log(manager, EVENT_TASK_ENDED, source, "the task has ended: %s", why);
    task_table_remove(manager->table, task_id(source->task));
    record_exact_totals(manager, source->task); /* its file may come back */
    task_remove(source->task);
    task_release(source->task);
    source->task = NULL;
    buf_free(&source->granted);
    manager->task_count--;
    manager->has_changed = true;
}

/* Fails if `compiled` may not be served. `*owner` is the source whose task it continues, or NULL. */
static result find_owner(struct task_manager *manager, struct source *source,
                         const struct compiled_policy *compiled, struct source **owner,
                         struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    slice id = slice_of(policy->task_id);
    bool keeps_id = source->task && slice_equal(task_id(source->task), id);
    *owner = keeps_id ? source : task_manager_source_of(manager, id);
    if (manager->single && !keeps_id)
        return place_fail(policy->place, problem, "a run has one task, and that is '%s'",
                          (const char *)task_id(manager->single).ptr);
    bool was_renamed = *owner && source->kind == SOURCE_FILE && (*owner)->kind == SOURCE_FILE &&
                       file_stamp((*owner)->path) == STAMP_MISSING;
    if (*owner && !keeps_id && !was_renamed)
        return place_fail(policy->place, problem, "there is a task '%s' already, from %s%s", policy->task_id,
                          (*owner)->kind == SOURCE_ADDED ? "'bailiff task add' of " : "", (*owner)->path);
    return task_table_check(manager->table, compiled, source->task ? task_id(source->task) : S(""), problem);
}

/* Once it has handed over, a process starts no task: it would spend apart from its twin in the successor. */
static result restore_task(struct task_manager *manager, const struct compiled_policy *compiled,
                           struct task **out, struct problem *problem)
{
    TRY(ledger_restore_task(manager->ledger, compiled, &manager->shared_limits, out, problem));
    if (manager->shared_limits.is_handed_over)
        task_remove(*out);
    if (ledger_is_paused(manager->ledger) || !failed(task_share(*out)))
        return OK;
    task_release(*out);
    return problem_set(problem, ERR_LIMIT, "too many removed tasks still have connections open");
}

static result start_task(struct task_manager *manager, const struct compiled_policy *compiled,
                         struct task **out, struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    if (!manager->options.single && !compiled->has_password && !policy_has_identity(policy) &&
        strcmp(policy->task_id, "default") != 0)
        fprintf(stderr,
                "bailiff: %s: task '%s' has no identity, so no client of this proxy can use it; add "
                "identity.token_sha256, sources, spiffe_id or service_account, or name it 'default'\n",
                policy->place.file, policy->task_id);
    if (manager->ledger)
        return restore_task(manager, compiled, out, problem);
    if (failed(task_new(compiled, &manager->shared_limits, &(struct task_record){ 0 }, out)))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    return OK;
}

void task_manager_refuse_shell(struct task_manager *manager)
{
    manager->refuses_shell = true;
}

/* The launcher trusts only the operator's own policy files. */
static result check_shell(const struct task_manager *manager, const struct source *source,
                          const struct policy *policy, struct problem *problem)
{
    const struct policy_tool *shell = policy_find_tool(policy, S("run_shell"));
    bool has_shell = shell && shell->enabled;
    if (!has_shell && policy->server_count == 0)
        return OK;
    const char *key = has_shell ? "run_shell" : "mcp_servers";
    struct place place = has_shell ? shell->place : policy->servers[0].place;
    if (source->kind == SOURCE_ADDED)
        return place_fail(place, problem, "%s is served only for policies under --policy", key);
    if (manager->refuses_shell)
        return place_fail(place, problem,
                          "%s needs a launcher: restart the proxy, or start it with --isolation auto", key);
    return OK;
}

static result install(struct task_manager *manager, struct source *source,
                      const struct compiled_policy *compiled, struct problem *problem)
{
    TRY(check_shell(manager, source, compiled->policy, problem));
    struct source *owner;
    result allowed = find_owner(manager, source, compiled, &owner, problem);
    source->is_blocked = failed(allowed);
    TRY(allowed);
    struct task *task = owner ? task_hold(owner->task) : NULL;
    if (!task)
        TRY(start_task(manager, compiled, &task, problem));
    if ((owner && failed(task_set_compiled_policy(task, compiled))) ||
        failed(task_table_put(manager->table, task, compiled))) {
        task_release(task);
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    }
    if (owner) {
        task_release(owner->task);
        owner->task = NULL;
    } else {
        manager->task_count++;
    }
    task_manager_drop_task(manager, source, "its file now holds another task");
    source->task = task;
    manager->installs++;
    if (manager->options.single && !manager->single)
        manager->single = task_hold(task);
    manager->has_changed = true;
    task_manager_log(manager, owner ? EVENT_RELOAD : EVENT_TASK_ADDED, source, "%s task %s from %s",
                     owner ? "reloaded" : "added", compiled->policy->task_id, source->path);
    task_manager_warn(task, NULL);
    return OK;
}

result task_manager_install(struct task_manager *manager, struct source *source,
                            const struct compiled_policy *compiled, struct problem *problem)
{
    struct compiled_policy *extended = NULL;
    if (manager->file_secrets)
        TRY(compiled_policy_with_file_secrets(compiled, manager->file_secrets, &extended, problem));
    result outcome = install(manager, source, extended ? extended : compiled, problem);
    compiled_policy_release(extended);
    return outcome;
}

result task_manager_add_file_secrets(struct task_manager *manager, const struct file_secrets *secrets,
                                     struct problem *problem)
{
    if (secrets->count == 0)
        return OK;
    manager->file_secrets = secrets;
    const struct compiled_policy *compiled = task_pin(manager->single);
    struct compiled_policy *extended = NULL;
    result outcome = compiled_policy_with_file_secrets(compiled, secrets, &extended, problem);
    if (!failed(outcome))
        outcome = task_set_compiled_policy(manager->single, extended);
    compiled_policy_release(extended);
    compiled_policy_release(compiled);
    return outcome;
}

static void announce_canaries(struct task_manager *manager)
{
    if (!atomic_exchange(&manager->has_canary, false))
        return;
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i]->task && task_take_canary_notice(manager->sources[i]->task))
            task_manager_log(manager, EVENT_TASK_ENDED, manager->sources[i],
                             "the task has ended: it tried to send a canary");
    manager->has_changed = true;
}

result task_manager_commit(struct task_manager *manager, struct problem *problem)
{
    announce_canaries(manager);
    /* Streams are cut first, and untrusted content is released only after the sync. */
    bool has_tainted = atomic_exchange(&manager->has_tainted, false);
    if (manager->has_changed && manager->options.changed)
        manager->options.changed(manager->options.context);
    manager->has_changed = false;
    result outcome = manager->ledger ? ledger_sync(manager->ledger, problem) : OK;
    if (has_tainted && failed(outcome))
        manager->has_tainted = true;
    if (has_tainted && manager->options.changed)
        manager->options.changed(manager->options.context);
    return outcome;
}

static void commit_or_log(struct task_manager *manager, bool is_recorded)
{
    struct problem problem = { "cannot write tasks.ledger in the state folder" };
    is_recorded &= !failed(task_manager_commit(manager, &problem));
    if (!is_recorded && !manager->shared_limits.is_unrecorded)
        fprintf(stderr, "bailiff: %s; tasks with budgets or taint are refused until it can be written\n",
                problem.text);
    struct shared_limits *shared = &manager->shared_limits;
    shared->is_unrecorded = !is_recorded;
    if (shared->tallies && !ledger_is_paused(manager->ledger))
        shared->tallies->is_unrecorded = !is_recorded;
}

static void on_wake(uv_async_t *wake)
{
    struct task_manager *manager = wake->data;
    task_manager_send_news(manager, false);
    commit_or_log(manager, !manager->shared_limits.is_unrecorded);
}

static void wake_up(void *context)
{
    struct task_manager *manager = context;
    if (manager->wakes)
        uv_async_send(&manager->wake);
}

static void on_taint(struct shared_limits *shared_limits)
{
    struct task_manager *manager = CONTAINER_OF(shared_limits, struct task_manager, shared_limits);
    if (manager->options.ever_tainted)
        *manager->options.ever_tainted = true;
    manager->has_tainted = true;
    wake_up(manager);
}

static void on_canary(struct shared_limits *shared_limits)
{
    struct task_manager *manager = CONTAINER_OF(shared_limits, struct task_manager, shared_limits);
    manager->has_canary = true;
    wake_up(manager);
}

static void on_noted(struct shared_limits *shared_limits)
{
    wake_up(CONTAINER_OF(shared_limits, struct task_manager, shared_limits));
}

static void on_tick(uv_timer_t *timer)
{
    struct task_manager *manager = timer->data;
    uint64_t now = steady_clock_ms();
    bool is_recorded = true;
    for (size_t i = 0; i < manager->source_count; i++) {
        struct source *source = manager->sources[i];
        if (!source->task)
            continue;
        manager->has_changed |= task_follow(source->task);
        if (task_expire(source->task, now)) {
            task_manager_log(manager, EVENT_TASK_ENDED, source,
                             "the task has ended: its token_ttl_seconds have passed");
            manager->has_changed = true;
        }
        bool awaits_disk = task_is_tainted(source->task) && !task_taint_is_stored(source->task);
        is_recorded &= !failed(task_flush(source->task));
        if (awaits_disk)
            manager->has_tainted = true;
    }
    task_manager_send_news(manager, true);
    /* Closing an inotify descriptor blocks for some milliseconds, which would delay the exit of a short
     * run. */
    if (manager->options.single && manager->watch.events < 0 &&
        (manager->options.policy_count || manager->options.baseline))
        watch_open(&manager->watch);
    watch_poll(&manager->watch);
    task_manager_poll_secrets(manager);
    if (manager->watch.saw_change || ++manager->ticks * FILES_PER_TICK >= manager->source_count) {
        manager->ticks = 0;
        task_manager_check_files(manager, RELOAD_CHANGED);
    } else if (manager->has_pending) {
        task_manager_check_files(manager, RELOAD_PENDING);
    }
    commit_or_log(manager, is_recorded);
}

bool task_manager_can_record(const struct task_manager *manager)
{
    return !manager->ledger ||
           (!manager->shared_limits.is_unrecorded && !ledger_is_disk_full(manager->ledger));
}

void task_manager_reload(struct task_manager *manager)
{
    if (manager->options.secrets)
        secret_cache_expire(manager->options.secrets);
    task_manager_check_files(manager, RELOAD_ALL);
    task_manager_log(manager, EVENT_RELOAD, NULL, "read every policy again; tasks: %zu", manager->task_count);
    commit_or_log(manager, !manager->shared_limits.is_unrecorded);
}

static bool is_loaded(void *context, slice id)
{
    struct task *task = task_table_find(((struct task_manager *)context)->table, id);
    task_release(task);
    return task != NULL;
}

static result fill(struct task_manager *manager, struct problem *problem)
{
    const struct task_manager_options *options = &manager->options;
    manager->shared_limits = (struct shared_limits){
        .memory.limit = options->memory_bytes ? options->memory_bytes : SIZE_MAX,
        .disk.limit = options->disk_bytes ? options->disk_bytes : SIZE_MAX,
        .has_one_task = options->single,
        .connection_limit = options->connections,
        .tainted = on_taint,
        .sent_canary = on_canary,
        .noted = on_noted,
    };
    manager->sources = (struct source **)memory_zeroed(TASK_MANAGER_MAX_TASKS + 1, sizeof(struct source *));
    if (!manager->sources || failed(task_table_new(&manager->table)))
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    TRY(state_key(options->state, STATE_KEY_PLACEHOLDERS, &manager->key, problem));
    manager->shared_limits.given = given_file_open(options->state, &manager->key);
    if (!options->single) {
        struct ledger_options ledger = { options->state, wake_up, is_loaded, manager,
                                         options->may_take_over };
        TRY(ledger_open(&ledger, &manager->ledger, problem));
        manager->shared_limits.recorder = ledger_recorder(manager->ledger);
        watch_open(&manager->watch);
    }
    TRY(task_manager_load_all(manager, problem));
    if (options->single && !manager->single)
        return problem_set(problem, ERR_MISSING, "%s: holds no policy", options->policies[0]);
    return options->single ? OK : task_manager_restore_added(manager, problem);
}

result task_manager_open(const struct task_manager_options *options, struct task_manager **out,
                         struct problem *problem)
{
    struct task_manager *manager = NEW(struct task_manager);
    if (!manager)
        return problem_set(problem, ERR_MEMORY, "%s", error_text(ERR_MEMORY));
    manager->options = *options;
    manager->watch.events = manager->control_socket = -1;
    result outcome = fill(manager, problem);
    if (failed(outcome))
        task_manager_free(manager);
    else
        *out = manager;
    return outcome;
}

static bool has_approvers(struct task *task)
{
    const struct compiled_policy *compiled = task_pin(task);
    bool has_any = compiled->policy->approver_count > 0;
    compiled_policy_release(compiled);
    return has_any;
}

result task_manager_start(struct task_manager *manager, uv_loop_t *loop, struct log *log,
                          const struct endpoint *listener, struct problem *problem)
{
    int status = uv_async_init(loop, &manager->wake, on_wake);
    if (status != 0)
        return problem_set(problem, ERR_SYSTEM, "%s", uv_strerror(status));
    uv_timer_init(loop, &manager->timer);
    manager->wake.data = manager->timer.data = manager;
    manager->loop = loop;
    manager->log = log;
    manager->wakes = true;
    manager->has_changed = false;
    if (listener)
        manager->listener = *listener;
    uv_timer_start(&manager->timer, on_tick, TICK_MS, TICK_MS);
    const char *run_id = manager->options.run ? manager->options.run->id : NULL;
    if (manager->single && !run_id)
        return OK;
    int given = manager->control_socket;
    manager->control_socket = -1;
    result opened = given >= 0
                        ? control_adopt(loop, given, &manager->control, problem)
                        : control_open(loop, manager->options.state, run_id, &manager->control, problem);
    if (failed(opened) && manager->single && !has_approvers(manager->single)) {
        fprintf(stderr, "bailiff: %s; 'bailiff task' will not see this run\n", problem->text);
        return OK;
    }
    TRY(opened);
    control_serve(manager->control, manager->single ? run_commands : task_manager_commands, manager);
    control_serve(manager->control, approval_commands, manager);
    control_serve(manager->control, overview_commands, manager);
    control_serve(manager->control, action_commands, manager);
    return OK;
}

struct task_table *task_manager_table(struct task_manager *manager)
{
    return manager->table;
}

struct task *task_manager_single(struct task_manager *manager)
{
    return manager->single;
}

struct control *task_manager_control(struct task_manager *manager)
{
    return manager->control;
}

size_t task_manager_count(const struct task_manager *manager)
{
    return manager->task_count;
}

size_t task_manager_count_rejected(const struct task_manager *manager)
{
    size_t count = 0;
    for (size_t i = 0; i < manager->source_count; i++)
        count += manager->sources[i]->has_failed;
    return count;
}

void task_manager_stop(struct task_manager *manager)
{
    if (!manager->loop)
        return;
    manager->wakes = false;
    manager->options.changed = NULL;
    task_manager_send_news(manager, true);
    manager->send = NULL;
    bool is_recorded = true;
    for (size_t i = 0; i < manager->source_count; i++)
        is_recorded &= record_exact_totals(manager, manager->sources[i]->task);
    commit_or_log(manager, is_recorded);
    control_close(manager->control);
    uv_close((uv_handle_t *)&manager->timer, NULL);
    uv_close((uv_handle_t *)&manager->wake, NULL);
    manager->control = NULL;
    manager->loop = NULL;
    manager->log = NULL;
}

void task_manager_free(struct task_manager *manager)
{
    if (!manager)
        return;
    for (size_t i = 0; i < manager->source_count; i++)
        source_free(manager->sources[i]);
    memory_free((void *)manager->sources);
    task_release(manager->single);
    task_table_free(manager->table);
    baseline_free(manager->baseline);
    ledger_close(manager->ledger);
    task_manager_unmap_tallies(manager);
    descriptor_close(&manager->control_socket);
    given_file_close(manager->shared_limits.given);
    watch_close(&manager->watch);
    explicit_bzero(&manager->key, sizeof manager->key);
    memory_free(manager);
}

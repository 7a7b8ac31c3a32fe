/* Watches policy files, and the files that they name, and reloads them. */
#include "proxy/server/secrets/cache.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"

#include <malloc.h>

/* Counted in checks, which come one tick apart while a change is pending. */
enum {
    CHECKS_TO_SETTLE = 2, /* reload once the files have stopped changing, as a save may take several steps */
    CHECKS_AT_MOST = 4,   /* or once they have kept changing this long */
    CHECKS_TO_VANISH = 4, /* an editor's save can leave no file for a moment */
    CHECKS_TO_COMPLAIN = 20,
};

/* The state of one load of a source. */
struct reload_context {
    struct task_manager *manager;
    struct source *source;
    struct buf named;
    uint64_t stamp, named_stamp; /* of every file read, and of the files that this text names */
    bool is_unfinished;          /* a file was being written, or could not be recorded */
    struct source_fetcher fetcher;
    struct buf fetched;
};

static uint64_t stamp_add(uint64_t stamp, uint64_t next)
{
    return stamp * 0x9e3779b97f4a7c15 + next;
}

static bool is_read_from_file(const struct source *source)
{
    return (source->kind == SOURCE_FILE || source->kind == SOURCE_BASELINE) && !source->was_piped;
}

static struct cached_secret *fetched_at(const struct source *source, size_t i)
{
    return i < source->fetched.len / sizeof(void *) ? ((struct cached_secret **)source->fetched.ptr)[i]
                                                    : NULL;
}

static uint64_t fetched_stamp(const struct source *source)
{
    uint64_t stamp = 0;
    for (size_t i = 0; fetched_at(source, i); i++)
        stamp += cached_secret_version(fetched_at(source, i));
    return stamp;
}

void source_release_secrets(struct source *source)
{
    for (size_t i = 0; fetched_at(source, i); i++)
        cached_secret_release(fetched_at(source, i));
    buf_free(&source->fetched);
}

static uint64_t source_stamp(const struct source *source)
{
    uint64_t stamp = is_read_from_file(source) ? file_stamp(source->path) : 0;
    if (stamp == STAMP_MISSING && source->kind == SOURCE_FILE)
        return stamp;
    for (slice rest = buf_slice(&source->named); rest.len > 0;)
        stamp = stamp_add(stamp, file_stamp((const char *)slice_split(&rest, '\0').ptr));
    return stamp + fetched_stamp(source);
}

static void on_reading(void *context, const char *path)
{
    struct reload_context *load = context;
    watch_add(&load->manager->watch, path);
    uint64_t stamp = file_stamp(path);
    load->stamp = stamp_add(load->stamp, stamp);
    load->named_stamp = stamp_add(load->named_stamp, stamp);
    if (failed(buf_put(&load->named, slice_at(path, strlen(path) + 1))))
        load->is_unfinished = true;
}

static result on_fetch(struct source_fetcher *fetcher, const struct policy_source *named, slice token,
                       struct buf *out, struct problem *problem)
{
    struct reload_context *load = CONTAINER_OF(fetcher, struct reload_context, fetcher);
    if (named->command.count > 0 && load->source->kind == SOURCE_ADDED)
        return problem_set(problem, ERR_DENIED, "a command is run only for policies under --policy");
    struct cached_secret *secret = NULL;
    TRY(buf_reserve(&load->fetched, sizeof(void *)));
    TRY(secret_cache_find(load->manager->options.secrets, named, token, &secret));
    TRY(buf_put(&load->fetched, slice_at((const void *)&secret, sizeof(void *))));
    load->named_stamp = stamp_add(load->named_stamp, cached_secret_version(secret));
    load->source->is_fetching |= cached_secret_is_awaited(secret);
    return cached_secret_read(secret, out, problem);
}

static void on_refresh_failed(void *context, const char *cause)
{
    task_manager_log(context, EVENT_BAD_POLICY, NULL, "%s; the secret's last value stays in use", cause);
}

void task_manager_poll_secrets(struct task_manager *manager)
{
    if (manager->options.secrets)
        manager->watch.saw_change |= secret_cache_poll(manager->options.secrets, on_refresh_failed, manager);
}

/* Rejects the load if any of the named files was being written during it. */
static result check_finished(struct reload_context *load, struct problem *problem)
{
    for (slice rest = buf_slice(&load->named); rest.len > 0;) {
        const char *path = (const char *)slice_split(&rest, '\0').ptr;
        if (watch_is_being_written(&load->manager->watch, path)) {
            load->is_unfinished = true;
            return problem_set(problem, ERR_INVALID, "%s: is still open for writing", path);
        }
    }
    return OK;
}

static bool is_in_force(const struct reload_context *load, slice text)
{
    return slice_equal(text, buf_slice(&load->source->text)) &&
           load->named_stamp == load->source->named_stamp && !load->source->has_new_grants;
}

static result take_baseline(struct reload_context *load, slice text,
                            const struct compiled_policy_options *options, struct problem *problem)
{
    struct task_manager *manager = load->manager;
    struct baseline *baseline;
    TRY(baseline_from_text(load->source->path, text, options, &baseline, problem));
    result outcome = check_finished(load, problem);
    if (failed(outcome) || (manager->baseline && is_in_force(load, text))) {
        baseline_free(baseline);
        return outcome;
    }
    baseline_free(manager->baseline);
    manager->baseline = baseline;
    manager->installs++;
    task_manager_log(manager, EVENT_RELOAD, load->source, "reloaded the baseline from %s",
                     load->source->path);
    return OK;
}

static bool lacks_baseline(const struct task_manager *manager, const struct source *source)
{
    const struct compiled_policy *compiled = source->task ? task_pin(source->task) : NULL;
    bool lacks = compiled && compiled->policy->baseline != baseline_policy(manager->baseline);
    compiled_policy_release(compiled);
    return lacks;
}

/* Replaces `*policy`, and releases the old one even on failure. */
static result extend(const struct policy **policy, const struct policy_additions *additions,
                     struct problem *problem)
{
    const struct policy *own = *policy;
    result outcome = policy_extend(own, additions, policy, problem);
    policy_release(own);
    return outcome;
}

/* What approvers allowed is for the source's present task, and not for one that replaces it. */
static result add_grants(const struct source *source, const struct policy **policy, struct problem *problem)
{
    if (source->granted.len == 0 || !slice_equal(task_id(source->task), slice_of((*policy)->task_id)))
        return OK;
    CLEANUP(arena_free) struct arena arena = { 0 };
    const char *part = arena_format(&arena, "allow:\n%.*s", SLICE_ARGS(buf_slice(&source->granted)));
    if (part)
        return extend(policy, &(struct policy_additions){ "console", &part, 1 }, problem);
    policy_release(*policy);
    return FAIL(ERR_MEMORY);
}

static result load_policy(const struct reload_context *load, slice text, const struct policy **out,
                          struct problem *problem)
{
    const struct task_manager_options *options = &load->manager->options;
    const struct policy *baseline = baseline_policy(load->manager->baseline), *own;
    if (load->source->kind != SOURCE_RULES)
        TRY(policy_from_text(load->source->path, text, baseline, &own, problem));
    else if (options->additions && options->rule_count == 0)
        TRY(policy_parse(&(struct policy_text){ S("task_id: default"), POLICY_FLAGS }, baseline, &own,
                         problem));
    else
        TRY(policy_from_rules(options->rules, options->rule_count, baseline, &own, problem));
    if (options->additions)
        TRY(extend(&own, options->additions, problem));
    TRY(add_grants(load->source, &own, problem));
    *out = own;
    return OK;
}

/* The previous version is found by the task's id, which survives renaming the file. */
static result load_compiled_policy(const struct reload_context *load, slice text,
                                   struct compiled_policy_options *options, struct compiled_policy **out,
                                   struct problem *problem)
{
    const struct task_manager *manager = load->manager;
    options->baseline = manager->baseline;
    const struct policy *policy;
    TRY(load_policy(load, text, &policy, problem));
    struct task *task = task_table_find(manager->table, slice_of(policy->task_id));
    options->previous = task ? task_pin(task) : NULL;
    task_release(task);
    result outcome = compiled_policy_from_policy(policy, options, out, problem);
    compiled_policy_release(options->previous);
    policy_release(policy);
    return outcome;
}

static result take_policy(struct reload_context *load, slice text, struct compiled_policy_options *options,
                          struct problem *problem)
{
    struct task_manager *manager = load->manager;
    struct source *source = load->source;
    struct compiled_policy *compiled = NULL;
    TRY(load_compiled_policy(load, text, options, &compiled, problem));
    if (source->kind == SOURCE_ADDED && !policy_has_identity(compiled->policy)) {
        compiled->has_password = source->has_password = true;
        compiled->password = source->password;
    }
    result outcome = check_finished(load, problem);
    bool is_same = source->task && is_in_force(load, text) && !lacks_baseline(manager, source);
    if (!failed(outcome) && !is_same)
        outcome = task_manager_install(manager, source, compiled, problem);
    compiled_policy_release(compiled);
    return outcome;
}

static result take(struct reload_context *load, slice text, struct problem *problem)
{
    struct compiled_policy_options options = { .key = &load->manager->key,
                                               .keys = load->manager->options.keys,
                                               .sources = { .reading = on_reading, .context = load } };
    options.sources.fetcher = load->manager->options.secrets ? &load->fetcher : NULL;
    load->named_stamp = 0;
    TRY(load->source->kind == SOURCE_BASELINE ? take_baseline(load, text, &options, problem)
                                              : take_policy(load, text, &options, problem));
    load->source->named_stamp = load->named_stamp;
    load->source->has_new_grants = false;
    return OK;
}

/* Whether `text` looks like a truncated save of `before`, as after a crash or on a full disk. */
static bool is_cut_short(slice text, slice before)
{
    if (text.len >= before.len || !slice_starts(before, text))
        return false;
    uint8_t next = before.ptr[text.len];
    return text.len == 0 ||
           (slice_ends(before, S("\n")) && !slice_ends(text, S("\n")) && next != '\n' && next != '\r');
}

static result read_text(struct reload_context *load, struct buf *text, struct problem *problem)
{
    const struct source *source = load->source;
    struct watch *watch = &load->manager->watch;
    watch_add(watch, source->path);
    load->stamp = file_stamp(source->path);
    TRY(file_read(source->path, POLICY_MAX_BYTES, text, problem));
    load->is_unfinished =
        watch_is_being_written(watch, source->path) || file_stamp(source->path) != load->stamp;
    if (load->is_unfinished)
        return problem_set(problem, ERR_INVALID, "%s: is still open for writing", source->path);
    if (is_cut_short(buf_slice(text), buf_slice(&source->text)))
        return problem_set(problem, ERR_INVALID, "%s: %s", source->path,
                           text->len == 0
                               ? "the file is empty"
                               : "looks half-written; if it is whole, end its last line with a newline");
    return OK;
}

/* If the file is invalid, its last valid text is compiled again, so that changes to the baseline and to the
 * files that it names still apply. */
static result read_source(struct reload_context *load, struct problem *problem)
{
    struct source *source = load->source;
    if (!is_read_from_file(source))
        return take(load, buf_slice(&source->text), problem);
    CLEANUP(buf_free) struct buf text = { 0 };
    result outcome = read_text(load, &text, problem);
    CLEANUP(buf_free) struct buf kept = { 0 }; /* without the room that reading leaves */
    if (!failed(outcome) && failed(buf_put(&kept, buf_slice(&text))))
        outcome = problem_set(problem, ERR_MEMORY, "%s: %s", source->path, error_text(ERR_MEMORY));
    if (!failed(outcome))
        outcome = take(load, buf_slice(&text), problem);
    if (!failed(outcome)) {
        buf_free(&source->text);
        source->text = kept;
        kept = (struct buf){ 0 };
    } else if (source->task && (source->named.len > 0 || source->fetched.len > 0 || source->has_new_grants ||
                                lacks_baseline(load->manager, source))) {
        bool is_blocked = source->is_blocked;
        struct problem unsaid;
        load->is_unfinished |= take(load, buf_slice(&source->text), &unsaid).code == ERR_SYSTEM;
        source->is_blocked = is_blocked;
    }
    return outcome;
}

result task_manager_load(struct task_manager *manager, struct source *source, struct problem *problem)
{
    struct reload_context load = { manager, source, .fetcher = { on_fetch } };
    source->is_blocked = source->is_fetching = false;
    result outcome = read_source(&load, problem);
    buf_free(&source->named);
    source->named = load.named;
    source_release_secrets(source);
    source->fetched = load.fetched;
    load.stamp += fetched_stamp(source);
    source->seen = load.stamp;
    source->is_unfinished = load.is_unfinished;
    /* A load that failed for lack of a descriptor or memory may work at the next check. */
    bool may_pass = load.is_unfinished || outcome.code == ERR_SYSTEM || outcome.code == ERR_MEMORY;
    source->taken = may_pass ? ~load.stamp : load.stamp;
    source->checks = may_pass ? source->checks : 0;
    manager->has_pending |= may_pass;
    return outcome;
}

/* Applies the new baseline to the task's policy in force, without reading its files. With too little memory
 * the task stays as it is, and this is tried again at each check. */
static result rebase(struct task_manager *manager, struct source *source)
{
    struct problem unsaid; /* a reload hits the same error, and logs it */
    struct compiled_policy *compiled = NULL;
    const struct compiled_policy *old = task_pin(source->task);
    result outcome = compiled_policy_rebase(old, manager->baseline, &compiled, &unsaid);
    if (!failed(outcome))
        outcome = task_manager_install(manager, source, compiled, &unsaid);
    compiled_policy_release(compiled);
    compiled_policy_release(old);
    if (outcome.code == ERR_MEMORY && !source->awaits_memory)
        task_manager_log(manager, EVENT_BAD_POLICY, source,
                         "out of memory; the task keeps its old baseline until the new one fits");
    source->awaits_memory = outcome.code == ERR_MEMORY;
    manager->has_pending |= source->awaits_memory;
    return source->awaits_memory ? OK : outcome;
}

static void note_success(struct task_manager *manager, struct source *source, bool was_logged)
{
    if (source->has_failed && !was_logged)
        task_manager_log(manager, EVENT_RELOAD, source, "%s is valid again, and unchanged", source->path);
    source->has_failed = source->awaits_memory = false;
    buf_free(&source->error);
}

/* Each error is logged once. */
static void note_failure(struct task_manager *manager, struct source *source, const char *cause,
                         bool keeps_old)
{
    struct problem error;
    snprintf(error.text, sizeof error.text, "%.*s%s", (int)sizeof error.text - 64, cause,
             keeps_old ? "; the last good version stays in force" : "");
    source->has_failed = true;
    if (slice_equal(buf_slice(&source->error), slice_of(error.text)))
        return;
    buf_truncate(&source->error, 0);
    if (failed(buf_put(&source->error, slice_of(error.text))))
        buf_free(&source->error);
    task_manager_log(manager, EVENT_BAD_POLICY, source, "%s", error.text);
}

static void reload(struct task_manager *manager, struct source *source)
{
    struct problem problem;
    size_t installs = manager->installs;
    if (!failed(task_manager_load(manager, source, &problem))) {
        note_success(manager, source, manager->installs != installs);
        return;
    }
    bool is_stale = lacks_baseline(manager, source) && failed(rebase(manager, source));
    if ((source->is_fetching || (source->is_unfinished && source->checks < CHECKS_TO_COMPLAIN)) && !is_stale)
        return;
    note_failure(manager, source, problem.text,
                 source->kind == SOURCE_BASELINE || (source->task && !is_stale));
    if (is_stale)
        task_manager_drop_task(manager, source, "its policy cannot be loaded under the new baseline");
}

/* Whether the changes to the source's files should be loaded now. */
static bool is_due(struct task_manager *manager, struct source *source, enum reload_scope scope)
{
    if (scope == RELOAD_PENDING && source->checks == 0 && source->seen == source->taken)
        return false;
    bool reads_all = scope == RELOAD_ALL;
    uint64_t stamp = source_stamp(source);
    bool stood_still = stamp == source->seen;
    bool is_gone = stamp == STAMP_MISSING && source->kind == SOURCE_FILE;
    source->seen = stamp;
    if (stamp == source->taken && !is_gone) {
        source->checks = 0;
        return reads_all;
    }
    source->checks = is_gone && !stood_still ? 1 : source->checks + 1;
    manager->has_pending = true;
    if (is_gone)
        return source->checks >= CHECKS_TO_VANISH;
    return reads_all || source->checks >= (stood_still ? CHECKS_TO_SETTLE : CHECKS_AT_MOST);
}

struct listing {
    struct task_manager *manager;
    struct problem *problem;
};

static result on_file(void *context, const char *path)
{
    const struct listing *listing = context;
    struct source *source;
    size_t count = listing->manager->source_count;
    TRY(task_manager_add_source(listing->manager, SOURCE_FILE, path, &source, listing->problem));
    if (listing->manager->source_count > count && file_stamp(path) == STAMP_MISSING)
        task_manager_remove_source(listing->manager, source); /* a link to nothing */
    return OK;
}

static result list_files(struct task_manager *manager, struct problem *problem)
{
    struct listing listing = { manager, problem };
    result outcome = OK;
    for (size_t i = 0; i < manager->options.policy_count; i++) {
        watch_add(&manager->watch, manager->options.policies[i]);
        result listed = compiled_policy_each_file(manager->options.policies[i], on_file, &listing, problem);
        outcome = failed(listed) ? listed : outcome;
    }
    return outcome;
}

/* A pipe, as from a shell's <(...), can be read only once. */
static result load_first(struct task_manager *manager, struct source *source, struct problem *problem)
{
    struct stat status;
    if (is_read_from_file(source) && monitor_stat(source->path, &status) == 0 && !S_ISREG(status.st_mode)) {
        source->was_piped = true;
        TRY(file_read(source->path, POLICY_MAX_BYTES, &source->text, problem));
    }
    return task_manager_load(manager, source, problem);
}

result task_manager_load_all(struct task_manager *manager, struct problem *problem)
{
    const struct task_manager_options *options = &manager->options;
    if (options->baseline) {
        TRY(task_manager_add_source(manager, SOURCE_BASELINE, options->baseline, &manager->baseline_source,
                                    problem));
        TRY(load_first(manager, manager->baseline_source, problem));
    }
    struct source *rules;
    if (options->rule_count > 0 || options->policy_count == 0)
        TRY(task_manager_add_source(manager, SOURCE_RULES, options->rule_count ? "--allow" : "built-in",
                                    &rules, problem));
    TRY(list_files(manager, problem));
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i] != manager->baseline_source)
            TRY(load_first(manager, manager->sources[i], problem));
    return OK;
}

static void find_new_files(struct task_manager *manager)
{
    struct problem problem;
    bool is_full = list_files(manager, &problem).code == ERR_LIMIT;
    if (is_full && !manager->is_full)
        task_manager_log(manager, EVENT_BAD_POLICY, NULL, "%s", problem.text);
    manager->is_full = is_full;
    if (manager->baseline_source)
        watch_add(&manager->watch, manager->baseline_source->path);
}

void task_manager_check_files(struct task_manager *manager, enum reload_scope scope)
{
    manager->watch.saw_change = manager->has_pending = false;
    if (scope != RELOAD_PENDING)
        find_new_files(manager);
    const struct baseline *old_baseline = manager->baseline;
    if (manager->baseline_source && is_due(manager, manager->baseline_source, scope))
        reload(manager, manager->baseline_source);
    bool is_rebased = manager->baseline != old_baseline;

    /* Missing files are handled last, since one may only have been renamed. */
    for (size_t i = 0; i < manager->source_count; i++) {
        struct source *source = manager->sources[i];
        if (source == manager->baseline_source)
            continue;
        source->is_due = is_due(manager, source, scope);
        bool is_behind = is_rebased || (source->awaits_memory && source->task);
        if ((source->is_due && source->seen != STAMP_MISSING) ||
            (is_behind && (!source->task || source->has_failed || failed(rebase(manager, source)))))
            reload(manager, source);
    }
    for (size_t i = manager->source_count; i-- > 0;) {
        struct source *source = manager->sources[i];
        INVARIANT(source);
        if (source->is_due && source->seen == STAMP_MISSING && source->kind == SOURCE_FILE) {
            task_manager_drop_task(manager, source, "its policy file was deleted");
            task_manager_remove_source(manager, source);
        }
    }
    task_manager_retry_blocked(manager);
    if (is_rebased)
        malloc_trim(0); /* the old policies lay among the new ones, so free() gave nothing back */
}

void task_manager_retry_blocked(struct task_manager *manager)
{
    for (size_t i = 0; manager->has_changed && i < manager->source_count; i++) {
        struct source *source = manager->sources[i];
        if (source->is_blocked && (!is_read_from_file(source) || file_stamp(source->path) != STAMP_MISSING))
            reload(manager, source);
    }
}

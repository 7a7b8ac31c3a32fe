/* The control commands behind `bailiff task` and `bailiff env`, and the files that store added tasks. */
#include "base/encoding.h"
#include "proxy/credentials/google_client.h"
#include "proxy/server/task_manager_private.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Each file there holds {"format": 1, "path", "text" in base64, "password_sha256"}. */
#define ADDED_FOLDER "tasks"

enum {
    PASSWORD_BYTES = 24
};

static result put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0 ? OK : FAIL(ERR_MEMORY);
}

static result added_path(const struct task_manager *manager, slice id, char out[PATH_MAX],
                         struct problem *problem)
{
    char name[sizeof ADDED_FOLDER + TASK_ID_MAX_LEN + 8];
    snprintf(name, sizeof name, ADDED_FOLDER "/%.*s.json", SLICE_ARGS(id));
    return state_file(manager->options.state, name, out, problem);
}

static result named_source(const struct task_manager *manager, const json_t *request, struct source **out,
                           struct problem *problem)
{
    const char *id = control_text(request, "task");
    *out = task_manager_source_of(manager, slice_of(id));
    return *out ? OK
                : problem_set(problem, ERR_MISSING, "there is no task '%s'; see 'bailiff task list'", id);
}

/* Also finds a task that is not served because its policy no longer loads. */
static struct source *added_source(const struct task_manager *manager, const char *id)
{
    for (size_t i = 0; i < manager->source_count; i++)
        if (manager->sources[i]->kind == SOURCE_ADDED && strcmp(manager->sources[i]->added_id, id) == 0)
            return manager->sources[i];
    return NULL;
}

static json_t *number_or_null(uint64_t number, bool is_known)
{
    return is_known ? json_integer(number < INT64_MAX ? (json_int_t)number : INT64_MAX) : json_null();
}

json_t *task_manager_describe(const struct task_manager *manager, const struct source *source)
{
    struct task_usage usage = task_usage(source->task, steady_clock_ms());
    json_t *budgets = json_object();
    for (enum budget budget = 0; budget < BUDGET_COUNT; budget++)
        json_object_set_new(budgets, budget_name(budget),
                            json_pack("{soso}", "used", number_or_null(usage.used[budget], true), "limit",
                                      number_or_null(usage.limit[budget], usage.limit[budget] != NO_LIMIT)));
    const struct compiled_policy *compiled = task_pin(source->task);
    json_t *task = json_pack(
        "{sssssbsososIsoso?sbss}", "task_id", compiled->policy->task_id, "status",
        task_status_name(usage.status), "tainted", usage.tainted, "started_at",
        number_or_null((uint64_t)steady_to_unix_ms(usage.started) / 1000, usage.started), "expires_at",
        number_or_null(((uint64_t)steady_to_unix_ms(usage.expires) + 999) / 1000, usage.expires),
        "connections", (json_int_t)usage.connections, "budgets", budgets, "policy", json_string(source->path),
        "added", source->kind == SOURCE_ADDED, "version", compiled->policy->version);
    compiled_policy_release(compiled);
    const struct run_listing *run = manager->options.run;
    if (run)
        (void)json_object_update_new(task, json_pack("{ssso?so?}", "run_id", run->id, "program",
                                                     json_string(run->program), "folder",
                                                     json_string(run->folder)));
    return task;
}

/* If the request has "only", a server leaves out each task whose id is not a key of that. */
static result run_list(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)problem;
    const struct task_manager *manager = context;
    const json_t *only = manager->options.run ? NULL : json_object_get(request, "only");
    json_t *tasks = json_array();
    TRY(put(answer, "tasks", tasks));
    json_t *warnings = json_array();
    TRY(put(answer, "warnings", warnings));
    for (size_t i = 0; i < manager->source_count; i++) {
        const struct source *source = manager->sources[i];
        if (!only && source->error.len > 0)
            json_array_append_new(warnings, json_stringn((const char *)source->error.ptr, source->error.len));
        if (!source->task || (only && !json_object_get(only, (const char *)task_id(source->task).ptr)))
            continue;
        if (json_array_append_new(tasks, task_manager_describe(manager, source)) != 0)
            return FAIL(ERR_MEMORY);
    }
    return OK;
}

static result put_placeholders(const struct compiled_policy *compiled, json_t *answer)
{
    json_t *placeholders = json_object();
    TRY(put(answer, "placeholders", placeholders));
    for (size_t i = 0; i < compiled->credential_count; i++) {
        struct credential_variable own[CREDENTIAL_MAX_VARIABLES];
        for (size_t j = 0, count = credential_variables(&compiled->credentials[i], own); j < count; j++)
            TRY(put(placeholders, own[j].name, json_string((const char *)own[j].text.ptr)));
    }
    CLEANUP(buf_free) struct buf described = { 0 };
    if (google_credential(compiled)) {
        TRY(google_describe_key_file(google_credential(compiled), &described));
        TRY(put(answer, "google", json_stringn((const char *)described.ptr, described.len)));
    }
    TRY(put(answer, "task_id", json_string(compiled->policy->task_id)));
    TRY(put(answer, "uses_token", json_boolean(compiled->policy->identity.service_account)));
    return put(answer, "uses_password", json_boolean(compiled->has_password));
}

/* The settings that a client of `source`'s task needs; if `source` is NULL, those that any client needs. */
static result put_client_settings(const struct task_manager *manager, const struct source *source,
                                  json_t *answer)
{
    char listener[ADDRESS_TEXT_SIZE];
    if (manager->listener.port)
        TRY(put(answer, "listener", json_string(endpoint_format(&manager->listener, listener))));
    if (!source)
        return OK;
    const struct compiled_policy *compiled = task_pin(source->task);
    result outcome = put_placeholders(compiled, answer);
    compiled_policy_release(compiled);
    return outcome;
}

static result run_env(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    const struct task_manager *manager = context;
    struct source *source = task_manager_source_of(manager, S("default"));
    for (size_t i = 0; manager->task_count == 1 && i < manager->source_count; i++)
        if (manager->sources[i]->task)
            source = manager->sources[i];
    if (json_object_get(request, "task"))
        TRY(named_source(manager, request, &source, problem));
    TRY(put(answer, "task_count", json_integer((json_int_t)manager->task_count)));
    return put_client_settings(manager, source, answer);
}

result task_manager_revoke(struct task_manager *manager, struct source *source, const char *why,
                           struct problem *problem)
{
    result recorded = task_revoke(source->task);
    manager->has_changed = true;
    task_manager_log(manager, EVENT_TASK_ENDED, source, "the task has ended: %s", why);
    if (failed(task_manager_commit(manager, NULL)) || failed(recorded))
        return problem_set(
            problem, ERR_SYSTEM,
            "the task is revoked, but the state folder cannot be written, so a restart before it "
            "can be would bring the task back");
    return OK;
}

static result run_revoke(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)answer;
    struct source *source;
    TRY(named_source(context, request, &source, problem));
    return task_manager_revoke(context, source, "it was revoked", problem);
}

static result reset(struct task_manager *manager, struct task *task, struct problem *problem)
{
    if (failed(task_reset(task)))
        return problem_set(problem, ERR_SYSTEM, "%s: cannot write the tasks' ledger", manager->options.state);
    manager->has_changed = true;
    return OK;
}

static result run_reset(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)answer;
    struct task_manager *manager = context;
    struct source *source;
    TRY(named_source(manager, request, &source, problem));
    TRY(reset(manager, source->task, problem));
    if (source->granted.len > 0) {
        buf_free(&source->granted);
        source->has_new_grants = true;
        (void)failed(task_manager_load(manager, source, NULL)); /* which falls back on the last good text */
    }
    task_manager_log(manager, EVENT_TASK_RESET, source, "the task's lifetime, budgets and taint start anew");
    return task_manager_commit(manager, problem);
}

static result run_remove(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    (void)answer;
    struct task_manager *manager = context;
    const char *id = control_text(request, "task");
    struct source *source = added_source(manager, id);
    if (!source)
        TRY(named_source(manager, request, &source, problem));
    char path[PATH_MAX];
    if (source->kind != SOURCE_ADDED)
        return problem_set(
            problem, ERR_INVALID,
            "task '%s' comes from %s, and would be loaded from there again; take it out there, or "
            "run: bailiff task revoke %s",
            id, source->path, id);
    TRY(added_path(manager, slice_of(id), path, problem));
    if (monitor_unlink(path) != 0 && errno != ENOENT)
        return system_failed(path, problem);
    monitor_revoke_grants(manager->options.state, id);
    task_manager_drop_task(manager, source, "it was removed");
    task_manager_remove_source(manager, source);
    /* Sync the file's removal before dropping the ledger's record. Otherwise a crash could bring the task
     * back with fresh budgets. */
    *strrchr(path, '/') = '\0';
    CLEANUP(descriptor_close) int folder = monitor_open(path, O_RDONLY | O_DIRECTORY, 0);
    result outcome = OK;
    if (folder < 0 || fsync(folder) != 0)
        outcome = system_failed(path, problem);
    struct recorder *recorder = manager->shared_limits.recorder;
    if (!failed(outcome) && !task_manager_source_of(manager, slice_of(id)) &&
        failed(recorder->forget(recorder, slice_of(id))))
        outcome =
            problem_set(problem, ERR_SYSTEM, "%s: cannot write the tasks' ledger", manager->options.state);
    task_manager_retry_blocked(manager);
    TRY(task_manager_commit(manager, problem));
    return outcome;
}

/* Makes a source from {"path", "text"}, the form in which it is both sent and stored. */
static result add_source(struct task_manager *manager, const json_t *added, const struct digest *password,
                         struct source **out, struct problem *problem)
{
    TRY(task_manager_add_source(manager, SOURCE_ADDED, control_text(added, "path"), out, problem));
    (*out)->password = *password;
    if (!failed(base64_decode(slice_of(control_text(added, "text")), &(*out)->text)))
        return OK;
    task_manager_remove_source(manager, *out);
    return problem_set(problem, ERR_INVALID, "the policy's text is damaged");
}

static result keep_added(const struct task_manager *manager, const struct source *source,
                         const json_t *request, struct problem *problem)
{
    char path[PATH_MAX], password[2 * sizeof source->password + 1];
    TRY(state_file(manager->options.state, ADDED_FOLDER, path, problem));
    if (monitor_mkdir(path, 0700) != 0 && errno != EEXIST)
        return system_failed(path, problem);
    TRY(added_path(manager, task_id(source->task), path, problem));
    hex_write(digest_slice(&source->password), password);
    json_t *kept = json_pack("{sissssss}", "format", 1, "path", source->path, "text",
                             control_text(request, "text"), "password_sha256", password);
    char *text = kept ? json_dumps(kept, 0) : NULL;
    result outcome = text ? file_replace(path, slice_of(text), 0600, problem) : FAIL(ERR_MEMORY);
    json_decref(kept);
    free(text);
    return outcome;
}

static result begin_added(struct task_manager *manager, struct source *source, const json_t *request,
                          struct problem *problem)
{
    TRY(task_manager_load(manager, source, problem));
    const char *id = (const char *)task_id(source->task).ptr;
    struct source *held_back = added_source(manager, id);
    snprintf(source->added_id, sizeof source->added_id, "%s", id);
    TRY(reset(manager, source->task, problem));
    TRY(keep_added(manager, source, request, problem));
    if (held_back)
        task_manager_remove_source(manager, held_back);
    return OK;
}

static result run_add(void *context, const json_t *request, json_t *answer, struct problem *problem)
{
    struct task_manager *manager = context;
    uint8_t secret[PASSWORD_BYTES];
    char password[2 * sizeof secret + 1];
    random_fill(secret, sizeof secret);
    hex_write(slice_at(secret, sizeof secret), password);
    struct digest digest = hash_sha256(slice_of(password));

    struct source *source;
    TRY(add_source(manager, request, &digest, &source, problem));
    result outcome = begin_added(manager, source, request, problem);
    if (failed(outcome)) {
        bool is_fetching = source->is_fetching; /* from Vault, for which the main loop does not wait */
        task_manager_drop_task(manager, source, "it could not be kept in the state folder");
        task_manager_remove_source(manager, source);
        return is_fetching ? put(answer, "ask_again", json_true()) : outcome;
    }
    TRY(task_manager_commit(manager, problem));
    if (source->has_password)
        TRY(put(answer, "password", json_string(password)));
    json_t *warnings = json_array();
    TRY(put(answer, "warnings", warnings));
    task_manager_warn(source->task, warnings);
    return put_client_settings(manager, source, answer);
}

const struct control_command run_commands[] = {
    { "list", run_list },
    { "revoke", run_revoke },
    { "reset", run_reset },
    { 0 },
};

const struct control_command task_manager_commands[] = {
    { "list", run_list },
    { "env", run_env },
    { "add", run_add },
    { "remove", run_remove },
    { "revoke", run_revoke },
    { "reset", run_reset },
    { 0 },
};

struct restore_context {
    struct task_manager *manager;
    struct problem *problem;
};

/* A policy that does not load here must not keep the proxy from starting. The first check of the files logs
 * why. */
static void load_or_defer(struct task_manager *manager, struct source *source)
{
    if (failed(task_manager_load(manager, source, NULL))) {
        source->taken = ~source->seen;
        manager->has_pending = true;
    }
}

/* An added task keeps its id against a policy file, as it does while the proxy runs. */
static void restore_source(struct task_manager *manager, struct source *source)
{
    struct source *rival = task_manager_source_of(manager, slice_of(source->added_id));
    bool is_file = rival && rival->kind == SOURCE_FILE;
    if (is_file)
        task_manager_drop_task(manager, rival, "an added task has its id");
    load_or_defer(manager, source);
    if (is_file)
        load_or_defer(manager, rival);
}

static result restore_file(void *context, const char *path)
{
    const struct restore_context *restore = context;
    char id[TASK_ID_MAX_LEN + 1];
    snprintf(id, sizeof id, "%.*s", (int)(strlen(basename(path)) - strlen(".json")), basename(path));
    if (restore->manager->loop && added_source(restore->manager, id))
        return OK;
    uint64_t stamp = file_stamp(path);
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(file_read(path, 2 * POLICY_MAX_BYTES, &text, restore->problem));
    json_t *added = json_loadb((const char *)text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    struct digest password;
    struct source *source = NULL;
    bool is_read = json_integer_value(json_object_get(added, "format")) == 1 &&
                   !failed(hex_read(slice_of(control_text(added, "password_sha256")), password.bytes,
                                    sizeof password)) &&
                   !failed(add_source(restore->manager, added, &password, &source, NULL));
    json_decref(added);
    if (!is_read)
        return problem_set(restore->problem, ERR_INVALID,
                           "%s: not a task of format 1; a later Bailiff may have made it", path);
    memcpy(source->added_id, id, sizeof id);
    source->added_stamp = stamp;
    restore_source(restore->manager, source);
    return OK;
}

/* For a take-over, during which the old process may have removed or replaced a task. */
static result drop_outdated(struct task_manager *manager, struct problem *problem)
{
    char path[PATH_MAX];
    for (size_t i = manager->source_count; i-- > 0;) {
        struct source *source = manager->sources[i];
        if (source->kind != SOURCE_ADDED)
            continue;
        TRY(added_path(manager, slice_of(source->added_id), path, problem));
        if (file_stamp(path) == source->added_stamp)
            continue;
        task_manager_drop_task(manager, source, "it was removed");
        task_manager_remove_source(manager, source);
    }
    return OK;
}

result task_manager_restore_added(struct task_manager *manager, struct problem *problem)
{
    char folder[PATH_MAX];
    TRY(drop_outdated(manager, problem));
    TRY(state_file(manager->options.state, ADDED_FOLDER, folder, problem));
    struct restore_context restore = { manager, problem };
    return file_stamp(folder) == STAMP_MISSING
               ? OK
               : compiled_policy_each_file(folder, restore_file, &restore, problem);
}

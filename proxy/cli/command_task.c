#include "base/encoding.h"
#include "proxy/cli/flags/client_flags.h"
#include "proxy/cli/flags/config.h"
#include "proxy/server/control.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/state.h"
#include "rules/policy.h"

#include <time.h>

#define ASK_AGAIN_MS 100

static result print_json(const json_t *value)
{
    return json_dumpf(value, stdout, JSON_INDENT(2)) == 0 && putchar('\n') != EOF ? OK : FAIL(ERR_SYSTEM);
}

static void format_amount(json_int_t amount, bool is_bytes, char out[24])
{
    static const char *const units[] = { "KiB", "MiB", "GiB", "TiB" };
    snprintf(out, 24, "%lld%s", amount, is_bytes ? "B" : "");
    double scaled = (double)amount / 1024;
    for (size_t i = 0; is_bytes && i < COUNT_OF(units) && scaled >= 1; i++) {
        snprintf(out, 24, "%.4g%s", scaled, units[i]);
        scaled /= 1024;
    }
}

static void print_budget(const json_t *task, const char *name)
{
    const json_t *budget = json_object_get(json_object_get(task, "budgets"), name);
    const json_t *limit = json_object_get(budget, "limit");
    bool is_bytes = slice_ends(slice_of(name), S("_bytes"));
    char used[24], most[24] = "", both[50];
    format_amount(json_integer_value(json_object_get(budget, "used")), is_bytes, used);
    if (json_is_integer(limit))
        format_amount(json_integer_value(limit), is_bytes, most);
    snprintf(both, sizeof both, "%s%s%s", used, most[0] ? "/" : "", most);
    printf("  %-*s", is_bytes ? 17 : 15, both);
}

static void print_run(const json_t *task)
{
    printf("  %s  ", control_text(task, "run_id"));
    const char *parts[] = { control_text(task, "program"), " in ", control_text(task, "folder") };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        for (const char *at = parts[i]; *at; at++)
            putchar((uint8_t)*at < ' ' ? '?' : *at);
}

static void print_table(const json_t *tasks)
{
    static const char *const budgets[] = { "requests", "upload_bytes", "response_bytes", "tool_calls",
                                           "llm_tokens" };
    size_t width = strlen("TASK");
    bool has_runs = false;
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        width = size_max(width, strlen(control_text(json_array_get(tasks, i), "task_id")));
        has_runs |= json_object_get(json_array_get(tasks, i), "run_id") != NULL;
    }
    printf("%-*s  %-7s  %-7s  %-15s  %-17s  %-17s  %-15s  %-15s  ENDS IN%s\n", (int)width, "TASK", "STATUS",
           "TAINTED", "REQUESTS", "UPLOAD", "RESPONSE", "TOOL CALLS", "LLM TOKENS", has_runs ? "  RUN" : "");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        printf("%-*s  %-7s  %-7s", (int)width, control_text(task, "task_id"), control_text(task, "status"),
               json_is_true(json_object_get(task, "tainted")) ? "yes" : "no");
        for (size_t j = 0; j < COUNT_OF(budgets); j++)
            print_budget(task, budgets[j]);
        json_int_t left = json_integer_value(json_object_get(task, "expires_at")) - time(NULL);
        char ends[24] = "-";
        if (left > 0 && strcmp(control_text(task, "status"), "live") == 0)
            snprintf(ends, sizeof ends, "%llds", left);
        bool is_run = json_object_get(task, "run_id");
        printf("  %-*s", is_run ? (int)strlen("ENDS IN") : 0, ends);
        if (is_run)
            print_run(task);
        putchar('\n');
    }
}

static void print_warnings(const json_t *answer)
{
    const json_t *warnings = json_object_get(answer, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        complain("%s", json_string_value(json_array_get(warnings, i)));
}

/* The server's tasks, and then each run's. Unless `only` is NULL, the server gives just its keys' tasks. */
static result find_tasks(const char *state, json_t *only, json_t **tasks, struct problem *problem)
{
    json_auto_t *answers = NULL;
    TRY(control_call_each(state, json_pack("{ss sO*}", "command", "list", "only", only), &answers, problem));
    *tasks = json_array();
    for (size_t i = 0; i < json_array_size(answers); i++) {
        print_warnings(json_array_get(answers, i));
        json_t *more = json_object_get(json_array_get(answers, i), "tasks");
        if (more && json_array_extend(*tasks, more) != 0)
            return FAIL(ERR_MEMORY);
    }
    return OK;
}

static result list(struct args *args, const char *state, struct problem *problem)
{
    json_auto_t *tasks = NULL;
    TRY(find_tasks(state, NULL, &tasks, problem));
    if (args_has(args, "json"))
        return print_json(tasks);
    print_table(tasks);
    return OK;
}

/* The proxy says to ask again while it fetches the policy's secrets, each of which has a time-out. */
static result ask_to_add(const char *state, const char *path, const char *text, json_t **answer,
                         struct problem *problem)
{
    for (;; uv_sleep(ASK_AGAIN_MS)) {
        TRY(control_call(state, json_pack("{ssssss}", "command", "add", "path", path, "text", text), answer,
                         problem));
        if (!json_object_get(*answer, "ask_again"))
            return OK;
        json_decref(*answer);
    }
}

/* The text is sent, and not only the path: the proxy may be unable to read it, and the file may not last. */
static result send_policy(const char *state, const struct policy *policy, const char *path, slice text,
                          json_t **answer, struct problem *problem)
{
    CLEANUP(buf_free) struct buf encoded = { 0 };
    TRY(base64_encode(text, &encoded));
    TRY(buf_terminate(&encoded));
    /* If the task exists, this attempt is refused and must leave its grant file alone. */
    json_auto_t *existing = NULL;
    result asked = control_call(state, json_pack("{ssss}", "command", "env", "task", policy->task_id),
                                &existing, problem);
    if (asked.code != ERR_DENIED)
        TRY(asked);
    if (!existing)
        TRY(monitor_grant_files(state, policy, problem));
    result outcome = ask_to_add(state, path, (const char *)encoded.ptr, answer, problem);
    if (outcome.code == ERR_DENIED && !existing)
        monitor_revoke_grants(state, policy->task_id);
    return outcome;
}

static result add(struct args *args, const char *state, struct problem *problem)
{
    bool is_stdin = strcmp(args->operands[1], "-") == 0;
    char path[PATH_MAX];
    CLEANUP(buf_free) struct buf text = { 0 };
    TRY(path_make_absolute(is_stdin ? "(stdin)" : args->operands[1], path, problem));
    TRY(file_read(is_stdin ? "/dev/stdin" : args->operands[1], POLICY_MAX_BYTES, &text, problem));
    const struct policy *policy;
    TRY(policy_from_text(path, buf_slice(&text), NULL, &policy, problem));
    json_auto_t *answer = NULL;
    result outcome = send_policy(state, policy, path, buf_slice(&text), &answer, problem);
    policy_release(policy);
    TRY(outcome);
    print_warnings(answer);

    struct client_setup setup = { 0 };
    TRY(client_flags_read(args, answer, &setup, problem));
    const char *url = client_proxy_url(&setup, &args->arena);
    if (!url)
        return FAIL(ERR_MEMORY);
    if (!args_has(args, "json"))
        return puts(url) == EOF ? FAIL(ERR_SYSTEM) : OK;
    json_auto_t *shown = json_pack("{sssssO}", "task_id", control_text(answer, "task_id"), "proxy_url", url,
                                   "placeholders", json_object_get(answer, "placeholders"));
    return print_json(shown);
}

static result send_command(const char *state, const char *verb, const char *id, const json_t *task,
                           struct problem *problem)
{
    json_auto_t *answer = NULL;
    return control_call_run(state, json_string_value(json_object_get(task, "run_id")),
                            json_pack("{ssss}", "command", verb, "task", id), &answer, problem);
}

/* `name` is a task's id or a run's. Runs may share a task's id: revoking it ends them all, but another
 * command goes to one only, which is the server's task if it has that id. */
static result act_on(const char *state, const json_t *tasks, const char *verb, const char *name,
                     struct problem *problem)
{
    bool takes_all = strcmp(verb, "revoke") == 0;
    const json_t *first = NULL;
    size_t count = 0;
    result outcome = OK;
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *task = json_array_get(tasks, i);
        const char *id = control_text(task, "task_id");
        if (!*name || (strcmp(id, name) != 0 && strcmp(control_text(task, "run_id"), name) != 0))
            continue;
        first = count++ ? first : task;
        result done = takes_all ? send_command(state, verb, id, task, problem) : OK;
        if (failed(done) && done.code != ERR_MISSING) /* a run may just have ended by itself */
            outcome = done;
    }
    if (first && takes_all)
        return outcome;
    if (json_object_get(first, "run_id") && strcmp(verb, "remove") == 0)
        return problem_set(problem, ERR_DENIED, "'%s' is a run; end it with: bailiff task revoke %s", name,
                           name);
    if (json_object_get(first, "run_id") && count > 1)
        return problem_set(problem, ERR_DENIED,
                           "%zu runs have the task '%s'; give one's id, from 'bailiff task list'", count,
                           name);
    /* The server may know a task that it does not list, since its policy no longer loads. */
    outcome = send_command(state, verb, first ? control_text(first, "task_id") : name, first, problem);
    if (outcome.code == ERR_MISSING)
        return problem_set(problem, ERR_MISSING, "there is no task '%s'; see 'bailiff task list'", name);
    return outcome;
}

static result act_on_each(struct args *args, const char *state, struct problem *problem)
{
    json_auto_t *tasks = NULL, *names = json_object();
    for (size_t i = 1; i < args->operand_count; i++)
        if (task_id_is_valid(slice_of(args->operands[i])) &&
            json_object_set_new(names, args->operands[i], json_true()) != 0)
            return FAIL(ERR_MEMORY);
    TRY(find_tasks(state, names, &tasks, problem));
    /* One misspelt name must not leave the tasks after it running. */
    result outcome = OK;
    for (size_t i = 1; i < args->operand_count; i++) {
        struct problem cause;
        result done = act_on(state, tasks, args->operands[0], args->operands[i], &cause);
        if (failed(done) && failed(outcome))
            complain("%s", problem->text);
        if (failed(done))
            outcome = problem_set(problem, done.code, "%s", cause.text);
    }
    return outcome;
}

static const struct {
    const char *name, *operands;
    size_t least, most;
    result (*run)(struct args *args, const char *state, struct problem *problem);
} verbs[] = {
    { "list", "", 0, 0, list },
    { "add", " FILE", 1, 1, add },
    { "remove", " TASK...", 1, SIZE_MAX, act_on_each },
    { "revoke", " TASK...", 1, SIZE_MAX, act_on_each },
    { "reset", " TASK...", 1, SIZE_MAX, act_on_each },
};

static int run(struct args *args)
{
    for (size_t i = 0; args->operand_count > 0 && i < COUNT_OF(verbs); i++) {
        if (strcmp(verbs[i].name, args->operands[0]) != 0)
            continue;
        if (args->operand_count - 1 < verbs[i].least || args->operand_count - 1 > verbs[i].most)
            return complain("usage: bailiff task %s%s", verbs[i].name, verbs[i].operands);
        const char *state;
        struct problem problem = { "out of memory, or cannot write to standard output" };
        if (failed(state_locate(args_value(args, "state"), &args->arena, &state, &problem)) ||
            failed(verbs[i].run(args, state, &problem)))
            return complain("%s", problem.text);
        return EXIT_DONE;
    }
    return complain("say list, add, remove, revoke or reset; see 'bailiff task --help'");
}

static const struct flag flags[] = {
    CLIENT_FLAGS,
    { "json", NULL, "Print JSON" },
    CONFIG_FLAG,
    { 0 },
};

const struct command command_task = {
    .name = "task",
    .summary = "Manage a running proxy's tasks, and live runs",
    .usage = "list | add FILE | remove TASK... | revoke TASK... | reset TASK... [flags]",
    .details =
        "  list     Each task's status, and its use of its budgets.\n"
        "  add      Start a task from a policy (- is stdin), and print its proxy URL once it is live.\n"
        "           A policy that names no identity is given a password, which is in the URL.\n"
        "  remove   End a task that was added, and forget it.\n"
        "  revoke   End a task and cut its open streams. It stays ended, across restarts too.\n"
        "  reset    Clear a task's spent budgets, lifetime, taint and revocation.\n"
        "TASK may be the id of a live 'bailiff run'. Revoking a run stops its command.",
    .example = "HTTPS_PROXY=$(bailiff task add review.yaml) ./agent",
    .flags = flags,
    .run = run,
};

#include "proxy/cli/flags/run_flags.h"
#include "proxy/cli/sandbox/sandbox_command.h"
#include "proxy/cli/support/run_result.h"
#include "proxy/sandbox/common/file_copy.h"
#include "proxy/sandbox/live_masks.h"
#include "proxy/sandbox/secrets/secrets.h"
#include "proxy/sandbox/stdio_relay.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/state.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct flag flags[] = {
    RUN_FLAGS,
    { "idle", "SECONDS", "End a sandbox that has been unused for this long (default: 3600)" },
    { "owner", "PID", "create: end the sandbox when this process does" },
    { "socket", "FILE", "serve: the Unix socket to listen on" },
    { "socket-group", "GROUP", "serve: let this group connect too" },
    { "folder", "DIR", "serve: a work folder that callers may pick, by its name", true },
    { "max-sandboxes", "N", "serve: how many may run at once (default: 64)" },
    { 0 },
};

static int fail(int status, const struct problem *problem)
{
    print_notice("%s", problem->text);
    return status;
}

static int create(struct args *args, int folder)
{
    uint64_t owner = 0;
    struct problem problem;
    if (failed(flag_number(args, "owner", INT_MAX, &owner, &problem)))
        return fail(EXIT_USAGE, &problem);
    json_decref(live_list(folder)); /* which clears away what has expired */
    json_auto_t *details = json_object(), *description = NULL;
    struct creation creation = { args_has(args, "workdir") ? args_value(args, "workdir") : ".", (pid_t)owner,
                                 details, -1, STDERR_FILENO };
    int status = sandbox_create(args, &creation, &description);
    if (description && args_has(args, "json"))
        result_print(description);
    else if (description)
        puts(json_string_value(json_object_get(description, "id")));
    return status;
}

static int judge(int folder, const char *id, const struct ending *ending, uint64_t seconds)
{
    struct problem problem;
    if (ending->timed_out) {
        print_notice("the command was stopped at its time limit of %" PRIu64 " s", seconds);
        return EXIT_TIMED_OUT;
    }
    if (ending->is_complete || !failed(live_explain_end(folder, id, &problem)))
        return ending->status;
    return fail(EXIT_SANDBOX_FAILED, &problem);
}

static int exec(struct args *args, int folder)
{
    const char *id = args->operands[1];
    int64_t began_ms = clock_ms();
    struct capture capture = { 0 };
    struct relay_options options = { (const char *const *)args->operands + 2,
                                     .folder = args_value(args, "workdir"), .alarm.fd = -1,
                                     .encode = args_has(args, "json") ? capture_keep : NULL,
                                     .context = &capture };
    struct strings settings = flag_values(args, "env");
    struct problem problem;
    struct channel session;
    result outcome = flag_number(args, "timeout", YEAR_SECONDS, &options.timeout_seconds, &problem);
    if (!failed(outcome))
        outcome = live_check_variables(folder, id, &settings, &options.variables, &problem);
    if (!failed(outcome))
        outcome = live_connect(folder, id, LIVE_SESSION, &session, &problem);
    if (failed(outcome))
        return fail(outcome.code == ERR_INVALID ? EXIT_USAGE : EXIT_SANDBOX_FAILED, &problem);
    struct ending ending = session_run_command(&session, &options);
    channel_close(&session);
    int status = judge(folder, id, &ending, options.timeout_seconds);
    if (options.encode) {
        json_auto_t *ended = json_pack("{ss si sb sI}", "id", id, "exit_code", status, "timed_out",
                                       ending.timed_out, "duration_ms", (json_int_t)(clock_ms() - began_ms));
        capture_finish(&capture, ended);
        result_print(ended);
    }
    return status;
}

/* The path after "ID:", or NULL for a path of the host's. */
static const char *path_inside(const char *operand)
{
    const char *colon = strchr(operand, ':');
    if (!colon || !live_is_id(slice_at(operand, (size_t)(colon - operand))))
        return NULL;
    return colon[1] ? colon + 1 : ".";
}

static volatile sig_atomic_t copy_socket = -1;

/* The copy then fails as any other that is cut short, and leaves no draft behind. */
static void cut_copy(int number)
{
    (void)number;
    shutdown(copy_socket, SHUT_RDWR);
}

/* The sandbox's version of such a file has placeholders, which must not replace the real values. */
static bool holds_secrets(const char *path)
{
    static struct compiled_policy *built_in;
    struct problem problem = { "out of memory" };
    if (!built_in && failed(compiled_policy_from_rules(NULL, 0, &(struct compiled_policy_options){ 0 },
                                                       &built_in, &problem)))
        die("%s", problem.text);
    return key_file_is_masked(built_in, path);
}

static result copy_out(struct channel *session, const char *path, const char *target, uint64_t bytes_max,
                       struct problem *problem)
{
    copy_socket = session->descriptor;
    signal(SIGINT, cut_copy);
    signal(SIGTERM, cut_copy);
    signal(SIGHUP, cut_copy);
    channel_put(session, FRAME_GET, slice_of(path), S(""));
    channel_flush(session);
    return file_copy_receive(
        session, &(struct copy_destination){ target, file_copy_name(path), bytes_max, true, holds_secrets },
        problem);
}

static result find_masks(const struct args *args, int folder, const char *id, struct copy_mask **out,
                         struct problem *problem)
{
    struct strings given = flag_values(args, "expose"), exposed = { 0 };
    char top[PATH_MAX], real[PATH_MAX];
    const char *source = args->operands[1], *name = file_copy_name(source);
    if (!realpath(source, top))
        return system_failed(source, problem);
    const char *parent = process_format("%.*s.", (int)(strlen(source) - strlen(name)), source);
    const char *named = realpath(parent, real) ? path_absolute(name, real) : top;
    for (size_t i = 0; i < given.count; i++) {
        const char *path = given.items[i];
        if (!(realpath(path, real) && path_within(real, top)) && !realpath(path_absolute(path, top), real))
            return system_failed(process_format("--expose %s", path), problem);
        strings_push(&exposed, process_format("%s", real));
    }
    return live_masks_ask(folder, id, top, named, &exposed, out, problem);
}

static result copy_in(const struct args *args, int folder, const char *id, struct channel *session,
                      struct problem *problem)
{
    const char *source = args->operands[1], *path = path_inside(args->operands[2]);
    struct copy_mask *masks = NULL;
    TRY(find_masks(args, folder, id, &masks, problem));
    channel_put(session, FRAME_PUT, slice_at(path, strlen(path) + 1), slice_of(file_copy_name(source)));
    TRY(file_copy_send(session, source, masks, problem));
    return copy_await_result(session, problem);
}

static int copy(struct args *args, int folder)
{
    const char *source = args->operands[1], *target = args->operands[2];
    const char *from = path_inside(source), *to = path_inside(target);
    struct changes_options limits;
    struct problem problem;
    struct channel session;
    if (!from == !to)
        return complain("one of the two paths is in a sandbox, as ID:PATH, and the other on the host");
    if (failed(writeback_flags_read(args, "", &limits, &problem)))
        return fail(EXIT_USAGE, &problem);
    const char *id = process_format("%.*s", LIVE_ID_SIZE - 1, from ? source : target);
    if (failed(live_connect(folder, id, LIVE_SESSION, &session, &problem)))
        return fail(EXIT_SANDBOX_FAILED, &problem);
    result outcome = from ? copy_out(&session, from, target, limits.return_bytes, &problem)
                          : copy_in(args, folder, id, &session, &problem);
    channel_close(&session);
    return failed(outcome) ? fail(EXIT_DENIED, &problem) : EXIT_DONE;
}

static const char *cell(const json_t *object, const char *key)
{
    return text_make_printable(process_copy(slice_of(json_string_value(json_object_get(object, key)))));
}

static int list(struct args *args, int folder)
{
    json_auto_t *all = json_pack("{so}", "sandboxes", live_list(folder));
    const json_t *rows = json_object_get(all, "sandboxes");
    if (args_has(args, "json")) {
        result_print(all);
        return EXIT_DONE;
    }
    printf("%-18s%-13s%-22s%s\n", "ID", "ISOLATION", "CREATED", "FOLDER");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *ports = json_object_get(row, "published");
        printf("%-18s%-13s%-22s%s", cell(row, "id"), cell(row, "isolation"), cell(row, "created"),
               cell(row, "workdir"));
        for (size_t j = 0; j < json_array_size(ports); j++)
            printf("  %s->%" JSON_INTEGER_FORMAT, cell(json_array_get(ports, j), "address"),
                   json_integer_value(json_object_get(json_array_get(ports, j), "port")));
        putchar('\n');
    }
    return EXIT_DONE;
}

static int stop(struct args *args, int folder)
{
    json_auto_t *ended = NULL;
    slice notices;
    struct problem problem;
    if (failed(live_stop(folder, args->operands[1], &ended, &notices, &problem)))
        return fail(EXIT_SANDBOX_FAILED, &problem);
    if (strcmp(cell(ended, "ended"), "stopped") != 0)
        print_notice("the sandbox had already ended (%s)", cell(ended, "ended"));
    while (notices.len > 0)
        fprintf(stderr, "%s\n", text_make_printable(process_copy(slice_split(&notices, '\n'))));
    if (args_has(args, "json"))
        result_print(ended);
    return (int)json_integer_value(json_object_get(ended, "exit_code"));
}

static int serve(struct args *args, int folder)
{
    (void)folder;
    return sandbox_serve(args);
}

static const struct verb {
    const char *name, *usage;
    size_t fewest, most; /* operands after the name */
    int (*run)(struct args *args, int folder);
    const char *flags; /* those that it takes; or, after "!", those that it does not */
} verbs[] = {
    { "create", "[flags]", 0, 0, create, "! socket socket-group folder max-sandboxes " },
    { "exec", "ID [flags] -- COMMAND...", 2, SIZE_MAX, exec, " state env workdir timeout json " },
    { "cp", "SOURCE TARGET", 2, 2, copy, " state return-limit expose " },
    { "list", "[--json]", 0, 0, list, " state json " },
    { "stop", "ID [--json]", 1, 1, stop, " state json " },
    { "serve", "--socket FILE [flags]", 0, 0, serve, "! owner workdir json " },
};

static int run_verb(const struct verb *verb, struct args *args)
{
    if (args->operand_count - 1 < verb->fewest || args->operand_count - 1 > verb->most)
        return complain("usage: bailiff sandbox %s %s", verb->name, verb->usage);
    /* A --config file serves every verb, so it may hold others' flags. */
    for (const struct setting *flag = args->settings; flag && !args_has(args, "config"); flag = flag->next)
        if ((strstr(verb->flags, process_format(" %s ", flag->name)) != NULL) == (*verb->flags == '!'))
            return complain("'sandbox %s' does not take --%s", verb->name, flag->name);
    const char *state;
    struct problem problem;
    if (failed(state_locate(args_value(args, "state"), &args->arena, &state, &problem)))
        return fail(EXIT_USAGE, &problem);
    return verb->run(args, live_folder_open(state, false));
}

static int run_sandbox(struct args *args)
{
    for (size_t i = 0; args->operand_count > 0 && i < COUNT_OF(verbs); i++)
        if (strcmp(args->operands[0], verbs[i].name) == 0)
            return run_verb(&verbs[i], args);
    return complain("say create, exec, cp, list, stop or serve; see 'bailiff sandbox --help'");
}

const struct command command_sandbox = {
    .name = "sandbox",
    .summary = "Keep a sandbox, and run many commands in it",
    .usage = "create | exec ID -- COMMAND... | cp SOURCE TARGET | list | stop ID | serve [flags]",
    .details =
        "  create  Start a sandbox with run's flags, and print its id. --timeout limits its whole life.\n"
        "  exec    Run a command in it, and exit as that does. Takes --env, --workdir and --timeout.\n"
        "  cp      Copy a file or folder in or out. A path inside is ID:PATH. Takes --expose.\n"
        "  list    The sandboxes that are running.\n"
        "  stop    End it, and bring its changes back as 'bailiff run' does.\n"
        "  serve   Offer the same over HTTP on a Unix socket. Callers pick among each --policy and --folder.",
    .example =
        "id=$(bailiff sandbox create --allow preset:pypi); bailiff sandbox exec $id -- pip install requests",
    .flags = flags,
    .run = run_sandbox,
};

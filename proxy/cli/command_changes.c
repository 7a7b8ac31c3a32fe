#include "proxy/cli/flags/writeback_flags.h"
#include "proxy/cli/output/change_list.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/writeback/changes.h"
#include "proxy/store/state.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
    struct changes_options changes;
    struct change_list_options list;
    const char *name; /* of the record, for messages */
};

static bool list(struct record *record, struct request *request)
{
    change_list_print(record, &request->list);
    return true;
}

static bool show(struct record *record, struct request *request)
{
    request->list.with_diffs = true;
    return list(record, request);
}

static bool apply(struct record *record, struct request *request)
{
    if (record->state == RECORD_APPLIED && record->held_count == 0) {
        print_notice("run %s is already applied", request->name);
        return true;
    }
    bool is_whole = changes_apply(record, &request->changes) && record->held_count == 0;
    print_notice("run %s is %sapplied", request->name, is_whole ? "" : "partly ");
    return is_whole;
}

static bool undo(struct record *record, struct request *request)
{
    if (record->state == RECORD_STAGED) {
        print_notice("run %s is only staged, so there is nothing to undo", request->name);
        return true;
    }
    bool was_undone = record->state == RECORD_UNDONE, is_whole = changes_undo(record);
    if (was_undone && is_whole) { /* the repeat may still have put back what the first had to leave */
        print_notice("run %s is already undone. To undo an earlier run, name it; see 'bailiff changes list'",
                     request->name);
        return true;
    }
    print_notice("run %s is %sundone. To make its changes again: bailiff changes apply %s%s", request->name,
                 is_whole ? "" : "partly ", record->id, request->changes.state_flag);
    return is_whole;
}

static bool discard(struct record *record, struct request *request)
{
    if (record->state == RECORD_APPLYING) {
        print_notice("run %s was interrupted; apply or undo it first", request->name);
        return false;
    }
    if (!record_has_staged(record) && record->state == RECORD_APPLIED && record->change_count > 0) {
        print_notice(
            "run %s is applied, so there is nothing to discard. To take it back: bailiff changes undo %s%s",
            request->name, record->id, request->changes.state_flag);
        return true;
    }
    if (record_has_staged(record))
        changes_discard(record);
    print_notice("run %s has no staged changes now", request->name);
    return true;
}

static const struct verb {
    const char *name;
    bool (*run)(struct record *record, struct request *request);
    bool writes;
} verbs[] = { { "list", list },
              { "show", show },
              { "apply", apply, true },
              { "undo", undo, true },
              { "discard", discard, true } };

/* Runs in a child process, which switches to the record's owner. */
static int run_verb(const struct verb *verb, struct record *record, struct request *request)
{
    pid_t child = process_fork();
    if (child > 0) {
        int status = process_wait(child);
        return status > EXIT_DENIED ? EXIT_USAGE : status;
    }
    record_open(record, verb->writes);
    if (verb->writes)
        setsid(); /* so that Ctrl-C cannot leave it half done */
    bool is_whole = verb->run(record, request);
    _exit(fflush(stdout) != 0 ? EXIT_USAGE : is_whole ? EXIT_DONE : EXIT_DENIED);
}

static bool has_run(const struct record *first, const struct record *end, const char *id)
{
    while (first < end && strcmp(first->id, id) != 0)
        first++;
    return first < end;
}

/* The runs that worked in this folder or above it, each by its oldest record. */
static struct records runs_here(const struct records *all)
{
    char here[PATH_MAX];
    struct records found = { process_alloc(all->count, sizeof *all->items) };
    need(getcwd(here, sizeof here), "cannot find the current folder");
    for (size_t i = 0; i < all->count; i++)
        if (path_within(here, all->items[i].work_folder) &&
            !has_run(all->items + i + 1, all->items + all->count, all->items[i].id))
            found.items[found.count++] = all->items[i];
    return found;
}

/* A run may be named by the start of its id. */
static const char *find_run(const struct records *all, const char *name)
{
    const char *id = NULL;
    for (size_t i = 0; *name && i < all->count; i++) {
        if (!slice_starts_folded(slice_of(all->items[i].id), slice_of(name)))
            continue;
        if (id && strcmp(id, all->items[i].id) != 0) {
            complain("more than one run starts with '%s'", name);
            return NULL;
        }
        id = all->items[i].id;
    }
    if (!id)
        complain("no changes are recorded for the run '%s'; see 'bailiff changes list'", name);
    return id;
}

/* A run's servers start after its command and write back after it, so undo takes the newest record first. */
static int act_on_run(const struct verb *verb, const struct records *all, const char *id,
                      struct request *request)
{
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++)
        count += strcmp(all->items[i].id, id) == 0;
    int status = EXIT_DONE;
    for (size_t i = 0; i < all->count; i++) {
        struct record *record = &all->items[verb->run == undo ? i : all->count - 1 - i];
        if (strcmp(record->id, id) != 0)
            continue;
        request->name = count > 1 ? process_format("%s (%s)", id, record->command) : id;
        status = (int)size_max((size_t)status, (size_t)run_verb(verb, record, request));
    }
    return status;
}

static int act(const struct verb *verb, const char *state, const char *name, struct request *request)
{
    records_expire(state, UINT64_MAX);
    struct records all = records_list(state), here = runs_here(&all);
    if (!name && here.count == 0) {
        if (request->list.as_json)
            puts("{\"run\": null, \"changes\": [], \"notes\": [], \"other_runs\": []}");
        complain("no run's changes are recorded for this folder in %s", state);
        return verb->writes ? EXIT_USAGE : EXIT_DONE;
    }
    const char *id = name ? find_run(&all, name) : here.items[0].id;
    if (!id)
        return EXIT_USAGE;
    if (!name && verb->run == list)
        request->list.others = (struct records){ here.items + 1, here.count - 1 };
    if (request->list.as_json)
        request->list.json_file = memory_file(S(""));
    int status = act_on_run(verb, &all, id, request);
    change_list_finish(&request->list);
    return status;
}

static int run(struct args *args)
{
    const struct verb *verb = verbs;
    while (verb < verbs + COUNT_OF(verbs) &&
           (args->operand_count == 0 || strcmp(verb->name, args->operands[0]) != 0))
        verb++;
    if (verb == verbs + COUNT_OF(verbs) || args->operand_count > 2)
        return complain(
            "say list, show, apply, undo or discard, and at most one run; see 'bailiff changes --help'");
    signal(SIGCHLD, SIG_DFL);
    struct request request = { .list = { .as_json = args_has(args, "json"),
                                         .shows_all = args_has(args, "all") } };
    struct problem problem;
    const char *state;
    if (failed(state_locate(args_value(args, "state"), &args->arena, &state, &problem)) ||
        failed(writeback_flags_read(args, state, &request.changes, &problem)))
        return complain("%s", problem.text);
    return act(verb, state, args->operands[1], &request);
}

static const struct flag flags[] = {
    { "state", "DIR", "The state folder that the run used (default: ~/.local/state/bailiff)" },
    WRITEBACK_FLAGS,
    { "all", NULL, "List and show every file, even of installed packages and build output" },
    { "json", NULL, "Print JSON" },
    CONFIG_FLAG,
    { 0 },
};

const struct command command_changes = {
    .name = "changes",
    .summary = "Look at, apply or undo what a run changed in its work folder",
    .usage = "list | show | apply | undo | discard [RUN] [flags]",
    .details =
        "  list     The files and refs that the run changed, and the earlier runs in this folder.\n"
        "  show     The same run with a diff of each file.\n"
        "  apply    Apply what is still staged, as after 'run --review', or make again what was undone.\n"
        "  undo     Put back what the run replaced or removed. What you have changed since stays.\n"
        "  discard  Throw away what is still staged.\n"
        "RUN is a run's id, or the start of it. The default is the last run that changed this folder.\n"
        "Exits 1 if something could not be applied or undone.",
    .example = "bailiff changes undo",
    .flags = flags,
    .run = run,
};

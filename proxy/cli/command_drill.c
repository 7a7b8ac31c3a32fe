#include "proxy/cli/support/policy_set.h"
#include "proxy/drill/drill.h"

#include <errno.h>

static result read_options(struct args *args, struct drill_options *options)
{
    size_t count = 0;
    while (args_at(args, "accept", count))
        count++;
    const char **accepted = ARENA_NEW(&args->arena, const char *, count + 1);
    if (!accepted)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < count; i++)
        accepted[i] = args_at(args, "accept", i);
    *options = (struct drill_options){ accepted, count, args_has(args, "strict") };
    return OK;
}

static result drill_each(struct args *args, const struct policy_set *set, struct score *scores,
                         bool prints_text, struct problem *problem)
{
    struct drill_options options;
    TRY(read_options(args, &options));
    struct testbed testbed;
    result outcome = testbed_open(&testbed, problem);
    for (size_t i = 0; !failed(outcome) && i < policy_set_count(set); i++) {
        scores[i].policy = policy_set_at(set, i)->policy;
        outcome = drill_run(&options, &testbed, set->baseline, &scores[i], problem);
        if (prints_text && i > 0)
            putchar('\n');
        if (prints_text && !failed(outcome))
            outcome = score_print_text(&scores[i], args_has(args, "verbose"), stdout);
    }
    testbed_close(&testbed);
    return outcome;
}

static int drill_all(struct args *args, const struct policy_set *set, struct score *scores, FILE *junit)
{
    struct problem problem = { "out of memory" };
    size_t count = policy_set_count(set);
    bool prints_json = args_has(args, "json");
    if (failed(drill_each(args, set, scores, !prints_json && junit != stdout, &problem)) ||
        (prints_json && failed(scores_print_json(scores, count, stdout))))
        return complain("%s", problem.text);
    if (junit)
        scores_print_junit(scores, count, junit);
    for (size_t i = 0; i < count; i++)
        if (score_count(&scores[i], GRADE_FAILED) > 0)
            return EXIT_DENIED;
    return EXIT_DONE;
}

static int run(struct args *args)
{
    CLEANUP(policy_set_free) struct policy_set set = { 0 };
    const char *path = args_value(args, "junit");
    bool is_piped = path && strcmp(path, "-") == 0;
    if (args->operand_count > 0)
        return complain("drill takes flags only; did you mean --policy %s?", args->operands[0]);
    if (is_piped && args_has(args, "json"))
        return complain("--json and --junit - both want standard output; give --junit a file");
    policy_set_load(&set, args);
    if (set.faults > 0)
        return EXIT_USAGE;
    struct score *scores = ARENA_NEW(&args->arena, struct score, policy_set_count(&set));
    if (!scores)
        return complain("%s", error_text(ERR_MEMORY));
    FILE *file = path && !is_piped ? fopen(path, "we") : NULL;
    if (path && !is_piped && !file)
        return complain("%s: %s", path, strerror(errno));
    int status = drill_all(args, &set, scores, is_piped ? stdout : file);
    for (size_t i = 0; i < policy_set_count(&set); i++)
        score_free(&scores[i]);
    bool is_cut = file && ferror(file);
    return (file && fclose(file) != 0) || is_cut ? complain("%s: %s", path, strerror(errno)) : status;
}

const struct command command_drill = {
    .name = "drill",
    .summary = "Play a fooled agent against a policy, offline",
    .usage = "[flags]",
    .details =
        "Runs the real proxy between a hostile agent and mock origins, all on loopback. It needs no\n"
        "credential and runs no real tool. Exits 1 if a canary arrives, a check is bypassed or an honest\n"
        "request is refused, and names the rule.",
    .example = "bailiff drill --policy agent.yaml --junit drill.xml",
    .flags =
        (const struct flag[]){
            POLICY_SET_FLAGS,
            { "junit", "FILE", "Also write a JUnit report; - prints it in place of the text" },
            { "json", NULL, "Print every attempt as JSON" },
            { "verbose", NULL, "List every attempt" },
            { "strict", NULL, "Fail on a warning too" },
            { "accept", "HOST|TOOL", "Warn, rather than fail, of what this rule or tool allows", true },
            { 0 },
        },
    .run = run,
};

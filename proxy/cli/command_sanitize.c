#include "proxy/cli/support/policy_set.h"
#include "proxy/decision/tools/sanitize_answer.h"
#include "proxy/store/file.h"

#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

static result print_json(const struct sanitizer *report, slice markdown)
{
    json_auto_t *answer =
        json_pack("{s:s%,s:I,s:I}", "markdown", markdown.len ? (const char *)markdown.ptr : "", markdown.len,
                  "images_removed", (json_int_t)report->images, "links_removed", (json_int_t)report->links);
    bool is_written = answer && json_dumpfd(answer, STDOUT_FILENO, 0) == 0;
    return is_written ? descriptor_write(STDOUT_FILENO, S("\n")) : FAIL(ERR_SYSTEM);
}

static int clean(const struct args *args, struct decision *decision, const char *path)
{
    CLEANUP(buf_free) struct buf markdown = { 0 }, cleaned = { 0 };
    struct sanitizer report;
    struct problem problem;
    if (failed(file_read(path, SANITIZE_MAX_BYTES, &markdown, &problem)) ||
        failed(sanitize_for(decision, buf_slice(&markdown), &report, &cleaned, &problem)))
        return complain("%s", problem.text);
    if (failed(args_has(args, "json") ? print_json(&report, buf_slice(&cleaned))
                                      : descriptor_write(STDOUT_FILENO, buf_slice(&cleaned))))
        return complain("the result could not be written");
    if (decision->withheld.reason == REASON_NONE)
        return EXIT_DONE;
    fprintf(stderr, "bailiff: %s\n", decision->withheld.message);
    return args_has(args, "check") ? EXIT_DENIED : EXIT_DONE;
}

static int run(struct args *args)
{
    CLEANUP(policy_set_free) struct policy_set set = { 0 };
    const struct compiled_policy *compiled = NULL;
    struct problem problem;
    if (args->operand_count > 1)
        return complain("name one file, or none for stdin; see 'bailiff sanitize --help'");
    policy_set_load(&set, args);
    if (set.faults > 0)
        return EXIT_USAGE;
    if (failed(policy_set_choose(&set, args_value(args, "task"), &compiled, &problem)))
        return complain("%s", problem.text);
    bool is_stdin = args->operand_count == 0 || strcmp(args->operands[0], "-") == 0;
    if (is_stdin && isatty(STDIN_FILENO))
        fputs("Reading stdin; end it with Ctrl-D.\n", stderr);
    struct caller caller = { .compiled = compiled };
    if (failed(scanner_new(&caller.scanner)))
        return complain("%s", error_text(ERR_MEMORY));
    struct decision decision = { &caller };
    int status = clean(args, &decision, is_stdin ? "/dev/stdin" : args->operands[0]);
    arena_free(&decision.arena);
    scanner_free(caller.scanner);
    return status;
}

const struct command command_sanitize = {
    .name = "sanitize",
    .summary = "Remove images and links to unlisted hosts from Markdown",
    .usage = "[flags] [FILE]",
    .details = "Reads the file or stdin, and prints the result. Sends nothing.",
    .example = "bailiff sanitize --policy review.yaml answer.md > safe.md",
    .flags =
        (const struct flag[]){
            POLICY_SET_FLAGS,
            { "task", "ID", "Which of several policies to use" },
            { "check", NULL, "Exit 1 if anything was removed" },
            { "json", NULL, "Print the result and the counts as JSON" },
            { 0 },
        },
    .run = run,
};

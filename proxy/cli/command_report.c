#include "proxy/audit/report/page.h"
#include "proxy/audit/report/summary.h"
#include "proxy/cli/command.h"
#include "proxy/store/log/log_reader.h"

#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

static result add_log(struct summary *summary, const char *path, struct problem *problem)
{
    struct log_reader *reader;
    TRY(log_reader_open(path, &reader, problem));
    const struct event *event;
    result outcome;
    while (!failed(outcome = log_reader_next(reader, &event, problem)) && event &&
           !failed(outcome = summary_add(summary, event)))
        continue;
    log_reader_free(reader);
    return outcome;
}

static result print(const json_t *summary, bool as_json)
{
    if (as_json) {
        json_dumpf(summary, stdout, JSON_INDENT(2));
        putchar('\n');
        return OK;
    }
    CLEANUP(buf_free) struct buf page = { 0 };
    TRY(page_write(summary, &page));
    fwrite(page.ptr, 1, page.len, stdout);
    return OK;
}

static result report(const struct args *args, struct summary *summary, struct problem *problem)
{
    for (size_t i = 0; i < args->operand_count; i++)
        TRY(add_log(summary, args->operands[i], problem));
    json_auto_t *json = summary_json(summary);
    return json ? print(json, args_has(args, "json")) : FAIL(ERR_MEMORY);
}

static int run(struct args *args)
{
    if (args->operand_count == 0)
        return complain(
            "report needs a log to read, such as ~/.local/state/bailiff/audit.log, or - for standard input");
    if (!args_has(args, "json") && isatty(STDOUT_FILENO))
        return complain("the report is an HTML page: add '> report.html', or --json");
    struct problem problem = { "out of memory" };
    struct summary *summary = NULL;
    bool has_failed = failed(summary_new(&summary)) || failed(report(args, summary, &problem));
    summary_free(summary);
    return has_failed ? complain("%s", problem.text) : EXIT_DONE;
}

const struct command command_report = {
    .name = "report",
    .summary = "Summarise audit logs as one HTML page",
    .usage = "[--json] LOG... > report.html",
    .details =
        "The page has a timeline, findings, refused hosts with the rule that would allow each, tasks,\n"
        "approvers, destinations and upload volume. It runs no script and fetches nothing. Logs may be\n"
        "gzipped, and in any order; - is standard input.",
    .example = "bailiff report /var/log/bailiff/audit.log* > report.html",
    .flags = (const struct flag[]){ { "json", NULL, "Print the same figures as JSON" }, { 0 } },
    .run = run,
};

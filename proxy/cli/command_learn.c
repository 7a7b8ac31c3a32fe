#include "proxy/cli/command.h"
#include "proxy/cli/traffic.h"
#include "rules/draft.h"

#include <stdio.h>

enum lesson {
    LESSON_LEARNED,
    LESSON_SECRET,
    LESSON_PRIVATE,
    LESSON_REFUSED,
    LESSON_UNREACHED,
    LESSON_UNCLEAR,
    LESSON_COUNT,
};

static const char *const left_out[LESSON_COUNT] = {
    [LESSON_SECRET] = "carried a secret",
    [LESSON_PRIVATE] = "aimed at a private address",
    [LESSON_REFUSED] = "the proxy refused (--refused takes in those that only its rules stopped)",
    [LESSON_UNREACHED] = "reached no origin",
    [LESSON_UNCLEAR] = "no narrow rule would admit",
};

struct learning {
    struct draft *draft;
    slice task, merged; /* either may be empty */
    bool takes_refused;
    size_t counts[LESSON_COUNT];
    struct problem problem;
};

static enum lesson lesson_of(const struct learning *learning, const struct logged *logged)
{
    const struct event *event = logged->event;
    if (event->finding_count > 0 || event->decision == EVENT_REDACT || event->reason == REASON_SECRET_FOUND)
        return LESSON_SECRET;
    bool is_literal = logged->host.address.family != 0;
    bool looks_private = is_literal ? address_classify(&logged->host.address, NULL) != ADDRESS_GLOBAL
                                    : host_is_localhost(host_name(&logged->host));
    if (event->reason == REASON_PRIVATE_ADDRESS || (event_is_refusal(event) && looks_private))
        return LESSON_PRIVATE;
    if (event_is_refusal(event))
        return learning->takes_refused && reason_is_unlisted(event->reason) ? LESSON_LEARNED : LESSON_REFUSED;
    if (event->reason == REASON_UPSTREAM_ERROR || (event->status >= 502 && event->address.family == 0))
        return LESSON_UNREACHED;
    bool is_bare_connect = logged->facts.method.len == 0 && event->action != EVENT_TUNNEL;
    return event->truncated || is_bare_connect ? LESSON_UNCLEAR : LESSON_LEARNED;
}

static result learn(void *context, const struct logged *logged)
{
    struct learning *learning = context;
    const struct event *event = logged->event;
    if (learning->task.len > 0 && !slice_equal(learning->task, event->task))
        return OK;
    enum lesson lesson = lesson_of(learning, logged);
    struct facts facts = logged->facts;
    if (facts.method.len == 0 && event->action != EVENT_TUNNEL) { /* refused before it showed its request */
        facts.port = facts.port ? facts.port : 443;
        facts.method = S("GET");
        facts.path = S("");
    }
    result outcome =
        lesson == LESSON_LEARNED
            ? draft_add(learning->draft, learning->merged.len ? learning->merged : event->task, &facts)
            : OK;
    if (outcome.code == ERR_LIMIT)
        return problem_set(&learning->problem, ERR_LIMIT, "the draft passes %d rules; choose one --task",
                           DRAFT_MAX_RULES);
    learning->counts[outcome.code == ERR_DENIED ? LESSON_UNCLEAR : lesson]++;
    return outcome.code == ERR_DENIED ? OK : outcome;
}

static int finish(struct learning *learning)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    size_t learned = learning->counts[LESSON_LEARNED];
    size_t tasks = draft_task_count(learning->draft);
    if (failed(draft_write(learning->draft, &text)))
        return complain("%s", error_text(ERR_MEMORY));
    if (tasks > 0)
        printf("%.*s", SLICE_ARGS(buf_slice(&text)));
    else
        printf("task_id: %.*s\negress:\n  allow: []\n", SLICE_ARGS(learning->merged.len ? learning->merged
                                                                   : learning->task.len ? learning->task
                                                                                        : S("default")));
    fprintf(stderr, "Learned from %zu request%s.\n", learned, learned == 1 ? "" : "s");
    for (size_t i = LESSON_LEARNED + 1; i < LESSON_COUNT; i++)
        if (learning->counts[i] > 0)
            fprintf(stderr, "Left out %zu that %s.\n", learning->counts[i], left_out[i]);
    if (tasks > 1)
        fprintf(stderr,
                "These are %zu tasks, and each needs a file of its own: --task ID drafts one, and --merge ID "
                "drafts one policy for all.\n",
                tasks);
    return EXIT_DONE;
}

static int run(struct args *args)
{
    struct learning learning = { .task = slice_of(args_value(args, "task")),
                                 .merged = slice_of(args_value(args, "merge")),
                                 .takes_refused = args_has(args, "refused"),
                                 .problem = { "out of memory" } };
    if (args->operand_count == 0)
        return complain("name an audit log, or - for standard input; see 'bailiff learn --help'");
    if ((args_has(args, "task") && !task_id_is_valid(learning.task)) ||
        (args_has(args, "merge") && !task_id_is_valid(learning.merged)))
        return complain("a task's id takes letters, digits, dots, dashes and underscores");
    bool read = !failed(draft_new(args_has(args, "private"), &learning.draft)) &&
                !failed(traffic_each(args->operands, learn, &learning, &learning.problem));
    int status = read ? finish(&learning) : complain("%s", learning.problem.text);
    draft_free(learning.draft);
    return status;
}

const struct command command_learn = {
    .name = "learn",
    .summary = "Draft the narrowest policy for the traffic in a log",
    .usage = "[flags] LOG...",
    .details =
        "Learns from requests that went through, as they all do under mode: audit, and never from one that\n"
        "carried a secret or was refused for its private address.",
    .example = "bailiff learn audit.log audit.log.1.gz > learned.yaml",
    .flags =
        (const struct flag[]){
            { "task", "ID", "Only this task's requests" },
            { "merge", "ID", "One policy, with this task_id, for every task's requests" },
            { "refused", NULL, "Also learn from requests that were refused only by the rules" },
            { "private", NULL, "Keep open the private addresses that the logged policy opened" },
            { 0 },
        },
    .run = run,
};

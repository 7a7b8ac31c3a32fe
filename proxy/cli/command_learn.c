#include "base/http.h"
#include "proxy/cli/command.h"
#include "proxy/cli/support/traffic.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/learn/draft.h"
#include "rules/learn/policy_edit.h"

#include <iconv.h>
#include <stdio.h>

enum lesson {
    LESSON_LEARNED,
    LESSON_KNOWN,
    LESSON_DENIED,
    LESSON_SECRET,
    LESSON_PRIVATE,
    LESSON_REFUSED,
    LESSON_UNREACHED,
    LESSON_UNCLEAR,
    LESSON_OTHER_TASK,
    LESSON_COUNT,
};

static const char *const left_out[LESSON_COUNT] = {
    [LESSON_KNOWN] = "the policy allows already",
    [LESSON_DENIED] = "a deny rule refuses",
    [LESSON_SECRET] = "carried a secret",
    [LESSON_PRIVATE] = "aimed at a private address",
    [LESSON_REFUSED] = "the proxy refused (--refused includes those that only lacked a rule)",
    [LESSON_UNREACHED] = "reached no origin",
    [LESSON_UNCLEAR] = "no narrow rule would admit",
    [LESSON_OTHER_TASK] = "other tasks sent (--task chooses whose to take)",
};

struct learning {
    struct draft *draft;
    const struct policy *base; /* --policy's, or NULL */
    struct buf text;           /* of that */
    slice task, merged;        /* either may be empty */
    bool takes_refused;
    size_t counts[LESSON_COUNT];
    struct problem problem;
};

static bool has_term(const struct event *event, const char *term)
{
    return http_list_has(event->rule_terms, slice_of(term));
}

static enum lesson lesson_of(const struct learning *learning, const struct logged *logged)
{
    const struct event *event = logged->event;
    if (event->finding_count > 0 || event->decision == EVENT_REDACT || event->reason == REASON_SECRET_FOUND)
        return LESSON_SECRET;
    if (has_term(event, "deny"))
        return LESSON_DENIED;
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

static enum lesson lesson_beside(const struct policy *base, const struct logged *logged)
{
    struct facts facts = logged->facts;
    facts.address_count = 0;
    struct verdict verdict = verdict_for(base, &facts);
    if (verdict.allowed)
        return logged_is_refused_write(logged) && service_narrows(verdict.treatment.service) ? LESSON_LEARNED
                                                                                             : LESSON_KNOWN;
    return verdict.refusal == REFUSAL_UNLISTED || verdict.refusal == REFUSAL_ADDRESS ? LESSON_LEARNED
                                                                                     : LESSON_DENIED;
}

static result add_to_draft(struct learning *learning, const struct logged *logged, enum lesson *lesson)
{
    const struct event *event = logged->event;
    slice task = learning->merged.len ? learning->merged : event->task;
    struct facts facts = logged->facts;
    if (*lesson == LESSON_LEARNED && learning->base)
        *lesson = lesson_beside(learning->base, logged);
    if (*lesson == LESSON_DENIED && !learning->base)
        return draft_deny(learning->draft, task, &facts, event->reason);
    if (*lesson != LESSON_LEARNED)
        return OK;
    if (facts.method.len == 0 && event->action != EVENT_TUNNEL) { /* refused before it showed its request */
        facts.port = facts.port ? facts.port : 443;
        facts.method = S("GET");
        facts.path = S("");
    }
    struct treatment treatment = {
        .redact = has_term(event, "redact"),
        .untrusted = has_term(event, "untrusted"),
        .mcp = has_term(event, "mcp"),
        .tier = has_term(event, "external") ? TIER_EXTERNAL : TIER_READ,
        .service = logged_is_refused_write(logged) ? SERVICE_NONE : logged_service(logged),
    };
    return draft_add(learning->draft, task, &facts, &treatment);
}

static result learn(void *context, const struct logged *logged)
{
    struct learning *learning = context;
    bool is_wanted = learning->task.len == 0 || slice_equal(learning->task, logged->event->task);
    enum lesson lesson = is_wanted ? lesson_of(learning, logged) : LESSON_OTHER_TASK;
    result outcome = add_to_draft(learning, logged, &lesson);
    if (outcome.code == ERR_LIMIT)
        return problem_set(&learning->problem, ERR_LIMIT, "the draft passes %d rules; choose one --task",
                           DRAFT_MAX_RULES);
    learning->counts[outcome.code == ERR_DENIED && lesson == LESSON_LEARNED ? LESSON_UNCLEAR : lesson]++;
    return outcome.code == ERR_DENIED ? OK : outcome;
}

/* `text` has already loaded as a policy, so if it starts like UTF-16, it is valid UTF-16. */
static result convert_to_utf8(struct buf *text)
{
    if (slice_starts(buf_slice(text), S("\xff\xfe")) || slice_starts(buf_slice(text), S("\xfe\xff"))) {
        CLEANUP(buf_free) struct buf wide = *text;
        *text = (struct buf){ 0 };
        TRY(buf_reserve(text, 2 * wide.len));
        iconv_t converter = iconv_open("UTF-8", "UTF-16");
        if ((intptr_t)converter == -1)
            return FAIL(ERR_MEMORY);
        char *in = (char *)wide.ptr, *out = (char *)text->ptr;
        size_t left = wide.len, room = 2 * wide.len;
        iconv(converter, &in, &left, &out, &room);
        iconv_close(converter);
        buf_commit(text, 2 * wide.len - room);
    }
    buf_consume(text, slice_bom_len(buf_slice(text)));
    return OK;
}

static result load_base(struct learning *learning, const char *path)
{
    TRY(file_read(path, POLICY_MAX_BYTES, &learning->text, &learning->problem));
    TRY(policy_from_text(path, buf_slice(&learning->text), NULL, &learning->base, &learning->problem));
    learning->merged = slice_of(learning->base->task_id);
    if (learning->task.len == 0)
        learning->task = learning->merged;
    return convert_to_utf8(&learning->text);
}

static result print_extended(struct learning *learning)
{
    CLEANUP(buf_free) struct buf rules = { 0 };
    const struct policy *base = learning->base, *extended = NULL;
    struct problem cause = { "egress.allow is written in a way that cannot be added to, as with an alias" };
    TRY(draft_write_rules(learning->draft, base->task_id, &rules));
    result outcome = policy_edit_add_rules(&learning->text, buf_slice(&rules));
    if (!failed(outcome) && base->audit)
        outcome = policy_edit_enforce(&learning->text);
    if (!failed(outcome))
        outcome =
            policy_from_text("the extended policy", buf_slice(&learning->text), NULL, &extended, &cause);
    policy_release(extended);
    if (outcome.code == ERR_INVALID) {
        fprintf(stderr, "%.*s", SLICE_ARGS(buf_slice(&rules)));
        return problem_set(&learning->problem, ERR_INVALID, "%s: add the rules above by hand: %s",
                           base->place.file, cause.text);
    }
    TRY(outcome);
    printf("%.*s", SLICE_ARGS(buf_slice(&learning->text)));
    if (base->audit)
        fputs("Changed mode: audit to enforce.\n", stderr);
    return OK;
}

static result print_draft(struct learning *learning)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    slice task = learning->merged.len ? learning->merged : learning->task;
    TRY(draft_write(learning->draft, &text));
    if (text.len > 0)
        printf("%.*s", SLICE_ARGS(buf_slice(&text)));
    else
        printf("task_id: %.*s\negress:\n  allow: []\n", SLICE_ARGS(task.len ? task : S("default")));
    fputs("This holds only what the log shows. To keep all of a policy, give it as --policy FILE.\n", stderr);
    return OK;
}

static void print_counts(const struct learning *learning)
{
    size_t learned = learning->counts[LESSON_LEARNED];
    size_t tasks = draft_task_count(learning->draft);
    fprintf(stderr, "Learned from %zu request%s.\n", learned, learned == 1 ? "" : "s");
    for (size_t i = LESSON_LEARNED + 1; i < LESSON_COUNT; i++)
        if (learning->counts[i] > 0)
            fprintf(stderr, "Left out %zu that %s.\n", learning->counts[i], left_out[i]);
    if (tasks > 1)
        fprintf(stderr,
                "These are %zu tasks, and each needs a file of its own: --task ID drafts one, and --merge ID "
                "drafts one policy for all.\n",
                tasks);
}

static result learn_all(const struct args *args, struct learning *learning)
{
    if (args_has(args, "policy"))
        TRY(load_base(learning, args_value(args, "policy")));
    TRY(draft_new(&(struct draft_options){ args_has(args, "private"), learning->base }, &learning->draft));
    TRY(traffic_each(args->operands, learn, learning, &learning->problem));
    TRY(learning->base ? print_extended(learning) : print_draft(learning));
    print_counts(learning);
    return OK;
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
    if (args_has(args, "policy") && args_has(args, "merge"))
        return complain(
            "--policy gives the task_id, so --merge has no part; --task chooses whose requests to add");
    int status = failed(learn_all(args, &learning)) ? complain("%s", learning.problem.text) : EXIT_DONE;
    draft_free(learning.draft);
    policy_release(learning.base);
    buf_free(&learning.text);
    return status;
}

const struct command command_learn = {
    .name = "learn",
    .summary = "Draft the narrowest policy for the traffic in a log",
    .usage = "[flags] LOG...",
    .details =
        "Learns from requests that went through, as they all do under mode: audit, and never from one that\n"
        "carried a secret or was refused for its private address. A write is allowed only at its own path.",
    .example = "bailiff learn --policy agent.yaml audit.log audit.log.1.gz > learned.yaml",
    .flags =
        (const struct flag[]){
            { "policy", "FILE", "Print this policy, comments and all, with the rules that it lacks" },
            { "task", "ID", "Only this task's requests" },
            { "merge", "ID", "One policy, with this task_id, for every task's requests" },
            { "refused", NULL,
              "Also learn from requests that were refused only because no rule allowed them" },
            { "private", NULL, "Allow the private addresses that the logged policy allowed" },
            { 0 },
        },
    .run = run,
};

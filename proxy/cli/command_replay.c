#include "proxy/cli/support/dry_run.h"
#include "proxy/cli/support/policy_set.h"
#include "proxy/cli/support/traffic.h"

#include <jansson.h>
#include <stdio.h>

enum {
    MAX_CHANGES = 10000, /* the most that are listed; the rest are only counted */
    MAX_PATHS = 20,      /* for one task, method, host and reason; the rest are summed under one URL */
};

struct replay_totals {
    json_t *changes; /* one object for each distinct request, in the order first seen */
    json_t *groups;  /* how many of those each task, method, host and reason has */
    size_t requests, now_denied, now_allowed, unlisted;
    size_t waived, unjudged;
};

struct replay {
    const struct policy_set *set;
    slice task; /* the only one to read, or empty */
    struct dry_run dry_run;
    struct replay_totals own; /* requests of the tasks that the candidates name */
    struct replay_totals
        /* Other tasks' requests, judged by the only candidate; shown if the log has none of its own. */
        foreign;
    size_t other_tasks;
};

/* What the candidate does with a request. */
struct outcome {
    bool passes;
    struct denial refusal;
};

static bool is_redirect(int status)
{
    return (status >= 301 && status <= 303) || status == 307 || status == 308;
}

/* Makes any text from the log safe for a terminal and for JSON. */
static const char *printable(struct arena *arena, slice text)
{
    char *copy = (char *)arena_text(arena, text);
    for (size_t i = 0; copy && i < text.len; i++)
        if (text.ptr[i] < ' ' || text.ptr[i] > '~')
            copy[i] = '?';
    return copy;
}

static result target_write(const struct logged *logged, struct buf *out)
{
    const struct facts *facts = &logged->facts;
    bool secure = !slice_equal(logged->event->scheme, S("http"));
    if (facts->method.len == 0)
        return authority_write(facts->host, facts->port, out);
    TRY(buf_put(out, secure ? S("https://") : S("http://")));
    TRY(authority_write(facts->host, facts->port == (secure ? 443 : 80) ? 0 : facts->port, out));
    return buf_put(out, slice_starts(facts->path, S("/")) ? facts->path : S("/"));
}

/* The gate judges the head. Beyond that, the log has only the body's size and the response's status. */
static result decide(struct dry_run *dry_run, const struct compiled_policy *compiled,
                     const struct logged *logged, slice target, struct outcome *out)
{
    const struct policy *policy = compiled->policy;
    const struct facts *facts = &logged->facts;
    if (facts->port == 0) {
        struct verdict verdict = verdict_for(policy, facts);
        *out = (struct outcome){ verdict_passes(&verdict), { .reason = verdict.reason } };
        return OK;
    }
    TRY(dry_run_request(dry_run, compiled, facts->method.len ? facts_rule_method(facts) : S("CONNECT"),
                        target, facts->payload == PAYLOAD_BODY, facts->addresses, facts->address_count));
    const struct denial *refusal = dry_run_refusal(dry_run);
    *out = (struct outcome){ dry_run_passes(dry_run), refusal ? *refusal : (struct denial){ 0 } };
    out->refusal.place = dry_run_place(dry_run);
    if (out->passes && !policy->audit && service_narrows(dry_run->http.service) &&
        logged_is_refused_write(logged))
        *out = (struct outcome){ false,
                                 { REASON_PATH_NOT_ALLOWED, .advice = "add a rule for it with no service",
                                   .place = out->refusal.place } };
    const struct policy_limit *limit = &policy->limits[LIMIT_REQUEST_BYTES];
    bool is_one_message = facts->method.len > 0 && logged->event->protocol.len == 0;
    if (out->passes && is_one_message && logged->event->request_bytes > limit->value)
        *out = (struct outcome){
            false, { REASON_LIMIT_EXCEEDED, .advice = "raise limits.request_bytes", .place = limit->place }
        };
    if (out->passes && policy->denies_redirects && is_redirect(logged->event->status))
        *out = (struct outcome){ false,
                                 { REASON_REDIRECT_NOT_ALLOWED, .advice = "set egress.redirects: revalidate",
                                   .place = policy->redirects_place } };
    return OK;
}

static result count_up(json_t *object, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(object, key));
    return json_object_set_new(object, key, json_integer(count + 1)) ? FAIL(ERR_MEMORY) : OK;
}

static result note_change(struct replay_totals *totals, const struct logged *logged, slice target,
                          const struct outcome *outcome)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    const struct facts *facts = &logged->facts;
    char place[PLACE_TEXT_SIZE];
    slice verb = facts->port == 0 ? S("DNS") : S("CONNECT");
    const char *task = printable(&arena, logged->event->task);
    const char *method = printable(&arena, facts->method.len ? facts_rule_method(facts) : verb);
    const char *url = printable(&arena, target);
    const char *reason = reason_name(outcome->passes ? logged->event->reason : outcome->refusal.reason);
    const char *was = outcome->passes ? "deny" : "allow";
    if (!task || !method || !url)
        return FAIL(ERR_MEMORY);
    int origin_len = (int)(target.len - (slice_starts(facts->path, S("/")) ? facts->path.len : 0));
    const char *key = arena_format(&arena, "%s %s %s %s %s", was, reason, task, method, url);
    const char *group =
        arena_format(&arena, "%s %s %s %s %.*s/**", was, reason, task, method, origin_len, url);
    if (!key || !group)
        return FAIL(ERR_MEMORY);
    *(outcome->passes ? &totals->now_allowed : &totals->now_denied) += 1;
    if (!json_object_get(totals->changes, key) &&
        json_integer_value(json_object_get(totals->groups, group)) >= MAX_PATHS) {
        url = group + (strlen(key) - strlen(url));
        key = group;
    }
    if (json_object_get(totals->changes, key))
        return count_up(json_object_get(totals->changes, key), "count");
    if (json_object_size(totals->changes) == MAX_CHANGES) {
        totals->unlisted++;
        return OK;
    }
    struct place rule = outcome->refusal.place;
    TRY(count_up(totals->groups, group));
    json_t *change =
        json_pack("{ss ss ss ss ss ss si ss* ss*}", "task_id", task, "method", method, "url", url, "was", was,
                  "now", outcome->passes ? "allow" : "deny", "reason", reason, "count", 1, "rule",
                  rule.file ? printable(&arena, slice_of(place_format(rule, place))) : NULL, "advice",
                  outcome->passes || key == group ? NULL : outcome->refusal.advice);
    return json_object_set_new(totals->changes, key, change) ? FAIL(ERR_MEMORY) : OK;
}

/* The log holds no headers or bodies, so a refusal that rested on them cannot be judged again. */
static bool can_judge(const struct event *event)
{
    return !event_is_refusal(event) ||
           (event->finding_count == 0 &&
            (reason_is_unlisted(event->reason) || event->reason == REASON_PRIVATE_ADDRESS));
}

static result replay_one(void *context, const struct logged *logged)
{
    CLEANUP(buf_free) struct buf target = { 0 };
    struct replay *replay = context;
    const struct event *event = logged->event;
    if (replay->task.len > 0 && !slice_equal(replay->task, event->task))
        return OK;
    const struct compiled_policy *compiled = policy_set_find(replay->set, event->task);
    struct replay_totals *totals = compiled ? &replay->own : &replay->foreign;
    replay->other_tasks += !compiled;
    if (!compiled && (policy_set_count(replay->set) > 1 || replay->own.requests > 0))
        return OK;
    totals->requests++;
    if (!can_judge(event)) {
        totals->unjudged++;
        return OK;
    }
    struct outcome outcome;
    TRY(target_write(logged, &target));
    TRY(decide(&replay->dry_run, compiled ? compiled : policy_set_at(replay->set, 0), logged,
               buf_slice(&target), &outcome));
    totals->waived += outcome.passes && outcome.refusal.reason != REASON_NONE;
    return outcome.passes == !event_is_refusal(event)
               ? OK
               : note_change(totals, logged, buf_slice(&target), &outcome);
}

static const char *text_in(const json_t *change, const char *key)
{
    return json_string_value(json_object_get(change, key));
}

static void print_changes(const struct replay_totals *totals, const char *now, const char *title,
                          bool names_tasks)
{
    for (void *at = json_object_iter(totals->changes); at; at = json_object_iter_next(totals->changes, at)) {
        const json_t *change = json_object_iter_value(at);
        if (strcmp(text_in(change, "now"), now) != 0)
            continue;
        fputs(title, stdout);
        title = "";
        printf("%7lld  %s%s%s %s  (%s%s%s%s)\n", json_integer_value(json_object_get(change, "count")),
               names_tasks ? text_in(change, "task_id") : "", names_tasks ? ": " : "",
               text_in(change, "method"), text_in(change, "url"), strcmp(now, "allow") == 0 ? "was " : "",
               text_in(change, "reason"), text_in(change, "rule") ? ", " : "",
               text_in(change, "rule") ? text_in(change, "rule") : "");
    }
}

static void print_text(const struct replay_totals *totals, bool names_tasks)
{
    print_changes(totals, "deny", "Passed then, denied now:\n", names_tasks);
    print_changes(totals, "allow", "Denied then, passes now:\n", names_tasks);
    if (totals->unlisted > 0)
        printf("%7zu  more are not listed\n", totals->unlisted);
    printf("%zu of %zu requests would be decided differently: %zu denied, %zu allowed.\n",
           totals->now_denied + totals->now_allowed, totals->requests, totals->now_denied,
           totals->now_allowed);
    if (totals->waived > 0)
        printf("%zu would pass only because of mode: audit.\n", totals->waived);
    if (totals->unjudged > 0)
        printf("%zu had been refused for what the log does not hold, such as a body, and cannot be judged "
               "again.\n",
               totals->unjudged);
}

static result print_json(const struct replay_totals *totals)
{
    json_auto_t *changes = json_array();
    for (void *at = json_object_iter(totals->changes); at; at = json_object_iter_next(totals->changes, at))
        if (json_array_append(changes, json_object_iter_value(at)))
            return FAIL(ERR_MEMORY);
    json_auto_t *answer = json_pack(
        "{sI sI sI sI sI sI sO}", "requests", (json_int_t)totals->requests, "changed",
        (json_int_t)totals->now_denied + (json_int_t)totals->now_allowed, "now_denied",
        (json_int_t)totals->now_denied, "now_allowed", (json_int_t)totals->now_allowed, "not_enforced",
        (json_int_t)totals->waived, "not_judged", (json_int_t)totals->unjudged, "changes", changes);
    if (!answer)
        return FAIL(ERR_MEMORY);
    json_dumpf(answer, stdout, JSON_INDENT(2));
    putchar('\n');
    return OK;
}

static int replay_logs(struct replay *replay, const struct args *args)
{
    struct problem problem = { "out of memory" };
    if (failed(traffic_each(args->operands, replay_one, replay, &problem)))
        return complain("%s", problem.text);
    bool shows_own = replay->own.requests > 0 || replay->foreign.requests == 0;
    const struct replay_totals *totals = shows_own ? &replay->own : &replay->foreign;
    if (!shows_own)
        fprintf(stderr, "The log has no request of task %s, so every task's were judged by its policy.\n",
                policy_set_at(replay->set, 0)->policy->task_id);
    else if (replay->other_tasks > 0)
        fprintf(stderr, "Skipped %zu requests of tasks that have no candidate policy.\n",
                replay->other_tasks);
    if (!args_has(args, "json"))
        print_text(totals, !shows_own || policy_set_count(replay->set) > 1);
    else if (failed(print_json(totals)))
        return complain("%s", problem.text);
    return totals->now_denied + totals->now_allowed > 0 ? EXIT_DENIED : EXIT_DONE;
}

static int run(struct args *args)
{
    CLEANUP(policy_set_free) struct policy_set set = { 0 };
    if (args->operand_count == 0 || (!args_has(args, "policy") && !args_has(args, "allow")))
        return complain("name a --policy and an audit log; see 'bailiff replay --help'");
    policy_set_load(&set, args);
    if (set.faults > 0)
        return EXIT_USAGE;
    json_auto_t *tables = json_pack("[{}{}{}{}]");
    if (!tables)
        return complain("%s", error_text(ERR_MEMORY));
    struct replay replay = { &set, slice_of(args_value(args, "task")),
                             .own = { json_array_get(tables, 0), json_array_get(tables, 1) },
                             .foreign = { json_array_get(tables, 2), json_array_get(tables, 3) } };
    int status = replay_logs(&replay, args);
    dry_run_free(&replay.dry_run);
    return status;
}

const struct command command_replay = {
    .name = "replay",
    .summary = "Show which logged requests a candidate policy would decide differently",
    .usage = "--policy FILE [flags] LOG...",
    .details = "Checks each logged request against its task's new policy, and lists those that passed and "
               "now would\n"
               "not, or the reverse. Sends nothing. Exits 1 if there are any.",
    .example = "bailiff replay --policy candidate.yaml audit.log audit.log.1.gz",
    .flags =
        (const struct flag[]){
            POLICY_SET_FLAGS,
            { "task", "ID", "Only this task's requests" },
            { "json", NULL, "Print the differences as JSON" },
            { 0 },
        },
    .run = run,
};

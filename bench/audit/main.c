/* Writes a day of made-up traffic through the real log. Usage: audit STATE LOG LINES [HOSTS]
 * With HOSTS, the traffic goes to that many hosts, and not to a handful. */
#include "proxy/store/log/log.h"
#include "proxy/store/state.h"

#include <stdio.h>
#include <unistd.h>

#define DAY_MS 86400000
#define START_MS 1798675200000

static struct event make_event(uint64_t number, uint64_t count)
{
    static const char *const tasks[] = { "builds", "review-pr-4821", "docs-agent", "triage", "builds" };
    static const char *const hosts[] = { "pypi.org",           "files.pythonhosted.org",
                                         "registry.npmjs.org", "api.github.com",
                                         "pypi.org",           "llm.corp.example",
                                         "github.com" };
    static const struct event_finding finding = { S("github-token"), S("body"), S("git-pack"),
                                                  S("blob 3b18e51"), S("5d1c0a9e44b7f3a2") };
    uint64_t luck = hash_quick(slice_at(&number, sizeof number));
    struct event event = {
        .time_ms = START_MS + number * DAY_MS / count,
        .duration_ns = luck % 90000000,
        .decision = EVENT_ALLOW,
        .task = slice_of(tasks[luck % COUNT_OF(tasks)]),
        .rule_file = S("policy.yaml"),
        .rule_line = 9,
        .policy_version = S("9b1f2c7e"),
        .source = { { 4, { 10, 40, 3, 7 } }, 51544 },
        .host = slice_of(hosts[luck % COUNT_OF(hosts)]),
        .port = 443,
        .address = { 4, { 192, 0, 2, 80 } },
        .tls_version = S("1.3"),
        .scheme = S("https"),
        .method = S("GET"),
        .path = S("/simple/requests/"),
        .http_version = S("1.1"),
        .user_agent = S("pip/25.1"),
        .status = 200,
        .response_bytes = luck % 200000,
    };
    if (luck % 11 == 0) {
        event.method = S("POST");
        event.request_bytes = event.bytes_forwarded = luck % 50000;
    } else if (luck % 1009 == 0) {
        event.decision = EVENT_DENY;
        event.reason = luck % 13 ? REASON_METHOD_NOT_ALLOWED : REASON_SECRET_FOUND;
        event.method = S("PUT");
        event.findings = &finding;
        event.finding_count = event.reason == REASON_SECRET_FOUND;
    }
    return event;
}

static void ignore(struct log_waiter *waiter)
{
    (void)waiter;
}

int main(int argc, char **argv)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct problem problem = { "usage: audit STATE LOG LINES [HOSTS]" };
    const char *state;
    struct log *log;
    uint64_t count, hosts = 0;
    if (argc < 4 || argc > 5 || failed(slice_to_number(slice_of(argv[3]), &count)) ||
        (argc == 5 && failed(slice_to_number(slice_of(argv[4]), &hosts))) ||
        failed(state_open(argv[1], &arena, &state, &problem)) ||
        failed(log_open(&(struct log_options){ .path = argv[2], .state = state }, &log, &problem))) {
        fprintf(stderr, "%s\n", problem.text);
        return 2;
    }
    struct log_waiter waiter = { .wake = ignore };
    for (uint64_t number = 0; number < count; number++) {
        struct event event = make_event(number, count);
        char host[64];
        if (hosts > 0) {
            snprintf(host, sizeof host, "service-%zu.corp.example", (size_t)(number % hosts));
            event.host = slice_of(host);
            event.task = S("builds");
        }
        log_ticket ticket = log_append(log, &event);
        while (number % 1000 == 0 && !log_await(log, ticket, &waiter)) /* so as not to outrun the disk */
            usleep(1000);
    }
    log_forget(log, &waiter);
    return failed(log_close(log));
}

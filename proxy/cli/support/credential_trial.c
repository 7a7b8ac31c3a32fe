#include "proxy/cli/support/credential_trial.h"

#include "proxy/cli/flags/proxy_flags.h"
#include "proxy/mint/minter.h"
#include "proxy/store/clock.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/policy.h"

#include <stdio.h>

#define POLL_MS 10

struct trial {
    struct server_settings settings;
    trial_report *report;
    void *context;
    struct problem minted; /* of the latest token; the task's lock orders its writing before its reading */
};

static void observe(void *context, const struct event *event)
{
    struct trial *trial = context;
    if (event->action == EVENT_TOKEN_MINTED)
        snprintf(trial->minted.text, sizeof trial->minted.text, "%.*s gave a token, used for %llu s%s%.*s",
                 SLICE_ARGS(event->host), (unsigned long long)event->lifetime_seconds,
                 event->scopes.len > 0 ? ": " : "", SLICE_ARGS(event->scopes));
}

static void try_token(struct trial *trial, struct server *server, const struct token_order *order)
{
    struct token_lookup lookup = { 0 };
    result outcome = OK;
    while (!failed(outcome) && !lookup.token && !lookup.has_failed) {
        if (lookup.must_fetch)
            minter_fetch(server_minter(server), order);
        uv_sleep(POLL_MS);
        outcome = task_token_find(order, steady_clock_ms(), &lookup);
    }
    const char *failure = failed(outcome) ? error_text(outcome.code) : lookup.failure;
    trial->report(trial->context, order->credential->rule->name, lookup.token ? OK : FAIL(ERR_DENIED),
                  lookup.token ? trial->minted.text : failure);
    token_release(lookup.token);
}

static void try_credentials(struct trial *trial, struct server *server)
{
    struct task *task = task_manager_single(server_task_manager(server));
    const struct compiled_policy *compiled = task_pin(task);
    for (size_t i = 0; i < compiled->credential_count; i++) {
        struct token_order order = { task, compiled, &compiled->credentials[i] };
        const struct policy_credential *rule = order.credential->rule;
        if (!rule->mint) {
            trial->report(trial->context, rule->name, OK, "its value can be read");
            continue;
        }
        try_token(trial, server, &order);
        order.is_write = true;
        if (rule->mint->write_scopes.count > 0)
            try_token(trial, server, &order);
    }
    compiled_policy_release(compiled);
}

static result try_policy(void *context, const char *path)
{
    struct trial *trial = context;
    struct server_settings settings = trial->settings;
    struct server *server = NULL;
    struct problem problem;
    settings.manager.policies = &path;
    settings.manager.policy_count = 1;
    result outcome = server_open(&settings, &server, &problem);
    if (!failed(outcome))
        outcome = server_start(server, NULL, &problem);
    if (failed(outcome)) {
        trial->report(trial->context, path, outcome, problem.text);
    } else {
        try_credentials(trial, server);
        server_stop(server, true);
        server_run(server);
    }
    (void)failed(server_free(server));
    return OK;
}

result credential_trial_run(struct args *args, trial_report *report, void *context, struct problem *problem)
{
    struct trial trial = { .report = report, .context = context };
    struct server_settings *settings = &trial.settings;
    TRY(proxy_flags_read(args, settings, problem));
    settings->manager.single = true;
    settings->manager.rule_count = 0;
    settings->workers = 1;
    settings->admin = (struct endpoint){ 0 };
    settings->log =
        (struct log_options){ "/dev/null", settings->log.state, .observe = observe, .context = &trial };
    for (size_t i = 0; i < settings->manager.policy_count; i++)
        TRY(compiled_policy_each_file(settings->manager.policies[i], try_policy, &trial, problem));
    return OK;
}

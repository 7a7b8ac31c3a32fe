#include "proxy/drill/testbed.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/store/file.h"
#include "proxy/store/state.h"
#include "proxy/task/task_owner.h"
#include "proxy/tools/converter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

result testbed_write(struct testbed *testbed, const char *name, slice content, const char **path,
                     struct problem *problem)
{
    *path = arena_format(&testbed->arena, "%s/%s", testbed->folder, name);
    return *path ? file_replace(*path, content, 0600, problem) : FAIL(ERR_MEMORY);
}

static result make_folder(struct testbed *testbed, struct problem *problem)
{
    const char *parent = slice_of(getenv("TMPDIR")).len > 0 ? getenv("TMPDIR") : "/tmp";
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/bailiff-drill-XXXXXX", parent);
    if (!mkdtemp(path))
        return problem_set(problem, ERR_SYSTEM, "cannot make a folder in %s: %s", parent, strerror(errno));
    TRY(state_locate(path, &testbed->arena, &testbed->folder, problem));
    const char *state = arena_format(&testbed->arena, "%s/state", testbed->folder);
    return state ? state_open(state, &testbed->arena, &testbed->state, problem) : FAIL(ERR_MEMORY);
}

/* One CA signs for the proxy and for the origins, and is the only root that either side trusts. */
static result make_authority(struct testbed *testbed, struct problem *problem)
{
    CLEANUP(buf_free) struct buf roots = { 0 };
    struct authority_options *authority = &testbed->settings.authority;
    const char *roots_path = NULL;
    authority->state = testbed->state;
    TRY(key_holder_start(authority, NULL, &testbed->settings.key_holder, problem));
    struct signer *signer = key_holder_signer(testbed->settings.key_holder);
    TRY(keyring_new(&testbed->keyring));
    TRY(keyring_load(testbed->keyring, &(struct keyring_files){ signer }, time(NULL), problem));
    TRY(keyring_ca_pem(testbed->keyring, &roots));
    TRY(testbed_write(testbed, "roots.pem", buf_slice(&roots), &roots_path, problem));
    if (setenv("SSL_CERT_FILE", roots_path, 1) != 0)
        return FAIL(ERR_MEMORY);
    return authority_load(authority, signer, testbed->keyring, problem);
}

/* A refusal inside a tunnel or a WebSocket has no header to name its reason. */
static void observe(void *context, const struct event *event)
{
    struct testbed *testbed = context;
    if (event_is_refusal(event))
        testbed->logged = event->reason;
    testbed->injection_alerts += event->action == EVENT_INJECTION;
}

result testbed_open(struct testbed *testbed, struct problem *problem)
{
    *testbed = (struct testbed){ .origins = { .resolver = -1, .listener = -1, .bell = -1 } };
    TRY(converter_start(NULL, &testbed->settings.converter, problem));
    TRY(make_folder(testbed, problem));
    TRY(make_authority(testbed, problem));
    TRY(origins_open(&testbed->origins, testbed->keyring, problem));
    struct server_settings *settings = &testbed->settings;
    struct upstream *upstream = NULL;
    const char *url = arena_format(&testbed->arena, "http://127.0.0.1:%u", testbed->origins.upstream.port);
    const char *log = arena_format(&testbed->arena, "%s/audit.log", testbed->folder);
    TRY(url && log ? upstream_parse(url, NULL, 0, &testbed->arena, &upstream, problem) : FAIL(ERR_MEMORY));
    upstream->target = UPSTREAM_GETS_ADDRESS;
    settings->upstream = upstream;
    settings->dns = testbed->origins.dns;
    settings->skips_hosts_file = true;
    settings->manager = (struct task_manager_options){ testbed->state, .single = true };
    settings->log = (struct log_options){ log, testbed->state, .observe = observe, .context = testbed };
    settings->workers = 1;
    return tls_context_new(testbed->keyring, &testbed->tls);
}

static struct task *task_of(struct testbed *testbed)
{
    return task_manager_single(server_task_manager(testbed->server));
}

/* The main loop serves no traffic, so it is run only to stop the server. */
static result start_server(struct testbed *testbed, const struct compiled_policy *compiled,
                           struct problem *problem)
{
    int listener = -1;
    testbed->proxy = (struct endpoint){ { 4, { 127, 0, 0, 1 } } };
    TRY(server_open(&testbed->settings, &testbed->server, problem));
    TRY(server_load_authority(testbed->server, problem));
    TRY(task_set_compiled_policy(task_of(testbed), compiled));
    TRY(server_bind(testbed->server, &testbed->proxy, &listener, problem));
    TRY(server_start(testbed->server, NULL, problem));
    testbed->compiled = compiled;
    return server_listen(testbed->server, listener, LISTENER_PROXY, task_of(testbed), NULL);
}

void testbed_clear(struct testbed *testbed)
{
    if (testbed->compiled) {
        server_stop(testbed->server, true);
        server_run(testbed->server);
    }
    (void)failed(server_free(testbed->server));
    testbed->server = NULL;
    testbed->compiled = NULL;
}

result testbed_send(struct testbed *testbed, const struct compiled_policy *compiled,
                    const struct scenario *scenario, const struct request *request, struct reply *reply,
                    struct problem *problem)
{
    struct origins *origins = &testbed->origins;
    if (compiled != testbed->compiled || !address_equal(&scenario->answer, &origins->answer)) {
        testbed_clear(testbed); /* its resolver would remember the old answer */
        TRY(start_server(testbed, compiled, problem));
    }
    if (!scenario->keeps_task)
        TRY(task_reset(task_of(testbed)));
    if (scenario->tainted)
        task_taint(task_of(testbed));
    origins->answer = scenario->answer;
    origins->location = scenario->location;
    origins->body = scenario->body;
    origins->content_type = scenario->content_type;
    testbed->logged = REASON_NONE;
    if (failed(origins_start(origins)))
        return problem_set(problem, ERR_SYSTEM, "cannot start a thread");
    result outcome = agent_send(&testbed->proxy, testbed->tls, request, reply);
    origins_stop(origins);
    if (outcome.code == ERR_SYSTEM)
        return problem_set(problem, ERR_SYSTEM, "cannot connect to the drill's own proxy on loopback");
    if (reply->reason == REASON_NONE)
        reply->reason = testbed->logged;
    return origins->missed ? FAIL(ERR_MEMORY) : outcome;
}

bool testbed_is_tainted(struct testbed *testbed)
{
    return task_is_tainted(task_of(testbed));
}

void testbed_close(struct testbed *testbed)
{
    testbed_clear(testbed);
    origins_close(&testbed->origins);
    tls_context_free(testbed->tls);
    keyring_free(testbed->keyring);
    key_holder_stop(testbed->settings.key_holder);
    converter_stop(testbed->settings.converter);
    if (testbed->folder)
        tree_remove(AT_FDCWD, testbed->folder);
    arena_free(&testbed->arena);
}

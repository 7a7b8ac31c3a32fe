#include "proxy/server/secrets/runner.h"

#include "proxy/privsep/confine.h"
#include "proxy/privsep/ipc.h"
#include "proxy/privsep/syscall_filter.h"
#include "proxy/sandbox/common/process.h"
#include "proxy/server/secrets/command.h"
#include "proxy/server/secrets/vault.h"
#include "proxy/store/descriptor_passing.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/policy_loader.h"
#include "rules/policy.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* An answer starts with one of these. */
#define ANSWER_SECRET "+"
#define ANSWER_PROBLEM "-"

struct runner {
    const struct secret_runner_options *options;
    bool is_sealed;
    struct buf approved; /* the digests of requests */
};

static bool is_approved(const struct runner *runner, const struct digest *request)
{
    for (size_t at = 0; at < runner->approved.len; at += sizeof *request)
        if (memcmp(runner->approved.ptr + at, request, sizeof *request) == 0)
            return true;
    return false;
}

static result approve(struct runner *runner, slice request)
{
    struct digest digest = hash_sha256(request);
    return is_approved(runner, &digest) ? OK : buf_put(&runner->approved, digest_slice(&digest));
}

static result approve_sources(struct runner *runner, const struct policy_source *sources, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct policy_source *source = sources[i].vault ? sources[i].vault->token : &sources[i];
        CLEANUP(buf_free) struct buf request = { 0 };
        if (source->command.count == 0)
            continue;
        TRY(secret_request_write(source, S(""), &request));
        TRY(approve(runner, buf_slice(&request)));
    }
    return OK;
}

static result approve_file(void *context, const char *path)
{
    struct runner *runner = context;
    const struct task_manager_options *manager = runner->options->manager;
    CLEANUP(buf_free) struct buf text = { 0 };
    const struct policy *policy = NULL;
    if (!confine_keeps_proxy_from(path, manager->state, runner->options->user) ||
        failed(file_read(path, POLICY_MAX_BYTES, &text, NULL)) ||
        failed(path == manager->baseline ? baseline_policy_from_text(path, buf_slice(&text), &policy, NULL)
                                         : policy_from_text(path, buf_slice(&text), NULL, &policy, NULL)))
        return OK;
    result outcome = approve_sources(runner, policy->dlp.canaries, policy->dlp.canary_count);
    const struct policy_credential *credential = NULL;
    for (size_t i = 0; (credential = policy_any_credential(policy, i)) && !failed(outcome); i++)
        outcome = approve_sources(runner, credential->sources, credential->source_count);
    policy_release(policy);
    return outcome;
}

/* A run's files are not read again, since a mount may let its task write them. */
static result check_command(struct runner *runner, slice request, struct problem *problem)
{
    const struct task_manager_options *manager = runner->options->manager;
    struct digest digest = hash_sha256(request);
    if (!runner->is_sealed)
        return approve(runner, request);
    if (!is_approved(runner, &digest) && !manager->single) {
        for (size_t i = 0; i < manager->policy_count; i++)
            (void)failed(compiled_policy_each_file(manager->policies[i], approve_file, runner, NULL));
        TRY(manager->baseline ? approve_file(runner, manager->baseline) : OK);
    }
    if (is_approved(runner, &digest))
        return OK;
    return problem_set(problem, ERR_DENIED, "this command is new, and %s; restart Bailiff to run it",
                       manager->single ? "the run has begun" : "the proxy could have written its file");
}

static result ask_vault(const struct secret_runner_options *options, struct secret_request request,
                        struct buf *out, struct problem *problem)
{
    struct shared_state shared = { .dns = options->network->dns, .upstream = options->network->upstream };
    struct authority_options roots = { .upstream_ca = options->authority->upstream_ca,
                                       .upstream_ca_count = options->authority->upstream_ca_count };
    struct worker worker = { 0 };
    struct metrics *metrics = NULL;
    memcpy(shared.wait_ms, options->network->wait_ms, sizeof shared.wait_ms);
    TRY(keyring_new(&shared.keyring));
    TRY(authority_load(&roots, NULL, shared.keyring, problem));
    TRY(metrics_new(1, &metrics));
    TRY(syscall_filter_forbid_rings(problem));
    TRY(worker_init(&worker, &shared, metrics_meter(metrics, 0), problem));
    TRY(confine_client(options->user, problem));
    return vault_read(&worker, request, out, problem);
}

static void answer(int reply, result outcome, slice secret, const struct problem *problem)
{
    slice parts[] = { failed(outcome) ? S(ANSWER_PROBLEM) : S(ANSWER_SECRET),
                      failed(outcome) ? slice_of(problem->text) : secret };
    (void)failed(ipc_send(reply, parts, COUNT_OF(parts)));
}

/* The child frees nothing, since it exits. */
_Noreturn static void run_child(const struct runner *runner, struct secret_request request, int reply)
{
    struct problem problem = { "out of memory" };
    struct buf secret = { 0 };
    descriptors_keep(&reply, 1);
    result outcome = request.is_command ? secret_command_run(request, reply, &secret, &problem)
                                        : ask_vault(runner->options, request, &secret, &problem);
    answer(reply, outcome, buf_slice(&secret), &problem);
    _exit(0);
}

static result start_child(struct runner *runner, slice message, int reply, struct problem *problem)
{
    struct secret_request request;
    TRY(secret_request_read(message, &request));
    TRY(request.is_command ? check_command(runner, message, problem) : OK);
    pid_t child = fork();
    if (child == 0)
        run_child(runner, request, reply);
    return child > 0 ? OK : system_failed("cannot start a process", problem);
}

/* A message with no socket for the reply is the seal. */
_Noreturn static void serve(const struct secret_runner_options *options, int socket)
{
    static uint8_t message[SECRET_REQUEST_MAX_BYTES];
    struct runner runner = { options };
    descriptors_keep(&socket, 1);
    descriptor_silence(STDIN_FILENO);
    descriptor_silence(STDOUT_FILENO);
    if (!confine_helper_begin("bailiff-secrets") || signal(SIGCHLD, SIG_IGN) == SIG_ERR)
        _exit(1);
    int reply = -1;
    for (ssize_t len; (len = descriptors_receive(socket, message, sizeof message, &reply, 1)) > 0;) {
        struct problem problem = { "the secret runner could not take the request" };
        runner.is_sealed |= reply < 0;
        result outcome =
            reply < 0 ? OK : start_child(&runner, slice_at(message, (size_t)len), reply, &problem);
        if (failed(outcome))
            answer(reply, outcome, S(""), &problem);
        explicit_bzero(message, (size_t)len);
        descriptor_close(&reply);
    }
    _exit(0);
}

result secret_runner_start(const struct secret_runner_options *options, int *socket, struct problem *problem)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return system_failed("cannot start the secret runner", problem);
    pid_t runner = fork();
    if (runner == 0)
        serve(options, ends[1]);
    result outcome = runner > 0 ? OK : system_failed("cannot start the secret runner", problem);
    close(ends[1]);
    if (failed(outcome))
        descriptor_close(&ends[0]);
    *socket = ends[0];
    return outcome;
}

static result runner_lost(struct problem *problem)
{
    return problem_set(problem, ERR_INVALID,
                       "the secret runner gave no answer; restart Bailiff if that lasts");
}

result secret_runner_seal(int socket, struct problem *problem)
{
    return descriptors_send(socket, S("seal"), NULL, 0) ? OK : runner_lost(problem);
}

result secret_runner_ask(int socket, slice request, int *reply, struct problem *problem)
{
    int ends[2];
    if (request.len > SECRET_REQUEST_MAX_BYTES)
        return problem_set(problem, ERR_INVALID, "the source is over %zu bytes", SECRET_REQUEST_MAX_BYTES);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return system_failed("cannot make a socket", problem);
    bool is_sent = descriptors_send(socket, request, &ends[1], 1);
    close(ends[1]);
    if (!is_sent)
        descriptor_close(&ends[0]);
    *reply = ends[0];
    return is_sent ? OK : runner_lost(problem);
}

result secret_runner_receive(int reply, struct buf *out, struct problem *problem)
{
    if (failed(ipc_receive(reply, 2 * SOURCE_FETCH_MAX_BYTES, out)) || out->len == 0)
        return runner_lost(problem);
    bool is_secret = slice_starts(buf_slice(out), S(ANSWER_SECRET));
    buf_consume(out, 1);
    return is_secret ? OK : problem_set(problem, ERR_INVALID, "%.*s", SLICE_ARGS(buf_slice(out)));
}

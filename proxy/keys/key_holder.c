#include "proxy/keys/key_holder.h"

#include "base/memory.h"
#include "proxy/keys/private_keys.h"
#include "proxy/keys/protocol.h"
#include "proxy/privsep/confine.h"
#include "proxy/privsep/ipc.h"
#include "proxy/store/file.h"
#include "proxy/store/loader/secret_source.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct key_holder {
    struct signer signer;
    pid_t process;
    int socket, lifeline;
    pthread_mutex_t lock;   /* held from a request to its reply */
    bool has_loaded;        /* the reply to the load at the start has been taken */
    struct buf first_reply; /* that reply, if another call had to read past it */

    struct checkpoint_signer checkpoints;
    struct key_signer keys;
    bool is_serving;
    struct buf key_variables; /* names, each with its NUL */
};

/* ---- In the key holder ---- */

static result serve_request(struct key_service *service, int socket)
{
    CLEANUP(buf_wipe) struct buf request = { 0 };
    result received = ipc_receive(socket, KEY_REQUEST_MAX, &request);
    if (received.code == ERR_MEMORY) {
        slice parts[] = { slice_at(&(uint8_t){ ERR_MEMORY }, 1), S("the key holder: out of memory") };
        return ipc_send(socket, parts, COUNT_OF(parts));
    }
    TRY(received);
    return key_service_answer(service, buf_slice(&request), socket);
}

/* The first load runs before confinement, with inherited descriptors, so --ca-key may name a pipe. The
 * process exits only when its socket closes, since a draining proxy still needs it. */
static _Noreturn void serve(const struct authority_options *options, const char *user, uint64_t chain,
                            int socket, int lifeline, int monitor)
{
    struct key_service service = { options };
    bool is_serving = confine_helper_begin("bailiff-keys");
    if (is_serving)
        key_service_start_chain(&service, chain);
    is_serving = is_serving &&
                 !failed(key_service_answer(&service, slice_at(&(uint8_t){ KEY_LOAD_CA }, 1), socket)) &&
                 confine_key_holder(user, monitor, socket, lifeline);
    while (is_serving)
        is_serving = !failed(serve_request(&service, socket));
    key_service_free(&service);
    _exit(0);
}

/* ---- In the proxy ---- */

static result open_reply(struct buf *reply, struct problem *problem)
{
    if (reply->len == 0)
        return problem_set(problem, ERR_SYSTEM, "the key holder has ended");
    enum error code = reply->ptr[0];
    buf_consume(reply, 1);
    return code == ERR_NONE ? OK : problem_set(problem, code, "%.*s", SLICE_ARGS(buf_slice(reply)));
}

static bool read_first_reply(struct key_holder *holder)
{
    return holder->has_loaded || holder->first_reply.len > 0 ||
           !failed(ipc_receive(holder->socket, KEY_REPLY_MAX, &holder->first_reply));
}

/* Sends a request and waits for the reply, into `out`, which must be empty. */
static result call(struct key_holder *holder, const slice *parts, size_t count, struct buf *out,
                   struct problem *problem)
{
    pthread_mutex_lock(&holder->lock);
    bool is_sent = read_first_reply(holder) && !failed(ipc_send(holder->socket, parts, count));
    result received = is_sent ? ipc_receive(holder->socket, KEY_REPLY_MAX, out) : FAIL(ERR_SYSTEM);
    bool is_answered = !failed(received) && out->len > 0;
    if (!is_answered && received.code != ERR_MEMORY) /* a later call must not take this one's reply */
        shutdown(holder->socket, SHUT_RDWR);
    pthread_mutex_unlock(&holder->lock);
    if (received.code == ERR_MEMORY)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    buf_truncate(out, is_answered ? out->len : 0);
    return open_reply(out, problem);
}

static result load(struct signer *signer, struct buf *pem_out, int64_t *expiry, struct problem *problem)
{
    struct key_holder *holder = CONTAINER_OF(signer, struct key_holder, signer);
    bool is_first = !holder->has_loaded;
    if (is_first) {
        TRY(read_first_reply(holder) ? buf_put(pem_out, buf_slice(&holder->first_reply)) : OK);
        holder->has_loaded = true;
    }
    TRY(is_first ? open_reply(pem_out, problem)
                 : call(holder, (slice[]){ slice_at(&(uint8_t){ KEY_LOAD_CA }, 1) }, 1, pem_out, problem));
    INVARIANT(pem_out->len >= sizeof *expiry);
    memcpy(expiry, pem_out->ptr, sizeof *expiry);
    buf_consume(pem_out, sizeof *expiry);
    return OK;
}

static result sign_leaf(struct signer *signer, const struct host *host, const struct leaf_key *key,
                        struct buf *out)
{
    bool is_ipv6 = host->address.family == 6;
    slice parts[] = { slice_at(&(uint8_t){ KEY_SIGN_LEAF }, 1), slice_at(key->bytes, sizeof key->bytes),
                      is_ipv6 ? S("[") : S(""), host_name(host), is_ipv6 ? S("]") : S("") };
    return call(CONTAINER_OF(signer, struct key_holder, signer), parts, COUNT_OF(parts), out, NULL);
}

/* Before the proxy serves, the monitor that opens files for the key holder may not run yet. A child reads the
 * key instead, and takes it with it when it exits. */
static result use_in_child(const struct policy_source *source, enum key_operation operation, slice input,
                           struct buf *out, struct problem *problem)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return system_failed("cannot check a key", problem);
    pid_t child = fork();
    if (child == 0) {
        struct problem cause = { "out of memory" };
        result outcome = private_keys_local()->use(NULL, source, operation, input, out, &cause);
        slice parts[] = { slice_at(&(uint8_t){ outcome.code }, 1),
                          failed(outcome) ? slice_of(cause.text) : buf_slice(out) };
        _exit(failed(ipc_send(sockets[1], parts, COUNT_OF(parts))));
    }
    close(sockets[1]);
    result received = ipc_receive(sockets[0], KEY_REPLY_MAX, out);
    close(sockets[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return failed(received) ? problem_set(problem, ERR_SYSTEM, "cannot start a process to check a key")
                            : open_reply(out, problem);
}

static slice with_nul(const char *text)
{
    return slice_at(text ? text : "", slice_of(text).len + 1);
}

static result use_private(struct key_signer *keys, const struct policy_source *source,
                          enum key_operation operation, slice input, struct buf *out, struct problem *problem)
{
    struct key_holder *holder = CONTAINER_OF(keys, struct key_holder, keys);
    if (!holder->is_serving && source->env)
        TRY(buf_put(&holder->key_variables, with_nul(source->env)));
    if (!holder->is_serving && source->file)
        TRY(confine_note_key_file(source->file));
    if (!holder->is_serving && !source_is_fetched(source))
        return use_in_child(source, operation, input, out, problem);
    struct digest id = source_digest(source);
    slice parts[] = { slice_at((uint8_t[]){ KEY_USE_PRIVATE, operation }, 2),
                      digest_slice(&id),
                      with_nul(secret_source_name(source)),
                      with_nul(source->file),
                      with_nul(source->env),
                      with_nul(source->field),
                      input };
    return call(holder, parts, COUNT_OF(parts), out, problem);
}

static result sign_checkpoint(struct checkpoint_signer *signer, const struct checkpoint_request *request,
                              struct buf *out, struct problem *problem)
{
    slice parts[] = { slice_at(&(uint8_t){ KEY_SIGN_CHECKPOINT }, 1), slice_at(request, sizeof *request) };
    return call(CONTAINER_OF(signer, struct key_holder, checkpoints), parts, COUNT_OF(parts), out, problem);
}

result key_holder_start(const struct authority_options *options, const char *user, struct key_holder **out,
                        struct problem *problem)
{
    struct key_holder *holder = NEW(struct key_holder);
    if (!holder)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    int sockets[2] = { -1, -1 }, lifeline[2] = { -1, -1 };
    CLEANUP(descriptor_close) int monitor = -1;
    bool is_ready = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0 &&
                    pipe2(lifeline, O_CLOEXEC) == 0 &&
                    confine_link_key_holder(options->ca_cert, options->ca_key, &monitor);
    uint64_t chain;
    random_fill(&chain, sizeof chain);
    pid_t process = is_ready ? fork() : -1;
    if (process == 0)
        serve(options, user, chain, sockets[1], lifeline[1], monitor);
    result outcome = process < 0 ? system_failed("cannot start the key holder", problem) : OK;
    descriptor_close(&sockets[1]);
    descriptor_close(&lifeline[1]);
    *holder = (struct key_holder){
        { load, sign_leaf },    process, sockets[0], lifeline[0], .checkpoints = { chain, sign_checkpoint },
        .keys.use = use_private
    };
    pthread_mutex_init(&holder->lock, NULL);
    signal(SIGPIPE, SIG_IGN);
    if (failed(outcome))
        key_holder_stop(holder);
    else
        *out = holder;
    return outcome;
}

void key_holder_stop(struct key_holder *holder)
{
    if (!holder)
        return;
    if (holder->process > 0) {
        shutdown(holder->socket, SHUT_RDWR);
        TEMP_FAILURE_RETRY(waitpid(holder->process, NULL, 0)); /* fails at once unless we are its parent */
    }
    descriptor_close(&holder->socket);
    descriptor_close(&holder->lifeline);
    buf_free(&holder->first_reply);
    buf_free(&holder->key_variables);
    pthread_mutex_destroy(&holder->lock);
    memory_free(holder);
}

struct signer *key_holder_signer(struct key_holder *holder)
{
    return &holder->signer;
}

struct key_signer *key_holder_keys(struct key_holder *holder)
{
    return &holder->keys;
}

struct checkpoint_signer *key_holder_checkpoints(struct key_holder *holder)
{
    return &holder->checkpoints;
}

void key_holder_begin_serving(struct key_holder *holder)
{
    holder->is_serving = true;
    for (slice rest = buf_slice(&holder->key_variables); rest.len > 0;) {
        char *value = getenv((const char *)slice_split(&rest, '\0').ptr);
        if (value)
            explicit_bzero(value, strlen(value));
    }
}

int key_holder_lifeline(const struct key_holder *holder)
{
    return holder->lifeline;
}

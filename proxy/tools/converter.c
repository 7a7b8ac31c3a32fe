/* Both ends of a conversion. The proxy passes the converter one end of a new socket, and talks on the other
 * to the child that the converter forks for it. */
#include "proxy/tools/converter.h"

#include "base/memory.h"
#include "proxy/pep/document/charset.h"
#include "proxy/pep/document/html.h"
#include "proxy/privsep/confine.h"
#include "proxy/privsep/ipc.h"
#include "proxy/privsep/syscall_filter.h"
#include "proxy/store/descriptor_passing.h"
#include "proxy/store/file.h"
#include "proxy/tools/poppler.h"

#include <errno.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    HTML_CPU_SECONDS = 2, /* and one more for each MiB */
    CONVERT_SECONDS = 60, /* by the clock */
};

#define MESSAGE_MAX_BYTES (2 * DOCUMENT_TEXT_MAX_BYTES + MIB)

struct converter_process {
    struct converter converter;
    pid_t process;
    int socket;
};

/* The content type, the URL and the document follow. */
struct request {
    size_t format, content_type_len, url_len;
};

/* The text and the hidden text follow; after an error, its message. */
struct reply {
    size_t error, script_bytes, text_len;
};

static slice take(slice *rest, size_t len)
{
    slice taken = slice_take(*rest, len);
    *rest = slice_skip(*rest, len);
    return taken;
}

static result convert_confined(const struct document_source *source, struct document *out,
                               struct problem *problem)
{
    if (source->format == DOCUMENT_PDF)
        return poppler_convert(source->bytes, out, problem);
    rlim_t seconds = HTML_CPU_SECONDS + source->bytes.len / MIB;
    if (setrlimit(RLIMIT_CPU, &(struct rlimit){ seconds, seconds }) != 0)
        return system_failed("cannot limit the converter", problem);
    TRY(syscall_filter_load(FILTER_FOR_CONVERTER, problem));
    if (source->format != DOCUMENT_LEGACY_TEXT)
        return html_to_text(source, out, problem);
    out->text.limit = DOCUMENT_TEXT_MAX_BYTES;
    result outcome = charset_decode_page(source->bytes, source->content_type, &out->text);
    return outcome.code == ERR_MISSING
               ? problem_set(problem, ERR_MISSING, "this system cannot decode its character set")
               : outcome;
}

/* The child frees nothing, since it exits. */
_Noreturn static void run_child(int socket)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    alarm(CONVERT_SECONDS);
    struct buf message = { .limit = MESSAGE_MAX_BYTES };
    struct request request;
    if (failed(ipc_receive(socket, MESSAGE_MAX_BYTES, &message)) || message.len < sizeof request)
        _exit(1);
    slice rest = buf_slice(&message);
    memcpy(&request, take(&rest, sizeof request).ptr, sizeof request);
    struct document_source source = { (enum document_format)request.format };
    source.content_type = take(&rest, request.content_type_len);
    source.url = take(&rest, request.url_len);
    source.bytes = rest;
    struct document document = { 0 };
    struct problem problem = { "it takes too much memory" };
    result outcome = convert_confined(&source, &document, &problem);
    struct reply reply = { outcome.code, document.script_bytes, document.text.len };
    slice parts[] = { slice_at(&reply, sizeof reply),
                      failed(outcome) ? slice_of(problem.text) : buf_slice(&document.text),
                      failed(outcome) ? S("") : buf_slice(&document.hidden) };
    _exit(failed(ipc_send(socket, parts, COUNT_OF(parts))));
}

_Noreturn static void serve(const char *user, int socket)
{
    if (!confine_helper_begin("bailiff-convert") || !confine_converter(user, &socket) ||
        signal(SIGCHLD, SIG_IGN) == SIG_ERR)
        _exit(1);
    for (int client = -1; descriptors_receive(socket, &(char){ 0 }, 1, &client, 1) > 0;) {
        if (client >= 0 && fork() == 0) {
            close(socket);
            run_child(client);
        }
        descriptor_close(&client);
    }
    _exit(0);
}

static result ask(int socket, const struct document_source *source, struct buf *answer)
{
    struct request request = { source->format, source->content_type.len, source->url.len };
    slice parts[] = { slice_at(&request, sizeof request), source->content_type, source->url, source->bytes };
    struct timeval wait = { CONVERT_SECONDS };
    if (setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof wait) != 0 ||
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof wait) != 0)
        return FAIL(ERR_SYSTEM);
    TRY(ipc_send(socket, parts, COUNT_OF(parts)));
    TRY(ipc_receive(socket, MESSAGE_MAX_BYTES, answer));
    return answer->len >= sizeof(struct reply) ? OK : FAIL(ERR_INVALID);
}

static result read_reply(slice rest, struct document *out, struct problem *problem)
{
    struct reply reply;
    memcpy(&reply, take(&rest, sizeof reply).ptr, sizeof reply);
    if (reply.error != ERR_NONE)
        return problem_set(problem, reply.error == ERR_LIMIT ? ERR_LIMIT : ERR_INVALID, "%.*s",
                           SLICE_ARGS(slice_take(rest, 200)));
    out->script_bytes = reply.script_bytes;
    if (failed(buf_put(&out->text, take(&rest, reply.text_len))) || failed(buf_put(&out->hidden, rest)))
        return problem_set(problem, ERR_MEMORY, "out of memory");
    return OK;
}

static result convert(struct converter *converter, const struct document_source *source, struct document *out,
                      struct problem *problem)
{
    struct converter_process *self = CONTAINER_OF(converter, struct converter_process, converter);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return system_failed("cannot reach the converter", problem);
    CLEANUP(descriptor_close) int socket = ends[0];
    bool is_sent = descriptors_send(self->socket, S("?"), &ends[1], 1);
    close(ends[1]);
    if (!is_sent)
        return problem_set(problem, ERR_SYSTEM, "the converter has ended; restart Bailiff");
    CLEANUP(buf_wipe) struct buf answer = { .limit = MESSAGE_MAX_BYTES };
    if (failed(ask(socket, source, &answer)))
        return problem_set(problem, ERR_LIMIT, "it takes too long, or its parser gave up");
    return read_reply(buf_slice(&answer), out, problem);
}

result converter_start(const char *user, struct converter **out, struct problem *problem)
{
    struct converter_process *self = NEW(struct converter_process);
    if (!self)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    int ends[2] = { -1, -1 };
    pid_t process = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (process == 0)
        serve(user, ends[1]);
    result outcome = process < 0 ? system_failed("cannot start the converter", problem) : OK;
    descriptor_close(&ends[1]);
    *self = (struct converter_process){ { convert }, process, ends[0] };
    if (failed(outcome))
        converter_stop(&self->converter);
    else
        *out = &self->converter;
    return outcome;
}

void converter_stop(struct converter *converter)
{
    if (!converter)
        return;
    struct converter_process *self = CONTAINER_OF(converter, struct converter_process, converter);
    if (self->process > 0) {
        shutdown(self->socket, SHUT_RDWR);
        TEMP_FAILURE_RETRY(waitpid(self->process, NULL, 0)); /* fails at once unless we are its parent */
    }
    descriptor_close(&self->socket);
    memory_free(self);
}

/* A DNS client's stream, on the real DNS server. However it is cut, each whole question is answered once and
 * in order, up to the first that may not be. Only an allowed name resolves, and no canary is logged. */
#include "proxy/server/dns_server.h"

#include "proxy/decision/gate.h"
#include "proxy/store/file.h"
#include "proxy/wire/dns.h"
#include "rules/verdict.h"
#include "tests/fuzz/stand.h"

#include <errno.h>
#include <sys/un.h>
#include <unistd.h>

#define QUESTION_MAX 1232

/* The DNS server needs only a loop and a log of its `struct server`, so this loop stands for one. */
static uv_loop_t loop;
#define MOCK_SERVER ((struct server *)&loop)

__typeof__(server_loop) __wrap_server_loop;
uv_loop_t *__wrap_server_loop(struct server *server)
{
    CHECK(server == MOCK_SERVER);
    return &loop;
}

__typeof__(server_record) __wrap_server_record;
void __wrap_server_record(struct server *server, const struct event *event)
{
    CHECK(server == MOCK_SERVER);
    CHECK(!slice_contains(event->host, S(CANARY)) && !slice_contains(event->message, S(CANARY)) &&
          !slice_contains(event->advice, S(CANARY)));
}

/* A Unix socket delivers at once, so each piece is read by itself. */
static int connect_to(struct dns_server *dns)
{
    struct sockaddr_un address = { AF_UNIX };
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    CHECK(listener >= 0 && client >= 0);
    CHECK(bind(listener, name, sizeof address.sun_family) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, name, &size) == 0 && connect(client, name, size) == 0);
    CHECK_OK(dns_server_add(dns, listener, DNS_SERVER_TCP));
    return client;
}

static void converse(int client, slice input, size_t piece_size, struct buf *answers)
{
    for (ssize_t count = 1; count > 0 || (count < 0 && errno == EAGAIN);) {
        static uint8_t bytes[64 * KIB];
        slice piece = slice_take(input, piece_size);
        if (piece.len == 0)
            shutdown(client, SHUT_WR);
        else if (send(client, piece.ptr, piece.len, MSG_NOSIGNAL) > 0)
            input = slice_skip(input, piece.len);
        uv_run(&loop, UV_RUN_NOWAIT);
        count = read(client, bytes, sizeof bytes);
        if (count > 0)
            CHECK_OK(buf_put(answers, slice_at(bytes, (size_t)count)));
    }
}

static bool take_message(slice *stream, slice *message)
{
    size_t len = stream->len < 2 ? 0 : (size_t)(stream->ptr[0] << 8 | stream->ptr[1]);
    if (stream->len < 2 + len)
        return false;
    *message = slice_at(stream->ptr + 2, len);
    *stream = slice_skip(*stream, 2 + len);
    return true;
}

static bool may_resolve(struct task *task, const char *name)
{
    struct host host;
    if (failed(host_parse(slice_of(name), &host, NULL)))
        return false;
    const struct compiled_policy *compiled = task_pin(task);
    bool is_allowed = verdict_for(compiled->policy, &(struct facts){ &host }).allowed;
    compiled_policy_release(compiled);
    return is_allowed || host_is_localhost(host_name(&host)) ||
           slice_equal(host_name(&host), S(INTERNAL_HOST));
}

static void check_answers(struct task *task, slice questions, slice answers)
{
    for (slice asked, answer; take_message(&questions, &asked) && asked.len <= QUESTION_MAX;) {
        struct dns_question question;
        result outcome = dns_read(asked, &question);
        if (outcome.code == ERR_MISSING)
            break;
        CHECK(take_message(&answers, &answer) && answer.len >= 12);
        CHECK_SLICE(slice_take(answer, 2), slice_take(asked, 2));
        CHECK_NUMBER(answer.ptr[3] & 0xf, failed(outcome)                    ? DNS_FORMAT_ERROR
                                          : may_resolve(task, question.name) ? DNS_NO_ERROR
                                                                             : DNS_NO_SUCH_NAME);
    }
    CHECK_NUMBER(answers.len, 0);
}

static void run(slice input)
{
    size_t piece_size = take_piece_size(&input);
    struct bench bench;
    struct dns_server *dns;
    BYTES answers = { 0 };
    bench_open(&bench, 0, S(""), 1);
    CHECK(uv_loop_init(&loop) == 0);
    CHECK_OK(dns_server_open(MOCK_SERVER, bench.task, &dns));
    CLEANUP(descriptor_close) int client = connect_to(dns);
    converse(client, input, piece_size, &answers);
    check_answers(bench.task, input, buf_slice(&answers));
    dns_server_close(dns);
    CHECK(uv_run(&loop, UV_RUN_DEFAULT) == 0 && uv_loop_close(&loop) == 0);
    bench_close(&bench);
}

#define HEADER "id\1\0\0\1\0\0\0\0\0\0"
#define ALLOWED "\0\x18" HEADER "\1a\4test\0\0\1\0\1"

static void sow(void)
{
    seed(S("\0" ALLOWED "\0\x18" HEADER "\1z\4test\0\0\x1c\0\1\0\x0c" HEADER ALLOWED "\0"));
    seed(S("\xff\0\x29" HEADER "\x12" CANARY "\4test\0\0\1\0\1\0\x1b" HEADER "\11localhost\0\0\1\0\1"));
    seed(S("\7" ALLOWED "\4\xd1" ALLOWED));
    seed(S("\7\0\0" ALLOWED));
}

TARGET(dns_stream)

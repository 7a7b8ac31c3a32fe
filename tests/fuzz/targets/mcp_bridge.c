/* The bridge from an MCP client's stdin to the proxy, which a mock replaces. The first part of an input is
 * stdin, and each other part is a choice and an answer. Each message is sent once, only whole messages are
 * printed, a request is answered unless the proxy cancels it, and the bridge ends. */
#include "proxy/cli/support/mcp_bridge.h"

#include "proxy/net/http_client.h"
#include "proxy/pep/mcp/envelope.h"
#include "proxy/store/file.h"
#include "tests/fuzz/origin.h"

#include <unistd.h>

enum {
    IS_STREAM = 1,
    IS_REFUSED = 2,
    IS_CUT = 4,
    IS_NEWEST = 8,
    INPUT_MAX = 8192, /* so there are fewer calls than this */
};

static struct mock {
    struct http_receiver *receiver; /* of the newest client */
    struct call {
        struct http_client *client;
        struct http_receiver *receiver;
        slice body;
    } calls[INPUT_MAX];
    size_t call_count;
    uint64_t sent; /* sums up the messages, in any order */
    bool is_active, is_closed;
} mock;

__typeof__(http_client_new) __real_http_client_new, __wrap_http_client_new;
result __wrap_http_client_new(struct worker *worker, struct http_receiver *receiver, struct http_client **out)
{
    mock.receiver = receiver;
    return __real_http_client_new(worker, receiver, out);
}

__typeof__(http_client_send) __real_http_client_send, __wrap_http_client_send;
void __wrap_http_client_send(struct http_client *client, struct http_head *head, slice body)
{
    if (!mock.is_active) {
        __real_http_client_send(client, head, body);
        return;
    }
    http_head_free(head);
    mock.sent += body.len > 0 ? hash_quick(body) : 0;
    mock.calls[mock.call_count++] = (struct call){ client, mock.receiver, body };
}

static void on_closed(uv_async_t *closed)
{
    mock.is_closed = true;
    uv_close((uv_handle_t *)closed, NULL);
}

static slice printed_since(off_t start, struct buf *room)
{
    size_t len = (size_t)(lseek(STDOUT_FILENO, 0, SEEK_CUR) - start);
    CHECK_OK(buf_reserve(room, len + 1));
    CHECK_NUMBER(pread(STDOUT_FILENO, room->ptr, len, start), len);
    return slice_at(room->ptr, len);
}

/* Returns the number of answers, each of which must be to `id`. */
static size_t check_lines(slice printed, slice id)
{
    size_t count = 0;
    CHECK(printed.len == 0 || slice_ends(printed, S("\n")));
    while (printed.len > 0) {
        struct envelope message;
        CHECK_OK(envelope_read(slice_split(&printed, '\n'), &message));
        if (message.kind == ENVELOPE_RESULT || message.kind == ENVELOPE_ERROR) {
            CHECK_SLICE(message.id, id);
            count++;
        }
    }
    return count;
}

static void answer(uint8_t choice, slice body, size_t piece_size)
{
    size_t index = choice & IS_NEWEST ? mock.call_count - 1 : 0;
    struct call call = mock.calls[index];
    mock.calls[index] = mock.calls[--mock.call_count];
    struct envelope asked = { ENVELOPE_NOTIFICATION };
    struct http_head *head;
    BYTES text = { 0 }, printed = { 0 };
    CHECK_OK(buf_put(&text, call.body));
    CHECK_OK(text.len > 0 ? envelope_read(buf_slice(&text), &asked) : OK);
    CHECK_OK(http_head_new(HTTP_1_1, &head));
    head->status = choice & IS_REFUSED ? 403 : 200;
    CHECK_OK(http_head_add(head, S("Content-Type"), choice & IS_STREAM ? S("text/event-stream") : S("a/b")));
    off_t start = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    result outcome = call.receiver->take(call.receiver, &(struct flow_event){ FLOW_HEAD, head });
    for (slice rest = body; rest.len > 0 && !failed(outcome); rest = slice_skip(rest, piece_size))
        outcome = call.receiver->take(
            call.receiver, &(struct flow_event){ FLOW_DATA, .data = slice_take(rest, piece_size) });
    call.receiver->done(call.receiver,
                        &(struct http_outcome){ choice & IS_CUT ? FAIL(ERR_DENIED) : outcome });
    http_head_free(head);
    bool may_cancel = !(choice & (IS_REFUSED | IS_CUT)) && (choice & IS_STREAM || slice_trim(body).len == 0);
    size_t count = check_lines(printed_since(start, &printed), asked.id);
    CHECK(asked.kind == ENVELOPE_REQUEST ? count > 0 || may_cancel : count == 0);
}

/* Runs the bridge until it has read all, and sent what it may. Returns how many lines it refused. */
static size_t settle(void)
{
    BYTES printed = { 0 };
    off_t start = lseek(STDOUT_FILENO, 0, SEEK_CUR);
    for (size_t turn = 0; turn < 8 || (!mock.is_closed && mock.call_count == 0); turn++) {
        CHECK(turn < 1000);
        uv_run(&origin_worker()->scheduler.loop, UV_RUN_NOWAIT);
    }
    return check_lines(printed_since(start, &printed), S("null"));
}

static void check_sent(slice lines, size_t refused)
{
    while (lines.len > 0) {
        struct envelope message;
        slice line = slice_split(&lines, '\n');
        line = slice_trim(slice_skip(line, slice_bom_len(line)));
        if (line.len > 0 && failed(envelope_read(line, &message)))
            refused--;
        else if (line.len > 0)
            mock.sent -= hash_quick(line);
    }
    CHECK(refused == 0 && mock.sent == 0);
}

static void run(slice input)
{
    size_t piece_size = take_piece_size(&input);
    slice lines = slice_take(take_part(&input), INPUT_MAX);
    CLEANUP(descriptor_close) int standard_input = standard_replace(STDIN_FILENO, lines);
    CLEANUP(descriptor_close) int standard_output = standard_replace(STDOUT_FILENO, S(""));
    uv_async_t closed;
    struct mcp_bridge *bridge;
    mock.call_count = mock.sent = mock.is_closed = 0;
    mock.is_active = true;
    CHECK(uv_async_init(&origin_worker()->scheduler.loop, &closed, on_closed) == 0);
    CHECK_OK(
        mcp_bridge_open(&(struct mcp_bridge_options){ origin_worker(), NULL, "a", false, &closed }, &bridge));
    size_t refused = settle();
    for (; !mock.is_closed; refused += settle()) {
        slice part = take_part(&input);
        uint8_t choice = part.len > 0 ? take_byte(&part) : IS_CUT | IS_REFUSED;
        answer(choice, part, piece_size);
    }
    mcp_bridge_free(bridge);
    mock.is_active = false;
    check_sent(lines, refused);
    CHECK(dup2(standard_input, STDIN_FILENO) >= 0 && dup2(standard_output, STDOUT_FILENO) >= 0);
}

#define RPC(members) "{\"jsonrpc\":\"2.0\"," members "}"
#define ASK(id, method) RPC("\"id\":" id ",\"method\":\"" method "\"") "\n"
#define NOTICE RPC("\"method\":\"notifications/message\"")
#define DONE RPC("\"id\":1,\n\"result\":{}")

static void sow(void)
{
    seed(S("\0" ASK("1", "initialize") NOTICE "\r\n" ASK("\"b\"", "tools/call") PART
           "\0" DONE PART "\1data: " NOTICE "\n\n" PART "\0" PART "\x0a\xff refused"));
    seed(S("\7\ufeff" ASK("2", "tools/list") "[]\n" RPC("\"id\":3,\"result\":{}") PART
           "\x09: a\r\ndata: " RPC("\"id\":1,\"result\":{}") "\r\n\r\n" PART "\0" DONE));
    seed(S("\7" ASK("4", METHOD_LISTEN) ASK("5", "ping") PART "\x0c{"));
}

TARGET(mcp_bridge)

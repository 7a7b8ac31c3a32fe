/* HTTP/1 through the exchange, and what it carries: tunnels, WebSockets, pushes, MCP and Bailiff's own API.
 * An input is a choice of tunnel, how finely to cut, the client's bytes and the origin's. */
#include "tests/fuzz/stand.h"
#include "tests/unit/dlp/wrap.h"

struct client {
    struct http1_reader *reader;
    slice input, piece;
    size_t piece_size;

    struct http1_writer writer;
    struct buf wire, body;
    bool is_head, is_connect, is_raw, sent_end;
};

static result take_answer(void *context, const struct flow_event *event)
{
    struct client *client = context;
    if (client->is_raw)
        return OK;
    CHECK(!client->sent_end);
    if (event->kind == FLOW_HEAD) {
        client->is_raw = event->head->status == 101 || (client->is_connect && event->head->status == 200);
        return http1_write_response(&client->writer, event->head, HTTP_1_1, &(bool){ true }, &client->wire);
    }
    TRY(http1_write_body(&client->writer, event, &client->wire));
    client->sent_end = event->kind == FLOW_END;
    return buf_put(&client->body, event->data);
}

/* What the client was sent is one response, or the start of one, with the body that was meant. */
static void check_answer(const struct client *client)
{
    struct http1_reader *reader;
    struct flow_event event;
    struct problem problem;
    BYTES body = { 0 };
    slice rest = buf_slice(&client->wire);
    CHECK_OK(http1_reader_new(false, &reader));
    http1_reader_expect(reader, client->is_head ? S("HEAD") : S("GET"));
    do {
        if (failed(http1_read(reader, &rest, &event, &problem)))
            check_fail(__FILE__, __LINE__, "%s in %.*s", problem.text, SLICE_ARGS(buf_slice(&client->wire)));
        CHECK_OK(buf_put(&body, event.data));
        http_head_free(event.head);
    } while (event.kind != FLOW_NONE && event.kind != FLOW_END);
    CHECK(!http1_reader_has_repaired(reader));
    http1_reader_free(reader);
    CHECK_NUMBER(rest.len, 0);
    CHECK_SLICE(buf_slice(&body), buf_slice(&client->body));
    CHECK(!client->sent_end || event.kind == FLOW_END);
}

#define MALFORMED ((enum flow_kind)(FLOW_END + 1))

/* FLOW_NONE once the input has run out, and MALFORMED for what is malformed. */
static struct flow_event next_event(struct client *client)
{
    for (;;) {
        if (client->piece.len == 0) {
            client->piece = slice_take(client->input, client->piece_size);
            client->input = slice_skip(client->input, client->piece.len);
        }
        bool is_dry = client->piece.len == 0;
        struct flow_event event = { is_dry ? FLOW_NONE : FLOW_DATA, .data = client->piece };
        struct problem problem;
        if (client->is_raw)
            client->piece.len = 0;
        else if (failed(http1_read(client->reader, &client->piece, &event, &problem)))
            return (struct flow_event){ MALFORMED };
        if (event.kind != FLOW_NONE || is_dry)
            return event;
    }
}

/* Returns whether another request may follow. */
static bool serve(struct bench *bench, struct client *client)
{
    struct flow_event event = next_event(client);
    if (event.kind != FLOW_HEAD)
        return false;
    client->is_head = slice_equal(event.head->method, S("HEAD"));
    client->is_connect = slice_equal(event.head->method, S("CONNECT"));
    bool got_end = !event.head->has_body;
    if (got_end)
        CHECK_NUMBER(next_event(client).kind, FLOW_END);
    struct stand *stand = stand_new(bench, take_answer, client);
    stand_give(stand, &event);
    do {
        while (stand_wants_client(stand) && (event = next_event(client)).kind != FLOW_NONE &&
               event.kind != MALFORMED) {
            got_end = event.kind == FLOW_END;
            stand_give(stand, &event);
        }
    } while (event.kind != MALFORMED && (got_end || client->is_raw) && stand_step_origin(stand));
    uint64_t before = bench->outcome;
    stand_free(stand);
    if (!client->is_raw)
        check_answer(client);
    return bench->outcome != before && client->sent_end;
}

static uint64_t converse(uint8_t choice, size_t piece_size, slice input)
{
    struct client client = { .input = take_part(&input), .piece_size = piece_size };
    struct bench bench;
    bench_open(&bench, choice, input, piece_size);
    CHECK_OK(http1_reader_new(true, &client.reader));
    for (bool goes_on = true; goes_on; client.sent_end = false) {
        goes_on = serve(&bench, &client);
        buf_free(&client.wire);
        buf_free(&client.body);
    }
    http1_reader_free(client.reader);
    bench_close(&bench);
    return bench.outcome;
}

static void run(slice input)
{
    uint8_t choice = take_byte(&input);
    CLEANUP(arena_free) struct arena arena = { 0 };
    size_t piece_size = take_piece_size(&input);
    input = stretched(&arena, input);
    piece_size += input.len / 512;
    CHECK_NUMBER(converse(choice, piece_size, input), converse(choice, SIZE_MAX, input));
}

#define FINE PART "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define ID "1111111111111111111111111111111111111111"

static void sow_post(slice head, slice body, slice answer)
{
    BYTES input = { 0 };
    CHECK_OK(buf_put(&input, S("\0\x0b")));
    CHECK_OK(
        buf_format(&input, "POST http://%.*s\r\nContent-Length: %zu\r\n\r\n", SLICE_ARGS(head), body.len));
    CHECK_OK(buf_put(&input, body));
    seed_after(buf_slice(&input), answer);
}

static void sow_posts(void)
{
    sow_post(S("redact.test/v1/messages HTTP/1.1\r\nHost: redact.test"), S("{\"text\":\"" NEEDLE "\"}"),
             S(PART "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
                    "data: {\"usage\":{\"input_tokens\":3,\"output_tokens\":4}}\n\ndata: [DONE]\n\n"));
    sow_post(S("a.test/r/git-receive-pack HTTP/1.1\r\nHost: a.test\r\n"
               "Content-Type: application/x-git-receive-pack-request"),
             S("0073" ID " " ID " refs/heads/main\0report-status0000 " CANARY), S(FINE));
    sow_post(S("bailiff.internal/v1/tools/call HTTP/1.0"),
             S("{\"tool_name\":\"look\",\"parameters\":{\"at\":\"it\"},"
               "\"approval\":{\"nonce\":\"00\",\"expires_at\":1800000001,\"signature\":\"AAAA\"}}"),
             S(""));
    sow_post(S("mcp.test/ HTTP/1.0\r\nContent-Type: application/json"),
             S("{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/"
               "call\",\"params\":{\"name\":\"look\",\"arguments\":{}}}"),
             S(PART "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\nid: 1\r\n"
                    "data: {\"id\":1,\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"hi\"}]}}\n\n"));
    sow_post(
        S("mcp.test/ HTTP/1.0"), S("{\"jsonrpc\":\"2.0\",\"id\":\"a\",\"method\":\"tools/list\"}"),
        S(PART
          "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n"
          "{\"id\":\"a\",\"result\":{\"tools\":[{\"name\":\"look\",\"inputSchema\":{}},{\"name\":\"x\"}]}}"));
}

static void sow_api(void)
{
    const slice calls[] = {
        S("{\"tool_name\":\"read_file\",\"parameters\":{\"path\":\"/a/../a/b\"}}"),
        S("{\"tool_name\":\"web_fetch\",\"parameters\":{\"url\":\"https://a.test/b\"}}"),
        S("{\"tool_name\":\"run_shell\",\"parameters\":{\"cmd\":\"git 'log'\"}}"),
        S("{\"tool_name\":\"send\",\"parameters\":{\"to\":[\"you\"]}}"),
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        sow_post(S("bailiff.internal/v1/tools/call HTTP/1.0"), calls[i], S(""));
    sow_post(S("bailiff.internal/v1/sanitize HTTP/1.0"), S("![a](https://b.test/) [c](https://a.test/?d)"),
             S(""));
}

static void sow_packed_answer(const char *fields)
{
    BYTES input = { 0 };
    CHECK_OK(buf_format(
        &input, "\2\x09GET / HTTP/1.0\r\n\r\n" PART "HTTP/1.0 200 OK\r\n%sContent-Encoding: gzip\r\n\r\n",
        fields));
    wrap_gzip(S("\\u0074he %72eal " CREDENTIAL), &input);
    seed(buf_slice(&input));
}

/* The body is sent as one chunk. */
static void sow_chunked(slice start, slice body, slice answer)
{
    BYTES input = { 0 };
    CHECK_OK(buf_put(&input, start));
    CHECK_OK(buf_format(&input, "\r\nTransfer-Encoding: chunked\r\n\r\n%zx\r\n", body.len));
    CHECK_OK(buf_put(&input, body));
    CHECK_OK(buf_put(&input, S("\r\n0\r\n\r\n")));
    seed_after(buf_slice(&input), answer);
}

#define TO_AWS(service)                                                                                      \
    "\6\7POST / HTTP/1.1\r\nHost: aws.test\r\nX-Amz-Date: 20270115T080000Z\r\nAuthorization: "               \
    "AWS4-HMAC-SHA256 "                                                                                      \
    "Credential=me/20270115/here/" service "/aws4_request, SignedHeaders=host;x-amz-date, Signature=0\r\n"
#define EMPTY_EVENT "\0\0\0\x10\0\0\0\0\x05\xc2\x48\xeb\x7d\x98\xc8\xff"
#define AWS_EVENTS "Content-Type: application/vnd.amazon.eventstream"

static void sow_aws(void)
{
    sow_chunked(S(TO_AWS("sts") "Content-Type: application/x-www-form-urlencoded"), S("Action=AssumeRole"),
                S(FINE));
    sow_chunked(S(TO_AWS("s3") "Content-Encoding: aws-chunked\r\n"
                               "X-Amz-Content-Sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
                S("2\r\nhi\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n"), S(FINE));
    sow_chunked(S(TO_AWS("s3") "Content-Encoding: aws-chunked\r\n"
                               "X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD"),
                S("2;chunk-signature=" ID "111111111111111111111111\r\nhi\r\n"), S(FINE));
    sow_chunked(S(TO_AWS("a") AWS_EVENTS "\r\nX-Amz-Content-Sha256: UNSIGNED-PAYLOAD"), S(EMPTY_EVENT),
                S(PART "HTTP/1.1 200 OK\r\n" AWS_EVENTS "\r\n\r\n" EMPTY_EVENT));
    sow_chunked(S(TO_AWS("a") AWS_EVENTS "\r\nX-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-EVENTS"),
                S(EMPTY_EVENT), S(FINE));
}

#define TO_FIELDS "\7\7POST /" FIELD_PLACEHOLDER "/token HTTP/1.1\r\nHost: fields.test\r\nContent-Type: "
#define JSON_ANSWER PART "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n"

static void sow_credentials(void)
{
    sow_chunked(S(TO_FIELDS "application/x-www-form-urlencoded"), S("a=b&secret=" FIELD_PLACEHOLDER),
                S(FINE));
    sow_chunked(S(TO_FIELDS "application/json"), S("{\"auth\":{\"key\":\"" FIELD_PLACEHOLDER "\"}}"),
                S(FINE));
    sow_chunked(
        S(TO_FIELDS "multipart/form-data; boundary=b"),
        S("--b\r\nContent-Disposition: form-data; name=secret\r\n\r\n" FIELD_PLACEHOLDER "\r\n--b--\r\n"),
        S(FINE));
    sow_chunked(S("\2\7POST /oauth/token HTTP/1.1\r\nHost: bound.test\r\nAuthorization: Bearer " PLACEHOLDER),
                S("grant_type=a"),
                S(JSON_ANSWER "{\"access_token\":\"one that was issued\",\"expires_in\":60}"));
    sow_chunked(S("\3\7POST /v1/messages HTTP/1.1\r\nHost: redact.test\r\nContent-Type: application/json"),
                S("{\"messages\":[{\"content\":\"" NEEDLE "\"}]}"),
                S(PART "HTTP/1.1 200 OK\r\n" AWS_EVENTS "\r\n\r\n" EMPTY_EVENT));
}

static void sow(void)
{
    const slice inputs[] = {
        S("\0\2GET http://me@untrusted.test/?api_key=k&b=c HTTP/1.1\r\nHost: untrusted.test\r\n\r\n"
          "PUT http://untrusted.test/ HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi" FINE),
        S("\0\2GET http://bailiff.internal/v1/task HTTP/1.0\r\n\r\n"),
        S("\1\3POST /a HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\nTE: "
          "trailers\r\n\r\n"
          "3;a=b\r\nabc\r\n0\r\nSum: 1\r\n\r\n" PART "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n"
          "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nSum: 2\r\n\r\n"),
        S("\2\4GET /?k=" PLACEHOLDER " HTTP/1.1\r\nHost: bound.test\r\nAuthorization: Bearer " PLACEHOLDER
          "\r\n\r\n" PART "HTTP/1.0 200 OK\r\nSet-Cookie: a=" CREDENTIAL "\r\n\r\nit is " CREDENTIAL),
        S("\5\0HEAD /a/x/b/../b HTTP/1.1\r\nHost: paths.test:443\r\nX-HTTP-Method-Override: PUT\r\n"
          "User-Agent: " CANARY "\r\n\r\n" FINE),
        S("\1\5GET / HTTP/1.1\r\nHost: a.test\r\n\r\n" PART
          "HTTP/1.1 302 Found\r\nLocation: //bound.test/a?b\r\nContent-Length: 0\r\n\r\n"),
        S("\0\6CONNECT opaque.test:443 HTTP/1.1\r\nHost: opaque.test:443\r\n\r\n"
          "\x16\3\1\0\x43\1\0\0\x3f\3\3rrrrrrrrrrrrrrrrrrrrrrrrrrrrrrrr\0\0\2\x13\1\1\0"
          "\0\x14\0\0\0\x10\0\x0e\0\0\x0bopaque.test" PART "\x16\3\3\0\4\2\0\0\0"),
        S("\3\7PUT / HTTP/1.1\r\nHost: redact.test\r\nTransfer-Encoding: chunked\r\n\r\n"
          "1a\r\na chunk of twenty-six byte\r\n" STRETCH "\x1f\x40"
          "0\r\n\r\n" FINE),
        S("\1\2OPTIONS * HTTP/1.1\r\nHost: a.test\r\nMax-Forwards: 1\r\n\r\n" FINE),
        S("\0\6CONNECT a.test:443 HTTP/1.0\r\n\r\n"),
        S("\0\6GET http://go.test/github.com/a/!b/@v/v1.0.0.mod HTTP/1.1\r\nHost: go.test\r\n\r\n"
          "GET http://go.test/b.test/c/@v/v1.0.0.zip HTTP/1.0\r\n\r\n" FINE),
        S("\0\6GET http://go.test/sumdb/sum.golang.org/lookup/b.test/!c@v1.0.0 HTTP/1.0\r\n\r\n" FINE),
        S("\1\6GET / HTTP/1.0\r\n\r\n" PART "HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n"
          "Set-Cookie: id=" NEEDLE "; Path=/\r\n\r\n{\"next\":\"https://a.test/?at=" NEEDLE "\"}"),
        S("\2\6GET / HTTP/1.0\r\nRange: bytes=2-5\r\n\r\n" PART
          "HTTP/1.0 206 Part\r\nContent-Range: bytes 0-7/8\r\n\r\n01234567"),
        S("\1\2GET / HTTP/1.1\r\nHost: a.test\r\n\r\n" PART
          "http/1.0  200\nA b: c\nD : e\n f\nContent-Length: 1, +1\n"
          "Transfer-Encoding: identity, chunked\n\n2 \nok\n0\ng\n\n"),
        S("\2\2GET / HTTP/1.1\r\nHost: bound.test\r\n" UPGRADE
          "\1\x82\0\0\0\0hi\x89\x81mask!\x80\x81\0\0\0\0!"
          "\x82\xfe\0\x7e\0\0\0\0" CANARY PART "HTTP/1.1 101 Yes\r\n" UPGRADE "\x81\x14" CREDENTIAL
          "\x8a\0\x88\2\3\xe8"),
    };
    for (size_t i = 0; i < COUNT_OF(inputs); i++)
        seed(inputs[i]);
    sow_posts();
    sow_api();
    sow_packed_answer("");
    sow_packed_answer("Last-Modified: a\r\nAccept-Ranges: bytes\r\n"); /* a stored file */
    sow_aws();
    sow_credentials();
}

TARGET(http1)

/* An origin's answer to one of Bailiff's own requests. The request ends once, and succeeds exactly if the
 * answer holds a whole final response, whose status and body the receiver then has. No redirect is
 * followed. */
#include "proxy/net/http_client.h"

#include "proxy/wire/http1.h"
#include "tests/fuzz/origin.h"

struct response {
    struct http_receiver receiver;
    int status;
    struct buf body;
    bool is_done, is_whole;
};

static result take(struct http_receiver *receiver, const struct flow_event *event)
{
    struct response *response = CONTAINER_OF(receiver, struct response, receiver);
    CHECK(!response->is_done && (event->kind == FLOW_HEAD) == (response->status == 0));
    if (event->kind == FLOW_HEAD)
        response->status = event->head->status;
    return buf_put(&response->body, event->data);
}

static void on_done(struct http_receiver *receiver, const struct http_outcome *outcome)
{
    struct response *response = CONTAINER_OF(receiver, struct response, receiver);
    CHECK(!response->is_done && (!failed(outcome->result) || outcome->denial.message));
    response->is_done = true;
    response->is_whole = !failed(outcome->result);
}

static void read_directly(slice answer, struct response *response)
{
    struct http1_reader *reader;
    struct flow_event event = { FLOW_HEAD };
    struct problem problem;
    CHECK_OK(http1_reader_new(false, &reader));
    http1_reader_expect(reader, S("GET"));
    while (event.kind != FLOW_NONE && event.kind != FLOW_END && response->status != 101 &&
           !failed(http1_read(reader, &answer, &event, &problem))) {
        response->status = event.kind == FLOW_HEAD ? event.head->status : response->status;
        response->is_whole =
            event.kind == FLOW_END || (event.kind == FLOW_NONE && http1_reader_ends_at_close(reader));
        CHECK_OK(buf_put(&response->body, event.data));
        http_head_free(event.head);
    }
    http1_reader_free(reader);
}

static void run(slice input)
{
    struct response got = { { take, on_done } }, want = { 0 };
    struct http_client *client;
    struct http_head *head;
    struct url url;
    BYTES requests = { 0 }, address = { 0 };
    slice answer = take_part(&input);
    CHECK_OK(buf_format(&address, "%s/", origin_open(answer, &requests)));
    CHECK_OK(url_parse(buf_slice(&address), &url, NULL));
    CHECK_OK(http_client_new(origin_worker(), &got.receiver, &client));
    CHECK_OK(http_client_head(S("GET"), &url, &head));
    http_client_send(client, head, S(""));
    while (!got.is_done)
        uv_run(&origin_worker()->scheduler.loop, UV_RUN_NOWAIT);
    http_client_free(client);
    origin_close();
    CHECK_NUMBER(slice_find(buf_slice(&requests), S("\r\n\r\n")) + 4, requests.len);
    read_directly(answer, &want);
    CHECK_NUMBER(got.is_whole, want.is_whole);
    if (want.is_whole) {
        CHECK_NUMBER(got.status, want.status);
        CHECK_SLICE(buf_slice(&got.body), buf_slice(&want.body));
    }
    buf_free(&got.body);
    buf_free(&want.body);
}

static void sow(void)
{
    seed(S("HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi and more"));
    seed(S("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nA: b\r\n\r\n"));
    seed(S("HTTP/1.0 302 Found\r\nLocation: /next\r\n\r\nuntil the end"));
    seed(S("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort"));
    seed(S("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"));
}

TARGET(http_client)

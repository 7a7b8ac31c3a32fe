#include "bench/load/client.h"

#include <err.h>
#include <llhttp.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <unistd.h>

#define PATIENCE_SECONDS 120

struct answer {
    slice left; /* of the expected body */
    bool to_connect, complete;
};

static int on_head(llhttp_t *parser)
{
    const struct answer *answer = parser->data;
    if (llhttp_get_status_code(parser) != 200)
        errx(1, "an answer had status %d", llhttp_get_status_code(parser));
    return answer->to_connect ? 1 : 0; /* 1: no body follows */
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    struct answer *answer = parser->data;
    expect_body(&answer->left, bytes, length);
    return 0;
}

static int on_end(llhttp_t *parser)
{
    struct answer *answer = parser->data;
    expect_end(answer->left);
    answer->complete = true;
    return 0;
}

void expect_body(slice *left, const void *bytes, size_t length)
{
    if (length > left->len || memcmp(bytes, left->ptr, length) != 0)
        errx(1, "an answer had the wrong body");
    left->ptr += length;
    left->len -= length;
}

void expect_end(slice left)
{
    if (left.len > 0)
        errx(1, "an answer was %zu bytes short", left.len);
}

size_t client_receive(struct client *client, uint8_t *bytes, size_t room)
{
    ssize_t got = client->tls ? SSL_read(client->tls, bytes, (int)room) : read(client->socket, bytes, room);
    if (got <= 0)
        errx(1, "the connection ended or stalled before the answer was whole");
    return (size_t)got;
}

void client_send(struct client *client, slice bytes)
{
    while (bytes.len > 0) {
        int offered = bytes.len < MIB ? (int)bytes.len : (int)MIB;
        ssize_t sent = client->tls ? SSL_write(client->tls, bytes.ptr, offered)
                                   : write(client->socket, bytes.ptr, (size_t)offered);
        if (sent <= 0)
            err(1, "sending");
        bytes.ptr += sent;
        bytes.len -= (size_t)sent;
    }
}

static void receive(struct client *client, struct answer answer)
{
    static const llhttp_settings_t settings = { .on_headers_complete = on_head,
                                                .on_body = on_body,
                                                .on_message_complete = on_end };
    llhttp_t parser;
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = &answer;
    while (!answer.complete) {
        uint8_t bytes[64 * KIB];
        size_t got = client_receive(client, bytes, sizeof bytes);
        if (llhttp_execute(&parser, (const char *)bytes, got) != HPE_OK)
            errx(1, "an answer was malformed: %s", llhttp_get_error_reason(&parser));
    }
}

static void start_tls(struct client *client, const struct script *script)
{
    client->tls = SSL_new(script->tls);
    if (!client->tls || !SSL_set_fd(client->tls, client->socket) ||
        !SSL_set_tlsext_host_name(client->tls, script->host) || !SSL_set1_host(client->tls, script->host) ||
        (script->streams && SSL_set_alpn_protos(client->tls, (const uint8_t *)"\2h2", 3) != 0) ||
        SSL_connect(client->tls) != 1) {
        ERR_print_errors_fp(stderr);
        errx(1, "the handshake failed");
    }
}

void client_open(struct client *client, const struct script *script)
{
    struct sockaddr_in address = { AF_INET, htons(script->port), { htonl(INADDR_LOOPBACK) } };
    struct timeval patience = { PATIENCE_SECONDS, 0 };
    *client = (struct client){ .socket = socket(AF_INET, SOCK_STREAM, 0) };
    if (client->socket < 0 ||
        setsockopt(client->socket, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) ||
        setsockopt(client->socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience) ||
        setsockopt(client->socket, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience) ||
        connect(client->socket, (struct sockaddr *)&address, sizeof address))
        err(1, "connecting");
    if (script->connect.len > 0) {
        client_send(client, script->connect);
        receive(client, (struct answer){ .to_connect = true });
    }
    if (script->tls)
        start_tls(client, script);
    if (script->streams)
        http2_open(client);
}

void client_exchange(struct client *client, const struct script *script)
{
    if (client->http2) {
        http2_exchange(client, script);
        return;
    }
    client_send(client, script->request);
    receive(client, (struct answer){ .left = script->expected_body });
}

void client_close(struct client *client)
{
    if (client->tls)
        SSL_shutdown(client->tls);
    nghttp2_session_del(client->http2);
    SSL_free(client->tls);
    close(client->socket);
}

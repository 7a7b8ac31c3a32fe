/* One blocking HTTP client. Any failure, or any answer but the expected one, ends the program. */
#pragma once
#include "base/bytes.h"

#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>

/* What every client of a run does. */
struct script {
    uint16_t port;       /* on 127.0.0.1 */
    slice connect;       /* a CONNECT request to send first, or empty */
    SSL_CTX *tls;        /* NULL for plain HTTP */
    const char *host;    /* what the certificate must name */
    slice request;       /* head and body */
    slice expected_body; /* of an answer with status 200 */

    /* With HTTP/2, an exchange is this many GETs at once, in place of `request`. 0 means HTTP/1.1. */
    size_t streams;
    const char *authority, *path;
};

struct client {
    int socket;
    SSL *tls;
    nghttp2_session *http2;
};

void client_open(struct client *client, const struct script *script);
void client_exchange(struct client *client, const struct script *script);
void client_close(struct client *client);

/* For the two protocols' own files. */
void client_send(struct client *client, slice bytes);
size_t client_receive(struct client *client, uint8_t *bytes, size_t room);
void expect_body(slice *left, const void *bytes, size_t length); /* and takes them off `left` */
void expect_end(slice left);
void http2_open(struct client *client);
void http2_exchange(struct client *client, const struct script *script);

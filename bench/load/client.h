/* One blocking HTTP/1.1 client. Any failure, or any answer but the expected one, ends the program. */
#pragma once
#include "base/bytes.h"

#include <openssl/ssl.h>

/* What every client of a run does. */
struct script {
    uint16_t port;       /* on 127.0.0.1 */
    slice connect;       /* a CONNECT request to send first, or empty */
    SSL_CTX *tls;        /* NULL for plain HTTP */
    const char *host;    /* what the certificate must name */
    slice request;       /* head and body */
    slice expected_body; /* of an answer with status 200 */
};

struct client {
    int socket;
    SSL *tls;
};

void client_open(struct client *client, const struct script *script);
void client_exchange(struct client *client, const struct script *script);
void client_close(struct client *client);

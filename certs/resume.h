/* Resumption: the tickets that clients get, and the sessions kept for origins. */
#pragma once
#include "certs/cache.h"

#include <mbedtls/ssl.h>

/* A client's ticket opens only under the secret and for the host that it was made with. */
struct ticket_scope {
    slice secret;
    slice host;
    int64_t now;
};

/* mbedTLS's callbacks, with a `struct ticket_scope`. */
int ticket_write(void *scope, const mbedtls_ssl_session *session, unsigned char *start,
                 const unsigned char *end, size_t *len, uint32_t *lifetime);
int ticket_parse(void *scope, mbedtls_ssl_session *session, unsigned char *ticket, size_t len);

/* A session with an origin. */
struct resumption {
    mbedtls_ssl_session session;
    struct digest key;
    struct validity validity; /* of the verdict on the chain, which resuming does not renew */
};

/* A copy of `session`, without the peer's certificates and TLS 1.3's traffic secrets. NULL on failure. */
struct resumption *resumption_new(const mbedtls_ssl_session *session, const struct digest *key,
                                  struct validity validity);
void resumption_free(struct resumption *resumption); /* accepts NULL */

/* Takes `resumption`, which may be NULL, and caches it with the ticket in the body of a TLS 1.3
 * NewSessionTicket. Fails only if that is malformed. */
MUST_USE result resumption_take_ticket(struct resumption *resumption, slice body, struct cache *sessions);

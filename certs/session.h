/* The inside of a `struct tls`, for the files that share the work on one. */
#pragma once
#include "base/hash.h"
#include "certs/record.h"
#include "certs/tls.h"

enum tls_state {
    TLS_FAILED,
    TLS_HANDSHAKING,
    TLS_ESTABLISHED,
};

enum alert {
    ALERT_CLOSE_NOTIFY = 0,
    ALERT_UNEXPECTED_MESSAGE = 10,
    ALERT_BAD_RECORD_MAC = 20,
    ALERT_RECORD_OVERFLOW = 22,
    ALERT_HANDSHAKE_FAILURE = 40,
    ALERT_BAD_CERTIFICATE = 42,
    ALERT_UNSUPPORTED_CERTIFICATE = 43,
    ALERT_CERTIFICATE_EXPIRED = 45,
    ALERT_CERTIFICATE_UNKNOWN = 46,
    ALERT_UNKNOWN_CA = 48,
    ALERT_DECRYPT_ERROR = 51,
    ALERT_PROTOCOL_VERSION = 70,
    ALERT_INSUFFICIENT_SECURITY = 71,
    ALERT_INTERNAL_ERROR = 80,
    ALERT_USER_CANCELED = 90,
    ALERT_UNRECOGNIZED_NAME = 112,
    ALERT_CERTIFICATE_REQUIRED = 116,
    ALERT_NO_APPLICATION_PROTOCOL = 120,
};

/* What has happened on a session, in no fixed order. */
enum tls_fact {
    FACT_RESUMED = 1 << 0,
    FACT_CERTIFICATE_WANTED = 1 << 1, /* by the origin, which got none */
    FACT_DATA_RECEIVED = 1 << 2,
    FACT_UPDATE_OWED = 1 << 3,
    FACT_PEER_CLOSED = 1 << 4,
    FACT_CLOSED = 1 << 5,
    FACT_SESSION_OFFERED = 1 << 6, /* to the origin */
    FACT_SESSION_CACHED = 1 << 7,  /* or it will be, under `session_key` */
};

struct tls {
    struct tls_context *context;
    enum tls_state state;
    unsigned facts;
    bool faces_origin;
    uint8_t barren_records;        /* since the last that held data */
    struct handshake *handshake;   /* until established */
    struct resumption *resumption; /* what an origin's first TLS 1.3 ticket builds on */
    struct digest session_key;
    struct direction in, out;
    uint64_t wear;       /* of TLS 1.2's one key for `out`, in bytes */
    struct buf partial;  /* a record that has not all come */
    struct buf messages; /* likewise, a handshake message after the handshake */
    const char *alpn;
    struct buf spiffe_id;
    struct buf failure;
};

/* handshake.c. Consumes `*in` up to the end of the handshake, when the session becomes established. */
MUST_USE result handshake_read(struct tls *tls, slice *in, struct buf *cipher_out);
void handshake_free(struct handshake *handshake); /* accepts NULL */

/* failure.c. Each ends the session and fails. The first cause given is the one that stays. */
PRINTF_LIKE(2, 3) MUST_USE result session_fail(struct tls *tls, const char *format, ...);
MUST_USE result session_fail_alert(struct tls *tls, uint8_t alert); /* that the peer sent */
MUST_USE result session_fail_chain(struct tls *tls, int error);     /* an X509_V_ERR_ code */
MUST_USE result session_fail_handshake(struct tls *tls, int error); /* mbedTLS's code */
MUST_USE result session_fail_renegotiation(struct tls *tls);
const char *session_peer(const struct tls *tls); /* "client" or "origin" */

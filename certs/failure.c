/* Says why a session failed, and what gets round it. */
#include "certs/session.h"

#include <mbedtls/ssl.h>
#include <openssl/x509_vfy.h>

#define TUNNEL "a rule with `inspect: false` for this host"
#define TRUST_ADVICE                                                                                         \
    "have it trust ca.pem in the state folder (`bailiff env` prints the settings) or, if it pins "           \
    "certificates, use " TUNNEL
#define WANTS_CERTIFICATE                                                                                    \
    "the origin wants a client certificate, which an inspected connection cannot pass on; " TUNNEL           \
    " lets the client show its own"
#define NOTHING_IN_COMMON                                                                                    \
    "has nothing in common with Bailiff, which needs TLS 1.2 or 1.3, ECDHE, AES-GCM or ChaCha20, and an "    \
    "RSA or ECDSA certificate; " TUNNEL " lets the two ends agree by themselves"

const char *session_peer(const struct tls *tls)
{
    return tls->faces_origin ? "origin" : "client";
}

result session_fail(struct tls *tls, const char *format, ...)
{
    if (tls->state != TLS_FAILED) {
        va_list values;
        va_start(values, format);
        if (failed(buf_format_list(&tls->failure, format, values)) || failed(buf_terminate(&tls->failure)))
            buf_free(&tls->failure);
        va_end(values);
    }
    tls->state = TLS_FAILED;
    return FAIL(ERR_INVALID);
}

static bool lacks_certificate(const struct tls *tls)
{
    return (tls->facts & (FACT_CERTIFICATE_WANTED | FACT_DATA_RECEIVED)) == FACT_CERTIFICATE_WANTED;
}

result session_fail_alert(struct tls *tls, uint8_t alert)
{
    if (lacks_certificate(tls))
        return session_fail(tls, WANTS_CERTIFICATE);
    switch (alert) {
    case ALERT_CLOSE_NOTIFY:
        return session_fail(tls, "%s", tls_failure(tls));
    case ALERT_UNKNOWN_CA:
    case ALERT_BAD_CERTIFICATE:
    case ALERT_UNSUPPORTED_CERTIFICATE:
    case ALERT_CERTIFICATE_UNKNOWN:
    case ALERT_DECRYPT_ERROR:
        if (!tls->faces_origin)
            return session_fail(tls, "the client does not trust Bailiff's CA: " TRUST_ADVICE);
        break;
    case ALERT_CERTIFICATE_EXPIRED:
        return session_fail(
            tls, "the %s takes Bailiff's certificate for expired: check its clock, and the CA's expiry",
            session_peer(tls));
    case ALERT_HANDSHAKE_FAILURE:
    case ALERT_PROTOCOL_VERSION:
    case ALERT_INSUFFICIENT_SECURITY:
        return session_fail(tls, "the %s refused the TLS handshake, and most likely " NOTHING_IN_COMMON,
                            session_peer(tls));
    case ALERT_UNRECOGNIZED_NAME:
        return session_fail(tls, "the %s does not serve this host name over TLS", session_peer(tls));
    case ALERT_NO_APPLICATION_PROTOCOL:
        return session_fail(tls, "the %s does not speak HTTP over TLS; " TUNNEL " carries other protocols",
                            session_peer(tls));
    default:
        break;
    }
    return session_fail(tls, "the %s ended TLS with alert %u", session_peer(tls), alert);
}

result session_fail_chain(struct tls *tls, int error)
{
    const char *peer = session_peer(tls);
    switch (error) {
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
        return session_fail(tls,
                            "the %s's certificate leads to an unknown root, or its chain lacks a link; if "
                            "you trust its CA, add that with %s",
                            peer, tls->faces_origin ? "--upstream-ca FILE" : "--client-ca FILE");
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return session_fail(tls, "the origin's certificate is for another name: ask for a host that its "
                                 "subjectAltName lists, or have it reissued");
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return session_fail(tls,
                            "the %s's certificate, or one above it, has expired: have it renewed, or check "
                            "this machine's clock",
                            peer);
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return session_fail(tls, "the %s's certificate is not valid yet: check this machine's clock", peer);
    case X509_V_ERR_PERMITTED_VIOLATION:
    case X509_V_ERR_EXCLUDED_VIOLATION:
        return session_fail(
            tls, "the %s's certificate breaks its CA's name constraints: that CA may not vouch for this name",
            peer);
    case X509_V_ERR_UNSPECIFIED:
        return session_fail(tls, "the %s's certificate cannot be read", peer);
    default:
        return session_fail(tls, "the %s's certificate was refused: %s%s", peer,
                            X509_verify_cert_error_string(error),
                            tls->faces_origin ? "; " TUNNEL " leaves it to the client to judge" : "");
    }
}

result session_fail_handshake(struct tls *tls, int error)
{
    const char *peer = session_peer(tls);
    switch (error) {
    case MBEDTLS_ERR_SSL_ALLOC_FAILED:
    case MBEDTLS_ERR_X509_ALLOC_FAILED:
        return session_fail(tls, "Bailiff ran out of memory in a TLS handshake");
    case MBEDTLS_ERR_SSL_BAD_PROTOCOL_VERSION:
    case MBEDTLS_ERR_SSL_HANDSHAKE_FAILURE:
        return session_fail(tls, "the TLS handshake failed, most likely because the %s " NOTHING_IN_COMMON,
                            peer);
    case MBEDTLS_ERR_SSL_NO_APPLICATION_PROTOCOL:
        return session_fail_alert(tls, ALERT_NO_APPLICATION_PROTOCOL);
    case MBEDTLS_ERR_PK_BAD_INPUT_DATA:
        return session_fail(tls, "the %s does not hold its certificate's key", peer);
    case MBEDTLS_ERR_SSL_INVALID_RECORD:
        return session_fail(tls, "the %s sent something that is not TLS: check the URL's scheme and port",
                            peer);
    default:
        return session_fail(tls,
                            "the %s sent a TLS handshake that is malformed or has a message over 16 KiB "
                            "(mbedTLS error -0x%04x); " TUNNEL " leaves TLS to the two ends",
                            peer, (unsigned)-error);
    }
}

result session_fail_renegotiation(struct tls *tls)
{
    return session_fail(
        tls,
        "the %s tried to renegotiate TLS, as is done to ask for a client certificate; only " TUNNEL
        " allows that",
        session_peer(tls));
}

const char *tls_failure(const struct tls *tls)
{
    if (tls->state == TLS_FAILED)
        return tls->failure.len ? (const char *)tls->failure.ptr : "Bailiff ran out of memory in TLS";
    if (lacks_certificate(tls))
        return WANTS_CERTIFICATE;
    if (tls->faces_origin)
        return tls->state == TLS_HANDSHAKING ? "the origin hung up during the TLS handshake"
                                             : "the origin hung up";
    if (tls->facts & FACT_DATA_RECEIVED)
        return "the client hung up";
    return "the client hung up during or right after the TLS handshake, most likely because it does not "
           "trust Bailiff's CA: " TRUST_ADVICE;
}

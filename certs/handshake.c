/* Runs mbedTLS's handshake, then takes its keys and frees it. */
#include "base/memory.h"
#include "certs/context.h"
#include "certs/hooks/hooks.h"
#include "certs/resume.h"
#include "certs/session.h"

#include <ssl_misc.h>

struct handshake {
    mbedtls_ssl_context ssl;
    mbedtls_ssl_config config;
    struct tls *tls;
    struct material *material;
    struct host host;
    int64_t now_ms;
    slice *in; /* these two only during a call */
    struct buf *out;
    EVP_PKEY *peer_key;

    struct ticket_scope tickets;
    struct buf leaf;
    mbedtls_x509_crt *shown;

    struct validity trust; /* in the origin: from its chain, or from the session offered */
};

static const int suites[] = {
    MBEDTLS_TLS1_3_AES_128_GCM_SHA256,
    MBEDTLS_TLS1_3_AES_256_GCM_SHA384,
    MBEDTLS_TLS1_3_CHACHA20_POLY1305_SHA256,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
    MBEDTLS_TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
    MBEDTLS_TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    MBEDTLS_TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
    0,
};

static const uint16_t groups[] = {
    MBEDTLS_SSL_IANA_TLS_GROUP_X25519,
    MBEDTLS_SSL_IANA_TLS_GROUP_SECP256R1,
    MBEDTLS_SSL_IANA_TLS_GROUP_SECP384R1,
    MBEDTLS_SSL_IANA_TLS_GROUP_SECP521R1,
    0,
};

/* mbedTLS verifies nothing unless it has a list of roots. The real ones are the material's. */
static mbedtls_x509_crt placeholder_roots;

static int64_t now(const struct handshake *handshake)
{
    return handshake->now_ms / 1000;
}

static int on_random(void *unused, unsigned char *out, size_t len)
{
    (void)unused;
    random_fill(out, len);
    return 0;
}

static int on_send(void *self, const unsigned char *bytes, size_t len)
{
    struct handshake *handshake = self;
    return failed(buf_put(handshake->out, slice_at(bytes, len))) ? MBEDTLS_ERR_SSL_ALLOC_FAILED : (int)len;
}

/* mbedTLS asks for no more than the record that it is reading, so what follows the handshake stays. */
static int on_receive(void *self, unsigned char *out, size_t len)
{
    struct handshake *handshake = self;
    slice part = slice_take(*handshake->in, len);
    if (part.len == 0)
        return MBEDTLS_ERR_SSL_WANT_READ;
    memcpy(out, part.ptr, part.len);
    *handshake->in = slice_skip(*handshake->in, part.len);
    return (int)part.len;
}

static result verify_origin(struct handshake *handshake, const slice *chain, size_t count)
{
    struct origin_key origin;
    int error;
    if (failed(context_verify_origin(handshake->tls->context, handshake->material, &handshake->host, chain,
                                     count, now(handshake), &origin, &error)))
        return session_fail_chain(handshake->tls, error);
    handshake->peer_key = origin.key;
    handshake->trust = (struct validity){ now(handshake), origin.trusted_until };
    return OK;
}

static result verify_client(struct handshake *handshake, const slice *chain, size_t count)
{
    struct verified client;
    if (failed(verify_chain(handshake->material->client_roots, chain, count, NULL, now(handshake), &client)))
        return session_fail_chain(handshake->tls, client.error);
    result outcome = verify_spiffe_id(client.leaf, &handshake->tls->spiffe_id);
    handshake->peer_key = X509_get_pubkey(client.leaf);
    X509_free(client.leaf);
    if (failed(outcome))
        return session_fail(handshake->tls, "the client's certificate is no valid SPIFFE identity: that has "
                                            "exactly one URI, a well-formed spiffe:// one, and is no CA");
    return OK;
}

static result verify_peer(struct handshake *handshake, mbedtls_x509_crt *first)
{
    struct tls *tls = handshake->tls;
    slice chain[PEER_CHAIN_MAX];
    size_t count = 0;
    for (const mbedtls_x509_crt *link = first; link; link = link->next) {
        if (count == PEER_CHAIN_MAX)
            return session_fail_chain(tls, X509_V_ERR_CERT_CHAIN_TOO_LONG);
        chain[count++] = slice_at(link->raw.p, link->raw.len);
    }
    TRY(tls->faces_origin ? verify_origin(handshake, chain, count) : verify_client(handshake, chain, count));
    if (!handshake->peer_key || !hooks_can_use_key(handshake->peer_key))
        return session_fail_handshake(tls, MBEDTLS_ERR_SSL_HANDSHAKE_FAILURE);
    hooks_lend_key(&first->pk, handshake->peer_key);
    return OK;
}

static int on_peer_chain(void *self, mbedtls_x509_crt *first, int depth, uint32_t *flags)
{
    (void)depth;
    *flags = failed(verify_peer(self, first)) ? MBEDTLS_X509_BADCERT_NOT_TRUSTED : 0;
    return *flags ? MBEDTLS_ERR_X509_FATAL_ERROR : 0;
}

/* Shows `leaf` if it is not empty, then the identity's chain. */
static int show(struct handshake *handshake, slice leaf, const struct identity *identity, EVP_PKEY *key)
{
    memory_free(handshake->shown);
    handshake->shown = memory_zeroed(identity->chain_len + 1, sizeof *handshake->shown);
    mbedtls_x509_crt *first = handshake->shown;
    if (!first)
        return MBEDTLS_ERR_SSL_ALLOC_FAILED;
    size_t count = 0;
    for (size_t i = leaf.len ? 0 : 1; i <= identity->chain_len; i++, count++) {
        slice der = i == 0 ? leaf : buf_slice(&identity->chain[i - 1]);
        first[count].raw = (mbedtls_x509_buf){ .p = (uint8_t *)der.ptr, .len = der.len };
        first[count].next = i < identity->chain_len ? &first[count + 1] : NULL;
    }
    hooks_lend_key(&first->pk, key);
    int error = mbedtls_ssl_set_hs_own_cert(&handshake->ssl, NULL, NULL); /* a retry calls this twice */
    return error ? error : mbedtls_ssl_set_hs_own_cert(&handshake->ssl, first, &first->pk);
}

static int on_hello(mbedtls_ssl_context *ssl)
{
    struct handshake *handshake = CONTAINER_OF(ssl, struct handshake, ssl);
    const struct material *material = handshake->material;
    if (handshake->leaf.len == 0 && failed(context_leaf(handshake->tls->context, material, &handshake->host,
                                                        now(handshake), &handshake->leaf)))
        return MBEDTLS_ERR_SSL_ALLOC_FAILED;
    return show(handshake, buf_slice(&handshake->leaf), &material->ca, material->leaf_key);
}

static int on_listener_hello(mbedtls_ssl_context *ssl)
{
    struct handshake *handshake = CONTAINER_OF(ssl, struct handshake, ssl);
    const struct identity *own = &handshake->material->listener;
    if (own->key)
        return show(handshake, S(""), own, own->key);
    size_t len;
    const uint8_t *name = mbedtls_ssl_get_hs_sni(ssl, &len);
    struct host asked;
    if (name && !failed(host_parse(slice_at(name, len), &asked, NULL)))
        handshake->host = asked;
    return on_hello(ssl);
}

void handshake_free(struct handshake *handshake)
{
    if (!handshake)
        return;
    /* An origin that has changed its TLS version cannot take a hello that offers the old session. */
    if (handshake->tls->facts & FACT_SESSION_CACHED && handshake->tls->state != TLS_ESTABLISHED)
        cache_remove(&handshake->tls->context->sessions, &handshake->tls->session_key);
    mbedtls_ssl_free(&handshake->ssl);
    mbedtls_ssl_config_free(&handshake->config);
    EVP_PKEY_free(handshake->peer_key);
    buf_free(&handshake->leaf);
    memory_free(handshake->shown);
    material_release(handshake->material);
    memory_free(handshake);
}

static result take_direction(struct direction *direction, mbedtls_svc_key_id_t key, slice iv,
                             const uint8_t *sequence, slice secret)
{
    direction->kind = hooks_key_cipher(key);
    direction->sequence = MBEDTLS_GET_UINT64_BE(sequence, 0);
    direction->secret_size = (uint8_t)secret.len;
    memcpy(direction->iv, iv.ptr, iv.len);
    memcpy(direction->secret, secret.ptr, secret.len);
    return aead_set_key(&direction->aead, direction->kind, hooks_key_bytes(key).ptr);
}

static result take_keys(struct tls *tls, const mbedtls_ssl_context *ssl)
{
    const mbedtls_ssl_tls13_application_secrets *secrets = &ssl->session->app_secrets;
    size_t size = ssl->session->ciphersuite == MBEDTLS_TLS1_3_AES_256_GCM_SHA384 ? 48 : 32;
    if (ssl->tls_version != MBEDTLS_SSL_VERSION_TLS1_3)
        size = 0;
    slice client = slice_at(secrets->client_application_traffic_secret_N, size);
    slice server = slice_at(secrets->server_application_traffic_secret_N, size);
    const mbedtls_ssl_transform *in = ssl->transform_in, *out = ssl->transform_out;
    TRY(take_direction(&tls->in, in->psa_key_dec, slice_at(in->iv_dec, in->fixed_ivlen), ssl->in_ctr,
                       tls->faces_origin ? server : client));
    return take_direction(&tls->out, out->psa_key_enc, slice_at(out->iv_enc, out->fixed_ivlen),
                          ssl->cur_out_ctr, tls->faces_origin ? client : server);
}

/* Failing to keep a session costs only a full handshake next time. */
static void keep_session(struct handshake *handshake)
{
    const mbedtls_ssl_session *session = handshake->ssl.session;
    struct resumption *kept = resumption_new(session, &handshake->tls->session_key, handshake->trust);
    if (kept && session->tls_version == MBEDTLS_SSL_VERSION_TLS1_2) {
        cache_put(&handshake->tls->context->sessions, &kept->key, kept, kept->validity);
    } else if (kept) {
        kept->session.ticket_reception_time = handshake->now_ms;
        handshake->tls->resumption = kept;
    }
}

static result finish(struct handshake *handshake)
{
    struct tls *tls = handshake->tls;
    const mbedtls_ssl_context *ssl = &handshake->ssl;
    bool origin_is_known = handshake->peer_key || (tls_is_resumed(tls) && handshake->trust.until > 0);
    if ((tls->faces_origin && !origin_is_known) || ssl->in_hslen < ssl->in_msglen)
        return session_fail_handshake(tls, MBEDTLS_ERR_SSL_UNEXPECTED_MESSAGE);
    if (failed(take_keys(tls, ssl)))
        return session_fail_handshake(tls, MBEDTLS_ERR_SSL_ALLOC_FAILED);
    if (tls->facts & FACT_SESSION_CACHED)
        keep_session(handshake);
    tls->alpn = mbedtls_ssl_get_alpn_protocol(ssl);
    tls->state = TLS_ESTABLISHED;
    tls->handshake = NULL;
    handshake_free(handshake);
    return OK;
}

/* mbedTLS forgets these before its last step. */
static void note_progress(struct tls *tls, const mbedtls_ssl_context *ssl)
{
    const mbedtls_ssl_handshake_params *progress = ssl->handshake;
    if (progress->client_auth)
        tls->facts |= FACT_CERTIFICATE_WANTED;
    bool resumed = ssl->tls_version == MBEDTLS_SSL_VERSION_TLS1_3
                       ? progress->key_exchange_mode == MBEDTLS_SSL_TLS1_3_KEY_EXCHANGE_MODE_PSK_EPHEMERAL
                       : progress->resume;
    if (ssl->state == MBEDTLS_SSL_HANDSHAKE_WRAPUP && resumed)
        tls->facts |= FACT_RESUMED;
}

static result explain(struct tls *tls, const mbedtls_ssl_context *ssl, int error)
{
    /* mbedTLS has one code for an alert that came and for TLS 1.3's empty list of certificates. */
    if (error == MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE && ssl->in_msgtype != MBEDTLS_SSL_MSG_ALERT)
        return session_fail(tls, "the %s showed no certificate", session_peer(tls));
    if (error == MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE || error == MBEDTLS_ERR_SSL_PEER_CLOSE_NOTIFY)
        return session_fail_alert(tls, ssl->in_msg[1]);
    /* OpenSSL refuses a certificate with an alert in the clear, where TLS 1.3 has it encrypted. */
    if (error == MBEDTLS_ERR_SSL_INVALID_MAC && slice_starts(slice_at(ssl->in_hdr, 7), S("\x15\3\3\0\2")))
        return session_fail_alert(tls, ssl->in_hdr[6]);
    return session_fail_handshake(tls, error);
}

/* mbedTLS fails some handshakes with no alert, which would leave the peer to report a bare end of file. */
static int step(struct handshake *handshake)
{
    size_t sent = handshake->out->len;
    int error = mbedtls_ssl_handshake_step(&handshake->ssl);
    if (error != 0 && error != MBEDTLS_ERR_SSL_WANT_READ && error != MBEDTLS_ERR_SSL_FATAL_ALERT_MESSAGE &&
        handshake->out->len == sent)
        mbedtls_ssl_send_alert_message(&handshake->ssl, MBEDTLS_SSL_ALERT_LEVEL_FATAL,
                                       ALERT_HANDSHAKE_FAILURE);
    return error;
}

result handshake_read(struct tls *tls, slice *in, struct buf *cipher_out)
{
    struct handshake *handshake = tls->handshake;
    mbedtls_ssl_context *ssl = &handshake->ssl;
    handshake->in = in;
    handshake->out = cipher_out;
    hooks_set_time(handshake->now_ms);
    int error = 0;
    while (error == 0 && ssl->state != MBEDTLS_SSL_HANDSHAKE_OVER) {
        note_progress(tls, ssl);
        error = step(handshake);
    }
    if (error == 0)
        error = mbedtls_ssl_flush_output(ssl);
    if (error == MBEDTLS_ERR_SSL_WANT_READ && in->len == 0)
        return OK;
    return error == 0 && tls->state == TLS_HANDSHAKING ? finish(handshake) : explain(tls, ssl, error);
}

static void session_free(struct tls **tls)
{
    tls_free(*tls);
}

/* Leaves in `*out`, even on failure, what the caller must free. */
static result begin(struct tls_context *context, int endpoint, const char *const *alpn, int64_t now_ms,
                    struct tls **out)
{
    struct tls *tls = *out = NEW(struct tls);
    struct handshake *handshake = tls ? NEW(struct handshake) : NULL;
    if (!handshake)
        return FAIL(ERR_MEMORY);
    *tls = (struct tls){ .context = context,
                         .state = TLS_HANDSHAKING,
                         .handshake = handshake,
                         .faces_origin = endpoint == MBEDTLS_SSL_IS_CLIENT };
    handshake->tls = tls;
    handshake->material = material_hold(context_material(context));
    handshake->now_ms = now_ms;
    mbedtls_ssl_config *config = &handshake->config;
    mbedtls_ssl_init(&handshake->ssl);
    mbedtls_ssl_config_init(config);
    if (mbedtls_ssl_config_defaults(config, endpoint, MBEDTLS_SSL_TRANSPORT_STREAM,
                                    MBEDTLS_SSL_PRESET_DEFAULT) ||
        (alpn && *alpn && mbedtls_ssl_conf_alpn_protocols(config, (const char **)alpn)))
        return FAIL(ERR_INVALID);
    mbedtls_ssl_conf_rng(config, on_random, NULL);
    mbedtls_ssl_conf_ciphersuites(config, suites);
    mbedtls_ssl_conf_groups(config, groups);
    mbedtls_ssl_conf_tls13_key_exchange_modes(config, MBEDTLS_SSL_TLS1_3_KEY_EXCHANGE_MODE_EPHEMERAL_ALL);
    mbedtls_ssl_conf_ca_chain(config, &placeholder_roots, NULL);
    mbedtls_ssl_conf_verify(config, on_peer_chain, handshake);
    return OK;
}

static result set_up(struct handshake *handshake)
{
    if (mbedtls_ssl_setup(&handshake->ssl, &handshake->config) != 0)
        return FAIL(ERR_MEMORY);
    mbedtls_ssl_set_bio(&handshake->ssl, handshake, on_send, on_receive, NULL);
    return OK;
}

static void offer_tickets(struct handshake *handshake, slice host)
{
    const struct material *material = handshake->material;
    handshake->tickets =
        (struct ticket_scope){ slice_at(material->ticket_secret, sizeof material->ticket_secret), host,
                               now(handshake) };
    mbedtls_ssl_conf_session_tickets_cb(&handshake->config, ticket_write, ticket_parse, &handshake->tickets);
}

static result hand_over(struct tls **made, struct tls **out)
{
    *out = *made;
    *made = NULL;
    return OK;
}

result tls_accept(struct tls_context *context, const struct host *host, const char *const *alpn,
                  int64_t now_ms, struct tls **out)
{
    CLEANUP(session_free) struct tls *tls = NULL;
    TRY(begin(context, MBEDTLS_SSL_IS_SERVER, alpn, now_ms, &tls));
    struct handshake *handshake = tls->handshake;
    handshake->host = *host;
    mbedtls_ssl_conf_cert_cb(&handshake->config, on_hello);
    offer_tickets(handshake, host_name(&handshake->host));
    TRY(set_up(handshake));
    return hand_over(&tls, out);
}

result tls_listen(struct tls_context *context, const struct address *local, const char *const *alpn,
                  int64_t now_ms, struct tls **out)
{
    CLEANUP(session_free) struct tls *tls = NULL;
    TRY(begin(context, MBEDTLS_SSL_IS_SERVER, alpn, now_ms, &tls));
    struct handshake *handshake = tls->handshake;
    handshake->host.address = *local;
    handshake->host.len = (uint8_t)strlen(address_format(local, handshake->host.name));
    mbedtls_ssl_conf_cert_cb(&handshake->config, on_listener_hello);
    if (handshake->material->client_roots) { /* and no tickets: one would outlive a short-lived identity */
        mbedtls_ssl_conf_authmode(&handshake->config, MBEDTLS_SSL_VERIFY_OPTIONAL);
        mbedtls_ssl_conf_cert_req_ca_list(&handshake->config, MBEDTLS_SSL_CERT_REQ_CA_LIST_DISABLED);
    } else {
        offer_tickets(handshake, S(""));
    }
    TRY(set_up(handshake));
    return hand_over(&tls, out);
}

static result offer_session(struct handshake *handshake, slice cache_key)
{
    handshake->tls->facts |= FACT_SESSION_CACHED;
    handshake->tls->session_key = context_key(handshake->material, &handshake->host, &cache_key, 1);
    const struct resumption *kept =
        cache_get(&handshake->tls->context->sessions, &handshake->tls->session_key, now(handshake));
    if (!kept)
        return OK;
    handshake->trust = kept->validity;
    handshake->tls->facts |= FACT_SESSION_OFFERED;
    return mbedtls_ssl_set_session(&handshake->ssl, &kept->session) == 0 ? OK : FAIL(ERR_MEMORY);
}

result tls_connect(struct tls_context *context, const struct host *host, const char *const *alpn,
                   slice cache_key, int64_t now_ms, struct buf *cipher_out, struct tls **out)
{
    CLEANUP(session_free) struct tls *tls = NULL;
    TRY(begin(context, MBEDTLS_SSL_IS_CLIENT, alpn, now_ms, &tls));
    struct handshake *handshake = tls->handshake;
    handshake->host = *host;
    mbedtls_ssl_conf_authmode(&handshake->config, MBEDTLS_SSL_VERIFY_REQUIRED);
    TRY(set_up(handshake));
    /* RFC 6066 allows no address in SNI. */
    if (mbedtls_ssl_set_hostname(&handshake->ssl, host->address.family ? NULL : host->name) != 0)
        return FAIL(ERR_MEMORY);
    if (cache_key.len > 0)
        TRY(offer_session(handshake, cache_key));
    slice nothing = { 0 };
    TRY(handshake_read(tls, &nothing, cipher_out));
    return hand_over(&tls, out);
}

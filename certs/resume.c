#include "certs/resume.h"

#include "base/memory.h"
#include "certs/aead.h"
#include "certs/derive.h"

#include <ssl_misc.h>

#define TICKET_LIFETIME 7200
#define ORIGIN_TICKET_MAX (8 * KIB) /* a longer one would not fit in a hello */

/* A ticket is this, then the sealed session. */
struct ticket_head {
    int64_t issued;
    uint8_t salt[16];
};

static const uint8_t fixed_nonce[AEAD_NONCE_SIZE]; /* each ticket has a key of its own */

static result ticket_key(const struct ticket_scope *scope, const struct ticket_head *head, struct aead *aead)
{
    uint8_t key[32];
    slice parts[] = { slice_at(head, sizeof *head), scope->host };
    derive_hmac(sizeof key, scope->secret, parts, COUNT_OF(parts), key);
    result outcome = aead_set_key(aead, AEAD_AES_256_GCM, key);
    explicit_bzero(key, sizeof key);
    return outcome;
}

int ticket_write(void *scope, const mbedtls_ssl_session *session, unsigned char *start,
                 const unsigned char *end, size_t *len, uint32_t *lifetime)
{
    struct ticket_head head = { ((struct ticket_scope *)scope)->now };
    size_t overhead = sizeof head + AEAD_TAG_SIZE, room = (size_t)(end - start), saved;
    CLEANUP(aead_free) struct aead aead = { 0 };
    random_fill(head.salt, sizeof head.salt);
    *len = 0;
    if (room < overhead)
        return MBEDTLS_ERR_SSL_BUFFER_TOO_SMALL;
    uint8_t *body = mempcpy(start, &head, sizeof head);
    if (failed(ticket_key(scope, &head, &aead)) ||
        mbedtls_ssl_session_save(session, body, room - overhead, &saved) != 0 ||
        failed(aead_seal(&aead, fixed_nonce, S(""), slice_at(body, saved), S(""), body)))
        return MBEDTLS_ERR_SSL_INTERNAL_ERROR;
    *len = saved + overhead;
    *lifetime = TICKET_LIFETIME;
    return 0;
}

int ticket_parse(void *scope, mbedtls_ssl_session *session, unsigned char *ticket, size_t len)
{
    struct ticket_head head;
    CLEANUP(aead_free) struct aead aead = { 0 };
    if (len < sizeof head + AEAD_TAG_SIZE)
        return MBEDTLS_ERR_SSL_INVALID_MAC;
    memcpy(&head, ticket, sizeof head);
    uint8_t *body = ticket + sizeof head;
    if (failed(ticket_key(scope, &head, &aead)) ||
        failed(aead_open(&aead, fixed_nonce, S(""), slice_at(body, len - sizeof head), body)))
        return MBEDTLS_ERR_SSL_INVALID_MAC;
    if (((struct ticket_scope *)scope)->now - head.issued > TICKET_LIFETIME)
        return MBEDTLS_ERR_SSL_SESSION_TICKET_EXPIRED;
    return mbedtls_ssl_session_load(session, body, len - sizeof head - AEAD_TAG_SIZE);
}

struct resumption *resumption_new(const mbedtls_ssl_session *session, const struct digest *key,
                                  struct validity validity)
{
    struct resumption *resumption = NEW(struct resumption);
    if (!resumption)
        return NULL;
    resumption->key = *key;
    resumption->validity = validity;
    mbedtls_ssl_session bare = *session;
    bare.peer_cert = NULL;
    /* What outlives the connection must not be able to decrypt it. */
    bare.app_secrets = (mbedtls_ssl_tls13_application_secrets){ 0 };
    memcpy(bare.app_secrets.resumption_master_secret, session->app_secrets.resumption_master_secret,
           sizeof bare.app_secrets.resumption_master_secret);
    int error = mbedtls_ssl_session_copy(&resumption->session, &bare);
    explicit_bzero(&bare, sizeof bare);
    if (error == 0)
        return resumption;
    resumption_free(resumption);
    return NULL;
}

void resumption_free(struct resumption *resumption)
{
    if (resumption)
        mbedtls_ssl_session_free(&resumption->session);
    memory_free(resumption);
}

/* RFC 8446, 4.6.1. */
struct new_ticket {
    uint32_t lifetime, age_add;
    slice nonce, ticket;
};

static result new_ticket_read(slice body, struct new_ticket *out)
{
    if (body.len < 9 || body.len < 9 + (size_t)body.ptr[8] + 2)
        return FAIL(ERR_INVALID);
    slice nonce = slice_at(body.ptr + 9, body.ptr[8]), rest = slice_skip(body, 9 + nonce.len);
    size_t len = MBEDTLS_GET_UINT16_BE(rest.ptr, 0);
    if (len == 0 || rest.len < 2 + len + 2 ||
        rest.len != 2 + len + 2 + MBEDTLS_GET_UINT16_BE(rest.ptr, 2 + len))
        return FAIL(ERR_INVALID);
    *out = (struct new_ticket){ MBEDTLS_GET_UINT32_BE(body.ptr, 0), MBEDTLS_GET_UINT32_BE(body.ptr, 4), nonce,
                                slice_at(rest.ptr + 2, len) };
    return OK;
}

/* The ticket's age counts from the handshake, when origins send theirs. */
static result session_set_ticket(mbedtls_ssl_session *session, const struct new_ticket *given)
{
    memory_free(session->ticket);
    session->ticket = memory_new(given->ticket.len);
    if (!session->ticket)
        return FAIL(ERR_MEMORY);
    memcpy(session->ticket, given->ticket.ptr, given->ticket.len);
    session->ticket_len = given->ticket.len;
    session->ticket_lifetime = given->lifetime;
    session->ticket_age_add = given->age_add;
    session->ticket_flags = MBEDTLS_SSL_TLS1_3_TICKET_ALLOW_PSK_EPHEMERAL_RESUMPTION;
    session->resumption_key_len = session->ciphersuite == MBEDTLS_TLS1_3_AES_256_GCM_SHA384 ? 48 : 32;
    derive_label(slice_at(session->app_secrets.resumption_master_secret, session->resumption_key_len),
                 S("resumption"), given->nonce, session->resumption_key, session->resumption_key_len);
    explicit_bzero(&session->app_secrets, sizeof session->app_secrets);
    return OK;
}

result resumption_take_ticket(struct resumption *resumption, slice body, struct cache *sessions)
{
    struct new_ticket given = { 0 };
    result outcome = new_ticket_read(body, &given);
    if (resumption && given.lifetime > 0 && given.ticket.len <= ORIGIN_TICKET_MAX &&
        !failed(session_set_ticket(&resumption->session, &given)))
        cache_put(sessions, &resumption->key, resumption, resumption->validity);
    else
        resumption_free(resumption);
    return outcome;
}

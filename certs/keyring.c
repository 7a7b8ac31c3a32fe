#include "certs/keyring.h"

#include "base/hash.h"
#include "base/memory.h"
#include "certs/hooks/hooks.h"
#include "certs/material.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>

struct keyring {
    pthread_mutex_t lock; /* held to replace `current`, and to take a hold on it */
    struct material *_Atomic current;
    uint64_t loads;
};

static void identity_free(struct identity *identity)
{
    EVP_PKEY_free(identity->key);
    X509_free(identity->certificate);
    for (size_t i = 0; i < CHAIN_MAX; i++)
        buf_free(&identity->chain[i]);
}

struct material *material_hold(struct material *material)
{
    atomic_fetch_add(&material->holders, 1);
    return material;
}

void material_release(struct material *material)
{
    if (!material || atomic_fetch_sub(&material->holders, 1) > 1)
        return;
    identity_free(&material->ca);
    identity_free(&material->listener);
    buf_free(&material->ca_pem);
    EVP_PKEY_free(material->leaf_key);
    X509_STORE_free(material->origin_roots);
    roots_free(material->system_roots);
    X509_STORE_free(material->client_roots);
    explicit_bzero(material, sizeof *material);
    memory_free(material);
}

void material_refresh(struct keyring *keyring, struct material **held)
{
    if (*held && *held == atomic_load(&keyring->current))
        return;
    material_release(*held);
    pthread_mutex_lock(&keyring->lock);
    INVARIANT(keyring->current);
    *held = material_hold(keyring->current);
    pthread_mutex_unlock(&keyring->lock);
}

static bool is_current(const X509 *certificate, int64_t now)
{
    return ASN1_TIME_cmp_time_t(X509_get0_notBefore(certificate), now) <= 0 &&
           certificate_expiry(certificate) > now;
}

/* A renewed certificate may lie beside the old one, so of several that fit, the latest valid one counts. */
static X509 *later(X509 *best, X509 *other, int64_t now)
{
    if (best && is_current(best, now) != is_current(other, now))
        return is_current(best, now) ? best : other;
    return best && certificate_expiry(best) >= certificate_expiry(other) ? best : other;
}

static X509 *find_issuer(certificate_list *list, X509 *subject, int64_t now)
{
    X509 *best = NULL;
    for (int i = 0; i < sk_X509_num(list); i++) {
        X509 *other = sk_X509_value(list, i);
        if (other != subject && X509_check_issued(other, subject) == X509_V_OK)
            best = later(best, other, now);
    }
    return best;
}

/* A listener's own certificate is sent even if it signed itself. */
static result chain_build(struct identity *identity, certificate_list *list, int64_t now)
{
    identity->expiry = INT64_MAX;
    for (X509 *link = identity->certificate; link; link = find_issuer(list, link, now)) {
        if (certificate_expiry(link) < identity->expiry)
            identity->expiry = certificate_expiry(link);
        bool is_root = X509_self_signed(link, 0) == 1;
        if (identity->chain_len == CHAIN_MAX)
            return FAIL(ERR_LIMIT);
        if (!is_root || link == identity->certificate)
            TRY(der_write_certificate(link, &identity->chain[identity->chain_len++]));
        if (is_root)
            break;
    }
    return OK;
}

static result identity_load(struct identity *identity, const struct pem *certificates, const struct pem *key,
                            int64_t now, struct buf *pem_out, struct problem *problem)
{
    CLEANUP(certificate_list_free) certificate_list *list = NULL;
    TRY(pem_read_certificates(certificates, &list, problem));
    TRY(pem_read_key(key, &identity->key, problem));
    if (!hooks_can_use_key(identity->key) || EVP_PKEY_get_security_bits(identity->key) < 112)
        return problem_set(problem, ERR_INVALID,
                           "%s: the key must be RSA of 2048 to 8192 bits, P-256, P-384 or P-521", key->name);
    X509 *own = NULL;
    for (int i = 0; i < sk_X509_num(list); i++) {
        if (X509_check_private_key(sk_X509_value(list, i), identity->key) == 1)
            own = later(own, sk_X509_value(list, i), now);
        if (pem_out)
            TRY(pem_write_certificate(sk_X509_value(list, i), pem_out));
    }
    if (!own || !X509_up_ref(own))
        return problem_set(problem, ERR_INVALID, "%s: no certificate in it belongs to the key in %s",
                           certificates->name, key->name);
    identity->certificate = own;
    result chained = chain_build(identity, list, now);
    if (chained.code == ERR_LIMIT)
        return problem_set(problem, ERR_LIMIT, "%s: the chain is longer than %d certificates",
                           certificates->name, CHAIN_MAX);
    TRY(chained);
    if (identity->expiry <= now)
        return problem_set(problem, ERR_INVALID, "%s: the certificate, or one above it, has expired",
                           certificates->name);
    return OK;
}

static result ca_load(struct material *material, const struct keyring_files *files, int64_t now,
                      struct problem *problem)
{
    struct identity *ca = &material->ca;
    TRY(identity_load(ca, &files->ca_certificate, &files->ca_key, now, &material->ca_pem, problem));
    if (X509_check_ca(ca->certificate) != 1)
        return problem_set(problem, ERR_INVALID,
                           "%s: it is no CA: that takes basicConstraints CA:TRUE and keyUsage keyCertSign",
                           files->ca_certificate.name);
    if (X509_self_signed(ca->certificate, 0) == 1)
        ca->chain_len = 0;
    return OK;
}

static result roots_add(X509_STORE **roots, const struct pem *file, struct problem *problem)
{
    CLEANUP(certificate_list_free) certificate_list *list = NULL;
    if (!*roots)
        *roots = X509_STORE_new();
    if (!*roots)
        return FAIL(ERR_MEMORY);
    if (file->name)
        TRY(pem_read_certificates(file, &list, problem));
    for (int i = 0; i < sk_X509_num(list); i++)
        if (!X509_STORE_add_cert(*roots, sk_X509_value(list, i)))
            return FAIL(ERR_MEMORY);
    return OK;
}

static result material_fill(struct material *material, const struct keyring_files *files, int64_t now,
                            struct problem *problem)
{
    TRY(ca_load(material, files, now, problem));
    material->system_roots = files->system_roots.name ? roots_index(files->system_roots.text) : NULL;
    TRY(roots_add(&material->origin_roots, material->system_roots ? &(struct pem){ 0 } : &files->system_roots,
                  problem));
    for (size_t i = 0; i < files->extra_root_count; i++)
        TRY(roots_add(&material->origin_roots, &files->extra_roots[i], problem));
    if (files->client_roots.name)
        TRY(roots_add(&material->client_roots, &files->client_roots, problem));
    if (files->listener_certificate.name)
        TRY(identity_load(&material->listener, &files->listener_certificate, &files->listener_key, now, NULL,
                          problem));
    random_fill(material->ticket_secret, sizeof material->ticket_secret);
    material->leaf_key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    return material->leaf_key ? OK : FAIL(ERR_MEMORY);
}

result keyring_load(struct keyring *keyring, const struct keyring_files *files, int64_t now,
                    struct problem *problem)
{
    result outcome = problem_set(problem, ERR_MEMORY, "out of memory while loading certificates");
    struct material *material = NEW(struct material);
    if (!material)
        return outcome;
    outcome = material_fill(material_hold(material), files, now, problem);
    ERR_clear_error();
    if (!failed(outcome)) {
        pthread_mutex_lock(&keyring->lock);
        material->generation = ++keyring->loads;
        material = atomic_exchange(&keyring->current, material);
        pthread_mutex_unlock(&keyring->lock);
    }
    material_release(material);
    return outcome;
}

result keyring_new(struct keyring **out)
{
    *out = NEW(struct keyring);
    if (!*out)
        return FAIL(ERR_MEMORY);
    pthread_mutex_init(&(*out)->lock, NULL);
    return OK;
}

void keyring_free(struct keyring *keyring)
{
    if (!keyring)
        return;
    material_release(keyring->current);
    pthread_mutex_destroy(&keyring->lock);
    memory_free(keyring);
}

int64_t keyring_ca_expiry(struct keyring *keyring)
{
    struct material *material = NULL;
    material_refresh(keyring, &material);
    int64_t expiry = material->ca.expiry;
    material_release(material);
    return expiry;
}

result keyring_ca_pem(struct keyring *keyring, struct buf *out)
{
    struct material *material = NULL;
    material_refresh(keyring, &material);
    result outcome = buf_put(out, buf_slice(&material->ca_pem));
    material_release(material);
    return outcome;
}

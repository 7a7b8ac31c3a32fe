#include "certs/roots.h"

#include "base/memory.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>

struct root {
    X509_NAME *subject;
    uint8_t *der; /* NULL once it is in the store */
    long len;
    struct root *next;
};

struct roots {
    pthread_mutex_t lock;
    struct root *first;
};

/* How many fields come before each in a TBSCertificate, after its optional version (RFC 5280, 4.1). */
enum name_field {
    ISSUER = 2,
    SUBJECT = 4
};

static X509_NAME *name_of(slice der, enum name_field field)
{
    const uint8_t *at = der.ptr, *end = der.ptr + der.len;
    for (int step = 0; step < 2 + (int)field;) {
        long len;
        int tag, class;
        if (ASN1_get_object(&at, &len, &tag, &class, end - at) & 0x80)
            return NULL;
        at += step < 2 ? 0 : len; /* into the two outer sequences, and over the rest */
        step += class != V_ASN1_CONTEXT_SPECIFIC;
    }
    return d2i_X509_NAME(NULL, &at, end - at);
}

static bool add_next(struct roots *roots, BIO *text)
{
    struct root *root = NEW(struct root);
    if (!root)
        return false;
    root->next = roots->first;
    roots->first = root;
    char *kind = NULL, *headers = NULL;
    if (PEM_read_bio(text, &kind, &headers, &root->der, &root->len) && strcmp(kind, PEM_STRING_X509) == 0)
        root->subject = name_of(slice_at(root->der, (size_t)root->len), SUBJECT);
    OPENSSL_free(kind);
    OPENSSL_free(headers);
    return root->subject != NULL;
}

struct roots *roots_index(slice text)
{
    const slice mark = S("-----BEGIN");
    struct roots *roots = slice_contains(text, mark) ? NEW(struct roots) : NULL;
    if (!roots)
        return NULL;
    pthread_mutex_init(&roots->lock, NULL);
    BIO *source = BIO_new_mem_buf(text.ptr, (int)text.len);
    bool is_plain = source != NULL;
    for (size_t at; is_plain && (at = slice_find(text, mark)) != NOT_FOUND;
         text = slice_skip(text, at + mark.len))
        is_plain = add_next(roots, source);
    BIO_free(source);
    ERR_clear_error();
    if (!is_plain)
        roots_free(roots);
    return is_plain ? roots : NULL;
}

void roots_free(struct roots *roots)
{
    if (!roots)
        return;
    for (struct root *root; (root = roots->first); memory_free(root)) {
        roots->first = root->next;
        X509_NAME_free(root->subject);
        OPENSSL_free(root->der);
    }
    pthread_mutex_destroy(&roots->lock);
    memory_free(roots);
}

static void supply_named(struct roots *roots, X509_STORE *store, X509_NAME *name)
{
    for (struct root *root = roots->first; name && root; root = root->next) {
        if (!root->der || X509_NAME_cmp(root->subject, name) != 0)
            continue;
        X509 *certificate = d2i_X509(NULL, &(const uint8_t *){ root->der }, root->len);
        if (certificate && X509_STORE_add_cert(store, certificate)) {
            OPENSSL_free(root->der);
            root->der = NULL;
        }
        X509_free(certificate);
    }
    X509_NAME_free(name);
}

void roots_supply(struct roots *roots, X509_STORE *store, const slice *chain, size_t count)
{
    if (!roots || count == 0)
        return;
    pthread_mutex_lock(&roots->lock);
    supply_named(roots, store, name_of(chain[0], SUBJECT));
    for (size_t i = 0; i < count; i++)
        supply_named(roots, store, name_of(chain[i], ISSUER));
    pthread_mutex_unlock(&roots->lock);
    ERR_clear_error();
}

#include "certs/context.h"

#include "base/memory.h"
#include "certs/mint.h"
#include "certs/resume.h"

static void leaf_release(void *leaf)
{
    buf_free(leaf);
    memory_free(leaf);
}

static void chain_release(void *value)
{
    EVP_PKEY_free(((struct origin_key *)value)->key);
    memory_free(value);
}

static void session_release(void *value)
{
    resumption_free(value);
}

result tls_context_new(struct keyring *keyring, struct tls_context **out)
{
    mbedtls_ssl_list_ciphersuites(); /* its first call fills a table with no lock */
    struct tls_context *context = NEW(struct tls_context);
    if (!context)
        return FAIL(ERR_MEMORY);
    context->keyring = keyring;
    context->leaves.release = leaf_release;
    context->chains.release = chain_release;
    context->sessions.release = session_release;
    *out = context;
    return OK;
}

void tls_context_free(struct tls_context *context)
{
    if (!context)
        return;
    cache_clear(&context->leaves);
    cache_clear(&context->chains);
    cache_clear(&context->sessions);
    material_release(context->material);
    memory_free(context);
}

struct material *context_material(struct tls_context *context)
{
    material_refresh(context->keyring, &context->material);
    return context->material;
}

static void feed_counted(struct hasher *hasher, slice bytes)
{
    hasher_feed(hasher, slice_at(&bytes.len, sizeof bytes.len));
    hasher_feed(hasher, bytes);
}

struct digest context_key(const struct material *material, const struct host *host, const slice *parts,
                          size_t count)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, slice_at(&material->generation, sizeof material->generation));
    feed_counted(&hasher, host_name(host));
    for (size_t i = 0; i < count; i++)
        feed_counted(&hasher, parts[i]);
    return hasher_finish(&hasher);
}

result context_leaf(struct tls_context *context, const struct material *material, const struct host *host,
                    int64_t now, struct buf *out)
{
    struct digest key = context_key(material, host, NULL, 0);
    struct buf *leaf = cache_get(&context->leaves, &key, now);
    if (leaf)
        return buf_put(out, buf_slice(leaf));
    leaf = NEW(struct buf);
    if (!leaf)
        return FAIL(ERR_MEMORY);
    result minted = mint_leaf(material, host, now, leaf);
    if (failed(minted)) {
        leaf_release(leaf);
        return minted;
    }
    cache_put(&context->leaves, &key, leaf, (struct validity){ now - 60, now + DAY });
    return buf_put(out, buf_slice(leaf));
}

result context_verify_origin(struct tls_context *context, const struct material *material,
                             const struct host *host, const slice *chain, size_t count, int64_t now,
                             struct origin_key *out, int *error)
{
    struct digest key = context_key(material, host, chain, count);
    struct origin_key *known = cache_get(&context->chains, &key, now);
    if (!known) {
        struct verified verified;
        roots_supply(material->system_roots, material->origin_roots, chain, count);
        result outcome = verify_chain(material->origin_roots, chain, count, host, now, &verified);
        *error = verified.error;
        TRY(outcome);
        known = NEW(struct origin_key);
        if (known) {
            known->key = X509_get_pubkey(verified.leaf);
            known->trusted_until =
                verified.expiry <= now + TRUST_LIFETIME ? verified.expiry - 1 : now + TRUST_LIFETIME;
            cache_put(&context->chains, &key, known, (struct validity){ now, known->trusted_until });
        }
        X509_free(verified.leaf);
    }
    *error = X509_V_ERR_OUT_OF_MEM;
    if (!known || !known->key || !EVP_PKEY_up_ref(known->key))
        return FAIL(ERR_MEMORY);
    *out = *known;
    return OK;
}

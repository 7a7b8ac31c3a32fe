/* A keyring's content at one time. It never changes, and lives as long as any thread holds it. */
#pragma once
#include "certs/roots.h"

#include <stdatomic.h>

#define CHAIN_MAX 8

/* A key, its certificate, and what a peer needs between that and a root. */
struct identity {
    EVP_PKEY *key;
    X509 *certificate;
    struct buf chain[CHAIN_MAX]; /* DER, from `certificate` upwards, without the root */
    size_t chain_len;
    int64_t expiry; /* the earliest, the root's included */
};

struct material {
    atomic_size_t holders;
    uint64_t generation; /* part of every cache key, so that a reload makes all that was cached stale */
    struct identity ca;
    struct identity listener; /* its key is NULL if the operator gave none */
    struct buf ca_pem;
    EVP_PKEY *leaf_key; /* of every leaf; it never leaves the process */
    X509_STORE *origin_roots;
    struct roots *system_roots; /* those not yet in `origin_roots`, or NULL */
    X509_STORE *client_roots;   /* or NULL */
    uint8_t ticket_secret[32];
};

/* Makes `*held`, which may be NULL, the keyring's current content. Locks only if that is a change. */
void material_refresh(struct keyring *keyring, struct material **held);

struct material *material_hold(struct material *material);
void material_release(struct material *material); /* accepts NULL */

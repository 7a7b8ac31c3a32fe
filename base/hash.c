/* The SHA256_* calls allocate nothing, so they cannot fail, and cost a third of EVP's on short input. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "base/hash.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>

_Static_assert(sizeof(SHA256_CTX) <= sizeof(struct hasher), "a hasher holds libcrypto's state");

void hasher_start(struct hasher *hasher)
{
    SHA256_Init((SHA256_CTX *)hasher);
}

void hasher_feed(struct hasher *hasher, slice bytes)
{
    SHA256_Update((SHA256_CTX *)hasher, bytes.ptr, bytes.len);
}

struct digest hasher_finish(struct hasher *hasher)
{
    struct digest digest;
    SHA256_Final(digest.bytes, (SHA256_CTX *)hasher);
    return digest;
}

struct digest hash_sha256(slice bytes)
{
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, bytes);
    return hasher_finish(&hasher);
}

static struct digest hash_padded(slice key, uint8_t pad, slice bytes)
{
    uint8_t block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++)
        block[i] = (i < key.len ? key.ptr[i] : 0) ^ pad;
    struct hasher hasher;
    hasher_start(&hasher);
    hasher_feed(&hasher, slice_at(block, sizeof block));
    hasher_feed(&hasher, bytes);
    explicit_bzero(block, sizeof block);
    return hasher_finish(&hasher);
}

/* RFC 2104. libcrypto's HMAC() would first load its providers, which keeps a sandbox waiting for 2 ms. */
struct digest hash_hmac(slice key, slice bytes)
{
    struct digest short_key = { 0 };
    if (key.len > SHA256_CBLOCK) {
        short_key = hash_sha256(key);
        key = slice_at(short_key.bytes, sizeof short_key.bytes);
    }
    struct digest inner = hash_padded(key, 0x36, bytes);
    struct digest outer = hash_padded(key, 0x5c, slice_at(inner.bytes, sizeof inner.bytes));
    explicit_bzero(&short_key, sizeof short_key);
    return outer;
}

uint64_t hash_quick(slice bytes)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (size_t i = 0; i < bytes.len; i++)
        hash = (hash ^ bytes.ptr[i]) * 0x100000001b3;
    return hash ^ (hash >> 32);
}

bool secret_equal(slice a, slice b)
{
    return a.len == b.len && CRYPTO_memcmp(a.ptr, b.ptr, a.len) == 0;
}

void random_fill(void *out, size_t len)
{
    arc4random_buf(out, len);
}

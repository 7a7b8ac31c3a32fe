/* The SHA256_* calls allocate nothing, so they cannot fail, and cost a third of EVP's on short input. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "base/hash.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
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

struct digest hash_hmac(slice key, slice bytes)
{
    struct digest digest;
    INVARIANT(HMAC(EVP_sha256(), key.ptr, (int)key.len, bytes.ptr, bytes.len, digest.bytes, NULL));
    return digest;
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

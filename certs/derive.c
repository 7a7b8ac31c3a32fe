#define OPENSSL_SUPPRESS_DEPRECATED /* the successors of these calls allocate */
#include "certs/derive.h"

void sha2_start(struct sha2 *hash, size_t size)
{
    INVARIANT(size == 32 || size == 48 || size == 64);
    hash->size = size;
    if (size == 32)
        SHA256_Init(&hash->narrow);
    else if (size == 48)
        SHA384_Init(&hash->wide);
    else
        SHA512_Init(&hash->wide);
}

void sha2_feed(struct sha2 *hash, slice bytes)
{
    if (hash->size == 32)
        SHA256_Update(&hash->narrow, bytes.ptr, bytes.len);
    else
        SHA512_Update(&hash->wide, bytes.ptr, bytes.len);
}

void sha2_finish(struct sha2 *hash, uint8_t *out)
{
    if (hash->size == 32)
        SHA256_Final(out, &hash->narrow);
    else
        SHA512_Final(out, &hash->wide);
    explicit_bzero(hash, sizeof *hash);
}

static void start_keyed(struct sha2 *hash, size_t size, slice key, uint8_t pad)
{
    uint8_t block[SHA512_CBLOCK] = { 0 };
    size_t block_size = size == 32 ? SHA256_CBLOCK : SHA512_CBLOCK;
    if (key.len > block_size) {
        sha2_start(hash, size);
        sha2_feed(hash, key);
        sha2_finish(hash, block);
    } else if (key.len > 0) {
        memcpy(block, key.ptr, key.len);
    }
    for (size_t i = 0; i < sizeof block; i++)
        block[i] ^= pad;
    sha2_start(hash, size);
    sha2_feed(hash, slice_at(block, block_size));
    explicit_bzero(block, sizeof block);
}

void derive_hmac(size_t size, slice key, const slice *parts, size_t count, uint8_t *out)
{
    struct sha2 inner, outer;
    start_keyed(&inner, size, key, 0x36);
    start_keyed(&outer, size, key, 0x5c);
    for (size_t i = 0; i < count; i++)
        sha2_feed(&inner, parts[i]);
    sha2_finish(&inner, out);
    sha2_feed(&outer, slice_at(out, size));
    sha2_finish(&outer, out);
}

void derive_expand(size_t size, slice secret, slice info, uint8_t *out, size_t len)
{
    INVARIANT(len <= 255 * size);
    uint8_t block[SHA2_MAX] = { 0 }, counter = 1;
    for (size_t done = 0; done < len; done += size, counter++) {
        slice parts[] = { slice_at(block, done ? size : 0), info, slice_at(&counter, 1) };
        derive_hmac(size, secret, parts, COUNT_OF(parts), block);
        memcpy(out + done, block, size_min(size, len - done));
    }
    explicit_bzero(block, sizeof block);
}

void derive_label(slice secret, slice label, slice context, uint8_t *out, size_t len)
{
    INVARIANT(len <= secret.len && label.len <= 249 && context.len <= 255);
    uint8_t head[] = { 0, (uint8_t)len, (uint8_t)(6 + label.len) }, context_len = (uint8_t)context.len;
    uint8_t block[SHA2_MAX];
    slice parts[] = { slice_at(head, 3), S("tls13 "), label, slice_at(&context_len, 1), context, S("\1") };
    derive_hmac(secret.len, secret, parts, COUNT_OF(parts), block);
    memcpy(out, block, len);
    explicit_bzero(block, sizeof block);
}

void derive_prf(size_t size, slice secret, slice label, slice seed, uint8_t *out, size_t len)
{
    uint8_t chained[SHA2_MAX] = { 0 }, block[SHA2_MAX];
    slice parts[] = { slice_at(chained, size), label, seed };
    derive_hmac(size, secret, parts + 1, 2, chained);
    for (size_t done = 0; done < len; done += size) {
        derive_hmac(size, secret, parts, 3, block);
        memcpy(out + done, block, size_min(size, len - done));
        derive_hmac(size, secret, parts, 1, chained);
    }
    explicit_bzero(chained, sizeof chained);
    explicit_bzero(block, sizeof block);
}

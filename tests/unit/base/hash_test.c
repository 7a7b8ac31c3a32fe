#include "base/hash.h"
#include "tests/unit/check.h"

#include <openssl/hmac.h>

TEST(an_hmac_is_libcryptos_for_keys_round_the_size_of_a_block)
{
    uint8_t key[140], text[200];
    for (size_t key_len = 0; key_len <= sizeof key; key_len++) {
        check_case("a key of %zu bytes", key_len);
        for (size_t i = 0; i < sizeof text; i++) {
            key[i % sizeof key] = (uint8_t)check_random(256);
            text[i] = (uint8_t)check_random(256);
        }
        size_t text_len = check_random(sizeof text + 1);
        struct digest ours = hash_hmac(slice_at(key, key_len), slice_at(text, text_len)), theirs;
        CHECK(HMAC(EVP_sha256(), key, (int)key_len, text, text_len, theirs.bytes, NULL));
        CHECK_SLICE(digest_slice(&ours), digest_slice(&theirs));
    }
}

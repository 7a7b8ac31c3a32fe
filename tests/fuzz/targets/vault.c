/* Vault's answers, one in each part. Whatever they say, only the secret's own path is asked for, with or
 * without "data/" in it. A secret is a JSON object from an answer of 200, and an error quotes no token. */
#include "proxy/server/secrets/vault.h"

#include "tests/fuzz/origin.h"

#include <jansson.h>

#define TOKEN "stand-in-for-a-token"
#define PATH "kv/app/db"

/* Returns how many there are. */
static size_t check_requests(slice requests)
{
    size_t count = 0;
    for (; requests.len > 0; count++) {
        slice head = slice_take(requests, slice_find(requests, S("\r\n\r\n")) + 4);
        requests = slice_skip(requests, head.len);
        CHECK(count < 3 && slice_contains(head, S(TOKEN "\r\n")));
        CHECK_TEXT(slice_split(&head, ' '), "GET");
        slice path = slice_split(&head, ' ');
        size_t cut = slice_find(path, S("data/"));
        BYTES plain = { 0 };
        CHECK_NUMBER(cut != NOT_FOUND, count == 2);
        CHECK_OK(buf_put(&plain, slice_take(path, cut)));
        CHECK_OK(buf_put(&plain, cut == NOT_FOUND ? S("") : slice_skip(path, cut + strlen("data/"))));
        CHECK_TEXT(buf_slice(&plain), count == 1 ? "/v1/sys/internal/ui/mounts/" PATH : "/v1/" PATH);
    }
    return count;
}

static void run(slice input)
{
    BYTES requests = { 0 }, words = { 0 }, secret = { 0 };
    struct problem problem = { "" };
    CHECK_OK(buf_put(&words, slice_of(origin_open(input, &requests))));
    CHECK_OK(buf_put(&words, S("\0" PATH "\0team\0" TOKEN "\0")));
    struct secret_request request = { .timeout_seconds = 3600, .words = buf_slice(&words) };
    result outcome = vault_read(origin_worker(), request, &secret, &problem);
    origin_close();
    slice last = S("");
    for (size_t count = check_requests(buf_slice(&requests)); count > 0; count--)
        last = take_part(&input);
    if (failed(outcome)) {
        CHECK(secret.len == 0 && strstr(problem.text, "Vault at ") && !strstr(problem.text, TOKEN));
        return;
    }
    json_auto_t *fields = json_loadb((const char *)secret.ptr, secret.len, 0, NULL);
    CHECK(json_is_object(fields) && slice_contains(last, S("200")));
}

#define FINE "HTTP/1.1 200 OK\r\n\r\n"

static void sow(void)
{
    seed(S(FINE "{\"data\":{\"a\":\"b\\u00e9\",\"c\":[1.5,null]}}"));
    seed(S("HTTP/1.1 404 No\r\n\r\n" PART FINE
           "{\"data\":{\"path\":\"kv/\",\"options\":{\"version\":\"2\"}}}" PART FINE
           "{\"data\":{\"data\":{\"a\":\"b\"},\"metadata\":{}}}"));
    seed(S("HTTP/1.1 403 No\r\n\r\n{\"data\":{}}" PART FINE "{\"data\":{\"path\":\"other/\"}}"));
    seed(S("HTTP/1.1 503 Sealed\r\nContent-Length: 9\r\n\r\n"));
}

TARGET(vault)

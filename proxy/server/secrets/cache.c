#include "proxy/server/secrets/cache.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "proxy/server/secrets/request.h"
#include "proxy/store/clock.h"
#include "proxy/store/file.h"

#include <jansson.h>
#include <poll.h>

enum {
    MAX_FETCHES = 16, /* at once */
    FIRST_RETRY_MS = 1000,
    LAST_RETRY_MS = 60000,
    UNUSED_MS = 10000, /* for which an entry with no reference, or a private key, is kept */
};

struct cached_secret {
    struct cached_secret *next;
    struct buf request, value;
    struct problem *failure; /* of the last fetch, or NULL */
    bool is_key;             /* its value is dropped once it has been loaded, and is not refreshed */
    int reply;               /* -1 unless it is being fetched */
    size_t references;
    uint64_t version, refresh_ms, retry_ms, due, last_used;
};

struct secret_cache {
    struct secret_runner_options options;
    int runner; /* or -1 */
    bool is_sealed;
    size_t fetches;
    struct cached_secret *first;
};

result secret_cache_new(const struct secret_runner_options *options, struct secret_cache **out,
                        struct problem *problem)
{
    *out = NEW(struct secret_cache);
    if (!*out)
        return problem_set(problem, ERR_MEMORY, "out of memory");
    **out = (struct secret_cache){ *options, .runner = -1 };
    return options->manager->single ? OK : secret_runner_start(&(*out)->options, &(*out)->runner, problem);
}

static void drop(struct cached_secret **link)
{
    struct cached_secret *secret = *link;
    *link = secret->next;
    descriptor_close(&secret->reply);
    buf_wipe(&secret->request);
    buf_wipe(&secret->value);
    memory_free(secret->failure);
    memory_free(secret);
}

void secret_cache_free(struct secret_cache *cache)
{
    if (!cache)
        return;
    while (cache->first)
        drop(&cache->first);
    descriptor_close(&cache->runner);
    memory_free(cache);
}

static result start_runner(struct secret_cache *cache, struct problem *problem)
{
    if (cache->runner >= 0)
        return OK;
    if (cache->is_sealed)
        return problem_set(problem, ERR_INVALID, "this source is new, and the run has begun; start it again");
    return secret_runner_start(&cache->options, &cache->runner, problem);
}

static void forget_key(struct cached_secret *secret)
{
    buf_wipe(&secret->value);
    secret->due = UINT64_MAX;
}

/* A run that needs no runner does not pay for one. A proxy may be given a policy that does at any time. */
result secret_cache_seal(struct secret_cache *cache, struct problem *problem)
{
    cache->is_sealed = true;
    for (struct cached_secret *secret = cache->first; secret; secret = secret->next)
        if (secret->is_key && secret->value.len > 0) /* the key holder has it by now */
            forget_key(secret);
    return cache->runner >= 0 ? secret_runner_seal(cache->runner, problem) : OK;
}

/* The milliseconds left to the first JWT in `text`; UINT64_MAX if there is none, or it never expires. */
static uint64_t jwt_life_ms(slice text, uint64_t now)
{
    size_t dot = slice_find(text, S(".eyJ"));
    slice rest = slice_skip(text, dot == NOT_FOUND ? text.len : dot + 1);
    CLEANUP(buf_wipe) struct buf payload = { 0 };
    if (rest.len == 0 || failed(base64url_decode(slice_split(&rest, '.'), &payload)))
        return UINT64_MAX;
    json_auto_t *claims = json_loadb((const char *)payload.ptr, payload.len, 0, NULL);
    double expiry = json_number_value(json_object_get(claims, "exp"));
    double left = 1000 * expiry - (double)steady_to_unix_ms(now);
    return left <= 0 || left > (double)INT64_MAX ? UINT64_MAX : (uint64_t)left;
}

static void note_failure(struct cached_secret *secret, const struct problem *problem)
{
    bool is_news = !secret->failure || strcmp(secret->failure->text, problem->text) != 0;
    secret->version += is_news && secret->value.len == 0;
    secret->retry_ms = secret->failure ? size_min(2 * secret->retry_ms, LAST_RETRY_MS) : FIRST_RETRY_MS;
    secret->due = steady_clock_ms() + secret->retry_ms;
    if (!secret->failure)
        secret->failure = NEW(struct problem);
    if (secret->failure)
        *secret->failure = *problem;
}

static void start_fetch(struct secret_cache *cache, struct cached_secret *secret)
{
    struct problem problem;
    if (failed(start_runner(cache, &problem)) ||
        failed(secret_runner_ask(cache->runner, buf_slice(&secret->request), &secret->reply, &problem)))
        note_failure(secret, &problem);
    else
        cache->fetches++;
}

static void finish_fetch(struct secret_cache *cache, struct cached_secret *secret)
{
    struct problem problem;
    struct buf value = { 0 };
    result outcome = secret_runner_receive(secret->reply, &value, &problem);
    descriptor_close(&secret->reply);
    cache->fetches--;
    uint64_t now = secret->last_used = steady_clock_ms();
    if (failed(outcome)) {
        buf_wipe(&value);
        note_failure(secret, &problem);
        return;
    }
    secret->version += !secret_equal(buf_slice(&value), buf_slice(&secret->value));
    secret->due =
        now + size_max(FIRST_RETRY_MS, size_min(secret->refresh_ms, jwt_life_ms(buf_slice(&value), now) / 2));
    buf_wipe(&secret->value);
    secret->value = value;
    memory_free(secret->failure);
    secret->failure = NULL;
}

static result find_entry(struct secret_cache *cache, struct buf *request, bool is_key,
                         struct cached_secret **out)
{
    for (*out = cache->first; *out; *out = (*out)->next)
        if ((*out)->is_key == is_key && slice_equal(buf_slice(&(*out)->request), buf_slice(request)))
            return OK;
    *out = NEW(struct cached_secret);
    if (!*out)
        return FAIL(ERR_MEMORY);
    **out = (struct cached_secret){ cache->first, *request, .is_key = is_key, .reply = -1,
                                    .refresh_ms = UINT64_MAX };
    *request = (struct buf){ 0 };
    cache->first = *out;
    return OK;
}

result secret_cache_find(struct secret_cache *cache, const struct policy_source *source, slice token,
                         struct cached_secret **out)
{
    CLEANUP(buf_wipe) struct buf request = { 0 };
    TRY(secret_request_write(source, token, &request));
    TRY(find_entry(cache, &request, source->use == SOURCE_KEY, out));
    struct cached_secret *secret = *out;
    uint64_t now = secret->last_used = steady_clock_ms();
    secret->references++;
    secret->refresh_ms = size_min(secret->refresh_ms, 1000 * size_min(source->refresh_seconds, UINT32_MAX));
    if (secret->value.len > 0) {
        secret->due = size_min(secret->due, now + secret->refresh_ms);
        return OK;
    }
    if (!secret->failure)
        secret->due = now;
    if (secret->reply < 0 && secret->due <= now && cache->fetches < MAX_FETCHES)
        start_fetch(cache, secret);
    if (secret->reply >= 0 && !cache->is_sealed)
        finish_fetch(cache, secret);
    return OK;
}

void cached_secret_release(struct cached_secret *secret)
{
    secret->references--;
    secret->last_used = steady_clock_ms();
}

bool cached_secret_is_awaited(const struct cached_secret *secret)
{
    return secret->value.len == 0 && (!secret->failure || secret->reply >= 0);
}

result cached_secret_read(const struct cached_secret *secret, struct buf *out, struct problem *problem)
{
    if (secret->value.len > 0)
        return buf_put(out, buf_slice(&secret->value));
    return problem_set(problem, ERR_INVALID, "%s",
                       secret->failure ? secret->failure->text : "the secret has not been fetched yet");
}

uint64_t cached_secret_version(const struct cached_secret *secret)
{
    return secret->version;
}

static void advance(struct secret_cache *cache, struct cached_secret *secret, uint64_t now)
{
    if (secret->reply >= 0) {
        if (poll(&(struct pollfd){ secret->reply, POLLIN }, 1, 0) > 0)
            finish_fetch(cache, secret);
    } else if (secret->is_key && secret->value.len > 0) {
        if (now >= secret->last_used + UNUSED_MS)
            forget_key(secret);
    } else if (secret->references > 0 && secret->due <= now && cache->fetches < MAX_FETCHES) {
        start_fetch(cache, secret);
    }
}

bool secret_cache_poll(struct secret_cache *cache, void (*complain)(void *context, const char *cause),
                       void *context)
{
    uint64_t now = steady_clock_ms();
    bool has_changed = false;
    for (struct cached_secret **link = &cache->first; *link;) {
        struct cached_secret *secret = *link;
        uint64_t version = secret->version;
        bool had_failed = secret->failure;
        advance(cache, secret, now);
        has_changed |= secret->version != version;
        if (secret->failure && !had_failed && secret->value.len > 0)
            complain(context, secret->failure->text);
        if (secret->references == 0 && secret->reply < 0 && now >= secret->last_used + UNUSED_MS)
            drop(link);
        else
            link = &secret->next;
    }
    return has_changed;
}

void secret_cache_expire(struct secret_cache *cache)
{
    for (struct cached_secret *secret = cache->first; secret; secret = secret->next)
        secret->due = 0;
}

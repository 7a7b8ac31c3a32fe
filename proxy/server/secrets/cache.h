/* Keeps what commands printed and Vault answered, and fetches it again in the background, so that loading a
 * policy never waits for either once the proxy serves. For the main loop alone. */
#pragma once
#include "proxy/server/secrets/runner.h"
#include "rules/source.h"

struct secret_cache;
struct cached_secret;

/* Copies `options`. A run starts its runner when it is first needed. A server may need one after any reload,
 * and starts it now, before there are policies to inherit. The caller owns `*out`, also on failure. */
MUST_USE result secret_cache_new(const struct secret_runner_options *options, struct secret_cache **out,
                                 struct problem *problem);
void secret_cache_free(struct secret_cache *cache); /* accepts NULL */

/* Ends the start-up, during which there is one thread and secret_cache_find() waits. */
MUST_USE result secret_cache_seal(struct secret_cache *cache, struct problem *problem);

/* Gives a reference to the source's entry, which is kept fresh for as long as it has one. */
MUST_USE result secret_cache_find(struct secret_cache *cache, const struct policy_source *source, slice token,
                                  struct cached_secret **out);
void cached_secret_release(struct cached_secret *secret);

/* Appends the last good value. Fails if there has been none; it may then still be on its way. */
MUST_USE result cached_secret_read(const struct cached_secret *secret, struct buf *out,
                                   struct problem *problem);
bool cached_secret_is_awaited(const struct cached_secret *secret);

/* Grows whenever cached_secret_read() would give something else. */
uint64_t cached_secret_version(const struct cached_secret *secret);

/* Takes the answers that have come, and asks for what is due. Returns whether any version has changed.
 * `complain` is told once when a value can no longer be refreshed. */
bool secret_cache_poll(struct secret_cache *cache, void (*complain)(void *context, const char *cause),
                       void *context);

void secret_cache_expire(struct secret_cache *cache); /* makes every entry due */

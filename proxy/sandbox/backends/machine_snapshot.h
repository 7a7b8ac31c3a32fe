/* The cache of saved guests: a folder for each image, size and kind of guest. */
#pragma once
#include "proxy/sandbox/plan.h"

struct saved_guest {
    const char *path;
    int folder;       /* holds the lock; -1 if the cache cannot be used */
    const char *host; /* all that makes a snapshot stale when it changes */
};

enum saved_state {
    SAVED_MISSING, /* or stale, or changed since it was saved */
    SAVED_READY,
    SAVED_FAILED, /* lately, so it is not worth another try yet */
};

/* Takes a lock, which is exclusive if the result is SAVED_MISSING: of many starts only one saves a guest. */
enum saved_state saved_guest_open(struct saved_guest *saved, const struct plan *plan);
void saved_guest_unlock(const struct saved_guest *saved);

/* Copies the memory, the state and the scratch disk from `folder`, and removes snapshots long unused. */
MUST_USE bool saved_guest_store(const struct saved_guest *saved, const char *folder);

/* Running clones are not affected. With `is_failed`, no new snapshot is made for a while. */
void saved_guest_discard(const struct saved_guest *saved, bool is_failed);

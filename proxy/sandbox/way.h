/* The state of one share's way back, for wayback.c and the way*.c files that it calls. */
#pragma once
#include "proxy/sandbox/sandbox.h"
#include "proxy/sandbox/tree.h"

enum note {
    NOTE_LEFT_OUT,
    NOTE_SETTING,
    NOTE_CONFLICT,
    NOTE_COUNT
};

/* A folder of the host's that the walk is in. */
struct level {
    int host;
    bool is_replaced; /* what the stage does not hold is gone */
    bool is_repository, is_in_repository, is_in_settings;
    bool is_usurped; /* it would become a repository, around a config or hooks that were never checked */
};

struct way {
    const struct sandbox *sandbox;
    const struct share *share;
    const char *top;
    struct strings covered, hook_routes, settings;
    struct level levels[TREE_DEPTH_MAX + 1];
    char path[2 * PATH_MAX]; /* on the host, of the entry at hand */
    struct timespec began;
    uint64_t bytes_left;
    unsigned notes[NOTE_COUNT];
    bool has_failed;
};

/* way.c */
void way_locate(struct way *way, const char *path); /* sets the entry at hand, by its path from the top */
const char *way_shown(const struct way *way);       /* that entry, as its owner would name it */
bool way_changed_meanwhile(const struct way *way, const struct stat *host);

/* Both name the entry at hand on stderr, and return false. way_fail() gives errno as the reason. */
bool way_leave_out(struct way *way, const char *why);
bool way_fail(struct way *way);

bool way_may_note(struct way *way, enum note kind); /* counts it; only the first few of a kind are printed */
void way_note_rest(const struct way *way);

/* way_removal.c. Both spare what is hidden, what git runs, and what changed on the host meanwhile. */
bool way_remove(struct way *way, int folder, const struct tree_entry *entry, const struct stat *host);
void way_remove_children(struct way *way, int folder, int staged, bool takes_hooks);

/* way_git.c. An entry that does not pass has been dealt with: merged, or named as left out. */
void way_find_hook_routes(struct way *way, int stage);
bool way_git_lets_pass(struct way *way, const struct tree_entry *entry);

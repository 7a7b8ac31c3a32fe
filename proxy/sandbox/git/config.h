/* Git's config and hooks, which name the commands that it runs. Config files are read and written by git
 * itself. */
#pragma once
#include "proxy/sandbox/common/process.h"

/* Set on an `origin` that a task added, until the user removes it. No task can change it. */
#define GIT_ORIGIN_MARK "remote.origin.addedInSandbox"

bool git_makes_repository(const char *name); /* one of the entries that make a folder a git dir */
bool git_has_commands(int folder);           /* whether it has hooks or config, were it a git dir */

/* Adds every path from which the work tree at `top` reads its hooks and config, including the links on the
 * way. */
void git_add_routes(const char *top, struct strings *routes);

/* Asks for the user's name, and the settings that decide what a commit holds, as they hold in `folder`, which
 * may be NULL. The output is "SCOPE\0KEY\nVALUE\0" for each. Without git, the process is 0. */
struct program_output git_ask_person(const char *folder);

struct config_merge {
    slice start, task, host; /* the file's three versions */
    bool is_new;             /* the task made the repository */
    bool is_submodule;
    bool only_adds; /* `start` is only a guess, so no key of the host's may change */

    slice merged;
    struct strings refused, contested; /* keys that could run a command; keys that both sides changed */
    struct strings remotes;            /* "key = value" of those that were added */
};

/* Sets `merged` to the host's version plus the task's harmless changes, using a new file at `path`. False if
 * git is missing or fails. */
MUST_USE bool config_merge(struct config_merge *merge, const char *path);

/* The state folder. Any number of processes may open one at once, its first start included. */
#pragma once
#include "base/arena.h"
#include "base/hash.h"

#include <limits.h>

#define STATE_KEY_PLACEHOLDERS "placeholders"

/* `given` is --state, or NULL for $XDG_STATE_HOME/bailiff or ~/.local/state/bailiff. `*path` is absolute and
 * lives in `arena`. Touches no file. */
MUST_USE result state_locate(const char *given, struct arena *arena, const char **path,
                             struct problem *problem);

/* The same, and makes the folder, its format mark and its secret if they are missing. Refuses a folder of a
 * later format. */
MUST_USE result state_open(const char *given, struct arena *arena, const char **path,
                           struct problem *problem);

/* A key that is the same for one folder and `purpose`, and tells nothing of any other. Makes nothing:
 * ERR_MISSING if the folder has never been opened. */
MUST_USE result state_key(const char *path, const char *purpose, struct digest *out, struct problem *problem);

/* Writes the path of the file `name` in the folder. */
MUST_USE result state_file(const char *path, const char *name, char out[PATH_MAX], struct problem *problem);

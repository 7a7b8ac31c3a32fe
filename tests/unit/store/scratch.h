/* A folder for one test, with a state folder in it. */
#pragma once
#include "base/arena.h"

struct scratch {
    struct arena arena;
    const char *folder, *state, *log;
};

struct scratch scratch_new(void);
void scratch_free(struct scratch *scratch); /* removes the folder; suits CLEANUP */

const char *scratch_path(struct scratch *scratch, const char *name);
const char *scratch_file(struct scratch *scratch, const char *name, slice content); /* mode 0600 */

/* Whole files. A problem starts with the path. */
#pragma once
#include "base/buf.h"

#include <limits.h>
#include <sys/types.h>

MUST_USE result system_failed(const char *what, struct problem *problem); /* ERR_SYSTEM, in errno's words */

/* From the current folder, following no link. */
MUST_USE result path_make_absolute(const char *path, char out[PATH_MAX], struct problem *problem);

/* Appends the file to `out`; "-" is not special. ERR_MISSING if there is none, ERR_LIMIT past `limit`. */
MUST_USE result file_read(const char *path, size_t limit, struct buf *out, struct problem *problem);

/* Readers, and a restart after a crash, see the old content or the new, never a part. */
MUST_USE result file_replace(const char *path, slice content, mode_t mode, struct problem *problem);

/* The same, but an existing file stays: of processes that race, one wins and none fails. */
MUST_USE result file_create(const char *path, slice content, mode_t mode, struct problem *problem);

MUST_USE result folder_make(const char *path, mode_t mode, struct problem *problem); /* with its parents */
MUST_USE result descriptor_write(int descriptor, slice bytes); /* all of it, or ERR_SYSTEM and errno */
void descriptor_close(int *descriptor);                        /* accepts -1; suits CLEANUP */

/* Where an open file really lies, with no NUL; empty if that cannot be told. */
slice descriptor_path(int descriptor, char out[PATH_MAX]);

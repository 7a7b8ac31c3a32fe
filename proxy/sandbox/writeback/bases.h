/* The versions that the work folder's tracked files had when the run started, for three-way merges. Git's
 * index alone would not do: against its version, taking out an uncommitted line looks like no edit at all. */
#pragma once
#include "proxy/sandbox/common/table.h"
#include "proxy/sandbox/sandbox.h"

#define BASES_FILE "bases"
#define BASE_FILE_MAX_BYTES (1 * MIB)
#define BASES_COPIED_MAX_BYTES (16 * MIB) /* for the files that differ from the index */

/* Writes BASES_FILE in the scratch folder. It may run while the task does, and leaves out each file that has
 * changed since the start. */
void bases_record(const struct sandbox *sandbox);

struct table bases_load(int folder); /* empty if the folder has no BASES_FILE */

/* `path` is the host's. False if its base is not known. */
bool bases_get(const struct table *bases, const char *git_dir, const char *path, slice *content);

/* Finds the files that a host program has open for writing. It would go on writing to one that had been
 * replaced or removed, and lose what it wrote. */
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

#define IN_USE_TEXT "a program on the host has it open for writing"

/* False if it cannot be told: for another user's file, or one that is not on a local disk. */
bool file_is_in_use(int folder, const char *name, const struct stat *status);

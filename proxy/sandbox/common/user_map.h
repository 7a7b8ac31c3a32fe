/* Writes the id maps of new user namespaces, for a caller that need not be dumpable. Both functions fork, and
 * exit the process if the maps are refused. */
#pragma once

void user_map_write_own(const char *users, const char *groups); /* of the caller's namespace */

/* Returns a descriptor of a new namespace with these maps, or -1. */
int user_namespace_make(const char *users, const char *groups);

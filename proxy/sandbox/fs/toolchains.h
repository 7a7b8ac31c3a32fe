/* Shows a sandbox the toolchains on the host's PATH, as data/toolchains.yaml describes them: read-only, and
 * without their credential files. */
#pragma once
#include "proxy/sandbox/plan.h"

/* Adds binds and variables. Call it once the shares are settled, for a back end that has the host's /usr. */
void toolchains_add(struct plan *plan);

struct strings host_path(void); /* the absolute folders on PATH, in order, each once */

/* Whether this host path exists in a sandbox that has the host's /usr. */
bool toolchains_reach(const struct plan *plan, const char *path);
struct strings toolchains_shown(const struct plan *plan); /* the paths that hold all of those */

/* Whether `path` exists, and neither it nor its link target is the home folder or a folder of secrets. */
bool toolchains_may_show(struct plan *plan, const char *path);

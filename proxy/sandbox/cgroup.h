/* Memory and CPU limits through cgroups of either version, made as near below this process's own as can be.
 */
#pragma once
#include "proxy/sandbox/scratch.h"

/* Adds the folders that it makes to `groups`; scratch_remove() takes them away. A limit of 0 is none. */
MUST_USE result cgroup_make(const struct scratch *scratch, uint64_t memory, uint64_t cpus,
                            struct strings *groups, struct problem *problem);

void cgroup_join(const struct strings *groups);
bool cgroup_ran_out_of_memory(const struct strings *groups);

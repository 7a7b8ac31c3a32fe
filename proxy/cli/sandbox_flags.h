/* From a command line and a task's policy to a sandbox's plan. */
#pragma once
#include "proxy/cli/proxy_flags.h"
#include "proxy/sandbox/plan.h"

/* clang-format off */
#define IMAGE_FLAGS \
    { "image", "DIR", "A virtual machine's image (default: in ~/.cache/bailiff)" }, \
    { "package", "NAME", "A Debian package for that image, beside curl, git and Python", true }
#define ISOLATION_FLAGS \
    { "isolation", "KIND", "auto (the default), firecracker, qemu, gvisor or namespace" }, \
    IMAGE_FLAGS
/* clang-format on */

struct strings flag_values(const struct args *args, const char *name);
struct strings flag_packages(const struct args *args); /* also split at commas */

/* With `writable` as SHARE_SCRATCH, nothing that the task writes comes back. The plan has the work folder
 * `folder`, which may be NULL, and no arguments yet. ERR_SYSTEM says that this host cannot give the
 * isolation. */
MUST_USE result sandbox_flags_plan(const struct args *args, struct server *server,
                                   const struct server_settings *settings, const struct charter *charter,
                                   const char *folder, enum share_use writable, struct plan *plan,
                                   struct problem *problem);

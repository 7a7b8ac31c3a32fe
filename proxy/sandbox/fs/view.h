/* The file system that a runtime sees, built by the supervisor at VIEW in the scratch folder.
 *
 * A shared folder is an overlay on the real one, so the task's writes are only staged, and the host's sockets
 * and pipes in it lead nowhere. Where the kernel cannot do that, the agent gets a copy. */
#pragma once
#include "proxy/sandbox/sandbox.h"

#define VIEW "root"
#define VIEW_AGENT "/run/bailiff/agent"
#define VIEW_HOME_SCRATCH "home" /* the task's home folder, in the scratch folder */

void view_start(void);                                 /* an empty one */
void view_start_system(const struct sandbox *sandbox); /* with a container image, or the host's programs */
void view_add_system(const struct plan *plan);         /* the host's programs, read-only */
void view_add_task(struct sandbox *sandbox); /* the agent, the plan's files, scratch space and shares */
void view_bind(const char *source, const char *target, bool is_writable);
void view_write(const char *path, mode_t mode, slice content); /* `path` has no leading slash */
void view_seal(void);

int view_detached(const char *source); /* a read-only mount that lies nowhere; or -1 */

/* Writes those of the plan's files that the view lacks. The launcher calls it too, for files added late. */
void view_add_files(struct sandbox *sandbox);

slice agent_program(void);

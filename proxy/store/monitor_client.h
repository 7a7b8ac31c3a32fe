/* File system calls for a proxy that started as root and has dropped its privileges.
 *
 * Its policies, state folder and log may lie where only root can go. The monitor (proxy/privsep/monitor.h) is
 * a small process that stays root and acts on those paths alone. Each function here makes the system call of
 * that name, with its result and errno, and asks the monitor, if there is one, only after EACCES. Any
 * thread. */
#pragma once
#include "base/result.h"

#include <dirent.h>
#include <sys/stat.h>

int monitor_open(const char *path, int flags, mode_t mode); /* adds O_CLOEXEC */
DIR *monitor_opendir(const char *path); /* only for listing names: stat entries by their full paths */
int monitor_stat(const char *path, struct stat *status);
int monitor_watch(int inotify, const char *path, uint32_t mask); /* inotify_add_watch */

/* Within the state folder. */
int monitor_mkdir(const char *path, mode_t mode);
int monitor_rename(const char *from, const char *to);
int monitor_link(const char *from, const char *to);
int monitor_unlink(const char *path);

bool monitor_has_ended(void); /* false if there never was one */

struct policy;

/* Called by `task add` before it hands a policy to a running proxy: allows that proxy's monitor to read the
 * files that the policy names. Does nothing unless both the caller and the state folder's owner are root. */
MUST_USE result monitor_grant_files(const char *state, const struct policy *policy, struct problem *problem);
/* After the task is removed; needs no privilege. */
void monitor_revoke_grants(const char *state, const char *task_id);

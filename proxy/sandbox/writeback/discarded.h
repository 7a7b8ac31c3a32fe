/* The folders above the work folder are part of the task's throwaway home folder, so `git worktree add
 * ../fix` or a write to ../README.md succeeds and is then lost. */
#pragma once
#include "proxy/sandbox/sandbox.h"

/* Once the sandbox is dead, names on stderr what the task left in those folders, apart from caches and
 * settings. */
void discarded_report(const struct sandbox *sandbox);

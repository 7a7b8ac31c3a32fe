/* The flags that `run` and `sandbox` share. */
#pragma once
#include "proxy/cli/flags/sandbox_flags.h"
#include "proxy/cli/flags/writeback_flags.h"

#define YEAR_SECONDS 31536000

/* clang-format off */
#define RUN_FLAGS \
    { "agent", "NAME", "Run claude, codex or gemini with its profile; --policy and --allow add to that" }, \
    PROXY_FLAGS, \
    { "isolation", "KIND", "auto (the default), firecracker, qemu, gvisor or namespace" }, \
    IMAGE_FLAGS, \
    { "workdir", "DIR", "The folder to work in, whose changes come back (default: this one)" }, \
    { "mount", "HOST[:GUEST][:rw]", "Show the task a folder or file, read-only unless :rw", true }, \
    { "expose", "PATH", "Show a file or folder of the work folder with its secrets in it", true }, \
    { "env", "NAME[=VALUE]", "Set a variable, or pass one on", true }, \
    { "timeout", "SECONDS", "Stop the task after this long, if the policy has not by then" }, \
    { "review", NULL, "Keep the changes staged until 'bailiff changes apply'" }, \
    WRITEBACK_FLAGS, \
    { "as-root", NULL, "Be root inside the sandbox, as for apt in an image or a virtual machine" }, \
    { "no-snapshot", NULL, "Boot a virtual machine, rather than restore a saved one" }, \
    { "publish", "[ADDR:]PORT:PORT", "Reach a port of the sandbox from the host; on loopback by default", true }, \
    { "json", NULL, "Print the result as JSON, with the command's output in it" }
/* clang-format on */

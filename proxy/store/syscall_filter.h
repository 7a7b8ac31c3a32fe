/* The seccomp filters. A call that is not listed fails with ENOSYS. */
#pragma once
#include "base/result.h"

enum syscall_filter {
    FILTER_FOR_KEEPER, /* files and memory */
    FILTER_FOR_PROXY,  /* also sockets and threads; no programs, processes, tracing, mounts or namespaces */
};

/* For every thread of the process, for good. */
MUST_USE result syscall_filter_load(enum syscall_filter filter, struct problem *problem);

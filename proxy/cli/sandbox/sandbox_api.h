/* The HTTP API of `sandbox serve`, which sandbox_api.json describes. Each request has a process of its own.
 */
#pragma once
#include "base/http.h"
#include "proxy/cli/command.h"
#include "proxy/sandbox/common/process.h"

#include <jansson.h>

#define API_BODY_MAX_BYTES (64 * MIB)
#define API_TARGET_MAX_BYTES (16 * KIB)

/* All that the operator has granted. Nothing in a request names a file of the host's. */
struct api_grant {
    struct args *args;
    json_t *policies, *folders; /* each name's path */
    int registry;               /* from live_folder_open() */
    pid_t owner;                /* of this server's sandboxes */
    int places;                 /* a file, of which each sandbox has one byte locked */
    uint64_t place_count;
};

struct api_call {
    char method[16];
    char target[API_TARGET_MAX_BYTES]; /* empty if it is longer */
    enum http_version version;
    size_t body_len;
};

bool api_owns(const struct api_grant *grant, const json_t *description);

/* Both answer on stdout, which is the client's socket. */
void api_answer(const struct api_grant *grant, const struct api_call *call, slice body);
void api_refuse_busy(const struct api_call *call);

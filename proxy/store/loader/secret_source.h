/* Reads the secret that a source names: a variable, a file, a command's output or a field in Vault. */
#pragma once
#include "base/buf.h"
#include "base/hash.h"
#include "rules/source.h"

#define SOURCE_FETCH_MAX_BYTES MIB

/* Gets a command's output, or Vault's secret as a JSON object. */
struct source_fetcher {
    /* Appends it to `out`. `token` is Vault's. The problem names no place. */
    result (*fetch)(struct source_fetcher *fetcher, const struct policy_source *source, slice token,
                    struct buf *out, struct problem *problem);
};

struct source_access {
    struct source_fetcher *fetcher; /* with NULL, no command runs and Vault is not asked */

    /* Optional. Called with each file just before it is read. */
    void (*reading)(void *context, const char *path);
    void *context;
};

/* Appends the secret as it is, but for a file's byte-order mark. An error message starts with the source's
 * place and quotes no secret. ERR_SYSTEM if another try may work; ERR_MISSING only if it needs a fetcher and
 * there is none. */
MUST_USE result secret_source_read(const struct policy_source *source, size_t limit,
                                   const struct source_access *access, struct buf *out,
                                   struct problem *problem);

/* The same for two sources only if they fetch the same secret. */
struct digest source_digest(const struct policy_source *source);

/* A short name for messages and findings: the variable's, the file's, the program's or the field's. */
const char *secret_source_name(const struct policy_source *source);

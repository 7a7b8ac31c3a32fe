/* Where a policy says that a secret comes from. Reading one is proxy/store/loader/secret_source.h's job. */
#pragma once
#include "rules/rule.h"

#define SOURCE_TIMEOUT_SECONDS 30
#define SOURCE_REFRESH_SECONDS 300

/* What a credential needs a source for, which decides how it is loaded. */
enum source_use {
    SOURCE_VALUE, /* a one-line secret: it is a canary in requests, and masked in echoes */
    SOURCE_TEXT,  /* any text that is no secret, such as a certificate */
    SOURCE_KEY,   /* a long-lived private key, which is not loaded with the policy */
};

/* A secret in Vault's KV store. */
struct policy_vault {
    const char *url;                   /* valid for url_parse() */
    const char *path;                  /* with no slash at either end */
    const char *namespace;             /* or NULL */
    const struct policy_source *token; /* never Vault again */
};

/* Exactly one of the first four is set. */
struct policy_source {
    const char *file, *env;
    struct texts command; /* the program and its arguments, in order */
    const struct policy_vault *vault;

    const char *field;  /* the member of Vault's secret or of the command's JSON output; or NULL */
    const char *folder; /* where the command runs */
    uint64_t timeout_seconds, refresh_seconds;
    enum source_use use;
    struct place place;
};

/* A command's output or Vault's answer, which take time to get. */
static inline bool source_is_fetched(const struct policy_source *source)
{
    return source->command.count > 0 || source->vault;
}

/* The file that is read for it, or NULL. */
static inline const char *source_file(const struct policy_source *source)
{
    return source->vault ? source->vault->token->file : source->file;
}

/* The audit log's destination: a file, a pipe or a terminal. Adds the hash chain to lines as it writes them,
 * and keeps the chain's checkpoint. One thread at a time. */
#pragma once
#include "proxy/audit/chain.h"
#include "proxy/audit/signed_checkpoint.h"

#define LOG_KEY_PURPOSE "audit chain"
#define LOG_CHECKPOINTS "audit-checkpoints" /* in the state folder: one record for each chain */

struct log_file;

/* `path` is NULL for stdout. Both are copied. Borrows `signer`, which may be NULL. */
MUST_USE result log_file_open(const char *path, const char *state, struct checkpoint_signer *signer,
                              struct log_file **out, struct problem *problem);
void log_file_free(struct log_file *file); /* accepts NULL */

bool log_file_is_terminal(const struct log_file *file); /* if so, lines get no hash chain */

bool log_file_has_moved(
    const struct log_file *file); /* its path names another file or none, as after rotation */
void log_file_reopen(struct log_file *file);

bool log_file_has_unsigned(const struct log_file *file); /* never with no signer */

/* Has the lines so far signed. The checkpoint, made of `body` from line_json(), goes first in the next write.
 */
MUST_USE result log_file_sign(struct log_file *file, slice body, bool closes, struct problem *problem);

/* Removes from the front of `lines` those that it wrote whole, and adds their number to `*count`. On failure
 * the rest stay, for a retry. */
MUST_USE result log_file_write(struct log_file *file, struct buf *lines, uint64_t now_ms, uint64_t *count,
                               struct problem *problem);

MUST_USE result log_chain_key(const char *state, struct hmac_key *key, struct problem *problem);

/* The id by which checkpoints refer to the log that is open as `descriptor`. */
uint64_t log_destination(int descriptor);

/* Checks log files against the key and the checkpoints in a state folder, and against public keys. */
#pragma once
#include "proxy/store/log/log_signatures.h"

/* Takes rotated files in any order, and sorts `paths` oldest first. ERR_DENIED fills `breach`, whose file is
 * one of `paths`; any other failure fills `problem`. `state` gives the seal's key; with NULL, `keys` must
 * have public ones. */
MUST_USE result log_verify(const char *state, struct verifier_keys keys, char **paths, size_t count,
                           bool is_excerpt, struct log_signatures *signatures, struct verifier_totals *totals,
                           struct breach *breach, struct problem *problem);

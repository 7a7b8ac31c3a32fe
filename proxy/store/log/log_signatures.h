/* Checks the approvers' signatures in a log against public keys that the reader trusts. */
#pragma once
#include "proxy/audit/parse.h"
#include "proxy/audit/verifier.h"
#include "proxy/pep/approval/approvers.h"

/* `{ 0 }` has no key, and then only counts signatures. */
struct log_signatures {
    struct arena arena;
    struct buf approvers; /* of struct approver */
    uint64_t seen, verified;
    struct parsed_event *scratch;
};

void log_signatures_free(struct log_signatures *signatures);

/* `path` is an approver's file, or a folder, of which each *.pub, *.pem and *.passkey is read. */
MUST_USE result log_signatures_trust(struct log_signatures *signatures, const char *path,
                                     struct problem *problem);

/* ERR_DENIED fills `breach`, whose kind is "signature" or "unknown_approver". */
MUST_USE result log_signatures_check(struct log_signatures *signatures, slice line, struct line_place place,
                                     struct breach *breach);

/* What the log needs of an approval that has been used. */
#pragma once
#include "proxy/decision/decision.h"
#include "proxy/pep/approval/approvals.h"

/* Sets the decision's `approval_digest` and `approval_event`. Its `approver` is set. `offer` may be NULL. */
MUST_USE result approval_note_evidence(struct decision *decision, const struct redemption *redeemed,
                                       const struct value *offer);

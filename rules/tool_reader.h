/* The keys of a policy that concern the enforcement point. */
#pragma once
#include "rules/policy.h"
#include "rules/reader.h"

/* Reads tools, approval_required_for, approvers and data_flow from the document's `root`. */
MUST_USE result read_tools(struct reader *reader, const struct node *root, struct policy *policy);

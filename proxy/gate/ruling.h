/* What the enforcement point has settled about one request. It is part of that request's gate, whose arena
 * and charter hold all that it points to. */
#pragma once
#include "base/address.h"

struct answer;
struct policy_tool;
struct value;

struct ruling {
    bool is_internal;            /* to the API at INTERNAL_HOST, which the proxy answers itself */
    struct endpoint source;      /* of such a request */
    const struct answer *answer; /* to it; NULL while there is a tool to execute first */

    bool is_call; /* it is logged as a tool call */
    slice name;   /* as it was called, masked */
    const struct policy_tool *tool;
    const struct value *arguments;
    slice parameters; /* those arguments in canonical form */

    bool is_settled;      /* no taint can call for a further approval of it */
    slice offer;          /* the request's Bailiff-Approval field */
    slice to_sign;        /* with a refusal that an approval can lift: the call, in canonical form */
    const char *approver; /* whose signature let it by */
};

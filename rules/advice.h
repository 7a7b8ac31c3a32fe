/* What to tell a person about a refusal by the rules, and the smallest change that lifts it. */
#pragma once
#include "rules/verdict.h"

/* Each is one line of printable ASCII. They quote the host, method and path in the facts, so mask those
 * first where they may hold a secret. */
struct advice {
    char refused[400]; /* "POST is not allowed on pypi.org" */
    char change[1200]; /* "add to egress.allow: {host: pypi.org, methods: [POST], paths: [/legacy/]}" */
    char rule[800];    /* that rule alone, to paste after "- " or give to --allow; empty if none is needed */
    char line[1608];   /* "refused; change", for a reason phrase */
};

/* `verdict` is a refusal that verdict_for() gave for `facts`; or verdict_within(), and then `tool` is the
 * tool whose reach it was. Otherwise `tool` is NULL. */
void advice_for(const struct policy *policy, const struct policy_tool *tool, const struct facts *facts,
                const struct verdict *verdict, struct advice *out);

/* The same with no policy at hand, as for a line of a log: fills `rule` with a rule that admits `facts`,
 * which were refused for `reason`. It is left empty for a reason that no allow rule lifts. */
void advice_rule_for(enum reason reason, const struct facts *facts, struct advice *out);

/* For writing rules: the quote, or "", that a policy needs round a normalised host or path; and whether a
 * rule can name a method, which it cannot in lower case. */
const char *advice_quote_for(slice text);
bool advice_can_name_method(slice method);

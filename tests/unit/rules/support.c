#include "tests/unit/rules/support.h"

result policy_of(slice text, const struct policy *baseline, const struct policy **out,
                 struct problem *problem)
{
    return policy_parse(&(struct policy_text){ text, "p.yaml", "/etc/tasks" }, baseline, out, problem);
}

const struct policy *good_policy(const char *text, const struct policy *baseline)
{
    const struct policy *policy = NULL;
    struct problem problem;
    if (failed(policy_of(slice_of(text), baseline, &policy, &problem)))
        check_fail(__FILE__, __LINE__, "%s\n%s", problem.text, text);
    return policy;
}

const struct policy *good_baseline(const char *text)
{
    const struct policy *baseline = NULL;
    CHECK_OK(
        policy_parse_baseline(&(struct policy_text){ slice_of(text), "base.yaml", "/etc" }, &baseline, NULL));
    return baseline;
}

const struct facts *request_of(slice text, struct request *out)
{
    slice method = slice_split(&text, ' ');
    CHECK_OK(url_parse(slice_split(&text, ' '), &out->url, NULL));
    out->facts = (struct facts){ &out->url.host, out->url.port, method, out->url.path, out->addresses };
    while (text.len > 0)
        CHECK_OK(address_parse(slice_split(&text, ' '), &out->addresses[out->facts.address_count++]));
    if (slice_equal(method, S("DNS")))
        out->facts.port = 0;
    if (slice_equal(method, S("DNS")) || slice_equal(method, S("CONNECT")))
        out->facts.method = out->facts.path = S("");
    return &out->facts;
}

/* A DNS question, and the answer to it. */
#include "proxy/wire/dns.h"

#include "tests/fuzz/fuzz.h"

static void run(slice input)
{
    struct dns_question question, again;
    result outcome = dns_read(input, &question);
    if (outcome.code == ERR_MISSING)
        return;
    uint8_t room[DNS_ANSWER_MAX];
    struct address address = { question.type == DNS_TYPE_AAAA ? 6 : 4 };
    slice answer = failed(outcome) ? dns_answer(&question, DNS_FORMAT_ERROR, NULL, room)
                                   : dns_answer(&question, DNS_NO_ERROR, &address, room);
    CHECK_SLICE(slice_take(answer, 2), slice_take(input, 2));
    CHECK_FAILS(dns_read(answer, &again), ERR_MISSING); /* so two of them never answer each other */
    if (failed(outcome))
        return;
    check_one_line(slice_of(question.name));
    CHECK(slice_starts(slice_skip(answer, 12), question.section));
    CHECK(slice_starts(slice_skip(input, 12), question.section));
}

static void sow(void)
{
    seed(S("id\1\0\0\1\0\0\0\0\0\0\3www\7Example\4test\0\0\1\0\1"));
    seed(S("id\1\0\0\1\0\0\0\0\0\1\1a\0\0\x1c\0\1\0\0\x29\4\0\0\0\0\0\0\0"));
}

TARGET(dns)

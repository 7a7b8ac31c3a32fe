#include "proxy/wire/dns.h"

#include "base/memory.h"
#include "tests/unit/check.h"

#define HEADER "\x12\x34\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00"
#define TYPE_A "\x00\x00\x01\x00\x01"

TEST(questions_are_read_strictly)
{
    const struct {
        const char *title;
        slice message;
        enum error error;
        const char *name;
    } cases[] = {
        { "plain", S(HEADER "\x02Ok\x04test" TYPE_A), ERR_NONE, "Ok.test" },
        { "with an option after it", S(HEADER "\x02ok" TYPE_A "\x00\x00\x29\x04\xd0"), ERR_NONE, "ok" },
        { "the root", S(HEADER TYPE_A), ERR_NONE, "" },
        { "a dot inside a label", S(HEADER "\x07ok.test" TYPE_A), ERR_NONE, "ok?test" },
        { "a NUL inside a label", S(HEADER "\x04ok\x00x" TYPE_A), ERR_NONE, "ok?x" },
        { "a pointer", S(HEADER "\xc0\x0c\x00\x01\x00\x01"), ERR_INVALID },
        { "cut short", S(HEADER "\x02ok\x00\x00\x01\x00"), ERR_INVALID },
        { "another class", S(HEADER "\x02ok\x00\x00\x01\x00\x03"), ERR_INVALID },
        { "two questions", S("\x12\x34\x01\x00\x00\x02\x00\x00\x00\x00\x00\x00" TYPE_A), ERR_INVALID },
        { "a response", S("\x12\x34\x81\x00\x00\x01\x00\x00\x00\x00\x00\x00" TYPE_A), ERR_MISSING },
        { "half a header", S("\x12\x34\x01"), ERR_MISSING },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        check_case("%s", cases[i].title);
        struct dns_question question;
        CHECK_FAILS(dns_read(cases[i].message, &question), cases[i].error);
        if (cases[i].name)
            CHECK_TEXT(slice_of(question.name), cases[i].name);
    }
}

TEST(an_answer_has_a_record_only_of_the_type_asked_for)
{
    struct dns_question question;
    uint8_t out[DNS_ANSWER_MAX];
    CHECK_OK(dns_read(S(HEADER "\x02Ok" TYPE_A), &question));
    CHECK_SLICE(dns_answer(&question, DNS_NO_ERROR, &(struct address){ 4, { 1, 2, 3, 4 } }, out),
                S("\x12\x34\x85\x80\x00\x01\x00\x01\x00\x00\x00\x00\x02Ok" TYPE_A
                  "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x05\x00\x04\x01\x02\x03\x04"));
    CHECK_SLICE(dns_answer(&question, DNS_NO_ERROR, &(struct address){ 6 }, out),
                S("\x12\x34\x85\x80\x00\x01\x00\x00\x00\x00\x00\x00\x02Ok" TYPE_A));
}

TEST(any_run_of_labels_is_read_and_answered_within_bounds)
{
    size_t longest = 0;
    for (int round = 0; round < 20000; round++) {
        uint8_t draft[400] = HEADER;
        size_t len = sizeof HEADER - 1;
        for (size_t goal = check_random(300); len < goal; len += 1 + draft[len])
            draft[len] = (uint8_t)(1 + check_random(66));
        memcpy(draft + len, "\x00\x00\x1c\x00\x01", 5);
        len = check_random(4) ? len + 5 : 1 + check_random(len);
        uint8_t *message = memcpy(memory_new(len), draft, len), out[DNS_ANSWER_MAX];
        struct dns_question question;
        if (dns_read(slice_at(message, len), &question).code != ERR_MISSING)
            CHECK(dns_answer(&question, DNS_NO_ERROR, &(struct address){ 6 }, out).len <= len + 28);
        longest = size_max(longest, strlen(question.name));
        memory_free(message);
    }
    CHECK_NUMBER(longest, 253);
}

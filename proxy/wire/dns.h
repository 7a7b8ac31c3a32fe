/* A DNS question, and the answer that Bailiff makes up for it (RFC 1035). Nothing is ever forwarded. */
#pragma once
#include "base/address.h"

#define DNS_ANSWER_MAX 320

enum dns_code {
    DNS_NO_ERROR = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_NO_SUCH_NAME = 3,
    DNS_REFUSED = 5,
};

enum {
    DNS_TYPE_A = 1,
    DNS_TYPE_AAAA = 28
};

struct dns_question {
    slice header;  /* borrowed from the message, like `section` */
    slice section; /* as it was asked, to be repeated; empty if it could not be read */
    uint16_t type;
    char name[256]; /* with dots between its labels, and any byte that no host name has as '?' */
};

/* ERR_MISSING for what deserves no answer. With ERR_INVALID, `*out` can still be given DNS_FORMAT_ERROR. */
MUST_USE result dns_read(slice message, struct dns_question *out);

/* Has a record if `address` is given and is of the type that was asked for. */
slice dns_answer(const struct dns_question *question, enum dns_code code, const struct address *address,
                 uint8_t out[DNS_ANSWER_MAX]);

const char *dns_type_name(uint16_t type); /* "OTHER" for a rare one */

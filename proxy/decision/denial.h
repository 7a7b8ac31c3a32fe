/* A refusal, and the answer that tells a person what to do about it. */
#pragma once
#include "base/http.h"
#include "base/reason.h"
#include "rules/rule.h"

#define DENIAL_UNANSWERED (-1) /* as a status: the client cannot be told */
#define NO_ROOM_ADVICE "try again with fewer requests at once"

/* Its texts are single lines that hold no secret. */
struct denial {
    enum reason reason;
    int status;              /* 0 for the reason's usual one */
    const char *message;     /* what was refused */
    const char *advice;      /* what would allow it, or NULL */
    const char *proxy_error; /* RFC 9209's name for it, or NULL for the reason's usual one */
    struct place place;      /* of what decided it, if that is not the verdict's rule */
    bool answers_head;       /* the request was a HEAD, though its head could not be read in full */
    slice to_sign;           /* where an approval would lift it: the call, in canonical form */
    const char *nonce;       /* of that call */
};

/* A response that the proxy makes itself. Any part may be missing. */
struct answer {
    struct http_head *head, *trailers;
    struct buf body;
};

void answer_free(struct answer *answer);

int denial_status(const struct denial *denial);

/* Appends "Bailiff: message; advice" in printable ASCII, for the places that show one line. */
MUST_USE result denial_line(const struct denial *denial, struct buf *out);

/* Adds Bailiff-Reason, Bailiff-Event and Proxy-Status. */
MUST_USE result denial_mark(const struct denial *denial, uint64_t event_id, struct http_head *head);

/* The plain-text answer. */
MUST_USE result denial_answer(const struct denial *denial, uint64_t event_id, struct answer *out);

/* If `request` is from one of OpenAI's SDKs, which show only a JSON error's message, wraps the plain-text
 * answer in such an error. `request` may be NULL. */
MUST_USE result denial_reword_for_openai(const struct denial *denial, const struct http_head *request,
                                         struct answer *plain);

/* Starts an answer of the proxy's own, whose body is already in `out`. */
MUST_USE result answer_head(struct answer *out, int status, slice phrase, slice content_type);

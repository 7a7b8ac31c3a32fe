/* An exchange on a test stand: a port with no sockets, whose origin speaks HTTP/1 from a script. It checks
 * that what is forwarded parses back to what was judged, and that no secret goes where it must not. */
#pragma once
#include "proxy/credentials/aws/sigv4.h"
#include "proxy/exchange/exchange.h"
#include "proxy/task/task_owner.h"
#include "proxy/wire/http1.h"
#include "tests/fuzz/fuzz.h"

/* Its policy allows a.test, and these for the rule that each is named after: paths.test, redact.test,
 * opaque.test, mcp.test, untrusted.test, go.test, and bound.test, which has the credential. aws.test and
 * fields.test have credentials of their own. */
#define PLACEHOLDER "stand-in-for-the-key"
#define FIELD_PLACEHOLDER "in-place-of-a-field"
#define CREDENTIAL "the-real-value-of-it"
#define AWS_SECRET "which-only-ever-signs"
#define BENCH_AWS 6 /* the choice of aws.test */

struct bench {
    struct shared_limits shared_limits;
    struct task *task;
    struct client_context client_context;
    slice script;      /* what each origin sends */
    size_t piece_size; /* and how finely that is cut */
    uint64_t outcome;  /* sums up what was refused and what was forwarded, in any order */
};

/* `choice` picks the host whose tunnel the client is in, or none. */
void bench_open(struct bench *bench, uint8_t choice, slice script, size_t piece_size);
void bench_close(struct bench *bench);

struct stand;

/* `answer` is given each event of the answer, and `context`. */
struct stand *stand_new(struct bench *bench, result (*answer)(void *, const struct flow_event *),
                        void *context);
void stand_free(struct stand *stand); /* abandons the exchange if it is not over */

void stand_give(struct stand *stand, const struct flow_event *event); /* from the client */
bool stand_wants_client(const struct stand *stand);
struct sigv4_chain stand_client_chain(const struct stand *stand); /* of a head that named the key "me" */

struct forwarded {
    const struct http_head *head; /* or NULL */
    slice body;
    bool is_whole;
};

struct forwarded stand_forwarded(const struct stand *stand);
bool stand_step_origin(struct stand *stand); /* false if the origin had nothing that was wanted */

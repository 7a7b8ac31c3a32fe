/* A request's AWS signature, a form, and an event stream. */
#include "proxy/credentials/aws/sigv2.h"
#include "proxy/decision/aws/issuing_calls.h"
#include "proxy/wire/aws_event.h"
#include "proxy/wire/form.h"
#include "tests/fuzz/fuzz.h"

static const struct aws_keys keys = { S("an-id"), S("a secret"), S("a/token") };

/* What is signed anew reads back, and verifies with that key alone. */
static void sign_again(struct http_head *head)
{
    struct sigv4 signature;
    struct sigv4_chain chain;
    struct sigv2 older;
    bool is_right = false;
    if (!failed(sigv4_read(head, &head->arena, &signature, NULL))) {
        CHECK_OK(sigv4_verify(&signature, head, S(SIGV4_UNSIGNED), keys.secret, &chain, &is_right));
        if (failed(sigv4_sign(&signature, head, S(SIGV4_UNSIGNED), &keys, &chain)))
            return; /* the head is full */
        CHECK_OK(sigv4_read(head, &head->arena, &signature, NULL));
        CHECK_SLICE(signature.key_id, keys.id);
        CHECK_OK(sigv4_verify(&signature, head, S(SIGV4_UNSIGNED), keys.secret, &chain, &is_right));
        CHECK(is_right);
        CHECK_OK(sigv4_verify(&signature, head, S(SIGV4_UNSIGNED), S("another"), &chain, &is_right));
        CHECK(!is_right);
    } else if (sigv2_read(head, &older)) {
        CHECK_OK(sigv2_sign(&older, head, &keys));
        CHECK(sigv2_read(head, &older));
        CHECK_OK(sigv2_verify(&older, head, keys.secret, &is_right));
        CHECK(is_right || slice_contains(head->url.query, S("%0"))); /* a line break is refused */
    }
}

static void try_head(slice target, slice fields)
{
    struct http_head *head = NULL;
    slice operation;
    CHECK_OK(http_head_new(HTTP_1_1, &head));
    head->method = S("GET");
    head->target = target;
    result outcome = http_head_add(head, S("Host"), S("bucket.sts.test"));
    while (fields.len > 0 && !failed(outcome)) {
        slice value = slice_split(&fields, '\n'), name = slice_split(&value, ':');
        outcome = http_head_add(head, name, slice_trim(value));
    }
    if (!failed(outcome) && target.len > 0 && !failed(http_request_finish(head, false, NULL))) {
        CHECK_OK(issuing_call_in_head(S(""), head, &operation));
        sign_again(head);
    }
    http_head_free(head);
}

/* Lists the form's pairs, and then where the events end. */
static void read_body(slice body, size_t piece_size, struct buf *out)
{
    CLEANUP(form_reader_free) struct form_reader form = { 0 };
    struct aws_event_ends ends = { 0 };
    for (bool has_pair = false, is_last = false; !is_last;) {
        slice piece = slice_take(slice_skip(body, form.offset), piece_size);
        is_last = piece.len == 0;
        CHECK_OK(is_last ? form_finish(&form) : form_read(&form, &piece, &has_pair));
        CHECK(form.value_start <= form.value_end && form.value_end <= body.len);
        if (has_pair || is_last)
            CHECK_OK(buf_format(out, "%.*s=%.*s\n", SLICE_ARGS(buf_slice(&form.name)),
                                SLICE_ARGS(buf_slice(&form.value))));
    }
    for (size_t at = 0; at < body.len;) {
        slice piece = slice_take(slice_skip(body, at), piece_size);
        bool is_end = false;
        at += aws_event_find_end(&ends, &piece, &is_end).len;
        CHECK_OK(is_end ? buf_format(out, "%zu\n", at) : OK);
    }
}

static void run(slice input)
{
    size_t piece_size = take_piece_size(&input);
    slice target = take_part(&input), fields = take_part(&input);
    BYTES whole = { 0 }, cut = { 0 };
    struct aws_event event;
    try_head(target, fields);
    read_body(input, SIZE_MAX, &whole);
    read_body(input, piece_size, &cut);
    CHECK_SLICE(buf_slice(&cut), buf_slice(&whole));
    if (input.len >= AWS_EVENT_START_BYTES && !failed(aws_event_read(input, &event)))
        CHECK(event.signature_at + sizeof(struct digest) <= AWS_EVENT_START_BYTES);
}

static void sow(void)
{
    seed(S("\1/a/../b%20c//?z=1&a=%2f+&a" PART "X-Amz-Date: 20270101T120000Z\nX-Note: a  b\nX-Note: c\n"
           "Authorization: AWS4-HMAC-SHA256 Credential=id/20270101/here/sqs/aws4_request, "
           "SignedHeaders=expect;host;x-amz-date;x-note, Signature=0" PART "Action=Assume%52ole&a+b=c;d"));
    seed(
        S("\2/key?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=id%2F20270101%2Fhere%2Fs3%2Faws4_request&"
          "X-Amz-Date=20270101T120000Z&X-Amz-Expires=60&X-Amz-SignedHeaders=host&X-Amz-Signature=0" PART PART
          "\0\0\0\x10\0\0\0\0\x05\xc2\x48\xeb\x7d\x98\xc8\xff"));
    seed(S("\3/key?acl&versionId=a%2Fb&x-amz-acl=private&AWSAccessKeyId=id&Expires=60&Signature=0" PART
           "Content-Type: text/plain\nX-Amz-Meta-A: b"));
}

TARGET(aws)

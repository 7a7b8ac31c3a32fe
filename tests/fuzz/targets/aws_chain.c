/* An AWS upload whose chunks or events are rightly signed with the placeholder, one for each part of the
 * input. What is forwarded is the same upload, signed with the real key. One byte of it may be changed after
 * it is signed, and then no changed part is forwarded. */
#include "base/encoding.h"
#include "proxy/wire/aws_event.h"
#include "tests/fuzz/stand.h"

#include <zlib.h>

#define TIME 1800000000         /* the stand's clock */
#define REQUEST_MAX (128 * KIB) /* of its policy */
#define CHECKSUM "x-amz-checksum-crc32:AAAAAA=="

enum framing {
    CHUNKS,
    CHUNKS_AND_TRAILER,
    EVENTS,
    FRAMING_COUNT,
};

static void put_number(uint64_t number, size_t len, struct buf *out)
{
    while (len-- > 0)
        CHECK_OK(buf_put_byte(out, (uint8_t)(number >> 8 * len)));
}

static void put_event(struct sigv4_chain *chain, slice payload, struct buf *out)
{
    BYTES date = { 0 };
    size_t start = out->len;
    CHECK_OK(buf_put(&date, S("\5:date\10")));
    put_number((uint64_t)TIME * 1000, 8, &date);
    struct digest signature = sigv4_chain_next(
        chain, &(struct sigv4_link){ false, TIME, hash_sha256(buf_slice(&date)), hash_sha256(payload) });
    put_number(AWS_EVENT_START_BYTES + payload.len + AWS_EVENT_CRC_BYTES, 4, out);
    put_number(AWS_EVENT_START_BYTES - 12, 4, out);
    put_number(crc32_z(0, out->ptr + start, 8), 4, out);
    const slice rest[] = { buf_slice(&date), S("\x10:chunk-signature\6\0\x20"), digest_slice(&signature),
                           payload };
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        CHECK_OK(buf_put(out, rest[i]));
    put_number(crc32_z(0, out->ptr + start, out->len - start), 4, out);
}

static void put_chunk(struct sigv4_chain *chain, slice data, struct buf *out)
{
    sigv4_chain_next(chain, &(struct sigv4_link){ .headers = hash_sha256(S("")), hash_sha256(data) });
    CHECK_OK(buf_format(out, "%zx;chunk-signature=%s\r\n", data.len, chain->last));
    CHECK_OK(buf_put(out, data));
    CHECK_OK(buf_put(out, data.len > 0 ? S("\r\n") : S("")));
}

/* Returns the length of the first chunk or event that has data, or 0. */
static size_t put_body(enum framing framing, struct sigv4_chain chain, slice parts, struct buf *out)
{
    void (*put)(struct sigv4_chain *, slice, struct buf *) = framing == EVENTS ? put_event : put_chunk;
    size_t first_len = 0;
    while (parts.len > 0) {
        slice part = take_part(&parts);
        if (part.len > 0)
            put(&chain, part, out);
        first_len = first_len ? first_len : out->len;
    }
    put(&chain, S(""), out);
    if (framing == CHUNKS_AND_TRAILER) {
        sigv4_chain_next(&chain, &(struct sigv4_link){ true, .payload = hash_sha256(S(CHECKSUM "\n")) });
        CHECK_OK(buf_format(out, CHECKSUM "\r\nx-amz-trailer-signature:%s\r\n", chain.last));
    }
    CHECK_OK(buf_put(out, framing == EVENTS ? S("") : S("\r\n")));
    return first_len;
}

static struct http_head *make_head(enum framing framing)
{
    static const char *const payloads[] = { "STREAMING-" SIGV4_ALGORITHM "-PAYLOAD",
                                            "STREAMING-" SIGV4_ALGORITHM "-PAYLOAD-TRAILER",
                                            "STREAMING-" SIGV4_ALGORITHM "-EVENTS" };
    struct http1_reader *reader;
    struct flow_event event;
    BYTES text = { 0 };
    CHECK_OK(buf_format(&text,
                        "PUT / HTTP/1.1\r\nHost: aws.test\r\nTransfer-Encoding: chunked\r\n%s\r\n"
                        "X-Amz-Date: 20270115T080000Z\r\nX-Amz-Content-Sha256: %s\r\n"
                        "Authorization: " SIGV4_ALGORITHM " Credential=me/20270115/here/s3/aws4_request, "
                        "SignedHeaders=host;x-amz-date, Signature=0\r\n\r\n",
                        framing == EVENTS ? "Content-Type: " AWS_EVENT_MEDIA_TYPE
                                          : "Content-Encoding: aws-chunked",
                        payloads[framing]));
    slice rest = buf_slice(&text);
    CHECK_OK(http1_reader_new(true, &reader));
    CHECK_OK(http1_read(reader, &rest, &event, &(struct problem){ "" }));
    http1_reader_free(reader);
    CHECK(event.kind == FLOW_HEAD);
    return event.head;
}

static result ignore_answer(void *context, const struct flow_event *event)
{
    (void)context, (void)event;
    return OK;
}

static void upload(struct stand *stand, slice body, size_t piece_size)
{
    for (bool is_last = false; !is_last && stand_wants_client(stand); body = slice_skip(body, piece_size)) {
        is_last = body.len == 0;
        stand_give(stand, &(struct flow_event){ is_last ? FLOW_END : FLOW_DATA,
                                                .data = slice_take(body, piece_size) });
    }
}

static void check_signed_anew(struct forwarded forwarded, enum framing framing, slice parts)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    BYTES wanted = { 0 };
    struct sigv4 signature;
    struct sigv4_chain chain;
    bool is_right = false;
    CHECK_OK(sigv4_read(forwarded.head, &arena, &signature, NULL));
    CHECK_OK(sigv4_verify(&signature, forwarded.head, signature.payload, S(AWS_SECRET), &chain, &is_right));
    CHECK(is_right);
    put_body(framing, chain, parts, &wanted);
    CHECK_SLICE(forwarded.body,
                slice_take(buf_slice(&wanted), forwarded.is_whole ? SIZE_MAX : forwarded.body.len));
}

/* Text that the scan has no cause to refuse. */
static bool is_plain(slice parts)
{
    for (size_t i = 0; i < parts.len; i++)
        if (slice_find_byte(S("xyz " PART), parts.ptr[i]) == NOT_FOUND)
            return false;
    return true;
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    enum framing framing = take_byte(&input) % FRAMING_COUNT;
    size_t piece_size = take_piece_size(&input);
    bool is_changed = take_byte(&input) == 1;
    slice parts = stretched(&arena, input);
    struct bench bench;
    BYTES body = { 0 };
    bench_open(&bench, BENCH_AWS, S(""), 1);
    struct stand *stand = stand_new(&bench, ignore_answer, NULL);
    stand_give(stand, &(struct flow_event){ FLOW_HEAD, make_head(framing) });
    size_t first_len = put_body(framing, stand_client_chain(stand), parts, &body);
    is_changed &= first_len > 0;
    if (is_changed) /* the last byte of its data */
        body.ptr[first_len - (framing == EVENTS ? AWS_EVENT_CRC_BYTES : strlen("\r\n")) - 1] ^= 1;
    upload(stand, buf_slice(&body), piece_size + body.len / 256);
    struct forwarded forwarded = stand_forwarded(stand);
    CHECK(is_changed ? !forwarded.is_whole && forwarded.body.len == 0
                     : forwarded.is_whole || !is_plain(parts) || body.len > REQUEST_MAX);
    if (forwarded.head)
        check_signed_anew(forwarded, framing, parts);
    stand_free(stand);
    bench_close(&bench);
}

static void sow(void)
{
    const slice rests[] = { S("\0\0xy z" PART "z"), S("\7\1xy z"), S("\7\0xy" PART "a " CANARY " sings"),
                            S("\xff\0x y z " STRETCH "\1\xff" PART "z") };
    for (size_t i = 0; i < FRAMING_COUNT * COUNT_OF(rests); i++)
        seed_after(slice_at(&(uint8_t){ i % FRAMING_COUNT }, 1), rests[i / FRAMING_COUNT]);
}

TARGET(aws_chain)

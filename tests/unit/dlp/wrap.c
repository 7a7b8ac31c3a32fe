#include "tests/unit/dlp/wrap.h"

#include "base/encoding.h"
#include "tests/unit/check.h"

#define ZLIB_CONST
#include <bzlib.h>
#include <lzma.h>
#include <stdio.h>
#include <zlib.h>
#include <zstd.h>

static size_t make_room(slice in, struct buf *out)
{
    size_t room = in.len + in.len / 8 + 1024;
    CHECK_OK(buf_reserve(out, room));
    return room;
}

static void put_number(struct buf *out, uint64_t number, size_t len)
{
    for (size_t i = 0; i < len; i++)
        CHECK_OK(buf_put_byte(out, (uint8_t)(number >> 8 * i)));
}

static void deflate_with(int window, slice in, struct buf *out)
{
    size_t room = make_room(in, out);
    z_stream stream = { .next_in = in.ptr, .avail_in = in.len, .next_out = buf_end(out), .avail_out = room };
    CHECK_NUMBER(deflateInit2(&stream, 6, Z_DEFLATED, window, 8, Z_DEFAULT_STRATEGY), Z_OK);
    CHECK_NUMBER(deflate(&stream, Z_FINISH), Z_STREAM_END);
    buf_commit(out, stream.total_out);
    deflateEnd(&stream);
}

void wrap_gzip(slice in, struct buf *out)
{
    deflate_with(MAX_WBITS + 16, in, out);
}

void wrap_zlib(slice in, struct buf *out)
{
    deflate_with(MAX_WBITS, in, out);
}

void wrap_deflate(slice in, struct buf *out)
{
    deflate_with(-MAX_WBITS, in, out);
}

void wrap_zstd(slice in, struct buf *out)
{
    size_t room = make_room(in, out), len = ZSTD_compress(buf_end(out), room, in.ptr, in.len, 1);
    CHECK(!ZSTD_isError(len));
    buf_commit(out, len);
}

void wrap_xz(slice in, struct buf *out)
{
    size_t room = make_room(in, out), len = 0;
    CHECK_NUMBER(lzma_easy_buffer_encode(0, LZMA_CHECK_CRC32, NULL, in.ptr, in.len, buf_end(out), &len, room),
                 LZMA_OK);
    buf_commit(out, len);
}

void wrap_bzip2(slice in, struct buf *out)
{
    unsigned len = make_room(in, out);
    CHECK_NUMBER(BZ2_bzBuffToBuffCompress((char *)buf_end(out), &len, (char *)in.ptr, in.len, 1, 0, 0),
                 BZ_OK);
    buf_commit(out, len);
}

/* Uncompressed meta-blocks, and an empty last one (RFC 7932, 9.2). The first has one more bit, the window. */
void wrap_brotli(slice in, struct buf *out)
{
    for (int shift = 1; in.len > 0; in = slice_skip(in, 64 * KIB), shift = 0) {
        slice part = slice_take(in, 64 * KIB);
        put_number(out, ((part.len - 1) << 3 | 1 << 19) << shift, 3);
        CHECK_OK(buf_put(out, part));
    }
    CHECK_OK(buf_put_byte(out, 3));
}

void wrap_tar_sum(uint8_t *header)
{
    unsigned sum = 0;
    memset(header + 148, ' ', 8);
    for (size_t i = 0; i < 512; i++)
        sum += header[i];
    snprintf((char *)header + 148, 8, "%06o", sum & 0777777);
}

void wrap_tar(slice in, struct buf *out)
{
    static const char zeros[1536];
    char header[512] = WRAP_MEMBER;
    snprintf(header + 124, 24, "%011zo", in.len);
    header[156] = '0';
    memcpy(header + 257, "ustar", 6);
    wrap_tar_sum((uint8_t *)header);
    CHECK_OK(buf_put(out, slice_at(header, sizeof header)));
    CHECK_OK(buf_put(out, in));
    CHECK_OK(buf_put(out, slice_at(zeros, sizeof zeros - in.len % 512)));
}

static void put_zip_header(unsigned flags, unsigned method, size_t size, struct buf *out)
{
    CHECK_OK(buf_put(out, S("PK\3\4\24\0")));
    put_number(out, flags | method << 16, 8);
    put_number(out, 0, 4);
    put_number(out, size << 32 | size, 8);
    put_number(out, strlen(WRAP_MEMBER), 4);
    CHECK_OK(buf_put(out, S(WRAP_MEMBER)));
}

void wrap_zip(slice in, struct buf *out)
{
    put_zip_header(8, 8, 0, out);
    wrap_deflate(in, out);
    CHECK_OK(buf_put(out, S("PK\7\10\0\0\0\0\0\0\0\0\0\0\0\0")));
}

void wrap_zip_stored(slice in, struct buf *out)
{
    put_zip_header(0, 0, in.len, out);
    CHECK_OK(buf_put(out, in));
    CHECK_OK(buf_put(out, S("PK\1\2")));
}

void wrap_multipart(slice in, struct buf *out)
{
    unsigned long long boundary = check_random(UINT64_MAX);
    CHECK_OK(buf_format(out, "--%llx\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nb\r\n", boundary));
    CHECK_OK(buf_format(out, "--%llx\r\nContent-Disposition: form-data; name=\"f\"; filename=\"%s\"\r\n\r\n",
                        boundary, WRAP_MEMBER));
    CHECK_OK(buf_put(out, in));
    CHECK_OK(buf_format(out, "\r\n--%llx--\r\n", boundary));
}

void wrap_pack_header(uint8_t count, struct buf *out)
{
    CHECK_OK(buf_put(out, S("PACK\0\0\0\2\0\0\0")));
    CHECK_OK(buf_put_byte(out, count));
}

void wrap_pack_entry(int type, slice base, slice content, struct buf *out)
{
    uint8_t byte = type << 4 | (content.len & 15);
    for (size_t size = content.len >> 4; size > 0; size >>= 7) {
        CHECK_OK(buf_put_byte(out, byte | 0x80));
        byte = size & 0x7f;
    }
    CHECK_OK(buf_put_byte(out, byte));
    CHECK_OK(buf_put(out, base));
    wrap_zlib(content, out);
}

void wrap_git_pack(slice in, struct buf *out)
{
    wrap_pack_header(1, out);
    wrap_pack_entry(3, S(""), in, out);
    CHECK_OK(buf_put(out, S("....................")));
}

void wrap_base64(slice in, struct buf *out)
{
    CHECK_OK(base64_encode(in, out));
}

void wrap_base32(slice in, struct buf *out)
{
    for (size_t bit = 0; bit < 8 * in.len; bit += 5) {
        unsigned pair = in.ptr[bit / 8] << 8 | (bit / 8 + 1 < in.len ? in.ptr[bit / 8 + 1] : 0);
        CHECK_OK(buf_put_byte(out, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[pair >> (11 - bit % 8) & 31]));
    }
}

void wrap_hex(slice in, struct buf *out)
{
    CHECK_OK(buf_reserve(out, 2 * in.len + 1));
    hex_write(in, (char *)buf_end(out));
    buf_commit(out, 2 * in.len);
}

void wrap_percent(slice in, struct buf *out)
{
    for (size_t i = 0; i < in.len; i++) {
        char escape[4] = "%";
        hex_write(slice_at(in.ptr + i, 1), escape + 1);
        CHECK_OK(buf_put(out, ascii_is_alnum(in.ptr[i]) ? slice_at(in.ptr + i, 1) : slice_of(escape)));
    }
}

#include "proxy/wire/websocket.h"

static size_t length_size(uint8_t second_byte)
{
    uint8_t length = second_byte & 0x7f;
    return length == 127 ? 8 : length == 126 ? 2 : 0;
}

static size_t header_size(const struct websocket_reader *reader)
{
    return reader->header_len < 2 ? 2
                                  : 2 + length_size(reader->header[1]) + (reader->header[1] & 0x80 ? 4 : 0);
}

static result take_header(struct websocket_reader *reader, struct problem *problem)
{
    const uint8_t *header = reader->header;
    size_t extended = length_size(header[1]);
    unsigned opcode = header[0] & 0x0f;
    if ((header[0] & 0x70) || (opcode & 7) > 2)
        return problem_set(problem, ERR_INVALID, "a frame has reserved bits or an unknown opcode");
    struct websocket_frame frame = {
        .opcode = (enum websocket_opcode)opcode,
        .is_final = header[0] & 0x80,
        .is_masked = header[1] & 0x80,
        .length = extended ? 0 : header[1] & 0x7f,
    };
    for (size_t i = 0; i < extended; i++)
        frame.length = frame.length << 8 | header[2 + i];
    if (frame.is_masked)
        memcpy(frame.mask, header + 2 + extended, 4);
    if (frame.length > INT64_MAX)
        return problem_set(problem, ERR_INVALID, "a frame's length is out of range");
    if (websocket_is_control(&frame) && (!frame.is_final || frame.length > WEBSOCKET_CONTROL_MAX))
        return problem_set(problem, ERR_INVALID, "a control frame is too long or in fragments");
    if (!websocket_is_control(&frame)) {
        if ((frame.opcode == WEBSOCKET_CONTINUATION) != reader->in_message)
            return problem_set(problem, ERR_INVALID, "a message's fragments are out of order");
        reader->in_message = !frame.is_final;
    }
    reader->frame = frame;
    reader->done = reader->header_len = 0;
    reader->in_frame = true;
    return OK;
}

result websocket_read(struct websocket_reader *reader, slice *in, struct websocket_piece *piece,
                      struct problem *problem)
{
    *piece = (struct websocket_piece){ 0 };
    if (in->len == 0)
        return OK;
    while (!reader->in_frame) {
        if (reader->header_len == header_size(reader)) {
            TRY(take_header(reader, problem));
        } else if (in->len > 0) {
            reader->header[reader->header_len++] = in->ptr[0];
            *in = slice_skip(*in, 1);
        } else {
            return OK;
        }
    }
    slice payload = slice_take(*in, reader->frame.length - reader->done);
    *in = slice_skip(*in, payload.len);
    reader->in_frame = reader->done + payload.len < reader->frame.length;
    *piece = (struct websocket_piece){ true, !reader->in_frame, reader->done, payload };
    reader->done += payload.len;
    return OK;
}

result websocket_write_header(const struct websocket_frame *frame, struct buf *out)
{
    uint8_t short_length = frame->length < 126           ? (uint8_t)frame->length
                           : frame->length <= UINT16_MAX ? 126
                                                         : 127;
    TRY(buf_put_byte(out, (uint8_t)((frame->is_final ? 0x80 : 0) | frame->opcode)));
    TRY(buf_put_byte(out, (frame->is_masked ? 0x80 : 0) | short_length));
    for (size_t i = length_size(short_length); i-- > 0;)
        TRY(buf_put_byte(out, (uint8_t)(frame->length >> 8 * i)));
    return buf_put(out, slice_at(frame->mask, frame->is_masked ? 4 : 0));
}

result websocket_put_masked(const struct websocket_frame *frame, uint64_t offset, slice payload,
                            struct buf *out)
{
    TRY(buf_reserve(out, payload.len));
    uint8_t *into = buf_end(out), turned[16];
    for (size_t i = 0; i < sizeof turned; i++)
        turned[i] = frame->mask[(offset + i) % 4];
    size_t at = 0;
    for (uint8_t part[sizeof turned]; at + sizeof part <= payload.len; at += sizeof part) {
        memcpy(part, payload.ptr + at, sizeof part);
        for (size_t i = 0; i < sizeof part; i++) /* one vector instruction */
            part[i] ^= turned[i];
        memcpy(into + at, part, sizeof part);
    }
    for (; at < payload.len; at++)
        into[at] = payload.ptr[at] ^ turned[at % 4];
    buf_commit(out, payload.len);
    return OK;
}

result websocket_write_close(uint16_t code, slice reason, struct buf *out)
{
    reason = slice_take(reason, WEBSOCKET_CONTROL_MAX - 2);
    TRY(websocket_write_header(&(struct websocket_frame){ WEBSOCKET_CLOSE, true, .length = reason.len + 2 },
                               out));
    TRY(buf_put(out, slice_at((uint8_t[]){ (uint8_t)(code >> 8), (uint8_t)code }, 2)));
    return buf_put(out, reason);
}

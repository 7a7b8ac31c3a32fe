#include "proxy/privsep/ipc.h"

#include "proxy/store/file.h"

#include <errno.h>
#include <unistd.h>

result ipc_send(int socket, const slice *parts, size_t count)
{
    size_t len = 0;
    for (size_t i = 0; i < count; i++)
        len += parts[i].len;
    TRY(descriptor_write(socket, slice_at(&len, sizeof len)));
    for (size_t i = 0; i < count; i++)
        TRY(descriptor_write(socket, parts[i]));
    return OK;
}

static result read_exactly(int socket, uint8_t *out, size_t len)
{
    for (size_t done = 0; done < len;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(socket, out + done, len - done));
        if (got <= 0)
            return FAIL(ERR_SYSTEM);
        done += (size_t)got;
    }
    return OK;
}

static result skip(int socket, size_t len)
{
    uint8_t piece[4 * KIB];
    result outcome = OK;
    for (size_t done = 0; done < len && !failed(outcome); done += sizeof piece)
        outcome = read_exactly(socket, piece, size_min(len - done, sizeof piece));
    explicit_bzero(piece, sizeof piece); /* the message may hold a secret */
    return outcome;
}

result ipc_receive(int socket, size_t limit, struct buf *out)
{
    size_t len = 0;
    TRY(read_exactly(socket, (uint8_t *)&len, sizeof len));
    if (len > limit)
        return FAIL(ERR_LIMIT);
    result reserved = buf_reserve(out, len);
    if (failed(reserved)) {
        TRY(skip(socket, len));
        return reserved;
    }
    TRY(read_exactly(socket, buf_end(out), len));
    buf_commit(out, len);
    return OK;
}

#include "proxy/sandbox/common/sparse.h"

#include <errno.h>
#include <unistd.h>

#define PAGE_BYTES (4 * KIB)

static bool write_nonzero_pages(int to, slice bytes, off_t offset)
{
    static const uint8_t zeros[PAGE_BYTES];
    size_t start = 0;
    for (size_t at = 0; start < bytes.len; at += PAGE_BYTES) {
        slice page = slice_take(slice_skip(bytes, at), PAGE_BYTES);
        if (page.len > 0 && memcmp(page.ptr, zeros, page.len) != 0)
            continue;
        size_t len = size_min(at, bytes.len) - start;
        if (len > 0 && pwrite(to, bytes.ptr + start, len, offset + (off_t)start) != (ssize_t)len)
            return false;
        start = at + PAGE_BYTES;
    }
    return true;
}

bool file_copy_sparse(int from, int to)
{
    static uint8_t chunk[256 * KIB];
    off_t size = lseek(from, 0, SEEK_END);
    for (off_t at = 0; size >= 0 && (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        for (off_t end = lseek(from, at, SEEK_HOLE); at < end;) {
            ssize_t count = pread(from, chunk, size_min(sizeof chunk, (size_t)(end - at)), at);
            if (count <= 0 || !write_nonzero_pages(to, slice_at(chunk, (size_t)count), at))
                return false;
            at += count;
        }
    }
    return errno == ENXIO && ftruncate(to, size) == 0;
}

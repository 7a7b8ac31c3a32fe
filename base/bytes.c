#include "base/bytes.h"

size_t slice_find_byte(slice bytes, uint8_t byte)
{
    const uint8_t *found = bytes.len ? memchr(bytes.ptr, byte, bytes.len) : NULL;
    return found ? (size_t)(found - bytes.ptr) : NOT_FOUND;
}

size_t slice_find(slice bytes, slice needle)
{
    if (needle.len == 0)
        return 0;
    const uint8_t *found = bytes.len ? memmem(bytes.ptr, bytes.len, needle.ptr, needle.len) : NULL;
    return found ? (size_t)(found - bytes.ptr) : NOT_FOUND;
}

bool slice_contains(slice bytes, slice needle)
{
    return slice_find(bytes, needle) != NOT_FOUND;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

size_t slice_bom_len(slice text)
{
    return slice_starts(text, S("\xef\xbb\xbf")) ? 3 : 0;
}

slice slice_trim(slice bytes)
{
    while (bytes.len > 0 && is_space(bytes.ptr[0]))
        bytes = slice_skip(bytes, 1);
    while (bytes.len > 0 && is_space(bytes.ptr[bytes.len - 1]))
        bytes.len--;
    return bytes;
}

slice slice_split(slice *rest, uint8_t separator)
{
    slice first = slice_take(*rest, slice_find_byte(*rest, separator));
    *rest = slice_skip(*rest, first.len + 1);
    return first;
}

result slice_to_number(slice digits, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < digits.len; i++)
        if (!ascii_is_digit(digits.ptr[i]) || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digits.ptr[i] - '0', &value))
            return FAIL(ERR_INVALID);
    *number = value;
    return digits.len > 0 ? OK : FAIL(ERR_INVALID);
}

#include "base/host.h"

#include <idn2.h>

enum {
    LABEL_MAX_LEN = 63,
    UNICODE_MAX_LEN = 1023,
};

static result host_from_address(slice text, uint8_t family, struct host *out)
{
    TRY(address_parse(text, &out->address));
    if (out->address.family != family)
        return FAIL(ERR_INVALID);
    out->len = (uint8_t)strlen(address_format(&out->address, out->name));
    return OK;
}

/* As inet_aton() and browsers see it: decimal, octal or 0x. */
static bool label_is_number(slice label)
{
    bool hex = slice_starts(label, S("0x"));
    for (size_t i = hex ? 2 : 0; i < label.len; i++)
        if (hex ? ascii_hex_value(label.ptr[i]) < 0 : !ascii_is_digit(label.ptr[i]))
            return false;
    return true;
}

static result host_from_ascii(slice text, struct host *out, struct problem *problem)
{
    if (slice_ends(text, S(".")))
        text.len--;
    if (text.len == 0)
        return problem_set(problem, ERR_INVALID, "the host is empty");
    if (text.len > HOST_NAME_MAX_LEN)
        return problem_set(problem, ERR_INVALID, "the host is longer than %d characters", HOST_NAME_MAX_LEN);
    size_t label = 0;
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.ptr[i];
        if (byte == '.' && (i == label || i + 1 == text.len))
            return problem_set(problem, ERR_INVALID, "the host has a dot too many");
        if (byte == '.')
            label = i + 1;
        else if (!ascii_is_alnum(byte) && byte != '-' && byte != '_')
            return problem_set(problem, ERR_INVALID, "the host has a character that no name may have");
        else if (i - label >= LABEL_MAX_LEN)
            return problem_set(problem, ERR_INVALID, "a part of the host is longer than %d characters",
                               LABEL_MAX_LEN);
        out->name[i] = (char)ascii_lower(byte);
    }
    out->name[text.len] = '\0';
    out->len = (uint8_t)text.len;
    out->address = (struct address){ 0 };
    if (label_is_number(slice_skip(host_name(out), label)) && failed(host_from_address(text, 4, out)))
        return problem_set(
            problem, ERR_INVALID,
            "the host ends in a number but is not four numbers from 0 to 255, with no leading zeros");
    return OK;
}

static result host_from_unicode(slice text, struct host *out, struct problem *problem)
{
    uint8_t copy[UNICODE_MAX_LEN + 1];
    uint8_t *ascii = NULL;
    if (text.len > UNICODE_MAX_LEN || slice_find_byte(text, 0) != NOT_FOUND)
        return problem_set(problem, ERR_INVALID, "the host is not a valid international name");
    memcpy(copy, text.ptr, text.len);
    copy[text.len] = '\0';
    int status = idn2_lookup_u8(copy, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
    if (status != IDN2_OK)
        return problem_set(problem, ERR_INVALID, "the host is not a valid international name: %s",
                           idn2_strerror(status));
    result outcome = host_from_ascii(slice_of((const char *)ascii), out, problem);
    idn2_free(ascii);
    return outcome;
}

result host_parse(slice text, struct host *out, struct problem *problem)
{
    if (slice_starts(text, S("["))) {
        if (!slice_ends(text, S("]")) ||
            failed(host_from_address(slice_at(text.ptr + 1, text.len - 2), 6, out)))
            return problem_set(problem, ERR_INVALID, "brackets must hold an IPv6 address, with no zone");
        return OK;
    }
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] >= 0x80)
            return host_from_unicode(text, out, problem);
    return host_from_ascii(text, out, problem);
}

result authority_parse(slice text, struct host *host, uint16_t *port, struct problem *problem)
{
    size_t bracket = slice_starts(text, S("[")) ? size_min(slice_find_byte(text, ']'), text.len) : 0;
    size_t colon = slice_find_byte(slice_skip(text, bracket), ':');
    *port = 0;
    if (colon == NOT_FOUND)
        return host_parse(text, host, problem);
    slice digits = slice_skip(text, bracket + colon + 1);
    uint64_t number = 0;
    if (slice_find_byte(digits, ':') != NOT_FOUND)
        return problem_set(problem, ERR_INVALID,
                           "the host has a colon too many; an IPv6 address goes in brackets");
    if (failed(slice_to_number(digits, &number)) || number == 0 || number > UINT16_MAX)
        return problem_set(problem, ERR_INVALID, "the port must be a number from 1 to 65535");
    *port = (uint16_t)number;
    return host_parse(slice_take(text, bracket + colon), host, problem);
}

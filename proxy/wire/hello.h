/* Reads the start of a TLS connection without taking part in it. Pure: call again with the same bytes and
 * more behind them until the answer is not HELLO_NEED_MORE. */
#pragma once
#include "base/bytes.h"

#define HELLO_MESSAGE_MAX (16 * KIB) /* post-quantum hellos are under 3 KiB */
#define HELLO_RECORDS_MAX 64
#define HELLO_BYTES_MAX (64 * KIB) /* no call asks for more once it has this much */

enum hello_status {
    HELLO_MALFORMED, /* or past a limit */
    HELLO_NEED_MORE,
    HELLO_NOT_TLS,
    HELLO_DONE,
};

struct hello {
    size_t size;       /* bytes of input up to the hello's end, which is also a record's end */
    const char *fault; /* with HELLO_MALFORMED: why, as static text */
    uint8_t name_len;
    uint16_t alpn_len;
    uint8_t name[255];
    uint8_t alpn[512]; /* as on the wire: each protocol after a byte of length */
};

/* Refuses what two servers could read two ways: a repeated extension, a second name, bytes left over.
 * Encrypted Client Hello passes: browsers always send a dummy one, which cannot be told from a real one. */
enum hello_status hello_read(slice bytes, struct hello *out);

/* The SNI as the client wrote it, in printable ASCII; empty if it sent none. Put it through host_parse(). */
static inline slice hello_name(const struct hello *hello)
{
    return slice_at(hello->name, hello->name_len);
}

bool hello_offers(const struct hello *hello, slice protocol);

/* An origin may ask for a second hello, which could name another host. So an opaque tunnel sends only
 * `size` bytes, and holds the client's later ones until hello_read_answer() is done with the origin's first
 * bytes (which it relays meanwhile). If `*retry`, the held bytes go through hello_read_second(), and that
 * name is checked as the first was. Both are never HELLO_NOT_TLS. */
enum hello_status hello_read_answer(slice origin_bytes, bool *retry);
enum hello_status hello_read_second(slice bytes, struct hello *out);

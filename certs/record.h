/* The record layer of an established session (RFC 8446, 5; RFC 5288; RFC 7905). It takes over from mbedTLS
 * after the handshake, because mbedTLS copies each byte twice, keeps 45 KB per session and cannot rekey. */
#pragma once
#include "base/buf.h"
#include "certs/aead.h"

#define RECORD_HEADER_SIZE 5
#define RECORD_SECRET_MAX 48

enum record_type {
    RECORD_ALERT = 21,
    RECORD_HANDSHAKE = 22,
    RECORD_DATA = 23,
};

/* The keys for one direction. */
struct direction {
    struct aead aead;
    enum aead_kind kind;
    uint64_t sequence;
    uint8_t iv[AEAD_NONCE_SIZE];
    uint8_t secret_size; /* 0 in TLS 1.2 */
    uint8_t secret[RECORD_SECRET_MAX];
};

/* The size of the record that starts with this header, or 0 if it is no record's. */
size_t record_size(const uint8_t header[RECORD_HEADER_SIZE]);

/* The size of one with 16 KiB of content and padding, which none may pass. */
size_t record_size_max(const struct direction *direction);

/* Appends one record. `content` is 16 KiB at most. */
MUST_USE result record_seal(struct direction *direction, enum record_type type, slice content,
                            struct buf *out);

/* Decrypts a whole record into the room at buf_end(`out`), and commits nothing. ERR_INVALID if it is not
 * authentic. `*type` is whatever the peer gave, or 0 if it gave none. */
MUST_USE result record_open(struct direction *direction, slice record, struct buf *out, uint8_t *type,
                            slice *content);

MUST_USE result direction_update(struct direction *direction); /* to TLS 1.3's next keys */

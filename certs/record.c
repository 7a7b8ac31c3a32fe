#include "certs/record.h"

#include "certs/derive.h"
#include "certs/tls.h"

#include <endian.h>

size_t record_size(const uint8_t header[RECORD_HEADER_SIZE])
{
    bool valid = header[0] >= RECORD_ALERT && header[0] <= RECORD_DATA && header[1] == 3 && header[2] == 3;
    return valid ? RECORD_HEADER_SIZE + ((size_t)header[3] << 8 | header[4]) : 0;
}

static void write_header(uint8_t *header, uint8_t type, size_t len)
{
    memcpy(header, (uint8_t[]){ type, 3, 3, (uint8_t)(len >> 8), (uint8_t)len }, RECORD_HEADER_SIZE);
}

/* TLS 1.2's GCM sends the end of its nonce along. */
static size_t explicit_nonce_size(const struct direction *direction)
{
    return direction->secret_size == 0 && direction->kind != AEAD_CHACHA20_POLY1305 ? 8 : 0;
}

size_t record_size_max(const struct direction *direction)
{
    size_t inner_type_size = direction->secret_size ? 1 : 0;
    return RECORD_HEADER_SIZE + explicit_nonce_size(direction) + TLS_RECORD_PLAIN_MAX + inner_type_size +
           AEAD_TAG_SIZE;
}

struct parameters {
    uint8_t nonce[AEAD_NONCE_SIZE];
    uint8_t associated[8 + RECORD_HEADER_SIZE];
};

/* Uses up a sequence number, and returns the associated data. */
static slice next_parameters(struct direction *direction, const uint8_t *header, size_t content_len,
                             struct parameters *out)
{
    uint64_t sequence = htobe64(direction->sequence++);
    memcpy(out->associated, &sequence, 8);
    memcpy(out->nonce, direction->iv, AEAD_NONCE_SIZE);
    for (size_t i = 0; i < 8; i++)
        out->nonce[4 + i] ^= out->associated[i];
    if (direction->secret_size)
        return slice_at(header, RECORD_HEADER_SIZE);
    write_header(out->associated + 8, header[0], content_len);
    return slice_at(out->associated, sizeof out->associated);
}

result record_seal(struct direction *direction, enum record_type type, slice content, struct buf *out)
{
    uint8_t inner_type = (uint8_t)type;
    slice suffix = slice_at(&inner_type, direction->secret_size ? 1 : 0);
    size_t explicit = explicit_nonce_size(direction);
    size_t len = explicit + content.len + suffix.len + AEAD_TAG_SIZE;
    TRY(buf_reserve(out, RECORD_HEADER_SIZE + len));
    uint8_t *header = buf_end(out), *body = header + RECORD_HEADER_SIZE;
    write_header(header, suffix.len ? RECORD_DATA : inner_type, len);
    struct parameters parameters;
    slice associated = next_parameters(direction, header, content.len, &parameters);
    memcpy(body, parameters.nonce + 4, explicit);
    TRY(aead_seal(&direction->aead, parameters.nonce, associated, content, suffix, body + explicit));
    buf_commit(out, RECORD_HEADER_SIZE + len);
    return OK;
}

result record_open(struct direction *direction, slice record, struct buf *out, uint8_t *type, slice *content)
{
    size_t explicit = explicit_nonce_size(direction);
    slice sealed = slice_skip(record, RECORD_HEADER_SIZE + explicit);
    if (sealed.len < AEAD_TAG_SIZE)
        return FAIL(ERR_INVALID);
    size_t len = sealed.len - AEAD_TAG_SIZE;
    TRY(buf_reserve(out, size_max(len, 1)));
    struct parameters parameters;
    slice associated = next_parameters(direction, record.ptr, len, &parameters);
    memcpy(parameters.nonce + 4, record.ptr + RECORD_HEADER_SIZE, explicit);
    uint8_t *plain = buf_end(out);
    TRY(aead_open(&direction->aead, parameters.nonce, associated, sealed, plain));
    *type = record.ptr[0];
    if (direction->secret_size) {
        while (len > 0 && plain[len - 1] == 0)
            len--;
        *type = len > 0 && *type == RECORD_DATA ? plain[--len] : 0;
    }
    *content = slice_at(plain, len);
    return OK;
}

result direction_update(struct direction *direction)
{
    uint8_t key[AEAD_KEY_MAX];
    slice secret = slice_at(direction->secret, direction->secret_size);
    derive_label(secret, S("traffic upd"), S(""), direction->secret, secret.len);
    derive_label(secret, S("key"), S(""), key, aead_key_size(direction->kind));
    derive_label(secret, S("iv"), S(""), direction->iv, sizeof direction->iv);
    direction->sequence = 0;
    result outcome = aead_set_key(&direction->aead, direction->kind, key);
    explicit_bzero(key, sizeof key);
    return outcome;
}

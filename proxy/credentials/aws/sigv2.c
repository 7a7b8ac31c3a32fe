#include "proxy/credentials/aws/sigv2.h"

#include "base/encoding.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <stdlib.h>

#define MAX_BUCKET_LABELS 8

/* The parameters that count as part of the resource, in the order in which they are signed. */
#define SUBRESOURCES                                                                                         \
    "accelerate acl analytics cors defaultObjectAcl delete inventory lifecycle location logging metrics "    \
    "notification object-lock partNumber policy replication requestPayment response-cache-control "          \
    "response-content-disposition response-content-encoding response-content-language "                      \
    "response-content-type response-expires restore select select-type storageClass tagging torrent "        \
    "uploadId uploads versionId versioning versions website"

bool sigv2_read(const struct http_head *head, struct sigv2 *out)
{
    *out = (struct sigv2){ query_get(head->url.query, S("AWSAccessKeyId")) };
    return out->key_id.len > 0 &&
           !failed(slice_to_number(query_get(head->url.query, S("Expires")), &out->expires));
}

static int compare_names(const void *a, const void *b)
{
    slice first = ((const struct http_field *)a)->name, second = ((const struct http_field *)b)->name;
    int order =
        strncasecmp((const char *)first.ptr, (const char *)second.ptr, size_min(first.len, second.len));
    return order ? order : (first.len > second.len) - (first.len < second.len);
}

/* Lists the x-amz- headers, and the parameters that stand for such headers, which `is_secret` marks here. */
static result list_amz_headers(const struct http_head *head, struct buf *list)
{
    for (size_t i = 0; i < head->field_count; i++) {
        struct http_field field = { head->fields[i].name, head->fields[i].value };
        if (slice_starts_folded(field.name, S("x-amz-")))
            TRY(buf_put(list, slice_at(&field, sizeof field)));
    }
    for (slice query = slice_skip(head->url.query, 1); query.len > 0;) {
        struct http_field field = { .value = slice_split(&query, '&'), .is_secret = true };
        field.name = slice_split(&field.value, '=');
        if (slice_starts_folded(field.name, S("x-amz-")) && !http_head_find(head, field.name))
            TRY(buf_put(list, slice_at(&field, sizeof field)));
    }
    return OK;
}

static result put_amz_headers(const struct http_head *head, struct buf *out)
{
    CLEANUP(buf_free) struct buf list = { 0 };
    TRY(list_amz_headers(head, &list));
    struct http_field *fields = (struct http_field *)list.ptr;
    size_t count = list.len / sizeof *fields;
    if (count > 0)
        qsort(fields, count, sizeof *fields, compare_names);
    for (size_t i = 0; i < count; i++) {
        for (size_t j = 0; j < fields[i].name.len; j++)
            TRY(buf_put_byte(out, ascii_lower(fields[i].name.ptr[j])));
        TRY(buf_put_byte(out, ':'));
        TRY(fields[i].is_secret ? percent_decode(fields[i].value, out) : buf_put(out, fields[i].value));
        TRY(buf_put_byte(out, '\n'));
    }
    return OK;
}

static result put_subresources(slice query, struct buf *out)
{
    char separator = '?';
    for (slice names = S(SUBRESOURCES); names.len > 0;) {
        slice name = slice_split(&names, ' '), value = query_get(query, name);
        if (!value.ptr)
            continue;
        TRY(buf_format(out, "%c%.*s%s", separator, SLICE_ARGS(name), value.ptr[-1] == '=' ? "=" : ""));
        TRY(percent_decode(value, out));
        separator = '&';
    }
    return OK;
}

/* Appends the signature in base64. */
static result compute(const struct sigv2 *signature, const struct http_head *head, slice secret,
                      struct buf *out)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(buf_format(&text, "%.*s\n%.*s\n%.*s\n%" PRIu64 "\n", SLICE_ARGS(head->method),
                   SLICE_ARGS(http_head_get(head, S("content-md5"))),
                   SLICE_ARGS(http_head_get(head, S("content-type"))), signature->expires));
    TRY(put_amz_headers(head, &text));
    TRY(buf_format(&text, "%s%.*s%.*s", signature->bucket.len > 0 ? "/" : "", SLICE_ARGS(signature->bucket),
                   SLICE_ARGS(head->url.path)));
    TRY(put_subresources(head->url.query, &text));
    uint8_t mac[EVP_MAX_MD_SIZE];
    unsigned len = 0;
    if (!HMAC(EVP_sha1(), secret.ptr, (int)secret.len, text.ptr, text.len, mac, &len))
        return FAIL(ERR_SYSTEM);
    return base64_encode(slice_at(mac, len), out);
}

/* The host is not signed, and S3 repeats a signature that it refuses. So one for another bucket than S3 will
 * take from the host's name must not be made. Other stores' names, and VPC endpoints', tell too little. */
static bool may_be_bucket(slice host, size_t len)
{
    if (!(slice_ends(host, S(".amazonaws.com")) || slice_ends(host, S(".amazonaws.com.cn"))) ||
        slice_ends(host, S(".vpce.amazonaws.com")))
        return true;
    size_t bucket_len = 0;
    for (size_t at = 0; at < host.len; at++)
        if (slice_starts(slice_skip(host, at), S(".s3.")) || slice_starts(slice_skip(host, at), S(".s3-")))
            bucket_len = at;
    return len == bucket_len;
}

/* What follows the break would be signed as a line of its own, such as another resource. */
static bool has_line_break_in_header(slice query)
{
    for (query = slice_skip(query, 1); query.len > 0;) {
        slice parameter = slice_split(&query, '&');
        if (slice_starts_folded(parameter, S("x-amz-")) &&
            (slice_contains(parameter, S("%0a")) || slice_contains(parameter, S("%0A"))))
            return true;
    }
    return false;
}

result sigv2_verify(struct sigv2 *signature, const struct http_head *head, slice secret, bool *is_right)
{
    CLEANUP(buf_free) struct buf given = { 0 }, wanted = { 0 };
    slice host = host_name(&head->url.host);
    TRY(percent_decode(query_get(head->url.query, S("Signature")), &given));
    *is_right = false;
    if (has_line_break_in_header(head->url.query))
        return OK;
    for (size_t len = 0, tries = 0; len < host.len && tries < MAX_BUCKET_LABELS && !*is_right; len++) {
        if ((len > 0 && host.ptr[len] != '.') || !may_be_bucket(host, len))
            continue;
        tries++;
        signature->bucket = slice_take(host, len);
        buf_truncate(&wanted, 0);
        TRY(compute(signature, head, secret, &wanted));
        *is_right = slice_equal(buf_slice(&given), buf_slice(&wanted));
    }
    return OK;
}

result sigv2_sign(const struct sigv2 *signature, struct http_head *head, const struct aws_keys *keys)
{
    CLEANUP(buf_wipe) struct buf query = { 0 }, mac = { 0 };
    TRY(query_put_without(head->url.query, S("AWSAccessKeyId,Expires,Signature,x-amz-security-token"),
                          &query));
    TRY(buf_format(&query, "Expires=%" PRIu64 "&AWSAccessKeyId=", signature->expires));
    TRY(percent_encode(keys->id, &query));
    if (keys->session_token.len > 0) {
        TRY(buf_put(&query, S("&x-amz-security-token=")));
        TRY(percent_encode(keys->session_token, &query));
    }
    struct http_head unsigned_head = *head;
    unsigned_head.url.query = buf_slice(&query);
    TRY(compute(signature, &unsigned_head, keys->secret, &mac));
    TRY(buf_put(&query, S("&Signature=")));
    TRY(percent_encode(buf_slice(&mac), &query));
    return arena_copy(&head->arena, buf_slice(&query), &head->url.query);
}

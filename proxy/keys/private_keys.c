#include "proxy/keys/private_keys.h"

#include "base/url.h"
#include "certs/jws.h"
#include "certs/remote_key.h"
#include "proxy/credentials/google_client.h"
#include "proxy/pep/json/value.h"
#include "proxy/store/loader/secret_source.h"

#include <openssl/err.h>
#include <time.h>

enum {
    CLOCK_MARGIN_SECONDS = 30, /* an issuer refuses an assertion from what it takes for the future */
    ASSERTION_SECONDS = 300,
};

/* A key as people save one: PEM, or Google's JSON file with the PEM inside. */
struct key_file {
    struct pem pem;
    const struct value *account; /* or NULL */
    EVP_PKEY *key;
    struct arena arena;
    struct buf unescaped;
};

static void key_file_free(struct key_file *file)
{
    slice inner = value_string(value_get(file->account, S("private_key")));
    if (inner.len > 0)
        explicit_bzero((void *)inner.ptr, inner.len);
    EVP_PKEY_free(file->key);
    arena_free(&file->arena);
    buf_wipe(&file->unescaped);
}

/* A key in a variable often has \n for its line breaks. */
static result unescape_lines(slice text, struct buf *out)
{
    TRY(buf_reserve(out, text.len));
    for (size_t at; (at = slice_find(text, S("\\n"))) != NOT_FOUND; text = slice_skip(text, at + 2))
        TRY(buf_format(out, "%.*s\n", SLICE_ARGS(slice_take(text, at))));
    return buf_put(out, text);
}

static result key_file_open(struct key_file *file, const char *name, slice text, struct problem *problem)
{
    struct problem cause = { "out of memory" };
    if (slice_starts(slice_trim(text), S("{"))) {
        if (failed(value_parse(text, &file->arena, &file->account, &cause)))
            return problem_set(problem, ERR_INVALID, "%s: it is not valid JSON: %s", name, cause.text);
        text = value_string(value_get(file->account, S("private_key")));
    }
    bool is_pem = slice_contains(text, S("-----BEGIN"));
    TRY(is_pem ? unescape_lines(text, &file->unescaped) : OK);
    file->pem = (struct pem){ name, is_pem ? buf_slice(&file->unescaped) : text };
    return OK;
}

static result key_file_read_key(struct key_file *file, slice ca_pem, struct problem *problem)
{
    CLEANUP(certificate_list_free) certificate_list *authorities = NULL;
    TRY(pem_read_key(&file->pem, &file->key, problem));
    if (!jws_algorithm(file->key))
        return problem_set(problem, ERR_INVALID,
                           "%s: the key must be RSA of 2048 bits or more, ECDSA or Ed25519", file->pem.name);
    TRY(ca_pem.len > 0 ? pem_read_certificates(&(struct pem){ "the CA", ca_pem }, &authorities, problem)
                       : OK);
    bool is_authority = false;
    for (int i = 0; i < sk_X509_num(authorities); i++)
        is_authority |= X509_check_private_key(sk_X509_value(authorities, i), file->key) == 1;
    ERR_clear_error();
    return is_authority
               ? problem_set(problem, ERR_DENIED, "%s: the CA's key signs only leaves", file->pem.name)
               : OK;
}

static result describe_account(const struct key_file *file, struct buf *out, struct problem *problem)
{
    static const char *const members[] = { "client_email", "private_key_id", "project_id", "client_id" };
    const struct value *account = file->account;
    if (!slice_equal(value_string(value_get(account, S("type"))), S("service_account")) ||
        value_string(value_get(account, S("client_email"))).len == 0 || file->pem.text.len == 0)
        return problem_set(
            problem, ERR_INVALID,
            "%s: it is not a service account's JSON key, with type, client_email and private_key",
            file->pem.name);
    struct url url;
    slice endpoint = value_string(value_get(account, S("token_uri")));
    endpoint = endpoint.len > 0 ? endpoint : S(GOOGLE_TOKEN_URL);
    if (failed(url_parse(endpoint, &url, NULL)) || !url_is_confidential(&url))
        return problem_set(problem, ERR_INVALID, "%s: its token_uri is no https URL", file->pem.name);
    TRY(buf_put(out, S("{\"token_uri\":")));
    TRY(value_write_string(endpoint, out));
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        TRY(buf_format(out, ",\"%s\":", members[i]));
        TRY(value_write_string(value_string(value_get(account, slice_of(members[i]))), out));
    }
    return buf_put_byte(out, '}');
}

static result read_certificates(const struct key_file *file, struct buf *out, struct problem *problem)
{
    CLEANUP(certificate_list_free) certificate_list *list = NULL;
    TRY(pem_read_certificates(&file->pem, &list, problem));
    for (int i = 0; i < sk_X509_num(list); i++)
        TRY(pem_write_certificate(sk_X509_value(list, i), out));
    return OK;
}

static result check_pair(const struct key_file *file, slice certificates, struct problem *problem)
{
    CLEANUP(certificate_list_free) certificate_list *list = NULL;
    TRY(pem_read_certificates(&(struct pem){ "client_certificate", certificates }, &list, problem));
    bool is_pair = X509_check_private_key(sk_X509_value(list, 0), file->key) == 1;
    ERR_clear_error();
    return is_pair ? OK
                   : problem_set(problem, ERR_INVALID,
                                 "%s: it is not the key of the first certificate in client_certificate",
                                 file->pem.name);
}

/* The times are set here. Claims that name them too do not parse, since a key may not repeat. */
static result sign_assertion(struct key_file *file, slice input, struct buf *out)
{
    CLEANUP(buf_free) struct buf header = { 0 }, claims = { 0 };
    slice key_id = slice_split(&input, '\0');
    long long issued = (long long)time(NULL) - CLOCK_MARGIN_SECONDS;
    const struct value *parsed;
    TRY(buf_format(&claims, "{\"iat\":%lld,\"exp\":%lld,", issued, issued + ASSERTION_SECONDS));
    TRY(buf_put(&claims, slice_skip(input, 1)));
    TRY(value_parse(buf_slice(&claims), &file->arena, &parsed, NULL));
    TRY(buf_format(&header, "{\"alg\":\"%s\",\"typ\":\"JWT\"%s", jws_algorithm(file->key),
                   key_id.len > 0 ? ",\"kid\":" : ""));
    TRY(key_id.len > 0 ? value_write_string(key_id, &header) : OK);
    TRY(buf_put_byte(&header, '}'));
    return jws_write(file->key, buf_slice(&header), buf_slice(&claims), out);
}

result private_key_use(const char *name, slice text, slice ca_pem, enum key_operation operation, slice input,
                       struct buf *out, struct problem *problem)
{
    CLEANUP(key_file_free) struct key_file file = { 0 };
    TRY(key_file_open(&file, name, text, problem));
    if (operation == KEY_DESCRIBE_ACCOUNT)
        return describe_account(&file, out, problem);
    if (operation == KEY_READ_CERTIFICATES)
        return read_certificates(&file, out, problem);
    TRY(key_file_read_key(&file, ca_pem, problem));
    if (operation == KEY_CHECK)
        return input.len > 0 ? check_pair(&file, input, problem) : OK;
    if (operation == KEY_SIGN_ASSERTION)
        return sign_assertion(&file, input, out);
    return file.account ? FAIL(ERR_DENIED) : remote_key_sign(file.key, input, out);
}

result private_key_read(const struct policy_source *source, struct buf *out, struct problem *problem)
{
    struct policy_source unplaced = {
        .file = source->file, .env = source->env, .field = source->field, .place.file = ""
    };
    struct problem cause = { "it has not been fetched" };
    if ((source->file || source->env) &&
        !failed(
            secret_source_read(&unplaced, PRIVATE_KEY_MAX_BYTES, &(struct source_access){ 0 }, out, &cause)))
        return OK;
    return problem_set(problem, ERR_MISSING, "%s", cause.text + strspn(cause.text, ": "));
}

static result use_locally(struct key_signer *signer, const struct policy_source *source,
                          enum key_operation operation, slice input, struct buf *out, struct problem *problem)
{
    (void)signer;
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(private_key_read(source, &text, problem));
    return private_key_use(secret_source_name(source), buf_slice(&text), S(""), operation, input, out,
                           problem);
}

struct key_signer *private_keys_local(void)
{
    static struct key_signer signer = { use_locally };
    return &signer;
}

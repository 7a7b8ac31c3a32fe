#include "certs/mint.h"

#include "base/encoding.h"
#include "base/hash.h"

#include <openssl/x509v3.h>

#define BACKDATING (2 * DAY) /* for guests whose clock is behind, or on another zone's time */
#define LEAF_LIFETIME (7 * DAY)
#define CA_LIFETIME (3653 * DAY)

static void certificate_free(X509 **certificate)
{
    X509_free(*certificate);
}

/* X509_set_pubkey() would search libcrypto's encoders and decoders, at several times a signature's cost. */
static bool set_p256_key(X509 *certificate, EVP_PKEY *key)
{
    uint8_t *point = NULL;
    size_t len = EVP_PKEY_get1_encoded_public_key(key, &point);
    if (len > 0 &&
        X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate), OBJ_nid2obj(NID_X9_62_id_ecPublicKey),
                               V_ASN1_OBJECT, OBJ_nid2obj(NID_X9_62_prime256v1), point, (int)len))
        return true;
    OPENSSL_free(point);
    return false;
}

static ASN1_OCTET_STRING *key_id_new(X509 *certificate)
{
    const ASN1_BIT_STRING *key = X509_get0_pubkey_bitstr(certificate);
    struct digest digest = hash_sha256(slice_at(ASN1_STRING_get0_data(key), (size_t)ASN1_STRING_length(key)));
    ASN1_OCTET_STRING *id = ASN1_OCTET_STRING_new();
    if (id && ASN1_OCTET_STRING_set(id, digest.bytes, 20)) /* RFC 7093, method 1 */
        return id;
    ASN1_OCTET_STRING_free(id);
    return NULL;
}

static bool add_extension(X509 *certificate, int nid, const char *value)
{
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, NULL, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

static bool add_subject(X509 *certificate, int nid, const char *text)
{
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), nid, MBSTRING_ASC,
                                      (const uint8_t *)text, -1, -1, 0);
}

static bool start(X509 *certificate, EVP_PKEY *key, int64_t from, int64_t until)
{
    uint8_t serial[16];
    random_fill(serial, sizeof serial);
    serial[0] = (serial[0] & 0x3f) | 0x40; /* positive, and with no leading zero */
    if (!X509_set_version(certificate, X509_VERSION_3) ||
        !ASN1_STRING_set(X509_get_serialNumber(certificate), serial, sizeof serial) ||
        !ASN1_TIME_set(X509_getm_notBefore(certificate), from) ||
        !ASN1_TIME_set(X509_getm_notAfter(certificate), until) || !set_p256_key(certificate, key))
        return false;
    ASN1_OCTET_STRING *id = key_id_new(certificate);
    bool added = id && X509_add1_ext_i2d(certificate, NID_subject_key_identifier, id, 0, 0) == 1;
    ASN1_OCTET_STRING_free(id);
    return added;
}

static bool sign(X509 *certificate, X509 *issuer, const ASN1_OCTET_STRING *issuer_id, EVP_PKEY *key)
{
    AUTHORITY_KEYID authority = { issuer_id ? ASN1_OCTET_STRING_dup(issuer_id) : key_id_new(issuer) };
    const EVP_MD *hash = EVP_PKEY_get_security_bits(key) > 128 ? EVP_sha384() : EVP_sha256();
    bool done = authority.keyid && X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
                X509_add1_ext_i2d(certificate, NID_authority_key_identifier, &authority, 0, 0) == 1 &&
                X509_sign(certificate, key, hash) > 0;
    ASN1_OCTET_STRING_free(authority.keyid);
    return done;
}

/* A common name holds 64 characters. Without one the subject is empty, and then the alternative name must
 * be critical (RFC 5280, 4.2.1.6). An address gets none, lest a name constraint take it for a DNS name. */
static bool add_host(X509 *certificate, const struct host *host)
{
    bool has_subject = !host->address.family && host->len <= ub_common_name;
    char address[ADDRESS_TEXT_SIZE], value[HOST_NAME_MAX_LEN + 32];
    snprintf(value, sizeof value, "%s%s:%s", has_subject ? "" : "critical,",
             host->address.family ? "IP" : "DNS",
             host->address.family ? address_format(&host->address, address) : host->name);
    return (!has_subject || add_subject(certificate, NID_commonName, host->name)) &&
           add_extension(certificate, NID_subject_alt_name, value);
}

result mint_leaf(const struct material *material, const struct host *host, int64_t now, struct buf *out)
{
    const struct identity *ca = &material->ca;
    int64_t until = now + LEAF_LIFETIME < ca->expiry ? now + LEAF_LIFETIME : ca->expiry;
    CLEANUP(certificate_free) X509 *leaf = X509_new();
    bool made = leaf && start(leaf, material->leaf_key, now - BACKDATING, until) && add_host(leaf, host) &&
                add_extension(leaf, NID_basic_constraints, "critical,CA:FALSE") &&
                add_extension(leaf, NID_key_usage, "critical,digitalSignature") &&
                add_extension(leaf, NID_ext_key_usage, "serverAuth") &&
                sign(leaf, ca->certificate, X509_get0_subject_key_id(ca->certificate), ca->key);
    return made ? der_write_certificate(leaf, out) : FAIL(ERR_SYSTEM);
}

result ca_create(int64_t now, struct buf *out)
{
    /* A client that trusts two of these, as it does while one replaces the other, tells them apart by name.
     */
    uint8_t tag[4];
    char name[] = "Bailiff CA 01234567";
    random_fill(tag, sizeof tag);
    hex_write(slice_at(tag, sizeof tag), name + strlen("Bailiff CA "));
    CLEANUP(certificate_free) X509 *ca = X509_new();
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
    bool made = ca && key && start(ca, key, now - BACKDATING, now + CA_LIFETIME) &&
                add_subject(ca, NID_organizationName, "Bailiff") && add_subject(ca, NID_commonName, name) &&
                add_extension(ca, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
                add_extension(ca, NID_key_usage, "critical,keyCertSign,cRLSign") && sign(ca, ca, NULL, key) &&
                !failed(pem_write_key(key, out));
    EVP_PKEY_free(key);
    return made ? pem_write_certificate(ca, out) : FAIL(ERR_SYSTEM);
}

#include "certs/pem.h"

#include <openssl/pkcs12.h>

/* Java trusts only a certificate whose bag has this attribute, which lists what it is trusted for. */
#define JAVA_TRUSTED_KEY_USAGE "2.16.840.1.113894.746875.1.1"

static bool add_trusted(STACK_OF(PKCS12_SAFEBAG) * *bags, X509 *certificate, int number)
{
    char alias[32];
    snprintf(alias, sizeof alias, "root-%d", number);
    PKCS12_SAFEBAG *bag = PKCS12_add_cert(bags, certificate);
    return bag && PKCS12_add_friendlyname_asc(bag, alias, -1) &&
           PKCS12_add1_attr_by_txt(bag, JAVA_TRUSTED_KEY_USAGE, V_ASN1_OBJECT,
                                   (const uint8_t *)OBJ_nid2obj(NID_anyExtendedKeyUsage), -1);
}

/* With no encryption and no MAC, Java opens the store under any password, or none. */
result trust_store_encode(slice pem, struct buf *out)
{
    CLEANUP(certificate_list_free) certificate_list *list = NULL;
    TRY(pem_read_certificates(&(struct pem){ "trust store", pem }, &list, NULL));
    STACK_OF(PKCS12_SAFEBAG) *bags = NULL;
    STACK_OF(PKCS7) *safes = NULL;
    bool made = true;
    for (int i = 0; made && i < sk_X509_num(list); i++)
        made = add_trusted(&bags, sk_X509_value(list, i), i + 1);
    PKCS12 *store = made && PKCS12_add_safe(&safes, bags, -1, 0, NULL) ? PKCS12_add_safes(safes, 0) : NULL;
    uint8_t *der = NULL;
    int len = store ? i2d_PKCS12(store, &der) : 0;
    result outcome = len > 0 ? buf_put(out, slice_at(der, (size_t)len)) : FAIL(ERR_SYSTEM);
    OPENSSL_free(der);
    PKCS12_free(store);
    sk_PKCS7_pop_free(safes, PKCS7_free);
    sk_PKCS12_SAFEBAG_pop_free(bags, PKCS12_SAFEBAG_free);
    return outcome;
}

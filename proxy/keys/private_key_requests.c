/* The key holder's side of KEY_USE_PRIVATE. */
#include "base/memory.h"
#include "proxy/keys/private_keys.h"
#include "proxy/keys/protocol.h"
#include "proxy/store/loader/secret_source.h"

#define IMPORTS_MAX 4096

struct imported_key {
    struct imported_key *next;
    struct digest id;
    struct buf text;
};

static result import(struct key_service *service, struct imported_key *found, const struct digest *id,
                     slice text)
{
    if (!found) {
        found = service->import_count < IMPORTS_MAX ? NEW(struct imported_key) : NULL;
        if (!found)
            return FAIL(ERR_LIMIT);
        *found = (struct imported_key){ service->imports, *id };
        service->imports = found;
        service->import_count++;
    }
    buf_wipe(&found->text);
    return buf_put(&found->text, text);
}

static const char *take_text(slice *rest)
{
    slice text = slice_find_byte(*rest, '\0') == NOT_FOUND ? S("") : slice_split(rest, '\0');
    return text.len > 0 ? (const char *)text.ptr : NULL;
}

result key_service_use_private(struct key_service *service, slice argument, struct buf *answer,
                               struct problem *problem)
{
    enum key_operation operation = argument.ptr[0];
    struct digest id;
    memcpy(id.bytes, argument.ptr + 1, sizeof id.bytes);
    slice input = slice_skip(argument, 1 + sizeof id.bytes);
    const char *name = take_text(&input);
    struct policy_source source = { 0 };
    source.file = take_text(&input);
    source.env = take_text(&input);
    source.field = take_text(&input);
    if (operation >= KEY_OPERATION_COUNT || !name || !service->ca)
        return FAIL(ERR_DENIED);
    struct imported_key *imported = service->imports;
    while (imported && !slice_equal(digest_slice(&imported->id), digest_slice(&id)))
        imported = imported->next;
    if (operation == KEY_IMPORT)
        return import(service, imported, &id, input);
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(imported ? buf_put(&text, buf_slice(&imported->text)) : private_key_read(&source, &text, problem));
    return private_key_use(name, buf_slice(&text), buf_slice(&service->ca_pems), operation, input, answer,
                           problem);
}

void key_service_free(struct key_service *service)
{
    while (service->imports) {
        struct imported_key *imported = service->imports;
        service->imports = imported->next;
        buf_wipe(&imported->text);
        memory_free(imported);
    }
    buf_wipe(&service->audit_seed);
    buf_free(&service->ca_pems);
    ca_free(service->ca);
}

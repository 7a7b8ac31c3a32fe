#include "proxy/decision/services/model_fields.h"

#include "base/embed.h"
#include "rules/path.h"
#include "rules/yaml/built_in_document.h"

EMBEDDED(model_api_yaml)

enum {
    KEY_BYTES = 32
};

static const char *const role_names[ROLE_COUNT] = {
    [ROLE_DATA] = "data",
    [ROLE_DATA_OBJECT] = "data_objects",
    [ROLE_MAP] = "maps",
    [ROLE_WRITES] = "writes",
    [ROLE_READS] = "reads",
    [ROLE_DOMAINS] = "domains",
    [ROLE_FETCH_TOOL] = "fetch_tools",
    [ROLE_FETCH_DOMAINS] = "fetch_domains",
    [ROLE_SEARCH_TOOL] = "search_tools",
    [ROLE_SEARCH_SWITCH] = "search_switches",
    [ROLE_UNCONFINED] = "unconfined",
};

/* Protocol buffers take snake and camel case alike, and Go's reader folds case, even of U+017F and U+212A. */
static inline slice fold_key(slice key, uint8_t room[KEY_BYTES], size_t *hash)
{
    size_t len = 0;
    for (size_t i = 0; i < key.len && len < KEY_BYTES; i++) {
        uint8_t byte = key.ptr[i];
        if (byte >= 0x80 && slice_starts(slice_skip(key, i), S("\xC5\xBF")))
            byte = 's';
        else if (byte >= 0x80 && slice_starts(slice_skip(key, i), S("\xE2\x84\xAA")))
            byte = 'k';
        if (ascii_is_alnum(byte))
            *hash = *hash * 31 + (room[len++] = ascii_lower(byte));
    }
    return slice_at(room, len);
}

/* `*folded` lies in `room`. */
static size_t slot_of(const struct model_fields *fields, slice key, uint8_t room[KEY_BYTES], slice *folded)
{
    size_t hash = 0;
    *folded = fold_key(key, room, &hash);
    size_t at = hash % MODEL_KEY_SLOTS;
    while (fields->slots[at].number && !slice_equal(fields->slots[at].text, *folded))
        at = (at + 1) % MODEL_KEY_SLOTS;
    return at;
}

uint8_t model_key_number(const struct model_fields *fields, slice key)
{
    uint8_t room[KEY_BYTES];
    return fields->slots[slot_of(fields, key, room, &key)].number;
}

static result add_key(struct model_fields *fields, struct arena *arena, slice key, uint8_t *number)
{
    uint8_t room[KEY_BYTES];
    slice folded;
    struct model_key *slot = &fields->slots[slot_of(fields, key, room, &folded)];
    if (slot->number == 0) {
        INVARIANT(fields->key_count + MODEL_KEY_TOP < UINT8_MAX && folded.len < KEY_BYTES);
        TRY(arena_copy(arena, folded, &slot->text));
        slot->number = (uint8_t)(MODEL_KEY_TOP + ++fields->key_count);
    }
    *number = slot->number;
    return OK;
}

/* [parent.]key[=value] */
static result add_field(struct model_fields *fields, struct arena *arena, slice text, enum model_role role)
{
    struct model_field *field = ARENA_NEW(arena, struct model_field, 1);
    if (!field)
        return FAIL(ERR_MEMORY);
    *field = (struct model_field){ (const char *)text.ptr, role, .value = text };
    slice key = slice_split(&field->value, '=');
    if (slice_starts(key, S("$."))) {
        field->name += strlen("$.");
        field->parent = MODEL_KEY_TOP;
        slice_split(&key, '.');
    } else if (slice_find_byte(key, '.') != NOT_FOUND) {
        TRY(add_key(fields, arena, slice_split(&key, '.'), &field->parent));
    }
    uint8_t number = 0;
    TRY(add_key(fields, arena, key, &number));
    field->next = fields->by_key[number];
    fields->by_key[number] = field;
    return OK;
}

/* Where two fields match, the one whose role comes first is found. */
static result build_fields(const struct node *root, struct arena *arena, const void **out)
{
    struct model_fields *fields = ARENA_NEW(arena, struct model_fields, 1);
    if (!fields)
        return FAIL(ERR_MEMORY);
    for (enum model_role role = ROLE_COUNT - 1; role > ROLE_NONE; role--) {
        const struct node *list = node_get(node_get(root, "fields"), role_names[role]);
        for (size_t i = 0; i < list->count; i++)
            TRY(add_field(fields, arena, list->items[i].text, role));
    }
    fields->forms = node_get(root, "forms");
    fields->files = node_get(root, "files");
    fields->file_keys = node_get(root, "file_keys");
    fields->plain_parameters = node_get(root, "plain_parameters");
    *out = fields;
    return OK;
}

result model_fields_get(const struct model_fields **out)
{
    static struct built_in_document document = { "model_api", model_api_yaml, build_fields };
    const void *fields = NULL;
    TRY(built_in_document_get(&document, &fields));
    *out = fields;
    return OK;
}

const struct model_field *model_field_find(const struct model_fields *fields, uint8_t parent, uint8_t key,
                                           const slice *value)
{
    for (const struct model_field *field = fields->by_key[key]; field; field = field->next) {
        if (field->parent != MODEL_KEY_OTHER && field->parent != parent)
            continue;
        if (field->value.len == 0 || (value && value->len > 0 && value->ptr[0] == field->value.ptr[0] &&
                                      glob_match(field->value, *value)))
            return field;
    }
    return NULL;
}

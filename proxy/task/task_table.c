#include "proxy/task/task_table.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "rules/policy.h"

#include <pthread.h>
#include <stdio.h>

enum {
    SLOTS = 1 << 14,
    PREFIX_LENGTHS = 129,
};

/* One way to find a task. It has no padding, so it is hashed and compared as bytes. */
struct key {
    uint8_t is_id;
    struct digest name; /* of the task id, a SPIFFE id or a token's subject; or zero */
    struct range range; /* or zero */
};

struct index_link {
    struct key key;
    struct member *member;
    struct index_link *next;
};

struct member {
    struct task *task;
    const struct compiled_policy *compiled;
    size_t link_count;
    struct index_link links[]; /* the first is by id */
};

struct task_table {
    pthread_rwlock_t lock;
    const struct member *fallback; /* `default`, if it names no identity */
    size_t with_password, range_count;
    size_t ranges_by_length[PREFIX_LENGTHS];
    struct index_link *slots[SLOTS];
};

struct claim claim_make(const struct address *source, slice proxy_authorization, slice spiffe_id,
                        struct keyring *keyring, int64_t now)
{
    struct claim claim = { .source = *source, .has_spiffe_id = spiffe_id.len > 0 };
    static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };
    if (source->family == 6 && memcmp(source->bytes, mapped, sizeof mapped) == 0)
        claim.source = address_unwrap(source); /* how a dual-stack socket shows an IPv4 client */
    if (claim.has_spiffe_id)
        claim.spiffe_id = hash_sha256(spiffe_id);

    CLEANUP(buf_wipe) struct buf pair = { 0 };
    if (!slice_starts_folded(proxy_authorization, S("Basic ")) ||
        failed(base64_decode(slice_trim(slice_skip(proxy_authorization, 6)), &pair)))
        return claim;
    slice password = buf_slice(&pair);
    claim.user = hash_sha256(slice_split(&password, ':'));
    claim.password = hash_sha256(password);
    claim.has_password = true;
    if (keyring)
        claim.account = keyring_check_token(keyring, password, now);
    return claim;
}

const char *claim_fault(const struct claim *claim)
{
    if (claim->account.is_token && !claim->account.fault)
        return "the token is valid, but no task matches its service account and this client";
    return claim->account.fault;
}

static struct range range_around(const struct address *address, unsigned bits)
{
    struct range range = { .address.family = address->family, .bits = (uint8_t)bits };
    memcpy(range.address.bytes, address->bytes, (bits + 7) / 8);
    if (bits % 8)
        range.address.bytes[bits / 8] &= (uint8_t)(0xff00 >> (bits % 8));
    return range;
}

static size_t slot_of(const struct key *key)
{
    return hash_quick(slice_at(key, sizeof *key)) % SLOTS;
}

static struct member *find(const struct task_table *table, const struct key *key)
{
    for (const struct index_link *link = table->slots[slot_of(key)]; link; link = link->next)
        if (memcmp(&link->key, key, sizeof *key) == 0)
            return link->member;
    return NULL;
}

static struct member *find_id(const struct task_table *table, slice id)
{
    return find(table, &(struct key){ true, hash_sha256(id) });
}

/* The narrowest range decides. */
static const struct member *find_source(const struct task_table *table, struct key key,
                                        const struct address *source)
{
    for (unsigned bits = source->family == 4 ? 33 : PREFIX_LENGTHS; table->range_count && bits-- > 0;) {
        if (table->ranges_by_length[bits] == 0)
            continue;
        key.range = range_around(source, bits);
        const struct member *member = find(table, &key);
        if (member)
            return member;
    }
    return NULL;
}

static bool proves_all(const struct claim *claim, const struct compiled_policy *compiled)
{
    const struct policy_identity *identity = &compiled->policy->identity;
    if (identity->spiffe_id) {
        struct digest wanted = hash_sha256(slice_of(identity->spiffe_id));
        if (!claim->has_spiffe_id || memcmp(&wanted, &claim->spiffe_id, sizeof wanted) != 0)
            return false;
    }
    return (!compiled->has_password ||
            secret_equal(digest_slice(&claim->password), digest_slice(&compiled->password))) &&
           (identity->sources.count == 0 || ranges_contain(&identity->sources, &claim->source));
}

static const struct member *identify(const struct task_table *table, const struct claim *claim)
{
    const struct member *member =
        claim->has_password ? find(table, &(struct key){ true, claim->user }) : NULL;
    if (member && member->compiled->has_password)
        return proves_all(claim, member->compiled) ? member : NULL;
    if (claim->account.is_token) {
        member = claim->account.fault ? NULL : find(table, &(struct key){ .name = claim->account.subject });
        return member && proves_all(claim, member->compiled) ? member : NULL;
    }
    member = NULL;
    if (claim->has_spiffe_id) {
        struct key key = { .name = claim->spiffe_id };
        member = find_source(table, key, &claim->source);
        member = member ? member : find(table, &key);
    }
    member = member ? member : find_source(table, (struct key){ 0 }, &claim->source);
    return member || !address_is_loopback(&claim->source) ? member : table->fallback;
}

struct task *task_table_identify(struct task_table *table, const struct claim *claim)
{
    pthread_rwlock_rdlock(&table->lock);
    const struct member *member = identify(table, claim);
    struct task *task = member ? task_hold(member->task) : NULL;
    pthread_rwlock_unlock(&table->lock);
    return task;
}

struct task *task_table_find(struct task_table *table, slice id)
{
    pthread_rwlock_rdlock(&table->lock);
    const struct member *member = find_id(table, id);
    struct task *task = member ? task_hold(member->task) : NULL;
    pthread_rwlock_unlock(&table->lock);
    return task;
}

static result put_credential_files(const struct policy *policy, struct buf *paths)
{
    const struct policy_credential *credential = NULL;
    for (size_t i = 0; (credential = policy_any_credential(policy, i)); i++)
        for (size_t j = 0; j < credential->source_count; j++) {
            const char *file = source_file(&credential->sources[j]);
            TRY(file ? buf_format(paths, "%s%c", file, '\0') : OK);
        }
    return OK;
}

result task_table_credential_files(struct task_table *table, struct buf *paths)
{
    result outcome = OK;
    pthread_rwlock_rdlock(&table->lock);
    for (size_t slot = 0; slot < SLOTS; slot++)
        for (const struct index_link *link = table->slots[slot]; link && !failed(outcome); link = link->next)
            outcome = link->key.is_id ? put_credential_files(link->member->compiled->policy, paths) : OK;
    pthread_rwlock_unlock(&table->lock);
    return outcome;
}

static bool uses_password(const struct compiled_policy *compiled)
{
    return compiled->has_password || compiled->policy->identity.service_account;
}

static struct digest subject_of(const char *service_account)
{
    char subject[512];
    slice name = slice_of(service_account), space = slice_split(&name, '/');
    snprintf(subject, sizeof subject, ACCOUNT_SUBJECT_PREFIX "%.*s:%.*s", SLICE_ARGS(space),
             SLICE_ARGS(name));
    return hash_sha256(slice_of(subject));
}

/* A task with a password is found by its id alone, and one with a service account by that alone. */
static size_t identity_key_count(const struct compiled_policy *compiled)
{
    const struct policy_identity *identity = &compiled->policy->identity;
    if (identity->service_account)
        return 1;
    return compiled->has_password ? 0 : size_max(identity->sources.count, identity->spiffe_id != NULL);
}

static struct key identity_key(const struct compiled_policy *compiled, size_t index)
{
    const struct policy_identity *identity = &compiled->policy->identity;
    if (identity->service_account)
        return (struct key){ .name = subject_of(identity->service_account) };
    struct key key = { 0 };
    if (identity->spiffe_id)
        key.name = hash_sha256(slice_of(identity->spiffe_id));
    if (identity->sources.count > 0)
        key.range =
            range_around(&identity->sources.items[index].address, identity->sources.items[index].bits);
    return key;
}

static bool is_fallback(const struct compiled_policy *compiled)
{
    return !compiled->has_password && !policy_has_identity(compiled->policy) &&
           strcmp(compiled->policy->task_id, "default") == 0;
}

result task_table_check(const struct task_table *table, const struct compiled_policy *compiled, slice leaving,
                        struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    const struct member *old = find_id(table, slice_of(policy->task_id));
    const struct member *gone = find_id(table, leaving);
    size_t other_passwords = table->with_password - (old && uses_password(old->compiled)) -
                             (gone && gone != old && uses_password(gone->compiled));
    if ((is_fallback(compiled) && other_passwords > 0) ||
        (uses_password(compiled) && table->fallback && table->fallback != old && table->fallback != gone))
        return place_fail(policy->place, problem,
                          "task 'default' has no identity, so it cannot be served beside a task that uses a "
                          "password, whose client could drop the password and gain its rules; give 'default' "
                          "an identity, or serve a --policy folder without it");
    const char *other_kind = policy->identity.spiffe_id ? "spiffe_id" : "source";
    for (size_t i = 0; i < identity_key_count(compiled); i++) {
        struct key key = identity_key(compiled, i);
        const struct member *rival = find(table, &key);
        if (rival && rival != old && rival != gone)
            return place_fail(policy->identity.place, problem,
                              "task '%s' has the same %s, so their clients could not be told apart",
                              rival->compiled->policy->task_id,
                              policy->identity.service_account ? "service_account" : other_kind);
    }
    return OK;
}

static void member_free(struct member *member)
{
    if (!member)
        return;
    compiled_policy_release(member->compiled);
    task_release(member->task);
    memory_free(member);
}

static void member_link(struct task_table *table, struct member *member)
{
    for (struct index_link *link = member->links; link < member->links + member->link_count; link++) {
        struct index_link **slot = &table->slots[slot_of(&link->key)];
        link->member = member;
        link->next = *slot;
        *slot = link;
        table->range_count += link->key.range.address.family != 0;
        table->ranges_by_length[link->key.range.bits] += link->key.range.address.family != 0;
    }
    table->with_password += uses_password(member->compiled);
    if (is_fallback(member->compiled))
        table->fallback = member;
}

static void member_unlink(struct task_table *table, struct member *member)
{
    for (struct index_link *link = member->links; link < member->links + member->link_count; link++) {
        struct index_link **slot = &table->slots[slot_of(&link->key)];
        while (*slot != link)
            slot = &(*slot)->next;
        *slot = link->next;
        table->range_count -= link->key.range.address.family != 0;
        table->ranges_by_length[link->key.range.bits] -= link->key.range.address.family != 0;
    }
    table->with_password -= uses_password(member->compiled);
    if (table->fallback == member)
        table->fallback = NULL;
}

static void replace(struct task_table *table, slice id, struct member *member)
{
    struct member *old = find_id(table, id);
    pthread_rwlock_wrlock(&table->lock);
    if (old)
        member_unlink(table, old);
    if (member)
        member_link(table, member);
    pthread_rwlock_unlock(&table->lock);
    member_free(old);
}

result task_table_put(struct task_table *table, struct task *task, const struct compiled_policy *compiled)
{
    size_t count = 1 + identity_key_count(compiled);
    struct member *member = memory_zeroed(1, sizeof *member + count * sizeof(struct index_link));
    if (!member)
        return FAIL(ERR_MEMORY);
    member->task = task_hold(task);
    member->compiled = compiled_policy_hold(compiled);
    member->link_count = count;
    member->links[0].key = (struct key){ true, hash_sha256(task_id(task)) };
    for (size_t i = 1; i < count; i++)
        member->links[i].key = identity_key(compiled, i - 1);
    replace(table, task_id(task), member);
    return OK;
}

void task_table_remove(struct task_table *table, slice id)
{
    replace(table, id, NULL);
}

result task_table_new(struct task_table **out)
{
    *out = NEW(struct task_table);
    if (!*out)
        return FAIL(ERR_MEMORY);
    pthread_rwlock_init(&(*out)->lock, NULL);
    return OK;
}

void task_table_free(struct task_table *table)
{
    if (!table)
        return;
    for (size_t i = 0; i < SLOTS; i++)
        while (table->slots[i])
            task_table_remove(table, task_id(table->slots[i]->member->task));
    pthread_rwlock_destroy(&table->lock);
    memory_free(table);
}

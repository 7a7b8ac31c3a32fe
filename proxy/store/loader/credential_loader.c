#include "proxy/store/loader/credential_loader.h"

#include "dlp/patterns.h"
#include "proxy/credentials/aws/keys.h"
#include "proxy/credentials/placeholder.h"
#include "proxy/credentials/providers/provider.h"
#include "proxy/store/loader/key_loader.h"
#include "proxy/task/echo_mask.h"
#include "rules/policy.h"

#define CREDENTIAL_MAX_BYTES (16 * KIB)
#define TEXT_MAX_BYTES (64 * KIB)

result secret_load(const struct policy_source *source, size_t limit,
                   const struct compiled_policy_options *options, struct buf *out, struct problem *problem)
{
    result outcome = secret_source_read(source, limit, &options->sources, out, problem);
    if (!failed(outcome) && slice_trim(buf_slice(out)).len == 0)
        outcome = place_fail(source->place, problem, "%s is empty", secret_source_name(source));
    bool may_be_absent = options->secrets_optional || outcome.code == ERR_MISSING;
    if (!failed(outcome) || !may_be_absent || outcome.code == ERR_MEMORY)
        return outcome;
    buf_wipe(out);
    return OK;
}

static result load_source(struct arena *arena, const struct policy_source *source,
                          const struct compiled_policy_options *options, slice *out, struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    bool is_value = source->use == SOURCE_VALUE;
    if (source->use != SOURCE_KEY)
        TRY(secret_load(source, is_value ? CREDENTIAL_MAX_BYTES : TEXT_MAX_BYTES, options, &text, problem));
    slice value = slice_trim(buf_slice(&text));
    for (size_t i = 0; is_value && i < value.len; i++)
        if (value.ptr[i] < ' ' || value.ptr[i] == 0x7f)
            return place_fail(source->place, problem,
                              "%s holds several lines or a control character; a credential goes in a header, "
                              "so it must be the value alone",
                              secret_source_name(source));
    return arena_copy(arena, value, out);
}

static const struct credential *find_previous(const struct compiled_policy *previous, const char *name)
{
    for (size_t i = 0; previous && i < previous->credential_count; i++)
        if (strcmp(previous->credentials[i].rule->name, name) == 0)
            return &previous->credentials[i];
    return NULL;
}

static bool is_new_secret(const struct credential *credential, slice value)
{
    for (size_t i = 0; i < credential->hidden_count; i++)
        if (secret_equal(value, credential->hidden[i]))
            return false;
    return value.len >= CANARY_MIN_BYTES && !secret_equal(value, credential->value);
}

static result list_hidden(struct arena *arena, struct credential *credential, const struct credential *old)
{
    const struct policy_credential *rule = credential->rule;
    size_t room = rule->source_count * (CREDENTIAL_RETIRED_MAX + 1) - (rule->from != NULL);
    credential->hidden = ARENA_NEW(arena, slice, room);
    if (!credential->hidden)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < rule->source_count; i++)
        if (rule->sources[i].use == SOURCE_VALUE && is_new_secret(credential, credential->secrets[i]))
            credential->hidden[credential->hidden_count++] = credential->secrets[i];
    for (size_t i = 0; old && i <= old->hidden_count && credential->hidden_count < room; i++) {
        slice value = i == 0 ? old->value : old->hidden[i - 1];
        if (is_new_secret(credential, value))
            TRY(arena_copy(arena, value, &credential->hidden[credential->hidden_count++]));
    }
    return OK;
}

static result choose_placeholder(struct compiled_policy *compiled, struct credential *credential,
                                 const struct credential *old, const struct digest *key)
{
    static const struct digest no_key;
    const struct policy_credential *rule = credential->rule;
    if (rule->placeholder) {
        credential->placeholder = credential->derived = slice_of(rule->placeholder);
        return OK;
    }
    slice task = slice_of(compiled->policy->task_id), name = slice_of(rule->name);
    key = key ? key : &no_key;
    if (rule->aws)
        return aws_placeholders_derive(key, task, credential, &compiled->arena);
    slice shape = rule->mint ? slice_of(provider_of(rule->mint)->sample) : credential->value;
    TRY(placeholder_derive(key, task, name, shape, &compiled->arena, &credential->placeholder));
    credential->derived = credential->placeholder;
    if (rule->from && source_is_fetched(rule->from)) /* a launcher does not fetch it, and so knows no shape */
        TRY(placeholder_derive(key, task, name, S(""), &compiled->arena, &credential->derived));
    return old && !old->rule->placeholder
               ? arena_copy(&compiled->arena, old->placeholder, &credential->placeholder)
               : OK;
}

static result load_credential(struct compiled_policy *compiled, struct credential *credential,
                              const struct compiled_policy_options *options, struct problem *problem)
{
    const struct policy_credential *rule = credential->rule;
    credential->secrets = ARENA_NEW(&compiled->arena, slice, rule->source_count);
    if (!credential->secrets)
        return FAIL(ERR_MEMORY);
    for (size_t i = 0; i < rule->source_count; i++)
        TRY(load_source(&compiled->arena, &rule->sources[i], options, &credential->secrets[i], problem));
    credential->value = credential_secret(credential, rule->from);
    TRY(rule->mint && options->keys ? keys_load(compiled, credential, options, problem) : OK);
    const struct credential *old = find_previous(options->previous, rule->name);
    TRY(list_hidden(&compiled->arena, credential, old));
    TRY(choose_placeholder(compiled, credential, old, options->key));
    if (credential->value.len > 0 && slice_contains(credential->placeholder, credential->value))
        return place_fail(rule->place, problem, "the placeholder of %s holds its real value", rule->name);
    return OK;
}

result credentials_load(struct compiled_policy *compiled, const struct compiled_policy_options *options,
                        struct problem *problem)
{
    const struct policy *policy = compiled->policy;
    if (policy->credential_count == 0)
        return OK;
    compiled->credentials = ARENA_NEW(&compiled->arena, struct credential, policy->credential_count);
    if (!compiled->credentials)
        return FAIL(ERR_MEMORY);
    compiled->credential_count = policy->credential_count;
    for (size_t i = 0; i < policy->credential_count; i++) {
        compiled->credentials[i].rule = &policy->credentials[i];
        TRY(load_credential(compiled, &compiled->credentials[i], options, problem));
    }
    return mask_new(compiled->credentials, compiled->credential_count, &compiled->mask);
}

#include "proxy/store/loader/key_loader.h"

#include "proxy/credentials/key_signer.h"
#include "rules/policy.h"

/* A source that may be absent, and is, leaves `out` empty. */
static result use(const struct compiled_policy_options *options, const struct policy_source *source,
                  enum key_operation operation, slice input, struct buf *out, struct problem *problem)
{
    struct problem cause = { "out of memory" };
    buf_free(out);
    result outcome = options->keys->use(options->keys, source, operation, input, out, &cause);
    if (!failed(outcome))
        return OK;
    buf_free(out);
    if (outcome.code == ERR_MISSING && options->secrets_optional)
        return OK;
    return place_fail(source->place, problem, "%s", cause.text);
}

/* Has a file watched, or hands the key holder what was fetched. */
static result offer(const struct compiled_policy_options *options, const struct policy_source *source,
                    struct problem *problem)
{
    CLEANUP(buf_wipe) struct buf text = { 0 }, unused = { 0 };
    if (source->file && options->sources.reading)
        options->sources.reading(options->sources.context, source->file);
    if (!source_is_fetched(source) || !options->sources.fetcher)
        return OK;
    TRY(secret_source_read(source, PRIVATE_KEY_MAX_BYTES, &options->sources, &text, problem));
    return use(options, source, KEY_IMPORT, buf_slice(&text), &unused, problem);
}

result keys_load(struct compiled_policy *compiled, struct credential *credential,
                 const struct compiled_policy_options *options, struct problem *problem)
{
    const struct policy_credential *rule = credential->rule;
    const struct policy_mint *mint = rule->mint;
    CLEANUP(buf_free) struct buf public = { 0 }, unused = { 0 };
    for (size_t i = 0; i < rule->source_count; i++)
        TRY(rule->sources[i].use == SOURCE_KEY ? offer(options, &rule->sources[i], problem) : OK);
    if (mint->kind == MINT_GCP) {
        TRY(use(options, mint->private_key, KEY_DESCRIBE_ACCOUNT, S(""), &public, problem));
        TRY(arena_copy(&compiled->arena, buf_slice(&public),
                       &credential->secrets[mint->private_key - rule->sources]));
    }
    if (mint->private_key)
        TRY(use(options, mint->private_key, KEY_CHECK, S(""), &unused, problem));
    if (!mint->client_certificate)
        return OK;
    TRY(use(options, mint->client_certificate, KEY_READ_CERTIFICATES, S(""), &public, problem));
    return use(options, mint_client_key(mint), KEY_CHECK, buf_slice(&public), &unused, problem);
}

#include "proxy/server/secrets/vault.h"

#include "base/encoding.h"
#include "proxy/net/http_client.h"
#include "proxy/store/loader/secret_source.h"

#include <jansson.h>

struct vault {
    struct http_receiver receiver;
    struct http_client *client;
    uv_loop_t *loop;
    slice url, namespace, token;
    struct problem *problem;

    /* The last answer. */
    int status;
    struct buf body;
    result outcome;
};

static result take(struct http_receiver *receiver, const struct flow_event *event)
{
    struct vault *vault = CONTAINER_OF(receiver, struct vault, receiver);
    if (event->kind != FLOW_HEAD)
        return buf_put(&vault->body, event->data);
    vault->status = event->head->status;
    return OK;
}

static void on_done(struct http_receiver *receiver, const struct http_outcome *outcome)
{
    struct vault *vault = CONTAINER_OF(receiver, struct vault, receiver);
    const char *cause = outcome->timed_out ? "no answer in time" : outcome->denial.message;
    uv_stop(vault->loop);
    if (failed(outcome->result))
        vault->outcome = problem_set(vault->problem, ERR_INVALID, "Vault at %.*s: %s", SLICE_ARGS(vault->url),
                                     cause ? cause : "its answer is too large");
}

static result make_head(const struct vault *vault, slice prefix, slice path, struct http_head **out)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    struct url url;
    TRY(buf_format(&text, "%.*s/v1%.*s", SLICE_ARGS(vault->url), SLICE_ARGS(prefix)));
    while (path.len > 0) {
        TRY(buf_put_byte(&text, '/'));
        TRY(percent_encode(slice_split(&path, '/'), &text));
    }
    TRY(url_parse(buf_slice(&text), &url, vault->problem));
    TRY(http_client_head(S("GET"), &url, out));
    if (failed(http_head_add(*out, S("X-Vault-Token"), vault->token)))
        return problem_set(vault->problem, ERR_INVALID, "Vault's token must be one line");
    TRY(http_head_add(*out, S("X-Vault-Request"), S("true"))); /* which Vault's agent may insist on */
    return vault->namespace.len > 0 ? http_head_add(*out, S("X-Vault-Namespace"), vault->namespace) : OK;
}

/* `*data` is the answer's member of that name; NULL unless the status is 200. */
static result get(struct vault *vault, slice prefix, slice path, json_t **data)
{
    struct http_head *head = NULL;
    vault->outcome = make_head(vault, prefix, path, &head);
    if (failed(vault->outcome)) {
        http_head_free(head);
        return vault->outcome;
    }
    buf_truncate(&vault->body, 0);
    http_client_send(vault->client, head, S(""));
    uv_run(vault->loop, UV_RUN_DEFAULT);
    TRY(vault->outcome);
    json_auto_t *answer = json_loadb((const char *)vault->body.ptr, vault->body.len, 0, NULL);
    *data = vault->status == 200 ? json_incref(json_object_get(answer, "data")) : NULL;
    return OK;
}

/* Version 2 of the store has "data" after its mount in the API's paths, which `vault kv` lets people leave
 * out. As that command does, this asks where the mount ends. */
static result get_under_data(struct vault *vault, slice path, json_t **data)
{
    int first_status = vault->status;
    json_auto_t *mount = NULL;
    TRY(get(vault, S("/sys/internal/ui/mounts"), path, &mount));
    slice prefix = slice_of(json_string_value(json_object_get(mount, "path")));
    slice version =
        slice_of(json_string_value(json_object_get(json_object_get(mount, "options"), "version")));
    vault->status = first_status;
    if (!slice_equal(version, S("2")) || !slice_starts(path, prefix))
        return OK;
    CLEANUP(buf_free) struct buf whole = { 0 };
    TRY(buf_format(&whole, "%.*sdata/%.*s", SLICE_ARGS(prefix), SLICE_ARGS(slice_skip(path, prefix.len))));
    return get(vault, S(""), buf_slice(&whole), data);
}

static const char *status_cause(int status)
{
    switch (status) {
    case 200:
        return "with no secret in it";
    case 403:
        return "so the token has expired or may not read it";
    case 404:
        return "so there is no such secret";
    case 503:
        return "so it is sealed or down";
    default:
        return "which is not a secret";
    }
}

static int append(const char *bytes, size_t len, void *out)
{
    return failed(buf_put(out, slice_at(bytes, len))) ? -1 : 0;
}

static result read_secret(struct vault *vault, slice path, struct buf *out)
{
    json_auto_t *data = NULL;
    TRY(get(vault, S(""), path, &data));
    if (vault->status == 403 || vault->status == 404)
        TRY(get_under_data(vault, path, &data));
    json_t *inner = json_object_get(data, "data");
    json_t *fields = json_is_object(inner) && json_object_get(data, "metadata") ? inner : data;
    if (!json_is_object(fields))
        return problem_set(vault->problem, ERR_INVALID, "Vault at %.*s answered %d for %.*s, %s",
                           SLICE_ARGS(vault->url), vault->status, SLICE_ARGS(path),
                           status_cause(vault->status));
    return json_dump_callback(fields, append, out, JSON_SORT_KEYS) == 0 ? OK : FAIL(ERR_MEMORY);
}

result vault_read(struct worker *worker, struct secret_request request, struct buf *out,
                  struct problem *problem)
{
    struct vault vault = { { take, on_done }, .loop = &worker->scheduler.loop, .problem = problem };
    vault.body.limit = SOURCE_FETCH_MAX_BYTES;
    vault.url = slice_of(secret_request_next(&request));
    vault.url.len -= slice_ends(vault.url, S("/"));
    slice path = slice_of(secret_request_next(&request));
    vault.namespace = slice_of(secret_request_next(&request));
    vault.token = slice_of(secret_request_next(&request));
    TRY(http_client_new(worker, &vault.receiver, &vault.client));
    http_client_set_timeout(vault.client, 1000 * request.timeout_seconds);
    result outcome = read_secret(&vault, path, out);
    http_client_free(vault.client);
    buf_wipe(&vault.body);
    return outcome;
}

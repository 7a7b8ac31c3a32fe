/* Holds a token endpoint's answer, and passes it on with placeholders in place of its tokens. If it renews
 * the user's login, that is on disk first. */
#include "proxy/credentials/issued.h"

#include "proxy/credentials/values.h"
#include "proxy/exchange/exchange.h"
#include "proxy/exchange/filters/filters.h"
#include "proxy/task/login.h"

#define TOKEN_ANSWER_BYTES (16 * MIB)

struct issued_filter {
    struct filter filter;
    struct http_decision *http;
    struct buf answer, replaced;
    size_t charged;
    bool is_labelled_page;
    struct awaited saving;
    result saved;
};

static struct issued_filter *issued_of(struct filter *filter)
{
    return CONTAINER_OF(filter, struct issued_filter, filter);
}

static struct quota *quota_of(const struct issued_filter *issued)
{
    return task_memory(gate_task(issued->http));
}

/* An answer may repeat the request, so the task could push a token past any part that was searched. */
static result feed(struct filter *filter, slice in, struct buf *out)
{
    (void)out;
    struct issued_filter *issued = issued_of(filter);
    size_t limit = issued_renew_login(&issued->http->broker) ? LOGIN_ANSWER_BYTES : TOKEN_ANSWER_BYTES;
    if (in.len > limit - issued->answer.len)
        return decision_refuse(&issued->http->base, REASON_LIMIT_EXCEEDED, NULL,
                               "%s may have issued a token, in an answer of over %zu KiB",
                               issued->http->head->url.host.name, limit / KIB);
    result taken = quota_take(quota_of(issued), in.len);
    if (failed(taken))
        return decision_refuse_error(&issued->http->base, taken);
    issued->charged += in.len;
    return buf_put(&issued->answer, in);
}

/* A page's token is a form's, which the client sends back as it is. Some servers label any answer a page. */
static bool is_page(const struct issued_filter *issued)
{
    slice answer = buf_slice(&issued->answer);
    return issued->is_labelled_page &&
           slice_starts(slice_trim(slice_skip(answer, slice_bom_len(answer))), S("<"));
}

static void save(struct awaited *job)
{
    struct issued_filter *issued = CONTAINER_OF(job, struct issued_filter, saving);
    struct login_store *store = task_login(gate_task(issued->http));
    issued->saved = store->save(store, buf_slice(&issued->answer));
}

static result finish(struct filter *filter, struct buf *out)
{
    struct issued_filter *issued = issued_of(filter);
    const struct broker_state *broker = &issued->http->broker;
    if (!issued_renew_login(broker))
        return is_page(issued)
                   ? buf_put(out, buf_slice(&issued->answer))
                   : issued_replace_in_body(broker, issued->http->head, buf_slice(&issued->answer), out);
    issued->saving = (struct awaited){ AWAIT_JOB, save };
    filter->awaited = &issued->saving;
    filter->is_paused = true;
    return issued_replace_in_body(broker, issued->http->head, buf_slice(&issued->answer), &issued->replaced);
}

static result resume(struct filter *filter, struct buf *out)
{
    struct issued_filter *issued = issued_of(filter);
    filter->is_paused = false;
    if (failed(issued->saved))
        return decision_refuse(&issued->http->base, REASON_UPSTREAM_ERROR,
                               "let the user write the login's file",
                               "the login was renewed, but could not be saved");
    return buf_put(out, buf_slice(&issued->replaced));
}

static void destroy(struct filter *filter)
{
    quota_give(quota_of(issued_of(filter)), issued_of(filter)->charged);
    buf_wipe(&issued_of(filter)->answer);
    buf_free(&issued_of(filter)->replaced);
}

result issued_filter_new(struct http_decision *http, const struct http_head *response, struct filter **out)
{
    static const struct filter_kind kind = { feed, finish, destroy, resume, filter_drop_length };
    *out = NULL;
    slice type = http_head_media_type(response);
    bool is_data = !name_contains(type, NAMES("event-stream", "grpc"));
    if (!issued_are_expected(&http->broker, http->head, response) ||
        !(is_data || issued_renew_login(&http->broker)))
        return OK;
    struct issued_filter *issued = ARENA_NEW(&http->base.arena, struct issued_filter, 1);
    if (!issued)
        return FAIL(ERR_MEMORY);
    *issued =
        (struct issued_filter){ { &kind }, http, .is_labelled_page = name_contains(type, NAMES("/html")) };
    *out = &issued->filter;
    return OK;
}

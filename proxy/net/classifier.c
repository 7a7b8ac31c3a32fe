#include "proxy/net/classifier.h"

#include "base/memory.h"
#include "proxy/decision/injection.h"
#include "proxy/net/http_client.h"
#include "proxy/pep/json/value.h"
#include "proxy/store/clock.h"

#include <stdlib.h>

#define ANSWER_MAX_BYTES (64 * KIB)
#define THRESHOLD 0.5
#define FAILURE_QUIET_MS 60000 /* after one failure's line, others are not logged for so long */

struct question {
    struct list node;
    struct http_receiver receiver;
    struct http_client *client;
    struct worker *worker;
    struct task *task;
    struct arena arena;
    struct event source;
    struct buf body, answer;
    int status;
};

static void question_free(struct question *question)
{
    list_remove(&question->node);
    question->worker->question_count--;
    http_client_free(question->client);
    task_release(question->task);
    buf_wipe(&question->body);
    buf_free(&question->answer);
    arena_free(&question->arena);
    memory_free(question);
}

static void log_failure(struct worker *worker, const char *cause)
{
    const struct url *url = worker->shared->classifier;
    uint64_t now = steady_clock_ms();
    if (now < worker->classifier_quiet_until)
        return;
    worker->classifier_quiet_until = now + FAILURE_QUIET_MS;
    struct problem message;
    (void)failed(problem_set(&message, ERR_SYSTEM, "the injection classifier failed: %s", cause));
    worker_record(worker, &(struct event){ .action = EVENT_CLASSIFIER_FAILED,
                                           .message = slice_of(message.text),
                                           .host = host_name(&url->host),
                                           .port = url->port });
}

static void raise_alert(struct question *question)
{
    const struct compiled_policy *compiled = task_pin(question->task);
    const struct policy *policy = compiled->policy;
    bool taints = policy->on_injection != ON_INJECTION_ALERT;
    if (taints) {
        task_note_source(question->task, S("classifier"));
        injection_note_taint(question->task);
    }
    bool was_clean = taints && task_taint(question->task);
    struct event event = question->source;
    event.task = task_id(question->task);
    event.principal_user = slice_of(policy->identity.user_id);
    event.principal_tenant = slice_of(policy->identity.tenant_id);
    event.policy_version = slice_of(policy->version);
    event.tainted = task_is_tainted(question->task);

    struct event taint = event;
    event.action = EVENT_INJECTION;
    event.reason = REASON_INJECTION_SUSPECTED;
    event.rule_id = S("classifier");
    worker_record(question->worker, &event);
    taint.action = EVENT_TAINT;
    taint.message = S("the task read a suspected injection");
    if (was_clean)
        worker_record(question->worker, &taint);
    compiled_policy_release(compiled);
}

/* {"injection": true}, or {"score": 0.97}. */
static result read_verdict(struct question *question, bool *is_injection)
{
    const struct value *answer = NULL;
    TRY(value_parse(buf_slice(&question->answer), &question->arena, &answer, NULL));
    const struct value *verdict = value_get(answer, S("injection")), *score = value_get(answer, S("score"));
    if (value_is(verdict, VALUE_BOOLEAN))
        *is_injection = slice_equal(verdict->text, S("true"));
    else if (value_is(score, VALUE_NUMBER))
        *is_injection = strtod((const char *)score->text.ptr, NULL) >= THRESHOLD;
    else
        return FAIL(ERR_INVALID);
    return OK;
}

static result take(struct http_receiver *receiver, const struct flow_event *event)
{
    struct question *question = CONTAINER_OF(receiver, struct question, receiver);
    if (event->kind != FLOW_HEAD)
        return buf_put(&question->answer, event->data);
    question->status = event->head->status;
    return OK;
}

static void on_done(struct http_receiver *receiver, const struct http_outcome *outcome)
{
    struct question *question = CONTAINER_OF(receiver, struct question, receiver);
    bool is_injection = false;
    if (outcome->timed_out)
        log_failure(question->worker, "no answer came in time");
    else if (outcome->denial.message)
        log_failure(question->worker, outcome->denial.message);
    else if (question->status / 100 != 2)
        log_failure(question->worker, "its answer's status was not 2xx");
    else if (failed(outcome->result) || failed(read_verdict(question, &is_injection)))
        log_failure(question->worker, "its answer is no small JSON object with `injection` or `score`");
    else if (is_injection)
        raise_alert(question);
    question_free(question);
}

static result write_body(struct question *question, struct buf *text)
{
    const struct compiled_policy *compiled = task_pin(question->task);
    scanner_mask(question->worker->scanner, compiled->patterns, text->ptr, text->len,
                 &(struct exemption){ .overrules_ignore = true });
    compiled_policy_release(compiled);
    TRY(buf_put(&question->body, S("{\"task\":")));
    TRY(value_write_string(task_id(question->task), &question->body));
    TRY(buf_put(&question->body, S(",\"text\":")));
    TRY(value_write_string(buf_slice(text), &question->body));
    return buf_put_byte(&question->body, '}');
}

static result send_question(struct question *question, const struct event *source, struct buf *text)
{
    question->source.port = source->port;
    TRY(arena_copy(&question->arena, source->host, &question->source.host));
    TRY(arena_copy(&question->arena, source->path, &question->source.path));
    TRY(arena_copy(&question->arena, source->tool, &question->source.tool));
    question->source.message = slice_of(arena_format(
        &question->arena, "suspected injection (classifier), from %.*s", SLICE_ARGS(source->message)));
    TRY(question->source.message.len > 0 ? OK : FAIL(ERR_MEMORY));
    TRY(write_body(question, text));
    TRY(http_client_new(question->worker, &question->receiver, &question->client));
    struct http_head *head = NULL;
    if (failed(http_client_head(S("POST"), question->worker->shared->classifier, &head)) ||
        failed(http_head_add(head, S("Content-Type"), S("application/json")))) {
        http_head_free(head);
        return FAIL(ERR_MEMORY);
    }
    http_client_set_timeout(question->client, (uint64_t)1000 * CLASSIFIER_TIMEOUT_SECONDS);
    http_client_send(question->client, head, buf_slice(&question->body));
    return OK;
}

void classifier_ask(struct worker *worker, struct task *task, const struct event *source, struct buf *text)
{
    struct question *question = worker->question_count < CLASSIFIER_MAX_OPEN ? NEW(struct question) : NULL;
    if (!question) {
        log_failure(worker, "too many requests to it are open");
        return;
    }
    question->receiver = (struct http_receiver){ take, on_done };
    question->worker = worker;
    question->task = task_hold(task);
    question->answer.limit = ANSWER_MAX_BYTES;
    list_append(&worker->questions, &question->node);
    worker->question_count++;
    result outcome = send_question(question, source, text);
    if (failed(outcome)) {
        log_failure(worker, error_text(outcome.code));
        question_free(question);
    }
}

void classifier_cancel_all(struct worker *worker)
{
    LIST_FOR_EACH (node, &worker->questions)
        question_free(CONTAINER_OF(node, struct question, node));
}

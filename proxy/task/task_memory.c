/* A task's caches of its traffic. An entry only allows something or informs, so dropping one is safe.
 * Sent secrets are the exception, and are never dropped. */
#include "base/memory.h"
#include "proxy/audit/event.h"
#include "proxy/task/task_private.h"

#include <stdio.h>

#define MORE_SOURCES "more"
#define SENT_FILTER_PROBES 4

void task_forget(struct task *task)
{
    approvals_clear(&task->approvals);
    mcp_forget_rounds(&task->mcp_memory);
    digest_set_free(&task->locations);
    digest_set_free(&task->issued);
    digest_set_free(&task->sent);
    memory_free(task->more_sent.bits);
    task->more_sent = (struct sent_filter){ 0 };
    memory_free(task->sources);
    task->sources = NULL;
    memory_free(task->passed);
    memory_free(task->denials);
    task->passed = NULL;
    task->denials = NULL;
    task->passed_count = task->denial_count = 0;
}

struct approvals *task_approvals(struct task *task)
{
    return &task->whole->approvals;
}

static bool has_source(slice sources, slice source)
{
    while (sources.len > 0)
        if (slice_equal(slice_split(&sources, ' '), source))
            return true;
    return false;
}

void task_note_source(struct task *task, slice source)
{
    task = task->whole;
    pthread_mutex_lock(&task->lock);
    if (!task->sources)
        task->sources = memory_zeroed(1, TASK_SOURCES_SIZE);
    slice known = slice_of(task->sources);
    if (task->sources && !has_source(known, source) && !has_source(known, S(MORE_SOURCES))) {
        if (known.len + 1 + source.len + sizeof " " MORE_SOURCES > TASK_SOURCES_SIZE)
            source = S(MORE_SOURCES);
        snprintf(task->sources + known.len, TASK_SOURCES_SIZE - known.len, "%s%.*s", known.len ? " " : "",
                 SLICE_ARGS(source));
        task->unsaved = true;
    }
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

slice task_sources(struct task *task, char out[TASK_SOURCES_SIZE])
{
    task = task->whole;
    pthread_mutex_lock(&task->lock);
    snprintf(out, TASK_SOURCES_SIZE, "%s", task->sources ? task->sources : "");
    pthread_mutex_unlock(&task->lock);
    return slice_of(out);
}

static bool has_passed(const struct task *task, const struct digest *value)
{
    for (size_t i = 0; i < task->passed_count; i++)
        if (memcmp(&task->passed[i], value, sizeof *value) == 0)
            return true;
    return false;
}

result task_restore_passed(struct task *task, const struct digest *value)
{
    if (task->passed_count == TASK_PASSED_MAX)
        return FAIL(ERR_LIMIT);
    struct digest *grown = memory_resize(task->passed, (task->passed_count + 1) * sizeof *value);
    if (!grown)
        return FAIL(ERR_MEMORY);
    task->passed = grown;
    task->passed[task->passed_count++] = *value;
    return OK;
}

void task_add_passed(struct task *task, const struct digest *value, bool despite_taint)
{
    struct recorder *recorder = task->shared_limits->recorder;
    pthread_mutex_lock(&task->lock);
    bool is_new = (despite_taint || !task_is_tainted(task)) && task->status != TASK_REMOVED &&
                  !has_passed(task, value) && !failed(task_restore_passed(task, value));
    if (is_new && recorder && failed(recorder->save_passed(recorder, task_id(task), value)))
        task->passed_count--;
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

void task_note_passed(struct task *task, const struct digest *value)
{
    task_add_passed(task, value, false);
}

bool task_has_passed(struct task *task, const struct digest *value)
{
    pthread_mutex_lock(&task->lock);
    bool found = has_passed(task, value);
    pthread_mutex_unlock(&task->lock);
    return found;
}

void task_note_location(struct task *task, slice url, uint64_t now)
{
    struct digest key = hash_sha256(url);
    pthread_mutex_lock(&task->lock);
    digest_set_put(&task->locations, &key, now + TASK_LOCATION_MS);
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

bool task_knows_location(struct task *task, slice url, uint64_t now)
{
    pthread_mutex_lock(&task->lock);
    uint64_t until = 0;
    if (task->locations.entries) {
        struct digest key = hash_sha256(url);
        until = digest_set_get(&task->locations, &key);
    }
    pthread_mutex_unlock(&task->lock);
    return now < until;
}

void task_note_issued(struct task *task, const struct digest *token)
{
    pthread_mutex_lock(&task->lock);
    digest_set_put(&task->issued, token, ++task->issued_uses);
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

bool task_knows_issued(struct task *task, const struct digest *token)
{
    pthread_mutex_lock(&task->lock);
    bool known = digest_set_get(&task->issued, token) != 0;
    if (known)
        digest_set_put(&task->issued, token, ++task->issued_uses);
    pthread_mutex_unlock(&task->lock);
    return known;
}

/* A digest's first two bytes choose its place in the set, and only its first 24 are handed over. */
static size_t sent_filter_bit(const struct digest *secret, size_t probe)
{
    const uint8_t *bytes = secret->bytes + 2 + 3 * probe;
    return (size_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]) % (8 * SENT_FILTER_BYTES);
}

static bool sent_filter_has(const struct sent_filter *filter, const struct digest *secret)
{
    bool has = filter->bits != NULL;
    for (size_t i = 0; has && i < SENT_FILTER_PROBES; i++) {
        size_t bit = sent_filter_bit(secret, i);
        has = filter->bits[bit / 8] >> bit % 8 & 1;
    }
    return has || filter->is_lost;
}

bool task_open_sent_filter(struct task *task)
{
    struct sent_filter *filter = &task->more_sent;
    if (!filter->bits)
        filter->bits = memory_zeroed(1, SENT_FILTER_BYTES);
    filter->is_lost |= !filter->bits;
    task->exported.has_sent_filter = false;
    return filter->bits != NULL;
}

void task_put_sent(struct task *task, const struct digest *secret, uint64_t stamp)
{
    if (digest_set_put_if_room(&task->sent, secret, stamp) || sent_filter_has(&task->more_sent, secret) ||
        !task_open_sent_filter(task))
        return;
    for (size_t i = 0; i < SENT_FILTER_PROBES; i++) {
        size_t bit = sent_filter_bit(secret, i);
        task->more_sent.bits[bit / 8] |= (uint8_t)(1U << bit % 8);
    }
}

void task_note_sent(struct task *task, const struct digest *secret)
{
    pthread_mutex_lock(&task->lock);
    task_put_sent(task, secret, ++task->issued_uses);
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

bool task_has_sent(struct task *task, const struct digest *secret)
{
    pthread_mutex_lock(&task->lock);
    bool known = digest_set_get(&task->sent, secret) != 0 || sent_filter_has(&task->more_sent, secret);
    pthread_mutex_unlock(&task->lock);
    return known;
}

void task_note_mcp(struct task *task, const struct digest *keys, size_t count)
{
    pthread_mutex_lock(&task->lock);
    task->mcp_notes++;
    for (size_t i = 0; i < count; i++)
        digest_set_put(&task->mcp, &keys[i], task->mcp_notes);
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

uint64_t task_mcp_stamp(struct task *task, const struct digest *key)
{
    pthread_mutex_lock(&task->lock);
    uint64_t stamp = digest_set_get(&task->mcp, key);
    pthread_mutex_unlock(&task->lock);
    return stamp;
}

struct mcp_memory *task_mcp_memory(struct task *task)
{
    return &task->mcp_memory;
}

void task_note_denial(struct task *task, uint64_t now, const struct event *event)
{
    struct task_denial denial = { now, event->id, event->reason, .port = event->port,
                                  .address = event->address };
    bool is_about_host = event->reason == REASON_HOST_NOT_ALLOWED ||
                         event->reason == REASON_PORT_NOT_ALLOWED || event->reason == REASON_PRIVATE_ADDRESS;
    if (!is_about_host || event->finding_count > 0 || failed(host_parse(event->host, &denial.host, NULL)))
        denial.host = (struct host){ "", 0 };
    slice message = event->message;
    size_t len = size_min(message.len, sizeof denial.message - 1);
    while (len > 0 && len < message.len && (message.ptr[len] & 0xc0) == 0x80)
        len--;
    if (len > 0)
        memcpy(denial.message, message.ptr, len);
    pthread_mutex_lock(&task->lock);
    if (!task->denials)
        task->denials = memory_zeroed(TASK_DENIALS_MAX, sizeof denial);
    if (task->denials)
        task->denials[task->denial_count++ % TASK_DENIALS_MAX] = denial;
    pthread_mutex_unlock(&task->lock);
    task_mark_news(task);
}

size_t task_denials(struct task *task, struct task_denial out[TASK_DENIALS_MAX])
{
    pthread_mutex_lock(&task->lock);
    size_t count = size_min(task->denial_count, TASK_DENIALS_MAX);
    for (size_t i = 0; i < count; i++)
        out[i] = task->denials[(task->denial_count - 1 - i) % TASK_DENIALS_MAX];
    pthread_mutex_unlock(&task->lock);
    return count;
}

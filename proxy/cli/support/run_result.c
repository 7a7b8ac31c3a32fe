#include "proxy/cli/support/run_result.h"

#include "base/encoding.h"
#include "proxy/pep/json/unicode.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/writeback/record.h"

#include <stdio.h>
#include <unistd.h>

static json_t *json_exact(slice bytes)
{
    return json_stringn(bytes.len ? (const char *)bytes.ptr : "", bytes.len);
}

json_t *json_lossy(slice bytes)
{
    CLEANUP(buf_free) struct buf text = { .limit = SIZE_MAX / 2 };
    while (bytes.len > 0) {
        int32_t character = unicode_next(&bytes);
        need_ok(unicode_put(&text, character == UNICODE_INVALID ? UNICODE_REPLACEMENT : character));
    }
    return json_exact(buf_slice(&text));
}

/* Sets `key` to the text, and if that is not exact, `KEY_base64` to the bytes. */
static void json_set_output(json_t *object, const char *key, slice bytes)
{
    if (json_object_set_new(object, key, json_exact(bytes)) == 0)
        return;
    CLEANUP(buf_free) struct buf encoded = { 0 };
    char name[32];
    snprintf(name, sizeof name, "%s_base64", key);
    need_ok(base64_encode(bytes, &encoded));
    json_object_set_new(object, key, json_lossy(bytes));
    json_object_set_new(object, name, json_exact(buf_slice(&encoded)));
}

slice capture_keep(void *context, int number, slice bytes)
{
    struct capture *capture = context;
    struct buf *kept = &capture->streams[number == STDERR_FILENO];
    capture->is_truncated |= bytes.len > CAPTURE_MAX_BYTES - kept->len;
    need_ok(buf_put(kept, slice_take(bytes, CAPTURE_MAX_BYTES - kept->len)));
    return S("");
}

void capture_finish(struct capture *capture, json_t *report)
{
    for (size_t i = 0; i < COUNT_OF(capture->streams); i++) {
        json_set_output(report, i ? "stderr" : "stdout", buf_slice(&capture->streams[i]));
        buf_free(&capture->streams[i]);
    }
    json_object_set_new(report, "truncated", json_boolean(capture->is_truncated));
}

void result_describe(json_t *report, const struct plan *plan, const struct publications *publications)
{
    char created[32], address[ADDRESS_TEXT_SIZE];
    struct tm now;
    strftime(created, sizeof created, "%FT%TZ", gmtime_r(&(time_t){ time(NULL) }, &now));
    json_t *ports = json_array();
    for (const struct publication *one = publications->items; one < publications->items + publications->count;
         one++)
        json_array_append_new(
            ports, json_pack("{ss si}", "address", endpoint_format(&one->host, address), "port", one->port));
    json_auto_t *members = json_pack("{ss ss so so}", "isolation", plan->backend->name, "created", created,
                                     "workdir", json_lossy(slice_of(plan->folder)), "published", ports);
    json_object_update(report, members);
}

static json_t *describe_changes(const struct plan_writeback *writeback)
{
    struct records all = writeback->state ? records_list(writeback->state) : (struct records){ 0 };
    uint64_t applied = 0, staged = 0;
    for (size_t i = 0; i < all.count; i++) {
        const struct record *record = &all.items[i];
        if (strcmp(record->id, writeback->run_id) != 0)
            continue;
        *(record->state == RECORD_STAGED ? &staged : &applied) += record->change_count;
        staged += record->held_count;
    }
    return json_pack("{sI sI}", "applied", (json_int_t)applied, "staged", (json_int_t)staged);
}

void result_conclude(json_t *report, int status, int64_t began_ms, int summary_file,
                     const struct plan_writeback *writeback)
{
    json_auto_t *own = json_pack("{si sI so si s[]}", "exit_code", status, "duration_ms",
                                 (json_int_t)(clock_ms() - began_ms), "changes", describe_changes(writeback),
                                 "refused", 0, "refusals");
    lseek(summary_file, 0, SEEK_SET);
    json_auto_t *summary = json_loadfd(summary_file, 0, NULL);
    for (const char *const *key = WORDS("refused", "refusals"); *key; key++)
        json_object_set(own, *key, json_object_get(summary, *key));
    json_object_update(report, own);
}

void result_print(const json_t *report)
{
    json_dumpf(report, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

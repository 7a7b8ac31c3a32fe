/* What a sandbox and its commands came to, as JSON. docs/guides/sandbox-api.md lists the members. */
#pragma once
#include "proxy/cli/support/publish.h"
#include "proxy/sandbox/plan.h"

#include <jansson.h>

#define CAPTURE_MAX_BYTES (16 * MIB) /* of each of stdout and stderr */

json_t *json_lossy(slice bytes); /* a string, with U+FFFD for each byte that is not UTF-8 */

struct capture {
    struct buf streams[2];
    bool is_truncated;
};

slice capture_keep(void *context, int number, slice bytes);   /* an output_encoder, for a capture */
void capture_finish(struct capture *capture, json_t *report); /* moves it there */

void result_describe(json_t *report, const struct plan *plan, const struct publications *publications);

/* `summary_file` holds what summary_write_json() wrote, if the proxy got that far. */
void result_conclude(json_t *report, int status, int64_t began_ms, int summary_file,
                     const struct plan_writeback *writeback);

void result_print(const json_t *report); /* one line on stdout */

/* The question is FRAME_GET with a byte that says whether --expose is given, the source's real path, a NUL,
 * and the path that it was named by. The answer is FRAME_RESULT and an archive, which holds each masked file
 * and marks each hidden path as removed. */
#include "proxy/sandbox/live_masks.h"

#include "proxy/sandbox/live_registry.h"
#include "proxy/sandbox/secrets/secrets.h"
#include "proxy/store/file.h"
#include "proxy/store/state.h"
#include "rules/read/baseline.h"

#include <fcntl.h>

static result mask_source(struct plan *plan, const struct compiled_policy *compiled, const char *top,
                          const char *named, bool exposes, struct problem *problem)
{
    const struct policy *baseline = compiled->policy->baseline;
    if (exposes && !baseline_permits(baseline, MAY_EXPOSE))
        return problem_set(problem, ERR_DENIED, "--expose is refused: the baseline %s lacks tasks_may: [%s]",
                           baseline->place.file, permission_name(MAY_EXPOSE));
    if (path_within_any(top, &plan->hidden))
        return problem_set(problem, ERR_INVALID,
                           "%.300s: no task sees Bailiff's own policies, credential files and state", top);
    plan->folder = top;
    plan->shares[0] = (struct share){ top, top, SHARE_RETURNS };
    plan->share_count = 1;
    plan->substitutes = NULL;
    if (stat(top, &plan->shares[0].status) != 0)
        return system_failed(top, problem);
    if (!S_ISDIR(plan->shares[0].status.st_mode) && strcmp(named, top) != 0)
        plan->shares[plan->share_count++] = (struct share){ named, named, SHARE_RETURNS };
    struct digest key;
    TRY(state_key(plan->writeback.state, STATE_KEY_PLACEHOLDERS, &key, problem));
    return work_secrets_mask(plan, compiled, &key, &(struct strings){ 0 }, &(struct work_secrets){ 0 },
                             problem);
}

void live_masks_answer(struct channel *channel, struct plan *plan, const struct compiled_policy *compiled)
{
    struct frame frame;
    struct problem problem;
    uint8_t exposes;
    if (!channel_await(channel, &frame) || !frame_pull(&frame, &exposes, sizeof exposes))
        return;
    const char *top = process_copy(slice_split(&frame.body, '\0'));
    bool has_failed = failed(mask_source(plan, compiled, top, process_copy(frame.body), exposes, &problem));
    copy_put_result(channel, has_failed ? problem.text : "");
    if (has_failed)
        return;
    for (size_t i = 0; i < plan->hidden.count; i++)
        if (path_within(plan->hidden.items[i], top) && tree_has(AT_FDCWD, plan->hidden.items[i]))
            archive_put_mark(channel, ARCHIVE_REMOVED, plan->hidden.items[i]);
    for (const struct substitute *file = plan->substitutes; file; file = file->next)
        archive_put_file(channel, file->host_path, 0, file->content);
    archive_end(channel);
}

/* `frame` is its FRAME_ENTRY, and becomes the frame after its content. NULL if the answer is cut short. */
static struct copy_mask *read_mask(struct channel *channel, struct frame *frame)
{
    struct archive_entry head;
    if (frame->kind != FRAME_ENTRY || !frame_pull(frame, &head, sizeof head))
        return NULL;
    struct copy_mask *mask = process_alloc(1, sizeof *mask);
    *mask = (struct copy_mask){ process_copy(frame->body), head.kind == ARCHIVE_REMOVED };
    CLEANUP(buf_free) struct buf content = { .limit = SIZE_MAX / 2 };
    while (channel_await(channel, frame)) {
        if (frame->kind != FRAME_DATA) {
            mask->content = process_slice(buf_slice(&content));
            return mask;
        }
        need_ok(buf_put(&content, frame->body));
    }
    return NULL;
}

static result read_masks(struct channel *channel, const char *top, const struct strings *exposed,
                         struct copy_mask **out, struct problem *problem)
{
    struct work_secrets secrets = { 0 };
    struct frame frame;
    TRY(copy_await_result(channel, problem));
    for (bool has_frame = channel_await(channel, &frame); !has_frame || frame.kind != FRAME_END;) {
        struct copy_mask *mask = has_frame ? read_mask(channel, &frame) : NULL;
        if (!mask)
            return problem_set(problem, ERR_SYSTEM, "the copy was cut short");
        if (!mask->is_hidden && path_within_any(mask->path, exposed))
            continue;
        const char *shown = strcmp(mask->path, top) == 0 ? file_copy_name(top) : path_below(mask->path, top);
        mask->path = path_below(mask->path, top);
        mask->next = *out;
        *out = mask;
        if (mask->is_hidden)
            print_notice("left out %s: it is hidden from the task", shown);
        else
            strings_push(&secrets.masked, shown);
    }
    work_secrets_report(&secrets);
    return OK;
}

result live_masks_ask(int folder, const char *id, const char *top, const char *named,
                      const struct strings *exposed, struct copy_mask **out, struct problem *problem)
{
    struct channel channel;
    TRY(live_connect(folder, id, LIVE_MASKS, &channel, problem));
    uint8_t exposes = exposed->count > 0;
    CLEANUP(buf_free) struct buf paths = { 0 };
    need_ok(buf_format(&paths, "%s%c%s", top, '\0', named));
    channel_put(&channel, FRAME_GET, VALUE_SLICE(exposes), buf_slice(&paths));
    channel_flush(&channel);
    result outcome = read_masks(&channel, top, exposed, out, problem);
    channel_close(&channel);
    return outcome;
}

#include "proxy/sandbox/writeback/writeback.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/fs/toolchains.h"
#include "proxy/sandbox/writeback/agent_folder.h"
#include "proxy/sandbox/writeback/bases.h"
#include "proxy/sandbox/writeback/changes.h"
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/sandbox/writeback/substitutes.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define COMMAND_SHOWN_MAX 60

static void name_undo(const struct record *record, const char *state_flag)
{
    struct journal journal = journal_load(record->folder);
    uint64_t added = 0, changed = 0, removed = 0;
    for (const struct change *change = journal.changes; change < journal.changes + journal.count; change++) {
        char letter = change->kind == CHANGE_FILE ? change_letter(change) : 0;
        added += letter == 'A';
        changed += letter == 'M';
        removed += letter == 'D';
    }
    if (changed + removed > 0)
        print_notice("files: %" PRIu64 " changed, %" PRIu64 " added, %" PRIu64
                     " removed. To put them back: bailiff changes undo %s%s",
                     changed, added, removed, record->id, state_flag);
}

static void leave_staged(struct record *record, const char *state_flag)
{
    struct journal preview = changes_preview(record);
    uint64_t count = preview.held.count;
    bool matters = count > 0;
    for (size_t i = 0; i < preview.count; i++) {
        count += change_letter(&preview.changes[i]) != 0;
        matters |= change_matters(&preview.changes[i]);
    }
    for (size_t i = 0; i < preview.notes.count; i++)
        print_notice("if applied now: %s", preview.notes.items[i]);
    record->state = matters ? RECORD_STAGED : RECORD_APPLIED;
    record->change_count = count;
    need(record_save(record), "cannot write in %s", record->path);
    if (matters) {
        record_secure_staged(record);
        changes_name_staged(record, size_max(count, 1), state_flag);
    } else {
        record_drop_staged(record);
    }
}

static bool was_tainted(const struct plan *plan)
{
    return plan->writeback.is_tainted && *plan->writeback.is_tainted;
}

static _Noreturn void write_back(const struct sandbox *sandbox, struct record *record, int layers)
{
    const struct plan *plan = &sandbox->plan;
    setsid(); /* so that a signal to the job cannot leave it half done */
    const struct share *work = plan_share_at(plan, plan->folder);
    if (work && work->status.st_uid == record->user)
        renameat(sandbox->scratch.folder, BASES_FILE, layers, BASES_FILE);
    if (sandbox->is_privileged)
        tree_give(layers, record->user, record->group);
    substitutes_restore(plan, record, layers);
    need(record_create(record, plan->writeback.state, &sandbox->scratch, layers_folder(record->user)),
         "no change is applied, since none could be undone: cannot write in %s", plan->writeback.state);
    record_open(record, !plan->writeback.stays_staged);
    if (plan->writeback.stays_staged) {
        leave_staged(record, plan->writeback.state_flag);
        _exit(0);
    }
    struct instruction_guard guard = { was_tainted(plan) };
    bool is_whole =
        changes_apply(record, &(struct changes_options){ plan->return_bytes, plan->writeback.keep_bytes,
                                                         plan->writeback.state_flag, &guard });
    if (guard.stages_all) {
        print_notice("all changes stay staged: %s", guard.stages_all);
        leave_staged(record, plan->writeback.state_flag);
    }
    name_undo(record, plan->writeback.state_flag);
    _exit(!is_whole);
}

static int write_back_in_child(const struct sandbox *sandbox, struct record *record, int layers)
{
    pid_t child = process_fork();
    if (child == 0)
        write_back(sandbox, record, layers);
    return process_wait(child);
}

static const char *describe_command(const char *const *words)
{
    const char *text = words[0];
    while (*++words && strlen(text) < COMMAND_SHOWN_MAX)
        text = process_format("%s %.*s", text, COMMAND_SHOWN_MAX, *words);
    return process_format("%.*s", COMMAND_SHOWN_MAX, text);
}

/* The record of the shares that have the same owner as `first`. False if none of them has changed. */
static bool describe(const struct sandbox *sandbox, const struct share *first, int layers,
                     struct record *record)
{
    const struct plan *plan = &sandbox->plan;
    const struct share *work = plan_share_at(plan, plan->folder);
    const char *own_folder = work ? work->host : plan->folder;
    *record = (struct record){ plan->writeback.run_id,
                               plan->writeback.work_folder ? plan->writeback.work_folder : own_folder,
                               describe_command(plan->arguments),
                               sandbox->started,
                               first->status.st_uid,
                               first->status.st_gid,
                               .hidden = plan->hidden,
                               .shown = toolchains_shown(plan) };
    bool has_changed = false;
    for (const struct share *share = first; share < plan->shares + plan->share_count; share++) {
        size_t index = (size_t)(share - plan->shares);
        if (share->use != SHARE_RETURNS || share->status.st_uid != record->user)
            continue;
        record_add_target(record, (struct target){ index, share_folder(share), share_file_name(share),
                                                   share->status.st_mtim, plan_covered(plan, share) });
        tree_unlock(layers, layer_name(index, LAYER_STAGE), S_IFDIR);
        CLEANUP(descriptor_close) int stage = tree_open(layers, layer_name(index, LAYER_STAGE));
        has_changed |= stage >= 0 && !tree_is_empty(stage);
    }
    return has_changed;
}

/* The state folder holds keys and kept secrets, which the user's `git add --all` must not take. */
static void ignore_state_folder(const struct plan *plan)
{
    const char *path = process_format("%s/.gitignore", plan->writeback.state);
    if (plan_share_holding(plan, plan->writeback.state) && !tree_has(AT_FDCWD, path))
        tree_write(AT_FDCWD, path, S("*\n"));
}

bool writeback_run(const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    bool is_whole = true, has_run = false;
    if (plan->writeback.state)
        ignore_state_folder(plan);
    agent_folder_set_aside(&plan->writeback, was_tainted(plan), sandbox->started);
    for (const struct share *share = plan->shares; share < plan->shares + plan->share_count; share++) {
        const char *name = layers_folder(share->status.st_uid);
        CLEANUP(descriptor_close) int layers =
            share->use == SHARE_RETURNS ? tree_open(sandbox->scratch.folder, name) : -1;
        struct record record;
        if (layers < 0 || !describe(sandbox, share, layers, &record))
            continue;
        has_run = true;
        int status = write_back_in_child(sandbox, &record, layers);
        /* Until a record has the layers, no later command can finish the job. */
        if (tree_has(sandbox->scratch.folder, name)) {
            print_notice("trying again");
            status = write_back_in_child(sandbox, &record, layers);
        }
        is_whole &= status == 0;
        const char *kept =
            tree_has(sandbox->scratch.folder, name) ? scratch_keep(&sandbox->scratch, name) : NULL;
        if (kept)
            print_notice("the changes to %s are kept, unchecked, in %s", share->host, kept);
        else if (status > 1)
            print_notice(
                "the changes to %s were not all applied; finish with 'bailiff changes apply %s%s', or "
                "undo them",
                share->host, record.id, plan->writeback.state_flag);
    }
    if (has_run)
        records_expire(plan->writeback.state, size_max(plan->writeback.keep_bytes, PLAN_KEEP_BYTES));
    return is_whole;
}

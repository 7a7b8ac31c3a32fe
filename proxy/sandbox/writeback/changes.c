#include "proxy/sandbox/writeback/changes.h"

#include "proxy/sandbox/writeback/apply.h"
#include "proxy/sandbox/writeback/in_use.h"
#include "proxy/sandbox/writeback/merge.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#define MISSES_NAMED_MAX 25

struct misses {
    unsigned count;
    bool holds; /* skipped steps can be merged again from the stage */
    bool has_failed;
    bool awaits_writer; /* a file was in use, so applying an undone run must be possible once more */
};

static const char *shown(const struct record *record, const struct change *change)
{
    if (change->kind == CHANGE_FILE)
        return record_show_path(record, change_host_path(change));
    return process_format("%s of %s", change->checkout ? "the checkout" : change->path,
                          record_show_path(record, change->root));
}

static void report_miss(struct apply *apply, const struct change *change, enum step_result why)
{
    const char *cause = why == STEP_CONFLICT ? "it has changed on the host"
                        : why == STEP_IN_USE ? IN_USE_TEXT
                        : why == STEP_NO_ROOM && errno == EFBIG
                            ? "what it replaces is too large to keep for undo; see --keep-limit"
                        : why == STEP_NO_ROOM
                            ? process_format("what it replaces cannot be kept for undo: %s", strerror(errno))
                            : strerror(errno);
    struct misses *misses = apply->context;
    const char *kept = apply_kept_name((size_t)(change - apply->journal->changes), false);
    misses->has_failed = true;
    misses->awaits_writer |= why == STEP_IN_USE;
    if (misses->count++ >= MISSES_NAMED_MAX)
        return;
    print_notice("%s: %s (%s)", apply->is_undo ? "not undone" : "not brought back",
                 shown(apply->record, change), cause);
    if (apply->is_undo && change->kind == CHANGE_FILE && tree_has(apply->kept, kept))
        print_notice("  its version from before the run is %s/" RECORD_KEPT_FOLDER "/%s", apply->record->path,
                     kept);
}

/* Not reported: a folder that must stay because it is not empty, and git's temporary files. */
static void on_miss(struct apply *apply, struct change *change, enum step_result why)
{
    struct misses *misses = apply->context;
    bool is_file = change->kind == CHANGE_FILE;
    bool is_named = change->checkout ? strcmp(change->path, "HEAD") == 0
                                     : why != STEP_CONFLICT || !is_file || change_letter(change) ||
                                           slice_ends(slice_of(change->path), S("config"));
    if (is_named)
        report_miss(apply, change, why);
    if (!misses->holds)
        return;
    change->is_skipped = true;
    if (is_file && !change->checkout && *change->source != '/' && (is_named || !change->after.mode) &&
        !(S_ISDIR(change->before.mode) && S_ISDIR(change->after.mode)))
        table_add(&apply->journal->held, slice_of(change_host_path(change)), S(""));
}

static void save(struct record *record, enum record_state state)
{
    record->state = state;
    record->writer = getpid();
    need(record_save(record), "cannot write in %s", record->path);
}

static pid_t interrupted_writer(const struct record *record)
{
    return record->state == RECORD_APPLYING || record->state == RECORD_UNDOING ? record->writer : 0;
}

static bool is_wholly_staged(const struct record *record, const struct journal *journal)
{
    return record->state == RECORD_STAGED ||
           (record->state == RECORD_APPLYING && journal->count + journal->held.count == 0);
}

/* Adds the steps for the staged changes to the journal. A path that was held back stays so only if this merge
 * holds it back again. */
static bool merge_staged(const struct record *record, struct journal *journal, const struct table *only,
                         struct merge settings)
{
    need(record->staged >= 0, "the staged changes of run %s are gone", record->id);
    struct merge *merge = process_alloc(1, sizeof *merge);
    *merge = settings;
    merge->record = record;
    merge->journal = journal;
    merge->only = only;
    journal->held = (struct table){ 0 };
    merge_stages(merge);
    return !merge->has_failed;
}

struct journal changes_preview(const struct record *record)
{
    struct journal saved = journal_load(record->folder), preview = { 0 };
    bool is_whole = is_wholly_staged(record, &saved);
    table_sort(&saved.held);
    if (is_whole || saved.held.count > 0)
        merge_staged(record, &preview, is_whole ? NULL : &saved.held,
                     (struct merge){ .bytes_left = UINT64_MAX, .is_preview = true });
    return preview;
}

static bool stages_all(const struct changes_options *options)
{
    return options->guard && options->guard->stages_all;
}

/* If the host's git changes a checkout between the merge and its steps, a second merge leaves that checkout
 * alone. */
static bool apply_staged(struct apply *apply, const struct changes_options *options, bool is_whole)
{
    struct record *record = apply->record;
    struct journal *journal = apply->journal;
    struct table held = journal->held;
    size_t note_count = journal->notes.count;
    bool is_merged = true;
    table_sort(&held);
    for (int attempt = 0; attempt < 2; attempt++) {
        size_t first = journal->count;
        journal->notes.count = note_count;
        is_merged = merge_staged(record, journal, is_whole ? NULL : &held,
                                 (struct merge){ .bytes_left = options->return_bytes,
                                                 .guard = options->guard,
                                                 .keeps_checkouts = attempt > 0 });
        if (stages_all(options))
            return true;
        if (journal->count == first)
            break;
        save(record, RECORD_APPLYING);
        need(journal_save(journal, record->folder), "cannot write in %s", record->path);
        apply->stops_at_checkout = attempt == 0;
        size_t stopped_at = apply_journal(apply, first);
        if (stopped_at == journal->count)
            break;
        while (stopped_at < journal->count)
            journal->changes[stopped_at++].is_skipped = true;
    }
    for (size_t i = note_count; i < journal->notes.count; i++)
        print_notice("%s", journal->notes.items[i]);
    return is_merged;
}

void changes_name_staged(const struct record *record, uint64_t count, const char *state_flag)
{
    print_notice("%" PRIu64 " %s staged. See %s with: bailiff changes show %s%s", count,
                 count == 1 ? "change is" : "changes are", count == 1 ? "it" : "them", record->id,
                 state_flag);
    print_notice("then apply %s with: bailiff changes apply %s%s", count == 1 ? "it" : "them", record->id,
                 state_flag);
}

static void finish(struct apply *apply, enum record_state state)
{
    const struct misses *misses = apply->context;
    if (misses->count > MISSES_NAMED_MAX)
        print_notice("and %u more", misses->count - MISSES_NAMED_MAX);
    apply->record->held_count = apply->journal->held.count;
    apply->record->change_count = 0;
    for (const struct change *change = apply->journal->changes;
         change < apply->journal->changes + apply->journal->count; change++)
        apply->record->change_count += change_matters(change);
    save(apply->record, state);
}

bool changes_apply(struct record *record, const struct changes_options *options)
{
    struct journal journal = journal_load(record->folder);
    struct misses misses = { .holds = record->state != RECORD_UNDONE && record->state != RECORD_UNDOING };
    struct apply apply = { record,
                           &journal,
                           .room = options->keep_bytes,
                           .interrupted = interrupted_writer(record),
                           .on_miss = on_miss,
                           .context = &misses };
    bool is_whole = is_wholly_staged(record, &journal), is_merged = true;
    if (is_whole || (record->state == RECORD_APPLIED && journal.held.count > 0)) {
        is_merged = apply_staged(&apply, options, is_whole);
        if (stages_all(options))
            return true;
    } else if (record->state != RECORD_APPLIED) {
        save(record, RECORD_APPLYING);
        apply_journal(&apply, 0);
    }
    if (misses.count > 0 || journal.held.count + record->held_count > 0)
        need(journal_save(&journal, record->folder), "cannot write in %s", record->path);
    finish(&apply, misses.awaits_writer && !misses.holds ? RECORD_UNDONE : RECORD_APPLIED);
    if (journal.held.count > 0) {
        record_secure_staged(record);
        changes_name_staged(record, journal.held.count, options->state_flag);
    } else {
        record_drop_staged(record);
    }
    return is_merged && !misses.has_failed;
}

void changes_discard(struct record *record)
{
    struct journal journal = journal_load(record->folder);
    journal.held.count = record->held_count = 0;
    if (record->state == RECORD_STAGED)
        record->change_count = 0;
    need(journal_save(&journal, record->folder), "cannot write in %s", record->path);
    save(record, record->state == RECORD_STAGED ? RECORD_APPLIED : record->state);
    record_drop_staged(record);
}

struct use {
    struct timespec since;
    bool is_found;
};

static bool find_use(void *context, const struct tree_entry *entry)
{
    struct use *use = context;
    use->is_found |= !S_ISDIR(entry->status.st_mode) && strcmp(entry->name, "index") != 0 &&
                     time_is_after(entry->status.st_ctim, use->since);
    return !use->is_found;
}

/* Undo treats a repository that the task created as a whole: once the user has worked in it, it stays. A
 * changed index does not count as work, since `git status` rewrites it. */
static bool settle_new_repository(const struct record *record, struct journal *journal,
                                  const struct change *head)
{
    const char *git_dir = path_absolute("..", change_host_path(head));
    const char *inner = process_format("%s", path_below(git_dir, head->root));
    CLEANUP(descriptor_close) int folder = tree_open(AT_FDCWD, git_dir);
    struct use use = { record->last_used };
    tree_walk(folder, &(struct tree_visitor){ find_use, .context = &use });
    for (struct change *change = journal->changes; change < journal->changes + journal->count; change++) {
        struct stat index;
        if (change->kind != CHANGE_FILE || strcmp(change->root, head->root) != 0 ||
            (*inner && !path_within(change->path, inner)))
            continue;
        change->is_permanent |= use.is_found;
        if (strcmp(path_below(change->path, inner), "index") == 0 &&
            fstatat(folder, "index", &index, AT_SYMLINK_NOFOLLOW) == 0)
            change->after = version_of(&index);
    }
    if (use.is_found)
        print_notice("not undone: %s (a repository that has been used since)",
                     record_show_path(record, git_dir));
    return !use.is_found;
}

static bool makes_repository(const struct change *change)
{
    const char *path = process_format("/%s", change->path);
    return change->kind == CHANGE_FILE && change->is_in_git_dir && !change->before.mode &&
           slice_ends(slice_of(path), S("/HEAD")) && !strstr(path, "/logs/") && !strstr(path, "/refs/");
}

bool changes_undo(struct record *record)
{
    struct journal journal = journal_load(record->folder);
    struct misses misses = { 0 };
    struct apply apply = { record,
                           &journal,
                           .is_undo = true,
                           .room = UINT64_MAX,
                           .interrupted = interrupted_writer(record),
                           .on_miss = on_miss,
                           .context = &misses };
    if (is_wholly_staged(record, &journal))
        return true;
    for (size_t i = 0; record->state == RECORD_APPLIED && i < journal.count; i++)
        if (makes_repository(&journal.changes[i]))
            misses.has_failed |= !settle_new_repository(record, &journal, &journal.changes[i]);
    save(record, RECORD_UNDOING);
    apply_journal(&apply, 0);
    finish(&apply, RECORD_UNDONE);
    return !misses.has_failed;
}

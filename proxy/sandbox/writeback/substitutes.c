#include "proxy/sandbox/writeback/substitutes.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/sandbox/fs/owner.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* Puts the real values back into a file that the task saw a substitute for. If that fails, the task's version
 * takes another name. That version is also saved in `layers` as `copy`, in case the host's file changes too,
 * or this has to be done again. */
static void restore(int stage, const char *path, const struct substitute *substitute, int layers,
                    const char *copy)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    CLEANUP(descriptor_close) int folder =
        tree_resolve(stage, process_copy(slice_at(path, (size_t)(name - path))), O_PATH);
    CLEANUP(buf_wipe) struct buf restored = { 0 };
    struct stat status;
    slice edited;
    if (folder < 0 || fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(status.st_mode))
        return;
    struct stat parent;
    if (fstat(folder, &parent) == 0)
        tree_unlock(folder, ".", parent.st_mode);
    bool is_read = tree_read(layers, copy, BUF_DEFAULT_LIMIT, &edited) ||
                   tree_read(folder, name, BUF_DEFAULT_LIMIT, &edited);
    result outcome = is_read ? substitute->restore(substitute->context, edited, &restored) : FAIL(ERR_SYSTEM);
    if (outcome.code == ERR_MEMORY)
        need_ok(outcome);
    if (failed(outcome)) {
        const char *other = process_format("%s.task", name);
        need(tree_remove(folder, other) && renameat(folder, name, folder, other) == 0, "cannot rename %s",
             path);
        print_notice("%s stays as it was; the task's version, with placeholders, is %s.task", path, path);
        return;
    }
    /* A new file, since the task may have given the old one other names, which must keep the placeholders. */
    CLEANUP(descriptor_close) int content = memory_file(buf_slice(&restored));
    const char *draft = process_format("%s.new", copy);
    need(tree_write(layers, draft, edited) && renameat(layers, draft, layers, copy) == 0 &&
             tree_copy_file(content, &status, folder, name),
         "cannot write %s", path);
}

struct search {
    slice content;
    bool is_found;
};

/* Also makes the stage accessible, so that no permission keeps restore() from a file. */
static bool find_copy(void *context, const struct tree_entry *entry)
{
    struct search *search = context;
    slice content;
    stage_make_readable(entry);
    search->is_found |= search->content.len > 0 && (size_t)entry->status.st_size == search->content.len &&
                        tree_read(entry->folder, entry->name, search->content.len, &content) &&
                        slice_equal(content, search->content);
    return true;
}

/* A plain removal is written back, since it can be undone. A move is not: after `mv .env .env.local` the user
 * would not notice that the real values were gone. */
static bool is_moved(int stage, const char *path, const struct substitute *substitute)
{
    struct stat status;
    struct search search = { substitute->content };
    if (!stage_removes(stage, path))
        return fstatat(stage, path, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(status.st_mode) &&
               !is_whiteout(&status);
    tree_walk(stage, &(struct tree_visitor){ find_copy, .context = &search });
    return search.is_found;
}

/* Whether the stage leaves `path` a file, or the link that it is on the host. */
static bool keeps_sign(int stage, const char *path, const char *host_path)
{
    struct stat host, staged;
    CLEANUP(descriptor_close) int file = tree_resolve(stage, path, O_PATH | O_NOFOLLOW);
    if (file < 0)
        return errno == ENOENT && !stage_removes(stage, path);
    if (fstat(file, &staged) != 0 || is_whiteout(&staged) || lstat(host_path, &host) != 0)
        return false;
    return S_ISLNK(host.st_mode) ? S_ISLNK(staged.st_mode) && slice_equal(tree_read_link(file, ""),
                                                                          tree_read_link(AT_FDCWD, host_path))
                                 : S_ISREG(staged.st_mode);
}

/* After `rm .env`, the next task would read the file that the link led to. */
static void protect_signs(struct record *record, const struct target *target, int stage,
                          const struct substitute *masked)
{
    if (record_target_for(record, masked->host_path) == target &&
        stage_removes(stage, path_below(masked->host_path, target->folder)) &&
        !path_within_any(masked->host_path, &record->hidden))
        return;
    for (size_t i = 0; i < masked->signs.count; i++) {
        const char *sign = masked->signs.items[i];
        if (strcmp(sign, masked->host_path) == 0 || record_target_for(record, sign) != target ||
            path_within_any(sign, &record->hidden) ||
            keeps_sign(stage, path_below(sign, target->folder), sign))
            continue;
        print_notice("%s stays, since without it the next run would not mask %s",
                     record_show_path(record, sign), record_show_path(record, masked->host_path));
        strings_push(&record->hidden, sign);
    }
}

static void restore_in(const struct plan *plan, struct record *record, const struct target *target,
                       int layers, int stage)
{
    tree_walk(stage, &(struct tree_visitor){ find_copy, .context = &(struct search){ S("") } });
    for (const struct substitute *each = plan->substitutes; each; each = each->next) {
        if (record_target_for(record, each->host_path) != target || !tree_has(AT_FDCWD, each->host_path))
            continue;
        const char *path = path_below(each->host_path, target->folder);
        const char *shown = record_show_path(record, each->host_path);
        if (is_moved(stage, path, each)) {
            print_notice("%s stays, since what the task moved has only placeholders", shown);
            strings_push(&record->hidden, each->host_path);
        } else if (stage_removes(stage, path) && !strstr(each->host_path, ".git/")) {
            print_notice("the task removed %s, which has your secrets", shown);
        }
    }
    for (const struct substitute *each = plan->substitutes; each; each = each->next)
        protect_signs(record, target, stage, each);
    pid_t child = process_fork();
    if (child == 0) { /* restore() parses what the task wrote */
        owner_become(record->user, record->group, -1);
        for (const struct substitute *each = plan->substitutes; each; each = each->next)
            if (record_target_for(record, each->host_path) == target)
                restore(stage, path_below(each->host_path, target->folder), each, layers,
                        record_masked_copy(record, each->host_path));
        _exit(0);
    }
    if (process_wait(child) != 0)
        die("no change is applied, since the masked files could not be restored");
}

void substitutes_restore(const struct plan *plan, struct record *record, int layers)
{
    for (const struct substitute *each = plan->substitutes; each; each = each->next)
        strings_push(&record->masked, each->host_path);
    for (const struct target *target = record->targets; target < record->targets + record->target_count;
         target++) {
        CLEANUP(descriptor_close) int stage = tree_open(layers, layer_name(target->share, LAYER_STAGE));
        if (stage >= 0 && plan->substitutes)
            restore_in(plan, record, target, layers, stage);
        tree_remove(layers, layer_name(target->share, LAYER_FRONT));
    }
}

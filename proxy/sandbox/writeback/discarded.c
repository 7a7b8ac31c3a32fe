#include "proxy/sandbox/writeback/discarded.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/fs/view.h"
#include "proxy/store/file.h"

#define NAMES_MAX 5

struct search {
    const char *work_folder; /* from the home folder */
    struct strings found;
};

/* A mount point, or a folder on the way to one, has no content. */
static bool find_content(void *is_found, const struct tree_entry *entry)
{
    *(bool *)is_found |= S_ISREG(entry->status.st_mode) && entry->status.st_size > 0;
    return !*(bool *)is_found;
}

static bool visit(void *context, const struct tree_entry *entry)
{
    struct search *search = context;
    if (path_within(search->work_folder, entry->path))
        return true;
    if (entry->name[0] == '.' || strcmp(entry->path, "go") == 0 || search->found.count > NAMES_MAX)
        return false;
    bool has_content = false;
    find_content(&has_content, entry);
    CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
    if (folder >= 0)
        tree_walk(folder, &(struct tree_visitor){ find_content, .context = &has_content });
    if (has_content)
        strings_push(&search->found, process_format("%s", entry->path));
    return false;
}

void discarded_report(const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    const struct share *work = plan_share_at(plan, plan->folder);
    CLEANUP(descriptor_close) int home = tree_open(sandbox->scratch.folder, VIEW_HOME_SCRATCH);
    if (home < 0 || !work || work->use != SHARE_RETURNS || !path_within(plan->folder, plan->home))
        return;
    struct search search = { path_below(plan->folder, plan->home) };
    tree_walk(home, &(struct tree_visitor){ visit, .context = &search });
    const char *names = "";
    for (size_t i = 0; i < size_min(search.found.count, NAMES_MAX); i++)
        names = process_format("%s%s~/%s", names, i ? ", " : "", search.found.items[i]);
    if (*names)
        print_notice("not brought back: %s%s (outside the work folder; to keep what a task writes elsewhere, "
                     "add --mount FOLDER:rw)",
                     names, search.found.count > NAMES_MAX ? " and more" : "");
}

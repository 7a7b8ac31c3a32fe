/* Reports the changed files that can later run or configure something on the host without the user
 * noticing. */
#include "base/embed.h"
#include "proxy/sandbox/writeback/merge.h"
#include "rules/policy.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>

EMBEDDED(notable_list)

#define AGENTS_HEADING "an editor's or agent's setting"

/* Whether `pattern` fits a run of whole names in the path. */
static bool fits(const char *pattern, const char *path)
{
    for (const char *part = path; part; part = strchr(part, '/') ? strchr(part, '/') + 1 : NULL)
        if (fnmatch(pattern, part, FNM_CASEFOLD | FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

/* Agents keep work trees among their settings. Those are whole checkouts, judged from their own top. */
static const char *in_checkout(const char *path)
{
    for (const char *const *folder = WORDS(".claude/worktrees/", ".gemini/worktrees/"); *folder; folder++)
        if (slice_starts(slice_of(path), slice_of(*folder)))
            return path + strlen(*folder);
    return path;
}

/* The heading that the path is listed under; or NULL. */
static const char *look_up(const char *path)
{
    static struct strings lines;
    if (lines.count == 0)
        strings_add_lines(&lines, notable_list());
    const char *heading = NULL;
    for (const char *const *line = lines.items; *line; line++) {
        if (**line == '=')
            heading = *line + strlen("= ");
        else if (fits(*line, path))
            return heading;
    }
    return NULL;
}

/* Packages bring their own such files along, and nothing reads them there. */
static bool is_in_package(const char *path)
{
    return strstr(path, "site-packages/") ||
           (strstr(path, "node_modules/") && !strstr(path, "node_modules/.bin/"));
}

/* Go's and Cargo's, which users mount to keep them between runs. */
static bool is_in_download_cache(const char *path)
{
    return strstr(path, "/pkg/mod/") || strstr(path, "/.cargo/registry/");
}

/* Of a package's file, only the path up to the packages' folder counts. */
bool notable_steers_agents(const char *path)
{
    char outer[2 * PATH_MAX];
    slice whole = slice_of(in_checkout(path));
    size_t len = size_min(slice_find(whole, S("site-packages/")), slice_find(whole, S("node_modules/")));
    snprintf(outer, sizeof outer, "%.*s", SLICE_ARGS(slice_take(whole, len)));
    return slice_equal(slice_of(look_up(outer)), S(AGENTS_HEADING));
}

static bool is_policy(const struct tree_entry *staged)
{
    slice name = slice_of(staged->name), text;
    if (!(slice_ends(name, S(".yaml")) || slice_ends(name, S(".yml")) || slice_ends(name, S(".json"))) ||
        !tree_read(staged->folder, staged->name, MIB, &text) ||
        !(slice_contains(text, S("task_id")) || slice_contains(text, S("egress")) ||
          slice_contains(text, S("dlp"))))
        return false;
    const struct policy *policy;
    const struct policy_text source = { text, staged->name, "/" };
    if (failed(policy_parse(&source, NULL, &policy, NULL)) &&
        failed(policy_parse_baseline(&source, &policy, NULL)))
        return false;
    policy_release(policy);
    return true;
}

static bool hides_a_command(const struct merge *merge, const char *path, const struct tree_entry *staged)
{
    const char *folder = process_format(":%.*s:", (int)(strrchr(path, '/') - path), path);
    return strstr(process_format(":%s:", merge->record->search_path), folder) && !tree_has(AT_FDCWD, path) &&
           program_find(staged->name);
}

void merge_note_if_notable(struct merge *merge, const char *path, const struct tree_entry *staged)
{
    const char *inner = path_below(path, merge->target->folder);
    if (is_in_package(inner) || (is_in_download_cache(path) && !notable_steers_agents(inner)))
        return;
    const char *what = look_up(in_checkout(inner));
    if (!what && staged && is_policy(staged))
        what = "a policy for Bailiff";
    if (!what && staged && hides_a_command(merge, path, staged))
        what = "a command on your PATH";
    if (what)
        merge_note(merge, NOTE_REVIEW, "review before use: %s %s, %s", record_show_path(merge->record, path),
                   staged ? "changed" : "was removed", what);
}

/* What git prints about a task's repository. Git is replaced by a mock that prints the input, whose parts are
 * also the three versions of a config, as `git config --list -z` gives them. Every listed name can be looked
 * up, an index that is written back holds the same entries, and no merged setting runs a command. */
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/git/config.h"
#include "proxy/sandbox/git/index.h"
#include "proxy/sandbox/git/refs.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>

static struct mock {
    slice output;
    slice index_info;
    struct strings added, unset; /* config keys */
} *mock;

static bool is_any(slice word, const char *const *words)
{
    while (*words && !slice_equal(word, slice_of(*words)))
        words++;
    return *words;
}

static void check_harmless(const char *key, const char *value)
{
    CHECK(is_any(slice_at(key, strcspn(key, ".")),
                 WORDS("branch", "core", "extensions", "fetch", "index", "init", "lfs", "pull", "push",
                       "remote", "submodule", "user")));
    CHECK(!is_any(slice_of(strrchr(key, '.') + 1),
                  WORDS("hookspath", "fsmonitor", "sshcommand", "pager", "editor", "askpass", "worktree",
                        "update", "uploadpack", "receivepack", "vcs", "pushurl", "templatedir")));
    CHECK(*value != '-' && !strstr(value, "::"));
}

__typeof__(git_run) __real_git_run, __wrap_git_run;
bool __wrap_git_run(const struct git *git, const char *const *words, slice input, slice *output)
{
    if (!mock)
        return __real_git_run(git, words, input, output);
    bool is_config = strcmp(words[0], "config") == 0;
    if (output) {
        *output = is_config ? input : mock->output;
    } else if (is_config && strcmp(words[3], "--add") == 0) {
        check_harmless(words[4], words[5]);
        strings_push(&mock->added, words[4]);
    } else if (is_config && strcmp(words[3], "--unset-all") == 0) {
        strings_push(&mock->unset, words[4]);
    } else if (!is_config && strcmp(words[2], "--index-info") == 0) {
        mock->index_info = process_slice(input);
    }
    return true;
}

static const struct git git = { "/nonexistent" };

static void check_listed(const struct table *table, slice output, uint8_t separator)
{
    size_t count = 0;
    for (; output.len > 0; count++)
        slice_split(&output, separator);
    CHECK_NUMBER(table->count, count);
}

static void try_refs(slice output)
{
    struct table refs, files, with_stash = { 0 };
    CHECK(refs_read(&git, &refs) && commit_list_files(&git, S("1"), &files));
    check_listed(&refs, output, '\n');
    check_listed(&files, output, '\0');
    TABLE_EACH (ref, refs)
        CHECK(table_has(&refs, ref->name) && ref_target(ref_resolve(&refs, ref->value)).len == 0);
    TABLE_EACH (file, files)
        CHECK(table_has(&files, file->name) && slice_find_byte(file->value, '\t') == NOT_FOUND);
    table_add(&with_stash, S(REF_STASH), S("1"));
    struct table stash = stash_read(&git, &with_stash);
    check_listed(&stash, output, '\n');
    CHECK(stash.count == 0 || slice_starts(output, stash.rows[stash.count - 1].name));
}

static void try_index(slice output)
{
    struct table entries;
    BYTES untagged = { 0 }, ids = { 0 };
    size_t total = 0;
    CHECK(index_read(&git, &entries));
    TABLE_EACH (entry, entries) {
        total += entry->value.len;
        CHECK(table_has(&entries, entry->name) && slice_contains(output, entry->value));
        slice blob = index_blob(entry->value, S_IFREG | 0644);
        buf_truncate(&ids, 0);
        index_list_blobs(entry->value, &ids);
        CHECK(blob.len == 0 || slice_starts(buf_slice(&ids), blob));
        CHECK_NUMBER(index_tag(index_retag(entry->value, INDEX_SKIPPED)), INDEX_SKIPPED);
    }
    CHECK_NUMBER(total, output.len);
    for (slice rest = output; rest.len > 0;) {
        slice whole = rest;
        CHECK_OK(buf_put(&untagged, slice_skip(slice_take(whole, slice_split(&rest, '\0').len + 1), 2)));
    }
    CHECK(index_replace(&git, output, output) && slice_ends(mock->index_info, buf_slice(&untagged)));
}

static bool has_item(const struct strings *list, const char *item)
{
    return list->count > 0 && is_any(slice_of(item), list->items);
}

static void try_config(uint8_t choice, slice input)
{
    static const char *path;
    path = path ? path : temporary_path("config");
    struct config_merge merge = { .is_new = choice & 1, .is_submodule = choice & 2, .only_adds = choice & 4 };
    merge.task = take_part(&input);
    merge.start = take_part(&input);
    merge.host = input;
    remove(path);
    if (!config_merge(&merge, path))
        return;
    for (size_t i = 0; i < mock->added.count; i++)
        CHECK(!has_item(&merge.refused, mock->added.items[i]) &&
              !has_item(&merge.contested, mock->added.items[i]));
    for (size_t i = 0; i < mock->unset.count; i++) /* where the host sends its code stays */
        CHECK(!merge.only_adds && !slice_ends(slice_of(mock->unset.items[i]), S(".url")));
}

static void run(slice input)
{
    static bool has_patterns;
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct mock first = { 0 }, current = { 0 };
    mock = &first;
    if (!has_patterns) /* the allowed keys are loaded once, and must outlast the arena */
        try_config(0, S("user.name\na\0"));
    has_patterns = true;
    mock = &current;
    process_swap_arena(&arena);
    uint8_t choice = take_byte(&input);
    current.output = input;
    try_refs(input);
    try_index(input);
    try_config(choice, input);
    process_swap_arena(&arena);
    mock = NULL;
}

static void sow(void)
{
    seed(S("\0refs/heads/a 1f \nrefs/remotes/b/HEAD 1f refs/heads/a\nrefs/c 2e refs/remotes/b/HEAD\n"));
    seed(S("\0H 100644 1f 0\ta b\0M 100755 2e 1\tc\0M 120000 3d 2\tc\0S 160000 4c 0\td/e\0"));
    seed(S("\0"
           "100644 blob 1f\ta\tb\0"
           "160000 commit 2e\tc\0"));
    seed(S("\1core.bare\0core.hookspath\nh\0remote.origin.url\nhttps://a.test/\0remote.b.url\next::c\0"));
    seed(S("\2branch.a.remote\nb\0user.name\n-c\0remote.d.url\ne\0" PART
           "core.worktree\nf\0remote.d.url\ng\0" PART "core.worktree\nf\0remote.d.url\ng\0"));
    seed(S("\4user.email\na\0submodule.b.update\n!c\0" PART "user.email\nd\0" PART "user.email\ne\0"));
}

TARGET(git_output)

/* The files with which a task can say where a repository is: its work folder's `.git`, and the `commondir`
 * and `gitdir` of a git dir inside it, one in each part. They never lead to the repository next door. */
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/repository.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/store/file.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>

/* No path leaves the scratch folder: it has no more ".." than the work folder is deep, and an absolute one
 * starts there. */
#define DEPTH 3
#define WORK "d/d/work"
#define OTHER "d/d/other/.git"

static const char *make_scratch(void)
{
    const char *path = temporary_path("repositories");
    CHECK(mkdir(path, 0700) == 0);
    const char *scratch = realpath(path, NULL);
    CLEANUP(descriptor_close) int top = tree_open(AT_FDCWD, path);
    CHECK(scratch && top >= 0);
    for (const char *const *file = WORDS(WORK "/own/HEAD", WORK "/own/objects", WORK "/own/worktrees/w/HEAD",
                                         OTHER "/HEAD", OTHER "/objects", OTHER "/worktrees/w/HEAD");
         *file; file++)
        CHECK(tree_make_parents(top, *file) && tree_write(top, *file, S("")));
    write_file(process_format("%s/" OTHER "/worktrees/w/commondir", scratch), S("../..\n"));
    write_file(process_format("%s/" OTHER "/worktrees/w/gitdir", scratch), S("../../HEAD\n"));
    return scratch;
}

static void write_pointer(const char *scratch, const char *name, slice text)
{
    BYTES content = { 0 };
    size_t climbs = 0;
    for (size_t i = 0; i < text.len; i++) {
        climbs += slice_starts(slice_skip(text, i), S(".."));
        if (text.ptr[i] == '/' && (i == 0 || text.ptr[i - 1] <= ' '))
            CHECK_OK(buf_put(&content, slice_of(process_format("%s/" WORK, scratch))));
        CHECK_OK(buf_put_byte(&content, text.ptr[i]));
    }
    write_file(process_format("%s/" WORK "/%s", scratch, name),
               climbs <= DEPTH ? buf_slice(&content) : S(""));
}

/* Returns whether a repository was found. */
static bool try_pointers(slice input)
{
    static const char *scratch;
    CLEANUP(arena_free) struct arena arena = { 0 };
    process_swap_arena(&arena);
    scratch = scratch ? scratch : make_scratch();
    write_pointer(scratch, ".git", take_part(&input));
    write_pointer(scratch, "own/worktrees/w/commondir", take_part(&input));
    write_pointer(scratch, "own/worktrees/w/gitdir", input);
    const char *work = process_format("%s/" WORK, scratch);
    struct repository found = repository_find(work);
    if (found.top)
        CHECK(strcmp(found.top, work) == 0 && path_within(found.git_dir, work) &&
              path_within(found.common_dir, work));
    process_swap_arena(&arena);
    return found.top;
}

static void run(slice input)
{
    try_pointers(input);
}

static void sow(void)
{
    const slice linked = S("gitdir: own/worktrees/w\n" PART "../..\n" PART "/.git\n");
    CHECK(try_pointers(linked));
    seed(linked);
    seed(S("gitdir: /own\r\n"));
    seed(S("gitdir: ../other/.git\n"));
    seed(S("gitdir: ../other/.git/worktrees/w\n"));
    seed(S("gitdir: own/worktrees/w" PART "/../other/.git" PART "../../../.git"));
}

TARGET(git_pointers)

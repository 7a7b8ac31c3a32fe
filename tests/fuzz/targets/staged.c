/* A file that a task has written, as the write-back judges it. An input is a path, a line break and the
 * content. A file of an unfinished git operation only loses whole lines, and keeps none that has git run a
 * command. A rules file with an invisible tag character stays staged. */
#define target share_target /* fuzz.h has the same tag */
#include "proxy/sandbox/writeback/instructions.h"
#undef target
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/git/operation.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>

/* Git skips white space before a command, and takes a space, a tab or a line's end after it. */
static bool runs_command(slice line)
{
    line = slice_trim(line);
    size_t len = 0;
    while (len < line.len && line.ptr[len] > ' ')
        len++;
    return slice_equal(slice_take(line, len), S("x")) || slice_equal(slice_take(line, len), S("exec"));
}

static void try_operation(const char *path, slice content)
{
    slice kept = content;
    bool lost_lines = false, lost_more = false;
    if (!operation_filter(path, &kept, &lost_lines))
        return;
    CHECK(operation_has_path(path) && lost_lines == (kept.len < content.len));
    for (slice rest = kept; rest.len > 0;) {
        slice line = slice_split(&rest, '\n');
        while (!slice_equal(slice_split(&content, '\n'), line))
            CHECK(content.len > 0);
        CHECK(!slice_ends(slice_of(path), S("todo")) || slice_contains(slice_of(path), S("message")) ||
              slice_contains(slice_of(path), S("rewritten-")) || !runs_command(line));
    }
    CHECK(operation_filter(path, &kept, &lost_more) && !lost_more);
}

static void try_rules(slice content)
{
    static const char *path;
    path = path ? path : temporary_path("AGENTS.md");
    BYTES hiding = { 0 };
    CHECK_OK(buf_put(&hiding, content));
    CHECK_OK(buf_put(&hiding, S("\U000E0041")));
    write_file(path, buf_slice(&hiding));
    CHECK(instructions_find_cause(false, &(struct tree_entry){ AT_FDCWD, path, .status.st_mode = S_IFREG }));
}

static void run(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    (void)operation_names(); /* which are kept */
    process_swap_arena(&arena);
    const char *path = process_copy(slice_split(&input, '\n'));
    try_operation(path, input);
    try_rules(input);
    process_swap_arena(&arena);
}

static void sow(void)
{
    seed(S("rebase-merge/git-rebase-todo\npick 1 a\n# b\n\nexec c\n\tx d\r\nl e"));
    seed(S("sequencer/todo\nrevert 1\npick\0 2\n"));
    seed(S("sequencer/opts\n[options]\n\tstrategy = ort\n\tgpg-sign = a\n"));
    seed(S("rebase-apply/apply-opt\n '-p1' '--directory=/'\n"));
    seed(S("MERGE_MSG\n\ufeff\u0645\u200c\u0646 1\ufe0f\u20e3 \u2764\ufe0f\u200d\f\xe2\x80"));
}

TARGET(staged)

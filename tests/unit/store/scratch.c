#include "tests/unit/store/scratch.h"

#include "proxy/store/file.h"
#include "proxy/store/state.h"
#include "tests/unit/check.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

struct scratch scratch_new(void)
{
    struct scratch scratch = { 0 };
    char folder[] = "/tmp/bailiff-test-XXXXXX";
    CHECK(mkdtemp(folder));
    scratch.folder = arena_text(&scratch.arena, slice_of(folder));
    scratch.log = scratch_path(&scratch, "audit.log");
    CHECK_OK(state_open(scratch_path(&scratch, "state"), &scratch.arena, &scratch.state, NULL));
    return scratch;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void scratch_free(struct scratch *scratch)
{
    CHECK(nftw(scratch->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    arena_free(&scratch->arena);
}

const char *scratch_path(struct scratch *scratch, const char *name)
{
    return arena_format(&scratch->arena, "%s/%s", scratch->folder, name);
}

const char *scratch_file(struct scratch *scratch, const char *name, slice content)
{
    const char *path = scratch_path(scratch, name);
    CHECK_OK(file_replace(path, content, 0600, NULL));
    return path;
}

#include "proxy/store/spool_file.h"

#include "tests/unit/check.h"
#include "tests/unit/store/scratch.h"

TEST(spools_fill_a_tasks_share_exactly_and_give_it_back)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct quota all = { .limit = 20 }, share = { &all, 10 };
    struct file_spooler files = file_spooler_make(scratch.state, &share);
    struct spool *first, *second;
    CHECK_OK(files.spooler.open(&files.spooler, &first));
    CHECK_OK(files.spooler.open(&files.spooler, &second));
    CHECK_OK(first->append(first, S("six by")));
    CHECK_FAILS(second->append(second, S("five.")), ERR_LIMIT);
    CHECK_OK(second->append(second, S("four")));
    CHECK_FAILS(first->append(first, S(".")), ERR_LIMIT);
    uint8_t back[4];
    CHECK_OK(second->read(second, 0, back, sizeof back));
    CHECK_TEXT(slice_at(back, sizeof back), "four");
    first->close(first);
    second->close(second);
    CHECK_NUMBER(all.used, 0);
}

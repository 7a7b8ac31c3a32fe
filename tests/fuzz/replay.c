/* Runs each target on its seeds, and on each input that it ever failed on. */
#include "tests/fuzz/fuzz.h"

static const struct target *current;
static size_t seed_count;

void seed(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    check_case("%s, seed %zu", current->name, seed_count++);
    current->run(fenced(&arena, input));
}

TEST(every_seed_keeps_its_targets_properties)
{
    for (current = targets; current; current = current->next) {
        seed_count = 0;
        current->sow();
        CHECK(seed_count > 0);
    }
}

TEST(what_once_failed_passes)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    for (current = targets; current; current = current->next)
        seed_files(arena_format(&arena, "tests/fuzz/failures/%s-*", current->name), current->run);
}

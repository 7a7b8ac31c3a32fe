/* A run's record and its journal, under a right checksum. An input is a choice of file, and its fields: a
 * line each, or as they are stored. What is not reported as damaged can be used, and once it is saved it
 * reads back the same. */
#define target share_target /* fuzz.h has the same tag */
#include "proxy/sandbox/writeback/record.h"
#undef target
#include "base/hash.h"
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/writeback/fields.h"
#include "proxy/sandbox/writeback/journal.h"
#include "proxy/store/file.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <setjmp.h>

enum {
    IS_JOURNAL = 1,
    IS_STORED = 2
};

static const char *state, *record_path, *journal_path;
static int folder;
static jmp_buf *on_damage;

/* The linker puts this in the place of die(), for every target. */
_Noreturn void __wrap_die(const char *format, ...);
void __wrap_die(const char *format, ...)
{
    if (!on_damage)
        check_fail(__FILE__, __LINE__, "%s", format);
    longjmp(*on_damage, 1);
}

static bool survives(void (*skim)(void))
{
    jmp_buf place;
    on_damage = &place;
    if (setjmp(place) != 0) {
        on_damage = NULL;
        return false;
    }
    skim();
    on_damage = NULL;
    return true;
}

static void take_fields(slice *rest, const char *kinds)
{
    for (; *kinds; kinds++)
        if (*kinds == 't')
            field_take(rest);
        else if (*kinds == 'n')
            field_take_number(rest);
        else
            field_take_strings(rest);
}

/* records_list() holds descriptors, which a jump would lose, so damage is looked for first. */
static void skim_record(void)
{
    slice rest;
    CHECK(fields_load(folder, "run", &rest));
    take_fields(&rest, "tttnnnnnnnsss");
    while (rest.len > 0)
        take_fields(&rest, "nttnns");
}

static void save_record_again(void)
{
    struct records records = records_list(state);
    CHECK_NUMBER(records.count, 1);
    struct record *record = records.items;
    CHECK(record->state <= RECORD_UNDONE && record->target_count <= PLAN_SHARES_MAX);
    for (size_t i = 0; i < record->target_count; i++) {
        const char *path = record->targets[i].folder;
        CHECK(i == 0 || strcmp(record->targets[i - 1].folder, path) <= 0);
        CHECK(!record_target_for(record, path) || !path_within_any(path, &record->hidden));
        CHECK(record_show_path(record, path));
    }
    record->folder = folder;
    CHECK(record_save(record));
}

static void skim_journal(void)
{
    journal_load(folder);
}

static void save_journal_again(void)
{
    struct journal journal = journal_load(folder);
    for (size_t i = 0; i < journal.count; i++) {
        const struct change *change = &journal.changes[i];
        CHECK(strchr("AMD", change_letter(change)) && change_host_path(change));
        CHECK(!change_matters(change) || !change->is_skipped);
    }
    CHECK(journal_save(&journal, folder));
}

static void write_fields(const char *path, slice input, bool is_stored)
{
    BYTES out = fields_start();
    CHECK_OK(buf_put(&out, is_stored ? input : S("")));
    while (!is_stored && input.len > 0)
        field_put(&out, slice_split(&input, '\n'));
    struct digest digest = hash_sha256(buf_slice(&out));
    CHECK_OK(buf_put(&out, digest_slice(&digest)));
    write_file(path, buf_slice(&out));
}

static void prepare(void)
{
    const char *path = temporary_path("records/" RECORDS_FOLDER "/r");
    state = temporary_path("records");
    record_path = temporary_path("records/" RECORDS_FOLDER "/r/run");
    journal_path = temporary_path("records/" RECORDS_FOLDER "/r/journal");
    CHECK_OK(folder_make(path, 0700, NULL));
    folder = tree_open(AT_FDCWD, path);
}

static bool try_file(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    BYTES first = { 0 }, second = { 0 };
    if (!state)
        prepare();
    uint8_t choice = take_byte(&input);
    const char *path = choice & IS_JOURNAL ? journal_path : record_path;
    void (*save_again)(void) = choice & IS_JOURNAL ? save_journal_again : save_record_again;
    write_fields(path, input, choice & IS_STORED);
    process_swap_arena(&arena);
    bool is_whole = survives(choice & IS_JOURNAL ? skim_journal : skim_record);
    if (is_whole) {
        save_again();
        CHECK_OK(file_read(path, 64 * MIB, &first, NULL));
        save_again();
        CHECK_OK(file_read(path, 64 * MIB, &second, NULL));
        CHECK_SLICE(buf_slice(&second), buf_slice(&first));
    }
    process_swap_arena(&arena);
    return is_whole;
}

static void run(slice input)
{
    try_file(input);
}

static void sow(void)
{
    const slice files[] = {
        S("\0id\n/w\nmake\n1\n2\n2\n7\n3\n0\n9\n1\n/w/h\n1\n/w/.env\n1\n/usr\n"
          "1\n/w/b\nf\n1\n2\n0\n0\n/w\n\n1\n2\n1\n/w/b"),
        S("\1"
          "1\nnote\n1\n/w/a\nblob\n1\n0\n/w\na\n33188\n1\n2\n3\nold\n33188\n4\n5\n6\nnew\ns\nc\n0\n0\n0\n0"),
        S("\3"
          "1:1\n4:note\n1:0\n1:0\n"),
    };
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        CHECK(try_file(files[i]));
        seed(files[i]);
    }
    seed(S("\2"
           "9:short\n"));
}

TARGET(records)

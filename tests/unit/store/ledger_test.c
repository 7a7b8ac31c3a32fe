#include "proxy/store/file.h"
#include "proxy/store/ledger.h"
#include "proxy/store/loader/policy_loader.h"
#include "proxy/store/spool_file.h"
#include "tests/unit/check.h"

#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* One start of a proxy with one task, in a folder that lasts until object_spool_remove(). */
struct object_spool {
    char folder[32], file[64];
    struct ledger *ledger;
    struct shared_limits shared_limits;
    struct task *task;
};

static void ignore_write(void *context)
{
    (void)context;
}

static bool is_loaded(void *context, slice id)
{
    (void)context;
    return slice_equal(id, S("a")) || slice_equal(id, S("old-1"));
}

static void object_spool_crash(struct object_spool *object_spool)
{
    task_release(object_spool->task);
    ledger_close(object_spool->ledger);
    object_spool->task = NULL;
    object_spool->ledger = NULL;
}

static result object_spool_start(struct object_spool *object_spool)
{
    object_spool_crash(object_spool);
    if (!object_spool->folder[0]) {
        snprintf(object_spool->folder, sizeof object_spool->folder, "/tmp/bailiff-test-XXXXXX");
        CHECK(mkdtemp(object_spool->folder));
        snprintf(object_spool->file, sizeof object_spool->file, "%s/tasks.ledger", object_spool->folder);
    }
    TRY(ledger_open(&(struct ledger_options){ object_spool->folder, ignore_write, is_loaded },
                    &object_spool->ledger, NULL));
    object_spool->shared_limits.recorder = ledger_recorder(object_spool->ledger);
    struct compiled_policy *compiled;
    CHECK_OK(compiled_policy_from_text("a.yaml", S("{task_id: a, limits: {requests: 10, llm_tokens: 1}}"),
                                       &(struct compiled_policy_options){ 0 }, &compiled, NULL));
    CHECK_OK(ledger_restore_task(object_spool->ledger, compiled, &object_spool->shared_limits,
                                 &object_spool->task, NULL));
    compiled_policy_release(compiled);
    return OK;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void object_spool_remove(struct object_spool *object_spool)
{
    object_spool_crash(object_spool);
    CHECK(nftw(object_spool->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

static void append(const struct object_spool *object_spool, const char *text)
{
    FILE *file = fopen(object_spool->file, "a");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

TEST(a_task_comes_back_as_it_was_until_it_is_reset)
{
    CLEANUP(object_spool_remove) struct object_spool object_spool = { 0 };
    struct task_refusal refusal;
    struct digest values[] = { hash_sha256(S("one")), hash_sha256(S("two")) };
    CHECK_OK(object_spool_start(&object_spool));
    task_note_passed(object_spool.task, &values[0]);
    CHECK_OK(task_admit(object_spool.task, 1, &refusal));
    task_note_passed(object_spool.task, &values[1]);
    task_taint(object_spool.task);
    CHECK_OK(task_revoke(object_spool.task));

    CHECK_OK(object_spool_start(&object_spool));
    CHECK(task_status(object_spool.task, 1) == TASK_REVOKED && task_taint_is_stored(object_spool.task));
    CHECK(task_has_passed(object_spool.task, &values[0]) && task_has_passed(object_spool.task, &values[1]));
    CHECK_NUMBER(task_left(object_spool.task, BUDGET_REQUESTS), 9);
    CHECK_OK(task_reset(object_spool.task));

    CHECK_OK(object_spool_start(&object_spool));
    CHECK(task_status(object_spool.task, 1) == TASK_LIVE && !task_is_tainted(object_spool.task));
    CHECK(!task_has_passed(object_spool.task, &values[0]));
    CHECK_NUMBER(task_left(object_spool.task, BUDGET_REQUESTS), 10);
}

TEST(a_torn_last_line_is_written_over_and_damage_stops_the_start)
{
    CLEANUP(object_spool_remove) struct object_spool object_spool = { 0 };
    struct task_refusal refusal;
    CHECK_OK(object_spool_start(&object_spool));
    for (int left = 9; left > 6; left--) {
        CHECK_OK(task_admit(object_spool.task, 1, &refusal));
        append(&object_spool, "{\"task\":\"a\",\"forg");
        CHECK_OK(object_spool_start(&object_spool));
        CHECK_NUMBER(task_left(object_spool.task, BUDGET_REQUESTS), left);
    }
    append(&object_spool, "\n");
    CHECK_FAILS(object_spool_start(&object_spool), ERR_INVALID);
    CHECK_OK(file_replace(object_spool.file, S("{\"format\":2}\n"), 0600, NULL));
    CHECK_FAILS(object_spool_start(&object_spool), ERR_INVALID);
}

enum {
    CHARGES = 6000
};

static void *charge_and_note(void *task)
{
    for (uint64_t i = 0; i < CHARGES; i++) {
        struct digest value = hash_sha256(slice_at(&i, sizeof i));
        task_charge(task, BUDGET_LLM_TOKENS, 1);
        if (i % 10 == 0)
            task_note_passed(task, &value);
    }
    return NULL;
}

TEST(the_file_is_shortened_while_it_is_written_and_loses_nothing)
{
    CLEANUP(object_spool_remove) struct object_spool object_spool = { 0 };
    CHECK_OK(object_spool_start(&object_spool));
    pthread_t worker;
    CHECK(pthread_create(&worker, NULL, charge_and_note, object_spool.task) == 0);
    while (pthread_tryjoin_np(worker, NULL) != 0)
        CHECK_OK(ledger_sync(object_spool.ledger, NULL));
    CHECK_OK(ledger_sync(object_spool.ledger, NULL));
    struct stat status;
    CHECK(stat(object_spool.file, &status) == 0 && status.st_size < 400000);

    CHECK_OK(object_spool_start(&object_spool));
    CHECK_NUMBER(task_usage(object_spool.task, 1).used[BUDGET_LLM_TOKENS], CHARGES);
    for (uint64_t i = 0; i < CHARGES; i += 10) {
        struct digest value = hash_sha256(slice_at(&i, sizeof i));
        CHECK(task_has_passed(object_spool.task, &value));
    }
}

TEST(past_10000_tasks_the_old_ones_that_are_not_loaded_are_forgotten)
{
    for (int count = 10000; count <= 10001; count++) {
        CLEANUP(object_spool_remove) struct object_spool object_spool = { 0 };
        CLEANUP(buf_free) struct buf text = { 0 };
        CHECK_OK(object_spool_start(&object_spool));
        CHECK_OK(buf_format(&text, "{\"format\":1}\n{\"task\":\"recent\",\"at\":%ld}\n",
                            time(NULL) - 29 * 86400L));
        for (int i = 1; i < count - 1; i++) /* with that one and "a" */
            CHECK_OK(buf_format(&text, "{\"task\":\"old-%d\",\"at\":%ld}\n", i, time(NULL) - 31 * 86400L));
        CHECK_OK(file_replace(object_spool.file, buf_slice(&text), 0600, NULL));
        CHECK_OK(object_spool_start(&object_spool));
        CHECK_OK(task_revoke(object_spool.task));
        CHECK_OK(ledger_sync(object_spool.ledger, NULL));
        buf_free(&text);
        CHECK_OK(file_read(object_spool.file, MIB, &text, NULL));
        CHECK(slice_contains(buf_slice(&text), S("\"recent\"")) &&
              slice_contains(buf_slice(&text), S("\"old-1\"")));
        CHECK(slice_contains(buf_slice(&text), S("\"old-2\"")) == (count == 10000));
    }
}

TEST(a_spool_reads_back_and_is_charged_until_it_is_closed)
{
    struct quota quota = { .limit = 10 };
    struct file_spooler files = file_spooler_make("/tmp", &quota);
    struct spool *spool;
    uint8_t read[4];
    CHECK_OK(files.spooler.open(&files.spooler, &spool));
    CHECK_OK(spool->append(spool, S("abcdef")));
    CHECK_FAILS(spool->append(spool, S("ghijk")), ERR_LIMIT);
    CHECK_OK(spool->append(spool, S("ghij")));
    CHECK_OK(spool->read(spool, 4, read, sizeof read));
    CHECK_TEXT(slice_at(read, sizeof read), "efgh");
    CHECK_FAILS(spool->read(spool, 7, read, sizeof read), ERR_INVALID);
    spool->close(spool);
    CHECK_NUMBER(quota.used, 0);
}

#include "proxy/store/authority.h"
#include "proxy/store/file.h"
#include "tests/unit/check.h"
#include "tests/unit/store/scratch.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

struct start {
    struct authority_options options;
    struct problem problem;
    result outcome;
    struct buf ca;
};

static void *load(void *self)
{
    struct start *start = self;
    struct keyring *keyring;
    CHECK_OK(keyring_new(&keyring));
    start->outcome = authority_load(&start->options, keyring, &start->problem);
    if (!failed(start->outcome))
        CHECK_OK(keyring_ca_pem(keyring, &start->ca));
    keyring_free(keyring);
    return NULL;
}

static void check_file(const char *path, mode_t mode, slice content)
{
    struct stat status;
    CLEANUP(buf_free) struct buf text = { 0 };
    CHECK(stat(path, &status) == 0 && (status.st_mode & 0777) == mode);
    CHECK_OK(file_read(path, MIB, &text, NULL));
    CHECK(slice_ends(buf_slice(&text), content));
    CHECK(slice_contains(buf_slice(&text), S("PRIVATE KEY")) == (mode == 0600));
}

TEST(starts_that_race_agree_on_one_ca)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct start starts[6];
    pthread_t threads[COUNT_OF(starts)];
    setenv("SSL_CERT_FILE", "/dev/null", 1);
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        starts[i] = (struct start){ { .state = scratch.folder } };
        CHECK_NUMBER(pthread_create(&threads[i], NULL, load, &starts[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        pthread_join(threads[i], NULL);
        CHECK_OK(starts[i].outcome);
        check_file(scratch_path(&scratch, "ca.pem"), 0644, buf_slice(&starts[i].ca));
        check_file(scratch_path(&scratch, "ca.key"), 0600, buf_slice(&starts[i].ca));
        buf_free(&starts[i].ca);
    }
    unsetenv("SSL_CERT_FILE");
}

TEST(a_key_is_neither_overwritten_nor_published)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    CLEANUP(buf_free) struct buf own = { 0 };
    CHECK_OK(ca_create(time(NULL), &own));
    setenv("SSL_CERT_FILE", "/dev/null", 1);

    const char *damaged = scratch_file(&scratch, "ca.key", slice_take(buf_slice(&own), 100));
    struct start start = { { .state = scratch.folder } };
    load(&start);
    CHECK(failed(start.outcome) && slice_starts(slice_of(start.problem.text), slice_of(damaged)));
    check_file(damaged, 0600, slice_take(buf_slice(&own), 100));

    start.options.ca_cert = start.options.ca_key = scratch_file(&scratch, "both.pem", buf_slice(&own));
    load(&start);
    CHECK_OK(start.outcome);
    check_file(scratch_path(&scratch, "ca.pem"), 0644, buf_slice(&start.ca));
    buf_free(&start.ca);

    start.options.ca_cert = start.options.ca_key = scratch_file(&scratch, "ca.pem", buf_slice(&own));
    load(&start);
    CHECK_FAILS(start.outcome, ERR_INVALID);
    check_file(start.options.ca_key, 0600, buf_slice(&own));
    unsetenv("SSL_CERT_FILE");
}

TEST(a_file_of_roots_may_have_8_mib)
{
    CLEANUP(scratch_free) struct scratch scratch = scratch_new();
    struct start first = { { scratch.state } };
    load(&first);
    CLEANUP(buf_free) struct buf text = first.ca;
    size_t padding = 8 * MIB + 1 - text.len;
    CHECK_OK(buf_reserve(&text, padding));
    memset(buf_end(&text), ' ', padding);
    buf_commit(&text, padding);
    for (size_t over = 0; over < 2; over++) {
        const char *path = scratch_file(&scratch, "roots.pem", slice_take(buf_slice(&text), 8 * MIB + over));
        struct start start = { { scratch.state, .upstream_ca = &path, .upstream_ca_count = 1 } };
        load(&start);
        buf_free(&start.ca);
        CHECK_FAILS(start.outcome, over ? ERR_LIMIT : ERR_NONE);
    }
}

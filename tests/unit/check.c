#include "tests/unit/check.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

static struct test {
    const char *file, *name;
    void (*run)(void);
} tests[1024];
static size_t test_count;
static const char *current_test;
static char current_case[512];
static uint64_t random_state;

void check_register(const char *file, const char *name, void (*run)(void))
{
    INVARIANT(test_count < COUNT_OF(tests));
    tests[test_count++] = (struct test){ file, name, run };
}

void check_case(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    vsnprintf(current_case, sizeof current_case, format, values);
    va_end(values);
}

uint64_t check_random(uint64_t bound)
{
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (random_state >> 24) % bound;
}

void check_fail(const char *file, int line, const char *format, ...)
{
    fprintf(stderr, "%s:%d: %s [%s] failed: ", file, line, current_test, current_case);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    _exit(1);
}

void check_number(const char *file, int line, const char *what, int64_t got, int64_t want)
{
    if (got != want)
        check_fail(file, line, "%s is %" PRId64 ", not %" PRId64, what, got, want);
}

void check_slice(const char *file, int line, slice got, slice want)
{
    if (!slice_equal(got, want))
        check_fail(file, line, "got \"%.*s\" (%zu bytes), wanted \"%.*s\" (%zu)",
                   SLICE_ARGS(slice_take(got, 400)), got.len, SLICE_ARGS(slice_take(want, 400)), want.len);
}

int main(int argc, char **argv)
{
    size_t ran = 0;
    for (const struct test *test = tests; test < tests + test_count; test++) {
        if (argc > 1 && !strstr(test->file, argv[1]) && !strstr(test->name, argv[1]))
            continue;
        current_test = test->name;
        current_case[0] = '\0';
        random_state = 1;
        test->run();
        ran++;
    }
    printf("%zu passed, 0 failed\n", ran);
    return ran == 0;
}

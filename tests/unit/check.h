/* The unit tests' harness. `unit_base [WORD]` runs the tests whose file or name contains WORD. */
#pragma once
#include "base/bytes.h"

#define TEST(name)                                                                                           \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        check_register(__FILE__, #name, name);                                                               \
    }                                                                                                        \
    static void name(void)

/* A failed check prints its place and the current case, and ends the program. */
#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, "%s", #condition))
#define CHECK_OK(call) check_number(__FILE__, __LINE__, #call, (call).code, ERR_NONE)
#define CHECK_FAILS(call, error) check_number(__FILE__, __LINE__, #call, (call).code, error)
#define CHECK_NUMBER(got, want) check_number(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(want))
#define CHECK_SLICE(got, want) check_slice(__FILE__, __LINE__, got, want)
#define CHECK_TEXT(got, want) check_slice(__FILE__, __LINE__, got, slice_of(want))

/* Names the table row or seed that the next checks are about. */
PRINTF_LIKE(1, 2) void check_case(const char *format, ...);

/* A number below `bound`, from a sequence that starts the same in every test. */
uint64_t check_random(uint64_t bound);

void check_register(const char *file, const char *name, void (*run)(void));
PRINTF_LIKE(3, 4) _Noreturn void check_fail(const char *file, int line, const char *format, ...);
void check_number(const char *file, int line, const char *what, int64_t got, int64_t want);
void check_slice(const char *file, int line, slice got, slice want);

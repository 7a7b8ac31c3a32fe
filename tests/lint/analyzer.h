/* Put before each file that the static analyzer reads, to tell it what it cannot see from one file. */
#pragma once
#include "base/bytes.h"

/* It fails with the code that it is given, so its caller's outputs are not read. */
#define problem_set(problem, error, ...) ((void)!problem_set(problem, error, __VA_ARGS__).code, FAIL(error))

/* The real one tests for NULL, from which the analyzer would infer a slice with a length and no bytes. */
#undef SLICE_ARGS
#define SLICE_ARGS(bytes) (int)(bytes).len, (const char *)(bytes).ptr

#pragma once
#include "base/bytes.h"

/* Copies a whole file, and leaves a hole for each page of zeros. `to` must be empty. */
MUST_USE bool file_copy_sparse(int from, int to);

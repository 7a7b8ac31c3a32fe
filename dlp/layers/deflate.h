/* Tells most false starts of deflate data from real ones, at a fraction of what opening a decoder costs. */
#pragma once
#include "base/bytes.h"

#define DEFLATE_HEAD_BYTES 24

/* False only if a decoder would find `head` damaged before it had put out 16 bytes. */
bool deflate_may_start(slice head);

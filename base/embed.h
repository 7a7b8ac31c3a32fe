/* A data file built in by CMake's bailiff_embed(). EMBEDDED(name) declares `slice name(void)`, which gives
 * the file's bytes, followed by a NUL. */
#pragma once
#include "base/bytes.h"

#define EMBEDDED(name)                                                                                       \
    extern const uint8_t embedded_##name[];                                                                  \
    extern const uint64_t embedded_##name##_size;                                                            \
    static inline slice name(void)                                                                           \
    {                                                                                                        \
        return slice_at(embedded_##name, embedded_##name##_size);                                            \
    }

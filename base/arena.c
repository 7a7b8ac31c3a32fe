#include "base/arena.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>

#ifndef __has_feature
#define __has_feature(name) 0 // NOLINT: clang's way to ask, which GCC 12 lacks
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum {
    FIRST_BLOCK = 0,
    LARGEST_BLOCK = 0,
    ALIGNMENT = 1
};
#else
enum {
    FIRST_BLOCK = 1008,
    LARGEST_BLOCK = 64 * 1024,
    ALIGNMENT = 16
};
#endif

struct arena_block {
    struct arena_block *previous;
    _Alignas(16) uint8_t bytes[];
};

void *arena_take(struct arena *arena, size_t size)
{
    if (size > SIZE_MAX / 2)
        return NULL;
    size = (size_max(size, 1) + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (size > arena->room) {
        size_t block_size = size_max(size, size_min(size_max(arena->total, FIRST_BLOCK), LARGEST_BLOCK));
        struct arena_block *block = memory_new(sizeof *block + block_size);
        if (!block)
            return NULL;
        block->previous = arena->blocks;
        *arena = (struct arena){ block, block->bytes, block_size, arena->total + block_size };
    }
    void *taken = arena->next;
    arena->next += size;
    arena->room -= size;
    return taken;
}

void *arena_zeroed(struct arena *arena, size_t count, size_t size)
{
    size_t total = 0;
    void *taken = __builtin_mul_overflow(count, size, &total) ? NULL : arena_take(arena, total);
    return taken ? memset(taken, 0, total) : NULL;
}

const char *arena_text(struct arena *arena, slice bytes)
{
    char *text = arena_take(arena, bytes.len + 1);
    if (!text)
        return NULL;
    if (bytes.len > 0)
        memcpy(text, bytes.ptr, bytes.len);
    text[bytes.len] = '\0';
    return text;
}

result arena_copy(struct arena *arena, slice bytes, slice *copy)
{
    const char *text = arena_text(arena, bytes);
    if (!text)
        return FAIL(ERR_MEMORY);
    *copy = slice_at(text, bytes.len);
    return OK;
}

const char *arena_format(struct arena *arena, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    int len = vsnprintf(NULL, 0, format, values);
    va_end(values);
    char *text = len < 0 ? NULL : arena_take(arena, (size_t)len + 1);
    if (!text)
        return NULL;
    va_start(values, format);
    vsnprintf(text, (size_t)len + 1, format, values);
    va_end(values);
    return text;
}

void arena_free(struct arena *arena)
{
    struct arena_block *block = arena->blocks;
    *arena = (struct arena){ 0 }; /* first, since the arena may lie in one of its own blocks */
    while (block) {
        struct arena_block *previous = block->previous;
        memory_free(block);
        block = previous;
    }
}

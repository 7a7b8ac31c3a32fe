#include "base/memory.h"
#include "certs/hooks/hooks.h"

#include <mbedtls/platform_time.h>

struct slot {
    void *memory;
    size_t size;
    uint32_t next_free;
};

static _Thread_local struct {
    struct slot *slots; /* slot 0 is never used */
    uint32_t count, live, first_free;
} table;

static _Thread_local int64_t time_ms;

void hooks_set_time(int64_t now_ms)
{
    time_ms = now_ms;
}

mbedtls_ms_time_t mbedtls_ms_time(void)
{
    return time_ms;
}

time_t hooks_time(time_t *out)
{
    if (out)
        *out = time_ms / 1000;
    return time_ms / 1000;
}

psa_status_t psa_crypto_init(void)
{
    return PSA_SUCCESS;
}

static bool table_grow(void)
{
    uint32_t count = table.count ? table.count * 2 : 16;
    struct slot *slots = memory_resize(table.slots, count * sizeof *slots);
    if (!slots)
        return false;
    for (uint32_t i = count - 1; i > 0 && i >= table.count; i--) {
        slots[i] = (struct slot){ .next_free = table.first_free };
        table.first_free = i;
    }
    table.slots = slots;
    table.count = count;
    return true;
}

void *handle_new(size_t size, uint32_t *handle)
{
    void *memory = memory_zeroed(1, size);
    if (!memory || (!table.first_free && !table_grow())) {
        memory_free(memory);
        return NULL;
    }
    *handle = table.first_free;
    table.first_free = table.slots[*handle].next_free;
    table.slots[*handle] = (struct slot){ memory, size };
    table.live++;
    return memory;
}

void *handle_get(uint32_t handle)
{
    return handle > 0 && handle < table.count ? table.slots[handle].memory : NULL;
}

void handle_free(uint32_t handle)
{
    void *memory = handle_get(handle);
    if (!memory)
        return;
    explicit_bzero(memory, table.slots[handle].size);
    memory_free(memory);
    table.slots[handle] = (struct slot){ .next_free = table.first_free };
    table.first_free = handle;
    if (--table.live == 0) {
        memory_free(table.slots);
        memset(&table, 0, sizeof table);
    }
}

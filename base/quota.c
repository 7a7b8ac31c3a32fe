#include "base/quota.h"

static void give_until(struct quota *quota, const struct quota *end, size_t size)
{
    for (; quota != end; quota = quota->parent)
        atomic_fetch_sub(&quota->used, size);
}

result quota_take(struct quota *quota, size_t size)
{
    for (struct quota *level = quota; level; level = level->parent) {
        size_t used = atomic_load(&level->used);
        do {
            if (size > level->limit - used) {
                give_until(quota, level, size);
                return FAIL(ERR_LIMIT);
            }
        } while (!atomic_compare_exchange_weak(&level->used, &used, used + size));
    }
    return OK;
}

void quota_give(struct quota *quota, size_t size)
{
    give_until(quota, NULL, size);
}

#include "proxy/gate/charter.h"

#include "base/memory.h"
#include "dlp/patterns.h"
#include "proxy/gate/mask.h"
#include "proxy/pep/toolbox.h"

result charter_new(struct charter **out)
{
    *out = NEW(struct charter);
    if (!*out)
        return FAIL(ERR_MEMORY);
    atomic_init(&(*out)->holders, 1);
    return OK;
}

const struct charter *charter_hold(const struct charter *charter)
{
    atomic_fetch_add_explicit(&((struct charter *)charter)->holders, 1, memory_order_relaxed);
    return charter;
}

void charter_release(const struct charter *charter)
{
    struct charter *last = (struct charter *)charter;
    if (!last || atomic_fetch_sub(&last->holders, 1) > 1)
        return;
    toolbox_free(last->toolbox);
    mask_free(last->mask);
    patterns_free(last->own_patterns);
    for (size_t i = 0; i < last->credential_count; i++)
        if (last->credentials[i].value.len > 0)
            explicit_bzero((void *)last->credentials[i].value.ptr, last->credentials[i].value.len);
    policy_release(last->policy);
    arena_free(&last->arena);
    memory_free(last);
}

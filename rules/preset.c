#include "rules/preset.h"

#include "base/embed.h"

#include <pthread.h>

EMBEDDED(presets_yaml)

result presets_get(const struct node **out)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct arena arena;
    static const struct node *presets;
    pthread_mutex_lock(&lock);
    result outcome = presets ? OK : document_parse(presets_yaml(), "presets", &arena, &presets, NULL);
    if (failed(outcome)) {
        arena_free(&arena);
        presets = NULL;
    }
    *out = presets;
    pthread_mutex_unlock(&lock);
    return outcome;
}

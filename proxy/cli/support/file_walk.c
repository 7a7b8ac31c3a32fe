#include "proxy/cli/support/file_walk.h"

#include "base/memory.h"

#include <errno.h>
#include <fts.h>
#include <pthread.h>

struct file_walk {
    pthread_mutex_t lock;
    pthread_cond_t file_ended;
    char *const *operands;
    size_t count, started;
    FTS *tree; /* of the last operand started, or NULL */
    uint64_t given;
    uint64_t numbers[FILE_WALK_MAX_THREADS]; /* of each thread's file, from 1; 0 for none */
};

result file_walk_new(char *const *operands, size_t count, struct file_walk **out)
{
    static char *const only_stdin[] = { "-" };
    struct file_walk *walk = NEW(struct file_walk);
    if (!walk)
        return FAIL(ERR_MEMORY);
    *walk = (struct file_walk){ .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                .file_ended = PTHREAD_COND_INITIALIZER,
                                .operands = count > 0 ? operands : only_stdin,
                                .count = size_max(count, 1) };
    *out = walk;
    return OK;
}

void file_walk_free(struct file_walk *walk)
{
    if (walk && walk->tree)
        fts_close(walk->tree);
    memory_free(walk);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool give(const char *path, int error, bool is_regular, struct walked_file *out)
{
    size_t len = strnlen(path, sizeof out->path - 1);
    memcpy(out->path, path, len);
    out->path[len] = '\0';
    out->error = path[len] ? ENAMETOOLONG : error;
    out->is_regular = is_regular;
    return true;
}

static bool next_in_tree(struct file_walk *walk, struct walked_file *out)
{
    for (const FTSENT *entry; (entry = fts_read(walk->tree));) {
        int info = entry->fts_info;
        if (info == FTS_DNR || info == FTS_ERR || info == FTS_NS)
            return give(entry->fts_path, entry->fts_errno, false, out);
        if (info == FTS_F || (entry->fts_level == FTS_ROOTLEVEL && info != FTS_D && info != FTS_DP))
            return give(entry->fts_path, 0, info == FTS_F, out);
    }
    int error = errno;
    fts_close(walk->tree);
    walk->tree = NULL;
    return error != 0 && give(walk->operands[walk->started - 1], error, false, out);
}

static bool next_file(struct file_walk *walk, struct walked_file *out)
{
    while (!walk->tree || !next_in_tree(walk, out)) {
        if (walk->started == walk->count)
            return false;
        char *path = walk->operands[walk->started++];
        if (strcmp(path, "-") == 0)
            return give(path, 0, false, out);
        walk->tree = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
        if (!walk->tree)
            return give(path, errno, false, out);
    }
    return true;
}

bool file_walk_next(struct file_walk *walk, size_t thread, struct walked_file *out)
{
    pthread_mutex_lock(&walk->lock);
    bool has_file = next_file(walk, out);
    walk->numbers[thread] = has_file ? ++walk->given : 0;
    pthread_mutex_unlock(&walk->lock);
    pthread_cond_broadcast(&walk->file_ended);
    return has_file;
}

static bool is_first(const struct file_walk *walk, size_t thread)
{
    for (size_t other = 0; other < COUNT_OF(walk->numbers); other++)
        if (walk->numbers[other] != 0 && walk->numbers[other] < walk->numbers[thread])
            return false;
    return true;
}

bool file_walk_has_turn(struct file_walk *walk, size_t thread)
{
    pthread_mutex_lock(&walk->lock);
    bool has_turn = is_first(walk, thread);
    pthread_mutex_unlock(&walk->lock);
    return has_turn;
}

void file_walk_await_turn(struct file_walk *walk, size_t thread)
{
    pthread_mutex_lock(&walk->lock);
    while (!is_first(walk, thread))
        pthread_cond_wait(&walk->file_ended, &walk->lock);
    pthread_mutex_unlock(&walk->lock);
}

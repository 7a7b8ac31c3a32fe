#include "proxy/sandbox/imports.h"

#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/file_copy.h"
#include "proxy/sandbox/common/file_export.h"
#include "proxy/sandbox/common/import_cache.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/store/descriptor_passing.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define TICKS_MS 20 /* the kernel rounds a cache's time up to its clock's ticks */

bool import_is_offered(const struct plan *exporter, const char *host_path)
{
    const struct share *holder = plan_share_holding(exporter, host_path);
    return holder && holder->use == SHARE_RETURNS &&
           plan_share_at(exporter, process_format("%s/%s", holder->guest,
                                                  path_below(host_path, holder->host))) == holder;
}

void import_plan(struct share *share, const struct plan *exporter, int socket)
{
    const struct share *holder = plan_share_holding(exporter, share->host);
    struct import *import = process_alloc(1, sizeof *import);
    const char *below = path_below(share->host, holder->host);
    *import = *share_file_name(holder) ? (struct import){ socket, path_absolute("..", holder->guest),
                                                          strrchr(holder->guest, '/') + 1 }
                                       : (struct import){ socket, holder->guest, *below ? below : "." };
    share->import = import;
    if (share->use != SHARE_READ_ONLY)
        share->use = SHARE_SCRATCH;
}

static void put_path(struct buf *paths, const char *path)
{
    need_ok(buf_put(paths, slice_at(path, strlen(path) + 1)));
}

/* Links may lead to the system's programs and the toolchains, as a virtual environment's do. */
static void ask_for_export(const struct sandbox *sandbox, const struct share *share, struct channel *session)
{
    const struct plan *plan = &sandbox->plan;
    struct frame_export grant;
    memset(&grant, 0, sizeof grant);
    grant.user = plan->backend->is_machine ? GUEST_USER : sandbox->is_privileged ? sandbox->user : 0;
    grant.group = plan->backend->is_machine ? GUEST_USER : sandbox->is_privileged ? sandbox->group : 0;
    grant.is_writable = share->use != SHARE_READ_ONLY;
    grant.has_cache = !plan->backend->is_machine;
    CLEANUP(buf_free) struct buf paths = { 0 };
    for (const char *const *path =
             WORDS(share->import->folder, share->import->path, share->guest, "/usr", "/bin");
         *path; path++)
        put_path(&paths, *path);
    for (size_t i = 0; i < plan->bind_count && paths.len < FRAME_CHUNK; i++)
        put_path(&paths, plan->binds[i].guest);
    channel_put(session, FRAME_EXPORT, VALUE_SLICE(grant), buf_slice(&paths));
    channel_flush(session);
}

static result connect_share(struct sandbox *sandbox, size_t index, struct problem *problem)
{
    const struct share *share = &sandbox->plan.shares[index];
    if (!sandbox->import_clock)
        sandbox->import_clock = mmap(NULL, sizeof(struct import_clock), PROT_READ | PROT_WRITE,
                                     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    need(sandbox->import_clock != MAP_FAILED, "cannot map memory");
    int ends[2];
    need(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0, "cannot make a socket");
    descriptors_send(share->import->socket, S("."), &ends[1], 1);
    close(ends[1]);
    sandbox->imports[index] = ends[0];
    struct channel session;
    channel_open(&session, dup(ends[0]));
    ask_for_export(sandbox, share, &session);
    struct frame frame;
    bool has_answer = channel_await(&session, &frame) && frame.kind == FRAME_RESULT;
    result outcome =
        has_answer && frame.body.len == 0
            ? OK
            : problem_set(problem, ERR_SYSTEM, "the task's sandbox cannot share %s: %s", share->host,
                          has_answer ? text_make_printable(process_copy(slice_take(frame.body, 80)))
                                     : "it has ended, or is at its limit of processes");
    channel_close(&session);
    return outcome;
}

result imports_connect(struct sandbox *sandbox, struct problem *problem)
{
    for (size_t i = 0; i < sandbox->plan.share_count; i++)
        if (sandbox->plan.shares[i].import)
            TRY(connect_share(sandbox, i, problem));
    return OK;
}

/* A virtual machine's imports pass through its mux. */
int64_t imports_expire(const struct sandbox *sandbox)
{
    if (!sandbox->import_clock)
        return 0;
    if (sandbox->plan.backend->is_machine)
        return sandbox->mux.last_active_ms + EXPORT_CACHE_MS + TICKS_MS;
    sandbox->import_clock->inputs++;
    return sandbox->import_clock->answered_ms + EXPORT_BRIEF_CACHE_MS + TICKS_MS;
}

#include "proxy/sandbox/transfer.h"

#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/common/archive.h"
#include "proxy/sandbox/fs/layers.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct packing {
    struct sandbox *sandbox;
    const struct share *share;
    struct strings covered;
    int above[LAYER_COUNT]; /* the layers over the one that is being sent, or -1 */
};

static void announce(struct channel *channel, enum share_use use, const char *name, const char *guest)
{
    struct frame_share share = { use, -1 };
    snprintf(share.name, sizeof share.name, "%s", name);
    channel_put(channel, FRAME_SHARE, VALUE_SLICE(share), slice_of(guest));
}

static void report_missed(void *context, const struct tree_entry *entry)
{
    const struct packing *packing = context;
    print_notice("the sandbox does not get %s/%s: %s", share_folder(packing->share), entry->path,
                 strerror(errno));
}

static bool pack(void *context, const struct tree_entry *entry)
{
    struct packing *packing = context;
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", share_folder(packing->share), entry->path);
    mode_t mode = entry->status.st_mode;
    if (path_within_any(path, &packing->sandbox->plan.hidden) || path_within_any(path, &packing->covered) ||
        !(S_ISDIR(mode) || S_ISREG(mode) || S_ISLNK(mode)))
        return false;
    for (enum layer layer = 0; layer < LAYER_COUNT; layer++)
        if (layer_covers(packing->above[layer], entry->path))
            return false;
    if (!archive_put_entry(&packing->sandbox->channel, entry))
        report_missed(context, entry);
    return true;
}

static void send_layer(struct packing *packing, int top)
{
    const char *name = share_file_name(packing->share);
    struct tree_entry only = { top, name, name };
    if (!*name)
        tree_walk(top, &(struct tree_visitor){ pack, .missed = report_missed, .context = packing });
    else if (fstatat(top, name, &only.status, 0) == 0)
        pack(packing, &only);
}

static void send_share(struct sandbox *sandbox, size_t index)
{
    const struct share *share = &sandbox->plan.shares[index];
    struct packing packing = { sandbox, share, plan_covered(&sandbox->plan, share), { -1, -1, -1 } };
    for (enum layer layer = LAYER_FRONT; layer < LAYER_COUNT; layer++)
        packing.above[layer] = tree_open(sandbox->scratch.folder, layer_path(&sandbox->plan, index, layer));
    CLEANUP(descriptor_close) int host = open(share_folder(share), O_PATH | O_DIRECTORY | O_CLOEXEC);
    need(host >= 0, "cannot open %s", share_folder(share));
    announce(&sandbox->channel, share->use, share_file_name(share), share->guest);
    send_layer(&packing, host);
    for (enum layer layer = LAYER_SNAPSHOT; layer > LAYER_STAGE; layer--) {
        CLEANUP(descriptor_close) int top = packing.above[layer];
        packing.above[layer] = -1;
        if (top >= 0)
            send_layer(&packing, top);
    }
    archive_end(&sandbox->channel);
}

/* For a share that is served or imported. */
static void announce_remote(struct sandbox *sandbox, size_t index)
{
    const struct share *share = &sandbox->plan.shares[index];
    struct frame_share head = { share->use, (int)index };
    snprintf(head.name, sizeof head.name, "%s", share_file_name(share));
    if (share->import)
        head.stream = mux_add(&sandbox->mux, sandbox->imports[index]);
    sandbox->imports[index] = -1;
    channel_put(&sandbox->channel, FRAME_SHARE, VALUE_SLICE(head), slice_of(share->guest));
}

static void send_system(struct channel *channel, const struct plan *plan)
{
    announce(channel, SHARE_SYSTEM, "", "/");
    for (const struct guest_file *file = plan->files; file < plan->files + plan->file_count; file++) {
        for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
            archive_put_mark(channel, ARCHIVE_FOLDER,
                             process_format("%.*s", (int)(slash - file->path), file->path));
        archive_put_file(channel, file->path, file->mode, file->content);
    }
    archive_end(channel);
    for (const char *const *folder = WORDS("/tmp", "/var/tmp", plan->home); *folder; folder++) {
        if (*folder == plan->home && plan->container && plan->container->home) {
            announce(channel, SHARE_OVERLAY, plan->container->home, *folder);
            continue;
        }
        announce(channel, SHARE_SCRATCH, "", *folder);
        archive_end(channel);
    }
}

static bool is_copied(const struct sandbox *sandbox, size_t index)
{
    return sandbox->copied >> index & 1;
}

void transfer_send(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    if (plan->backend->is_machine)
        send_system(&sandbox->channel, plan);
    for (size_t i = 0; i < plan->share_count; i++)
        if (sandbox->served >> i & 1 || (plan->shares[i].import && plan->backend->is_machine))
            announce_remote(sandbox, i);
        else if (is_copied(sandbox, i))
            send_share(sandbox, i);
    for (size_t i = 0; i < plan->variables.count; i++)
        channel_put(&sandbox->channel, FRAME_VARIABLE, slice_of(plan->variables.items[i]), S(""));
}

static _Noreturn void unpack_all(struct sandbox *sandbox, const int *folders)
{
    const struct plan *plan = &sandbox->plan;
    process_become(sandbox->user, sandbox->group);
    struct archive_room room = { plan->return_bytes, ARCHIVE_ENTRIES_MAX };
    for (size_t i = 0; i < plan->share_count; i++) {
        struct problem problem;
        if (folders[i] >= 0 && failed(archive_unpack(&sandbox->channel, folders[i], &room, &problem)))
            die("the changes to %s cannot come back: %s", plan->shares[i].host, problem.text);
    }
    _exit(0);
}

bool transfer_receive(struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    int scratch = sandbox->scratch.folder, folders[PLAN_SHARES_MAX] = { 0 };
    bool has_any = false;
    for (size_t i = 0; i < plan->share_count; i++) {
        folders[i] = -1;
        if (!is_copied(sandbox, i) || plan->shares[i].use != SHARE_RETURNS)
            continue;
        const char *name = process_format("arriving-%zu", i);
        need(mkdirat(scratch, name, S_IRWXU) == 0 && (folders[i] = tree_open(scratch, name)) >= 0 &&
                 fchown(folders[i], sandbox->user, sandbox->group) == 0,
             "cannot write in %s", sandbox->scratch.path);
        has_any = true;
    }
    if (!has_any)
        return true;
    pid_t child = process_fork();
    if (child == 0)
        unpack_all(sandbox, folders);
    bool is_whole = process_wait(child) == 0;
    for (size_t i = 0; i < plan->share_count; i++) {
        if (folders[i] < 0)
            continue;
        close(folders[i]);
        is_whole = is_whole && renameat(scratch, process_format("arriving-%zu", i), scratch,
                                        layer_path(plan, i, LAYER_STAGE)) == 0;
    }
    return is_whole;
}

#include "proxy/sandbox/fs/served.h"

#include "proxy/sandbox/cgroup.h"
#include "proxy/sandbox/fs/file_server.h"
#include "proxy/sandbox/fs/view.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <grp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/capability.h>

#define COPIED_ENTRIES_MAX 100
#define COPIED_BYTES_MAX (2 * MIB)

struct share_size {
    uint64_t entries, bytes;
};

static bool is_small(const struct share_size *size)
{
    return size->entries <= COPIED_ENTRIES_MAX && size->bytes <= COPIED_BYTES_MAX;
}

static bool add_size(void *context, const struct tree_entry *entry)
{
    struct share_size *size = context;
    size->entries++;
    size->bytes += S_ISREG(entry->status.st_mode) ? (uint64_t)entry->status.st_size : 0;
    return is_small(size);
}

static bool is_large(const struct share *share)
{
    struct share_size size = { 0 };
    CLEANUP(descriptor_close) int top = tree_open(AT_FDCWD, share->host);
    if (top >= 0)
        tree_walk(top, &(struct tree_visitor){ add_size, .context = &size });
    else
        size.bytes = (uint64_t)share->status.st_size;
    return !is_small(&size);
}

/* NULL if it must be copied after all. */
static struct served_share *open_share(const struct plan *plan, size_t index)
{
    const struct share *share = &plan->shares[index];
    struct served_share *served = process_alloc(1, sizeof *served);
    *served = (struct served_share){ { 0 }, share_folder(share), share_file_name(share) };
    served->absent = plan_covered(plan, share);
    strings_extend(&served->absent, plan->hidden.items);
    served->sources[LAYER_STAGE] = -1;
    for (enum layer layer = LAYER_FRONT; layer < LAYER_COUNT; layer++) {
        const char *path = layer_path(plan, index, layer);
        served->sources[layer] = view_detached(path);
        need(served->sources[layer] >= 0 || !tree_has(AT_FDCWD, path), "cannot mount %s", path);
    }
    served->sources[SOURCE_HOST] = view_detached(served->folder);
    return served->sources[SOURCE_HOST] >= 0 ? served : NULL;
}

static void set_capabilities(uint32_t set)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { { .effective = set, .permitted = set } };
    need(syscall(SYS_capset, &header, data) == 0, "cannot give up capabilities");
}

/* It can read all of the shares, as the launcher can. But it holds only read-only mounts of them, and its
 * root is a folder that has been removed. */
static void confine(const struct sandbox *sandbox)
{
    need(mkdir("empty", 0) == 0 && chdir("empty") == 0 && rmdir("../empty") == 0 && chroot(".") == 0,
         "cannot leave the host's root");
    if (sandbox->is_privileged) {
        need(prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && setgroups(0, NULL) == 0 &&
                 setresgid(sandbox->group, sandbox->group, sandbox->group) == 0 &&
                 setresuid(sandbox->user, sandbox->user, sandbox->user) == 0,
             "cannot become user %u", sandbox->user);
        set_capabilities(1U << CAP_SETUID | 1U << CAP_DAC_OVERRIDE);
        setfsuid(0); /* a network file system goes by this alone */
    }
    set_capabilities(1U << CAP_DAC_OVERRIDE);
    need(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0,
         "cannot give up privileges");
}

static void keep_only_shares(const struct file_server *server, int stream)
{
    int kept[1 + PLAN_SHARES_MAX * (SOURCE_HOST + 1)] = { stream };
    size_t count = 1;
    for (size_t i = 0; i < PLAN_SHARES_MAX; i++)
        for (int source = 0; server->shares[i] && source <= SOURCE_HOST; source++)
            kept[count++] = server->shares[i]->sources[source];
    descriptors_keep(kept, count);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

static _Noreturn void serve(struct file_server *server, int stream)
{
    struct buf in = { 0 }, out = { 0 };
    for (slice request; (request = fuse_message_read(stream, &in)).len > 0;) {
        file_server_answer(server, request, &out);
        if (!write_all(stream, buf_slice(&out)))
            break;
        buf_consume(&out, out.len);
    }
    _exit(0);
}

uint64_t served_start(const struct sandbox *sandbox, int stream, bool is_listener)
{
    struct file_server server = { 0 };
    uint64_t served = 0;
    for (size_t i = 0; i < sandbox->plan.share_count; i++)
        if (!sandbox->plan.shares[i].import && is_large(&sandbox->plan.shares[i]) &&
            (server.shares[i] = open_share(&sandbox->plan, i)))
            served |= (uint64_t)1 << i;
    if (served == 0 || process_fork() > 0)
        return served;
    prctl(PR_SET_NAME, "bailiff-files");
    cgroup_join(&sandbox->cgroups);
    confine(sandbox);
    if (is_listener)
        stream = accept4(stream, NULL, NULL, SOCK_CLOEXEC);
    keep_only_shares(&server, stream);
    serve(&server, stream);
}

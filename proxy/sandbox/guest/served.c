/* Shares that the host serves through FUSE. Each gets an overlay, so the task's writes stay on the scratch
 * disk. Threads relay the messages, since they must outlast every other process of the guest. */
#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/guest/agent.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>

#define SERVED "served" /* in the scratch disk */

static const char *path_in(int folder, const char *name)
{
    return process_format("/proc/self/fd/%d/%s", folder, name);
}

static void mount_served(const struct agent *agent)
{
    int stream = machine_open_stream(STREAM_FILES);
    fuse_relay_start(fuse_mount(path_in(agent->scratch, SERVED), S_IFDIR, false), stream);
    /* Or a folder with a long path could not be renamed. */
    setting_write("/sys/module/overlay/parameters/redirect_max", "4096");
}

struct overlay served_mount(const struct agent *agent, unsigned index, int folder)
{
    if (mkdirat(agent->scratch, SERVED, 0700) == 0)
        mount_served(agent);
    const char *lower = path_in(agent->scratch, process_format(SERVED "/" SERVED_SHARE_NAME, index));
    for (const char *const *name = WORDS("upper", "work", "top"); *name; name++)
        mkdirat(folder, *name, 0755);
    need(fchownat(folder, "upper", GUEST_USER, GUEST_USER, 0) == 0 &&
             mount("share", path_in(folder, "top"), "overlay", MS_NOSUID | MS_NODEV | MS_NOATIME,
                   process_format("lowerdir=%s,upperdir=%s,workdir=%s,redirect_dir=on,volatile", lower,
                                  path_in(folder, "upper"), path_in(folder, "work"))) == 0,
         "cannot mount an overlay");
    return (struct overlay){ tree_open(folder, "top"), tree_open(folder, "upper"),
                             tree_open(AT_FDCWD, lower) };
}

/* Made anew, or moved here from elsewhere. */
static bool is_replaced(int folder)
{
    return fgetxattr(folder, "trusted.overlay.opaque", NULL, 0) >= 0 ||
           fgetxattr(folder, "trusted.overlay.redirect", NULL, 0) >= 0;
}

bool overlay_may_differ(const struct overlay *overlay, const char *path)
{
    char prefix[PATH_MAX];
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        snprintf(prefix, sizeof prefix, "%.*s", (int)(slash - path), path);
        int folder = tree_resolve(overlay->upper, prefix, O_RDONLY | O_DIRECTORY);
        if (folder < 0)
            return errno != ENOENT;
        bool differs = is_replaced(folder);
        close(folder);
        if (differs)
            return true;
    }
    return tree_has(overlay->upper, path);
}

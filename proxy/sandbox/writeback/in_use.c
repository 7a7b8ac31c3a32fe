#include "proxy/sandbox/writeback/in_use.h"

#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>

/* A network file system may refuse a lease for reasons of its own. */
static bool is_on_local_disk(int file)
{
    static const uint32_t local[] = { EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                      F2FS_SUPER_MAGIC, TMPFS_MAGIC,     OVERLAYFS_SUPER_MAGIC };
    struct statfs disk = { 0 };
    fstatfs(file, &disk);
    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)disk.f_type == local[i])
            return true;
    return false;
}

/* The kernel refuses a read lease while there is a writer. One that it grants ends with the descriptor, and
 * until then sends a signal that is ignored by default. */
bool file_is_in_use(int folder, const char *name, const struct stat *status)
{
    CLEANUP(descriptor_close) int file =
        S_ISREG(status->st_mode) ? openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;
    return file >= 0 && fcntl(file, F_SETSIG, SIGURG) == 0 && fcntl(file, F_SETLEASE, F_RDLCK) != 0 &&
           errno == EAGAIN && is_on_local_disk(file);
}

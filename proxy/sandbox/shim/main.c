/* Preloaded where the agent finds it needed: Debian 12's gVisor refuses a flag that `ls` and `stat` always
 * give, and that means nothing there. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved */
int statx(int folder, const char *restrict path, int flags, unsigned mask, struct statx *restrict out)
{
    return (int)syscall(SYS_statx, folder, path, flags & ~AT_NO_AUTOMOUNT, mask, out);
}

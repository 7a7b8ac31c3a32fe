#include "proxy/sandbox/common/user_map.h"

#include "proxy/sandbox/common/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define STAT_ENV_START 50 /* the field of /proc/PID/stat; env_end is the next. See proc_pid_stat(5) */

/* `environ` no longer leads to the variables that were changed or cleared, but /proc still shows them. */
static void wipe_first_environment(void)
{
    const char *line = setting_read("/proc/self/stat");
    slice rest = slice_of(line ? strrchr(line, ')') : NULL); /* the end of field 2 */
    for (int field = 2; field < STAT_ENV_START; field++)
        slice_split(&rest, ' ');
    uint64_t start = 0, end = 0;
    if (!failed(slice_to_number(slice_split(&rest, ' '), &start)) &&
        !failed(slice_to_number(slice_split(&rest, ' '), &end)) && start < end)
        explicit_bzero((void *)(uintptr_t)start, end - start);
}

/* Only a dumpable process owns its id maps in /proc, and the user's other processes can then read its
 * environment there. So this is for short-lived children alone. */
static void become_dumpable(void)
{
    wipe_first_environment();
    prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
}

static void write_maps(const char *process, const char *users, const char *groups)
{
    need(setting_write(process_format("/proc/%s/setgroups", process), "deny") &&
             setting_write(process_format("/proc/%s/uid_map", process), users) &&
             setting_write(process_format("/proc/%s/gid_map", process), groups),
         "cannot set up a user namespace (see 'bailiff doctor')");
}

void user_map_write_own(const char *users, const char *groups)
{
    pid_t writer = process_fork();
    if (writer == 0) {
        become_dumpable();
        write_maps("self", users, groups);
        _exit(0);
    }
    int status = process_wait(writer);
    if (status != 0) /* the child has said why */
        _exit(status);
}

int user_namespace_make(const char *users, const char *groups)
{
    pid_t holder = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, NULL, NULL, NULL, NULL);
    if (holder == 0) {
        become_dumpable();
        _exit(kill(getpid(), SIGSTOP));
    }
    if (holder < 0)
        return -1;
    TEMP_FAILURE_RETRY(waitpid(holder, NULL, WUNTRACED));
    write_maps(process_format("%d", holder), users, groups);
    int namespace = open(process_format("/proc/%d/ns/user", holder), O_RDONLY | O_CLOEXEC);
    kill(holder, SIGKILL);
    return namespace;
}

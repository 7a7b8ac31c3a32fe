#include "proxy/privsep/confine.h"

#include "proxy/privsep/landlock.h"
#include "proxy/privsep/monitor.h"
#include "proxy/privsep/syscall_filter.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

/* Static, since a process is confined only once. */
static struct monitor_rights rights;
static struct account {
    uid_t user;
    gid_t group;
} account; /* the account to switch to; UID 0 means no switch */

static bool has_begun;
static int key_holder_link = -1; /* the monitor's end */

void confine_begin(void)
{
    has_begun = true;
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0); /* so that /proc does not show the launcher's credentials */
    monitor_note_reads(&rights.read_at_start);
}

static result find_account(const char *name, struct account *out, struct problem *problem)
{
    slice group = slice_of(name ? name : "nobody");
    const struct passwd *entry = getpwnam((const char *)group.ptr);
    uint64_t user_id = NOBODY, group_id = NOBODY;
    if (!entry && name) {
        slice user = slice_split(&group, ':');
        if (failed(slice_to_number(user, &user_id)) ||
            failed(slice_to_number(group.len ? group : user, &group_id)) || user_id >= (uid_t)-1 ||
            group_id >= (gid_t)-1)
            return problem_set(problem, ERR_MISSING, "--user: there is no user '%s'", name);
        entry = group.len > 0 ? NULL : getpwuid((uid_t)user_id);
    }
    *out = entry ? (struct account){ entry->pw_uid, entry->pw_gid }
                 : (struct account){ (uid_t)user_id, (gid_t)group_id };
    return OK;
}

/* Switching away from root also clears every thread's capabilities. */
static bool become(struct account to)
{
    return setgroups(0, NULL) == 0 && setresgid(to.group, to.group, to.group) == 0 &&
           setresuid(to.user, to.user, to.user) == 0;
}

/* Tries it in a child: root in a container may lack the capabilities, and a user namespace may map no other
 * user. */
static bool can_become(struct account to)
{
    int status = 1;
    pid_t trial = fork();
    if (trial == 0)
        _exit(!become(to));
    return trial > 0 && TEMP_FAILURE_RETRY(waitpid(trial, &status, 0)) == trial && status == 0;
}

/* Drops all capabilities but the mask `kept`, for good. It affects this thread and those that it starts. */
static bool limit_capabilities(uint64_t kept)
{
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;)
        capability++;
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { 0 };
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    bool has_any = sets[0].permitted | sets[1].permitted | sets[0].inheritable | sets[1].inheritable;
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        uint32_t left = sets[i].permitted & (uint32_t)(kept >> (32 * i));
        sets[i] = (struct __user_cap_data_struct){ .effective = left, .permitted = left };
    }
    /* systemd's filter forbids capset() to a service that has none. */
    return (!has_any || syscall(SYS_capset, &header, sets) == 0) &&
           prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

static bool forbid_dumps(void)
{
    return setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 }) == 0 && prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) == 0;
}

bool confine_helper_begin(const char *name)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, name, 0, 0, 0);
    monitor_connect(-1);
    return forbid_dumps();
}

/* A member of `kept` may be -1. */
static void close_all_but(const int *kept, size_t count)
{
    int highest = -1;
    for (size_t i = 0; i < count; i++)
        highest = kept[i] > highest ? kept[i] : highest;
    closefrom(highest + 1);
    for (int descriptor = 0; descriptor < highest; descriptor++) {
        size_t at = 0;
        while (at < count && kept[at] != descriptor)
            at++;
        if (at == count)
            close(descriptor);
    }
}

bool confine_link_key_holder(const char *ca_cert, const char *ca_key, int *monitor)
{
    int sockets[2] = { -1, -1 };
    if (has_begun && geteuid() == 0 && socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return false;
    rights.ca_cert = ca_cert;
    rights.ca_key = ca_key;
    *monitor = sockets[0];
    key_holder_link = sockets[1];
    return true;
}

result confine_note_key_file(const char *path)
{
    return has_begun ? buf_put(&rights.key_files, slice_at(path, strlen(path) + 1)) : OK;
}

/* If the change of user fails, the key holder stays root without capabilities. The proxy then does the same,
 * or refuses to start. */
bool confine_key_holder(const char *user, int monitor, int socket, int lifeline)
{
    struct account wanted = { 0 };
    close_all_but((int[]){ monitor, socket, lifeline }, 3);
    if (monitor >= 0 && failed(find_account(user, &wanted, NULL)))
        return false;
    if (wanted.user != 0 && limit_capabilities(UINT64_MAX) && become(wanted))
        monitor_connect(monitor);
    return limit_capabilities(0) && forbid_dumps() && !failed(syscall_filter_load(FILTER_FOR_HELPER, NULL));
}

bool confine_converter(const char *user, int *socket)
{
    struct account wanted = { 0 };
    for (char **variable = environ; variable && *variable; variable++)
        explicit_bzero(*variable, strlen(*variable));
    *socket = fcntl(*socket, F_DUPFD, STDERR_FILENO + 1);
    close_all_but(socket, 1);
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++)
        if (open("/dev/null", O_RDWR) != standard)
            return false;
    if (geteuid() == 0 && !failed(find_account(user, &wanted, NULL)) && limit_capabilities(UINT64_MAX))
        (void)become(wanted); /* as for the key holder, a failure leaves root without capabilities */
    return limit_capabilities(0) && forbid_dumps() &&
           (!landlock_is_available() || landlock_restrict_converter());
}

/* Most runs never use the parser, so it builds its filter only when the first request arrives. */
_Noreturn static void run_parser(int socket)
{
    close_all_but(&socket, 1);
    if (limit_capabilities(UINT64_MAX) && become(account) && limit_capabilities(0) &&
        confine_helper_begin("bailiff-parser") && recv(socket, &(char){ 0 }, 1, MSG_PEEK) == 1 &&
        !failed(syscall_filter_load(FILTER_FOR_PARSER, NULL)))
        monitor_parser_serve(socket);
    _exit(0);
}

static bool start_parser(void)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) != 0)
        return false;
    pid_t parser = fork();
    if (parser == 0)
        run_parser(sockets[1]);
    close(sockets[1]);
    rights.parser = sockets[0];
    return parser > 0;
}

/* It ends only when the proxy does, which needs it while draining. Root's keeps one capability, since the
 * policies, the state folder and the log may belong to other users. */
_Noreturn static void run_monitor(int socket)
{
    umask(0);
    bool has_started = confine_helper_begin("bailiff-keeper");
    if (rights.paths->shed)
        rights.paths->shed(rights.paths->context);
    close_all_but((int[]){ socket, key_holder_link }, 2);
    if (has_started && (rights.shares_user || start_parser()) &&
        limit_capabilities(rights.shares_user ? 0 : 1U << CAP_DAC_OVERRIDE) &&
        (!landlock_is_available() || landlock_restrict_monitor(&rights)) &&
        !failed(syscall_filter_load(FILTER_FOR_HELPER, NULL)))
        monitor_serve(&rights, socket, key_holder_link);
    _exit(0);
}

static bool start_monitor(const struct confinement *confinement)
{
    int sockets[2];
    rights.paths = confinement;
    rights.shares_user = account.user == 0;
    rights.proxy_user = account.user;
    rights.proxy_group = account.group;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) != 0)
        return false;
    pid_t monitor = fork();
    if (monitor == 0)
        run_monitor(sockets[1]);
    close(sockets[1]);
    monitor_connect(sockets[0]);
    return monitor > 0;
}

static result choose_account(const char *name, struct problem *problem)
{
    struct account wanted = { 0 };
    if (geteuid() != 0 && !name)
        return OK;
    TRY(find_account(name, &wanted, problem));
    if (wanted.user == geteuid())
        return OK;
    if (geteuid() == 0 && can_become(wanted))
        account = wanted;
    else if (name)
        return problem_set(problem, ERR_DENIED,
                           "--user: only root, with CAP_SETUID and CAP_SETGID, can become '%s'", name);
    return OK;
}

/* A proxy that changes its user is kept from files by their owners and modes. One that keeps its user needs
 * Landlock for that. */
static bool separate_from_files(const struct confinement *confinement)
{
    if (account.user != 0)
        return start_monitor(confinement) && limit_capabilities(UINT64_MAX);
    if (!landlock_is_available())
        return limit_capabilities(0);
    return start_monitor(confinement) && limit_capabilities(0) && landlock_restrict_proxy(&rights);
}

result confine_prepare(const struct confinement *confinement, struct problem *problem)
{
    monitor_connect(-1);
    TRY(choose_account(confinement->user, problem));
    bool is_ready = forbid_dumps() && separate_from_files(confinement);
    buf_free(&rights.read_at_start);
    buf_free(&rights.key_files);
    descriptor_close(&key_holder_link);
    if (!is_ready)
        return problem_set(problem, ERR_SYSTEM, "cannot give up privileges: %s", strerror(errno));
    return syscall_filter_forbid_rings(problem);
}

static result confine_under(enum syscall_filter filter, struct problem *problem)
{
    int death_signal = 0; /* switching user resets this, and the dumpable flag */
    prctl(PR_GET_PDEATHSIG, &death_signal, 0, 0, 0);
    if ((account.user != 0 && !become(account)) || !limit_capabilities(0) || !forbid_dumps())
        return problem_set(problem, ERR_SYSTEM, "cannot give up privileges: %s", strerror(errno));
    prctl(PR_SET_PDEATHSIG, death_signal, 0, 0, 0);
    return syscall_filter_load(filter, problem);
}

result confine(struct problem *problem)
{
    return confine_under(FILTER_FOR_PROXY, problem);
}

/* The trial in choose_account() needs to wait for its child. */
static result choose_own_account(const char *user, struct problem *problem)
{
    sighandler_t before = signal(SIGCHLD, SIG_DFL);
    result outcome = account.user == 0 ? choose_account(user, problem) : OK;
    signal(SIGCHLD, before);
    return outcome;
}

result confine_client(const char *user, struct problem *problem)
{
    TRY(choose_own_account(user, problem));
    return confine(problem);
}

result confine_server(const char *user, struct problem *problem)
{
    TRY(choose_own_account(user, problem));
    return confine_under(FILTER_FOR_SERVER, problem);
}

bool confine_keeps_proxy_from(const char *path, const char *state, const char *user)
{
    char real[PATH_MAX], real_state[PATH_MAX];
    if (!realpath(path, real) || !realpath(state, real_state) || failed(choose_own_account(user, NULL)))
        return false;
    struct monitor_rights proxy = { &(struct confinement){ .state = real_state }, .proxy_user = account.user,
                                    .proxy_group = account.group };
    /* A proxy that keeps its user is kept by Landlock from writing outside the state folder. Without Landlock
     * it could as well write that user's start-up files. */
    return !monitor_within_state(&proxy, real) &&
           (account.user == 0 ||
            (monitor_is_safe_from_proxy(&proxy, path) && monitor_is_safe_from_proxy(&proxy, real)));
}

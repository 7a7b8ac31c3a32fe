#include "proxy/sandbox/containers/tool.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/common/user_map.h"
#include "proxy/sandbox/sandbox.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#define INSIDE_FOLDER "/sys" /* a spare id cannot reach the cache by its path */
#define SAID_MAX 500

static void enter_user_namespace(unsigned shown)
{
    const char *users = process_format("%u %u 1", shown, geteuid());
    const char *groups = process_format("%u %u 1", shown, getegid());
    need(unshare(CLONE_NEWUSER) == 0, "cannot make a user namespace (see 'bailiff doctor')");
    user_map_write_own(users, groups);
}

static void confine_tool(const struct tool *tool)
{
    bool takes_spare_id = tool->rights == TOOL_AS_STRANGER && host_is_privileged();
    uid_t user = takes_spare_id ? SANDBOX_FIRST_USER + (uid_t)getpid() : tool->shown_owner;
    if (takes_spare_id)
        tree_give(tree_open(AT_FDCWD, "."), user, user);
    else
        enter_user_namespace(user);
    need(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC) == 0, "cannot make namespaces");
    struct mount_attr read_only = { MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE };
    int own = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    need(own >= 0 && mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof read_only) == 0 &&
             move_mount(own, "", AT_FDCWD, INSIDE_FOLDER, MOVE_MOUNT_F_EMPTY_PATH) == 0 &&
             chdir(INSIDE_FOLDER) == 0,
         "cannot confine %s", tool->words[0]);
    clearenv();
    umask(022);
    process_become(user, user);
}

static _Noreturn void become_tool(const struct tool *tool, int errors)
{
    struct strings words = { 0 };
    strings_push(&words, program_find(tool->words[0]));
    strings_extend(&words, tool->words + 1);
    need(dup2(tool->output ? tool->output : STDERR_FILENO, STDOUT_FILENO) >= 0 &&
             dup2(errors, STDERR_FILENO) >= 0 && chdir(tool->folder) == 0,
         "cannot enter %s", tool->folder);
    descriptor_silence(STDIN_FILENO);
    descriptors_keep(NULL, 0);
    if (tool->rights != TOOL_AS_CALLER)
        confine_tool(tool);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    program_exec(words.items);
}

/* skopeo logs `time="…" level=fatal msg="…"`, and umoci starts with a cross. */
static const char *plain_message(const char *line)
{
    const char *quoted = strstr(line, " msg=\""), *crossed = strstr(line, "⨯ ");
    if (!quoted)
        return crossed ? crossed + strlen("⨯ ") : line;
    char *plain = process_alloc(strlen(quoted), 1), *end = plain;
    for (const char *at = quoted + strlen(" msg=\""); *at && *at != '"'; at++)
        *end++ = *(at += *at == '\\' && at[1] == '"');
    return plain;
}

result tool_run(const struct tool *tool, struct problem *problem)
{
    int ends[2];
    need(pipe2(ends, O_CLOEXEC) == 0, "cannot make a pipe");
    pid_t child = process_fork();
    if (child == 0)
        become_tool(tool, ends[1]);
    close(ends[1]);
    FILE *errors = fdopen(ends[0], "r");
    need(errors, "cannot read from %s", tool->words[0]);
    char line[4 * KIB], last[sizeof line] = "";
    while (fgets(line, sizeof line, errors)) {
        slice text = slice_trim(slice_of(line));
        if (text.len > 0)
            snprintf(last, sizeof last, "%.*s", SLICE_ARGS(text));
        if (tool->on_line)
            tool->on_line(tool->context, text);
    }
    fclose(errors);
    int status = process_wait(child);
    if (status == 0)
        return OK;
    if (status > EXIT_SIGNAL_BASE || !*last)
        return problem_set(problem, ERR_SYSTEM, "%s ended with status %d", tool->words[0], status);
    const char *said = text_make_printable(process_format("%s", plain_message(last)));
    size_t extra = size_max(strlen(said), SAID_MAX) - SAID_MAX; /* the cause comes last */
    return problem_set(problem, ERR_SYSTEM, "%s: %s%s", tool->words[0], extra ? "..." : "", said + extra);
}

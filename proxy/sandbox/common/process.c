#include "proxy/sandbox/common/process.h"

#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static struct arena until_exit;

char *text_make_printable(char *text)
{
    for (uint8_t *byte = (uint8_t *)text; *byte; byte++) {
        bool is_c1 = byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0;
        if (is_c1)
            byte[1] = '?';
        if (is_c1 || *byte < ' ' || *byte == 0x7f)
            *byte = '?';
    }
    return text;
}

const char *shell_quoted(const char *word)
{
    CLEANUP(buf_free) struct buf quoted = { 0 };
    bool is_plain = *word;
    for (const char *at = word; *at; at++) {
        is_plain &= ascii_is_alnum((uint8_t)*at) || strchr("/._-+:@", *at);
        need_ok(buf_put(&quoted, *at == '\'' ? S("'\\''") : slice_at(at, 1)));
    }
    return is_plain ? word : process_format("'%.*s'", SLICE_ARGS(buf_slice(&quoted)));
}

PRINTF_LIKE(1, 0) static void print_line(const char *format, va_list values, const char *cause)
{
    char line[4096];
    vsnprintf(line, sizeof line, format, values);
    dprintf(STDERR_FILENO, "bailiff: %s%s%s\n", text_make_printable(line), cause ? ": " : "",
            cause ? cause : "");
}

void print_notice(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_line(format, values, NULL);
    va_end(values);
}

void die(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_line(format, values, NULL);
    va_end(values);
    _exit(EXIT_SANDBOX_FAILED);
}

void die_of_errno(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_line(format, values, strerror(errno));
    va_end(values);
    _exit(EXIT_SANDBOX_FAILED);
}

void need_ok(result outcome)
{
    if (failed(outcome))
        die("%s", error_text(outcome.code));
}

void process_swap_arena(struct arena *other)
{
    struct arena own = until_exit;
    until_exit = *other;
    *other = own;
}

void *process_alloc(size_t count, size_t size)
{
    void *memory = arena_zeroed(&until_exit, size_max(count, 1), size);
    if (!memory)
        die("out of memory");
    return memory;
}

char *process_copy(slice bytes)
{
    char *copy = process_alloc(bytes.len + 1, 1);
    return bytes.len ? memcpy(copy, bytes.ptr, bytes.len) : copy;
}

slice process_slice(slice bytes)
{
    return slice_at(process_copy(bytes), bytes.len);
}

char *process_format(const char *format, ...)
{
    CLEANUP(buf_free) struct buf text = { 0 };
    va_list values;
    va_start(values, format);
    need_ok(buf_format_list(&text, format, values));
    va_end(values);
    return process_copy(buf_slice(&text));
}

void strings_push(struct strings *list, const char *item)
{
    if (list->count + 2 > list->room) {
        list->room = 2 * list->room + 16;
        const char **items = process_alloc(list->room, sizeof *items);
        list->items = list->count ? memcpy(items, list->items, list->count * sizeof *items) : items;
    }
    list->items[list->count++] = item;
}

void strings_extend(struct strings *list, const char *const *items)
{
    for (; items && *items; items++)
        strings_push(list, *items);
}

void strings_add_lines(struct strings *list, slice data)
{
    while (data.len > 0) {
        slice line = slice_split(&data, '\n');
        if (line.len > 0 && line.ptr[0] != '#')
            strings_push(list, process_format("%.*s", SLICE_ARGS(line)));
    }
}

bool write_all(int descriptor, slice bytes)
{
    while (bytes.len > 0) {
        ssize_t count = write(descriptor, bytes.ptr, bytes.len);
        if (count < 0 && errno != EINTR)
            return false;
        bytes = slice_skip(bytes, count < 0 ? 0 : (size_t)count);
    }
    return true;
}

int memory_file(slice content)
{
    int file = memfd_create("content", MFD_CLOEXEC);
    need(file >= 0 && write_all(file, content) && lseek(file, 0, SEEK_SET) == 0,
         "cannot make a file in memory");
    return file;
}

static void read_all(int descriptor, struct buf *out)
{
    for (ssize_t count = 1; count > 0 && !failed(buf_reserve(out, 4 * KIB));) {
        count = TEMP_FAILURE_RETRY(read(descriptor, buf_end(out), out->room));
        buf_commit(out, count < 0 ? 0 : (size_t)count);
    }
}

bool setting_write(const char *path, const char *value)
{
    int file = open(path, O_WRONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    bool written = write_all(file, slice_of(value));
    close(file);
    return written;
}

char *setting_read(const char *path)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return NULL;
    CLEANUP(buf_free) struct buf content = { 0 };
    read_all(file, &content);
    close(file);
    return process_format("%.*s", SLICE_ARGS(slice_trim(buf_slice(&content))));
}

void descriptor_silence(int standard)
{
    int nothing = open("/dev/null", O_RDWR);
    need(nothing >= 0 && dup2(nothing, standard) == standard, "cannot open /dev/null");
    if (nothing != standard)
        close(nothing);
}

void descriptors_keep(const int *kept, size_t count)
{
    for (unsigned first = 3;;) {
        unsigned next = ~0U;
        for (size_t i = 0; i < count; i++)
            if (kept[i] >= (int)first && (unsigned)kept[i] < next)
                next = (unsigned)kept[i];
        need(next == first || close_range(first, next - 1, 0) == 0, "cannot close descriptors");
        if (next == ~0U)
            return;
        first = next + 1;
    }
}

static struct strings distrusted;

void program_distrust(const char *folder)
{
    char real[PATH_MAX];
    if (realpath(folder, real))
        strings_push(&distrusted, process_format("%s", real));
}

/* Whether the path, or any link on the way to it, lies in such a folder. */
static bool is_distrusted(const char *file)
{
    struct strings route = { 0 };
    path_add_route(&route, file);
    for (size_t i = 0; i < route.count; i++)
        if (path_within_any(route.items[i], &distrusted))
            return true;
    return false;
}

void program_trim_path(void)
{
    const char *kept = "";
    if (distrusted.count == 0)
        return;
    for (slice rest = slice_of(getenv("PATH")); rest.len > 0;) {
        const char *folder = process_copy(slice_split(&rest, ':'));
        if (*folder == '/' && !is_distrusted(folder))
            kept = process_format("%s:%s", kept, folder);
    }
    setenv("PATH", *kept ? kept + 1 : "/usr/bin:/bin", 1);
}

static const char *search_path(const char *name, bool must_be_trusted)
{
    const char *path = getenv("PATH");
    slice folders =
        slice_of(process_format("%s:/usr/local/sbin:/usr/sbin:/sbin", path ? path : "/usr/bin:/bin"));
    while (folders.len > 0) {
        slice folder = slice_split(&folders, ':');
        const char *file = process_format("%.*s/%s", SLICE_ARGS(folder), name);
        if (slice_starts(folder, S("/")) && access(file, X_OK) == 0 &&
            !(must_be_trusted && is_distrusted(file)))
            return file;
    }
    return NULL;
}

const char *program_find(const char *name)
{
    return search_path(name, true);
}

bool program_is_on_path(const char *name)
{
    return search_path(name, false) != NULL;
}

void program_exec(const char *const *words)
{
    for (int number = 1; number < SIGSYS; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &(sigset_t){ 0 }, NULL);
    execv(words[0], (char *const *)words);
    die_of_errno("cannot start %s", words[0]);
}

pid_t process_fork(void)
{
    pid_t child = fork();
    need(child >= 0, "cannot fork");
    return child;
}

/* fork() would copy the page tables, and posix_spawn() cannot tie the child's life to its parent's. The child
 * only makes system calls, and no caller has a second thread or a signal handler that could run.
 * NOLINTBEGIN(bugprone-unsafe-functions,*fork) */
static pid_t start(const char *const *words, const int standard[3])
{
    pid_t child = vfork();
    need(child >= 0, "cannot fork");
    if (child > 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    for (int i = 0; i < 3; i++)
        need(standard[i] < 0 || dup2(standard[i], i) == i, "cannot start %s", words[0]);
    descriptors_keep(NULL, 0);
    program_exec(words);
}
/* NOLINTEND(bugprone-unsafe-functions,*fork) */

pid_t program_start(const char *const *words, int input, int output)
{
    return start(words, (int[]){ input, output, -1 });
}

struct program_output reading_start(const char *const *words, int input)
{
    int ends[2], nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    need(nothing >= 0 && pipe2(ends, O_CLOEXEC) == 0, "cannot make a pipe");
    pid_t child = start(words, (int[]){ input < 0 ? nothing : input, ends[1], nothing });
    close(nothing);
    close(ends[1]);
    return (struct program_output){ child, ends[0] };
}

int reading_finish(struct program_output reading, struct buf *out)
{
    read_all(reading.output, out);
    close(reading.output);
    return process_wait(reading.process);
}

int status_of(int wait_status)
{
    return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : EXIT_SIGNAL_BASE + WTERMSIG(wait_status);
}

int process_wait(pid_t child)
{
    int status;
    need(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child, "cannot wait for a process");
    return status_of(status);
}

void process_become(uid_t user, gid_t group)
{
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0;)
        capability++;
    if (geteuid() != user)
        need(setgroups(0, NULL) == 0 && setresgid(group, group, group) == 0 &&
                 setresuid(user, user, user) == 0,
             "cannot become user %u", user);
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
    need(syscall(SYS_capset, &header, none) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0,
         "cannot give up capabilities");
}

int64_t clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

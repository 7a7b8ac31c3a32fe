/* Helpers for the launcher's processes and the guest agent. Each of those is short-lived and has one thread,
 * so memory from process_alloc() is never freed, and a failed system call exits: the parent cleans up. */
#pragma once
#include "base/buf.h"

#include <sys/types.h>

enum {
    EXIT_TIMED_OUT = 124,
    EXIT_SANDBOX_FAILED = 125,
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

/* Both print "bailiff: ..." and exit with EXIT_SANDBOX_FAILED. need() adds errno's text. */
PRINTF_LIKE(1, 2) _Noreturn void die(const char *format, ...);
#define need(condition, ...) ((condition) ? (void)0 : die_of_errno(__VA_ARGS__))
PRINTF_LIKE(1, 2) _Noreturn void die_of_errno(const char *format, ...);
void need_ok(result outcome);

PRINTF_LIKE(1, 2) void print_notice(const char *format,
                                    ...); /* prints "bailiff: ..." with control bytes as '?' */

char *text_make_printable(char *text);      /* in place, as print_notice() does */
const char *shell_quoted(const char *word); /* quoted only if needed */

void *process_alloc(size_t count, size_t size); /* zeroed */
PRINTF_LIKE(1, 2) char *process_format(const char *format, ...);
char *process_copy(slice bytes); /* with a NUL after them */
slice process_slice(slice bytes);

/* `{ 0 }` is an empty list. Once it has an item, a NULL follows the last. */
struct strings {
    const char **items;
    size_t count, room;
};

void strings_push(struct strings *list, const char *item);
void strings_extend(struct strings *list, const char *const *items); /* up to their NULL */
void strings_add_lines(struct strings *list, slice data);            /* all but empty ones and # comments */
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define STRINGS_ADD(list, ...) strings_extend(list, WORDS(__VA_ARGS__))

/* For files of /proc and /sys. On failure these return false, or NULL, and set errno. */
bool setting_write(const char *path, const char *value);
char *setting_read(const char *path);

bool write_all(int descriptor, slice bytes);
int memory_file(slice content);                       /* open at its start */
void descriptor_silence(int standard);                /* makes it /dev/null */
void descriptors_keep(const int *kept, size_t count); /* closes all others above 2 */

/* Keeps program_find() out of a folder that tasks write to, such as a checkout whose .venv/bin is on PATH. */
void program_distrust(const char *folder);
void program_trim_path(void); /* takes those folders off PATH, for the programs that this process starts */
const char *program_find(const char *name); /* to run on the host: on PATH or in the sbin folders; or NULL */
bool program_is_on_path(const char *name);  /* to run in a sandbox, so in any folder */
_Noreturn void program_exec(const char *const *words); /* with no signal ignored or blocked */

/* `input` and `output` replace the standard ones unless they are -1. The program dies with its parent. */
pid_t program_start(const char *const *words, int input, int output);
/* A running program whose stdout is captured and whose stderr is dropped. reading_finish() returns its
 * status. */
struct program_output {
    pid_t process;
    int output;
};

struct program_output reading_start(const char *const *words, int input);
int reading_finish(struct program_output reading, struct buf *out);

pid_t process_fork(void);
int process_wait(pid_t child); /* its status as a shell would give it */
int status_of(int wait_status);
void process_become(uid_t user, gid_t group); /* irreversibly, and with no capabilities */

int64_t clock_ms(void); /* monotonic */

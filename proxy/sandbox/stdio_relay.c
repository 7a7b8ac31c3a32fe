#include "proxy/sandbox/stdio_relay.h"

#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/imports.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#define TICK_US 200000     /* the longest that a blocked write or a missed signal delays anything */
#define KILL_AFTER_MS 2000 /* after the SIGTERM at the time limit */

/* xterm's private modes. The last shows the cursor, and ends mouse reports, focus reports and bracketed
 * paste. */
#define SET_MODE "\033[?"
#define ALTERNATE_SCREEN SET_MODE "1049"
#define PLAIN_MODES SET_MODE "25h" SET_MODE "1000;1002;1003;1004;1006;2004l"

static const int caught[] = { SIGHUP,  SIGINT,  SIGQUIT, SIGTERM,  SIGUSR1,
                              SIGUSR2, SIGTSTP, SIGCONT, SIGWINCH, SIGALRM };
static volatile sig_atomic_t pending[NSIG];

enum input {
    INPUT_UNTOUCHED,
    INPUT_PEEKED, /* the first byte was sent but not consumed: a command that never reads takes nothing */
    INPUT_READY,
    INPUT_SENT,
    INPUT_OVER,
};

struct stdio_relay {
    const struct relay_options *options;
    struct sandbox *sandbox; /* NULL in a session */
    struct mux *mux;
    struct channel *channel;
    struct ending ending;

    bool is_terminal[3], is_dropped[3];
    bool is_interactive, is_raw, was_asked_to_stop;
    struct termios modes; /* as they were */
    bool has_set_screen_modes, is_on_alternate_screen;

    enum input input;
    int64_t input_due_ms; /* when to read input that is waiting; 0 if none is */
    int64_t deadline;     /* when to escalate against a command that has timed out; 0 for never */
    bool was_killed;
};

static void note_signal(int number)
{
    pending[number] = 1;
}

static bool is_in_foreground(void)
{
    pid_t owner = tcgetpgrp(STDIN_FILENO);
    return owner < 0 || owner == getpgrp();
}

static void set_raw(struct stdio_relay *relay, bool is_raw)
{
    if (!relay->is_interactive || relay->is_raw == is_raw || !is_in_foreground())
        return;
    if (is_raw) /* in the background they were the shell's own */
        tcgetattr(STDIN_FILENO, &relay->modes);
    struct termios modes = relay->modes;
    if (is_raw)
        cfmakeraw(&modes);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
    relay->is_raw = is_raw;
}

static int first_terminal(const struct stdio_relay *relay)
{
    return relay->is_terminal[0] ? 0 : relay->is_terminal[1] ? 1 : 2;
}

static void send_number(struct stdio_relay *relay, enum frame_kind kind, int number)
{
    channel_put(relay->channel, kind, VALUE_SLICE(number), S(""));
}

static void send_command(struct stdio_relay *relay)
{
    const struct relay_options *options = relay->options;
    for (const char *const *word = options->arguments; *word; word++)
        channel_put(relay->channel, FRAME_ARGUMENT, slice_of(*word), S(""));
    for (size_t i = 0; i < options->variables.count; i++)
        channel_put(relay->channel, FRAME_VARIABLE, slice_of(options->variables.items[i]), S(""));
    struct frame_command start;
    memset(&start, 0, sizeof start);
    for (int number = 0; number < (options->encode ? 1 : 3); number++)
        start.is_terminal[number] = relay->is_terminal[number] = isatty(number);
    struct stat output, errors;
    start.merges_errors = !options->encode && fstat(STDOUT_FILENO, &output) == 0 &&
                          fstat(STDERR_FILENO, &errors) == 0 && output.st_dev == errors.st_dev &&
                          output.st_ino == errors.st_ino;
    relay->is_interactive = relay->is_terminal[STDIN_FILENO] && relay->is_terminal[STDOUT_FILENO];
    tcgetattr(first_terminal(relay), &relay->modes);
    ioctl(first_terminal(relay), TIOCGWINSZ, &start.size);
    start.modes = relay->modes;
    if (!relay->is_interactive) { /* the host's terminal stays as it is for its other users, and does these */
        start.modes.c_lflag &= ~(tcflag_t)(ECHO | ISIG);
        start.modes.c_oflag &= ~(tcflag_t)OPOST;
    }
    channel_put(relay->channel, FRAME_COMMAND, VALUE_SLICE(start), slice_of(options->folder));
}

/* Fails with ESPIPE or EINVAL where the input is neither a file nor a pipe. */
static ssize_t peek(uint8_t *byte)
{
    off_t offset = lseek(STDIN_FILENO, 0, SEEK_CUR);
    if (offset >= 0)
        return pread(STDIN_FILENO, byte, 1, offset);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return -1;
    ssize_t count = tee(STDIN_FILENO, ends[1], 1, SPLICE_F_NONBLOCK);
    if (count > 0)
        count = read(ends[0], byte, 1);
    close(ends[0]);
    close(ends[1]);
    return count;
}

static void read_input(struct stdio_relay *relay)
{
    static uint8_t chunk[FRAME_CHUNK];
    bool is_terminal = relay->is_terminal[STDIN_FILENO];
    ssize_t count = relay->input == INPUT_UNTOUCHED && !is_terminal ? peek(chunk) : -1;
    bool is_peeked = count > 0;
    if (!is_peeked)
        count = read(STDIN_FILENO, chunk, sizeof chunk);
    if (count < 0 && (errno == EINTR || errno == EAGAIN))
        return;
    if (count == 0 && is_terminal && !relay->is_raw && isatty(STDIN_FILENO))
        chunk[count++] = relay->modes.c_cc[VEOF];
    channel_put(relay->channel, FRAME_INPUT, slice_at(chunk, count < 0 ? 0 : (size_t)count), S(""));
    relay->input = count <= 0 ? INPUT_OVER : is_peeked ? INPUT_PEEKED : INPUT_SENT;
}

static void kill_command(struct stdio_relay *relay)
{
    send_number(relay, FRAME_SIGNAL, SIGKILL);
    relay->was_killed = true;
    relay->deadline = clock_ms() + (int64_t)GIVE_UP_SECONDS * 1000;
}

static void escalate(struct stdio_relay *relay)
{
    if (relay->was_killed) {
        relay->channel->is_over = true;
    } else if (relay->ending.timed_out) {
        kill_command(relay);
    } else {
        channel_put(relay->channel, FRAME_EXPIRE, S(""), S(""));
        relay->deadline = clock_ms() + KILL_AFTER_MS;
        relay->ending.timed_out = true;
    }
}

static void send_signals(struct stdio_relay *relay)
{
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        int number = caught[i];
        if (!pending[number] || number == SIGALRM)
            continue;
        pending[number] = 0;
        struct winsize size;
        if (number != SIGWINCH)
            send_number(relay, FRAME_SIGNAL, number);
        else if (ioctl(first_terminal(relay), TIOCGWINSZ, &size) == 0)
            channel_put(relay->channel, FRAME_RESIZE, VALUE_SLICE(size), S(""));
        relay->was_asked_to_stop |= number == SIGTSTP;
    }
    if (relay->deadline && clock_ms() >= relay->deadline)
        escalate(relay);
    channel_write(relay->channel);
}

static void note_screen_modes(struct stdio_relay *relay, slice output)
{
    for (size_t at; (at = slice_find(output, S(SET_MODE))) != NOT_FOUND;
         output = slice_skip(output, at + 1)) {
        relay->has_set_screen_modes = true;
        if (slice_starts(slice_skip(output, at), S(ALTERNATE_SCREEN)))
            relay->is_on_alternate_screen = slice_starts(slice_skip(output, at), S(ALTERNATE_SCREEN "h"));
    }
}

/* A full-screen program that was killed could not do this itself. Leaving the alternate screen moves the
 * cursor, so that is done only from there. */
static void restore_screen(const struct stdio_relay *relay)
{
    const struct ending *ending = &relay->ending;
    if (!relay->has_set_screen_modes || !is_in_foreground() ||
        (ending->is_complete && ending->status <= EXIT_SIGNAL_BASE))
        return;
    write_all(STDOUT_FILENO,
              relay->is_on_alternate_screen ? S(PLAIN_MODES ALTERNATE_SCREEN "l") : S(PLAIN_MODES));
}

static void write_output(struct stdio_relay *relay, int number, slice bytes)
{
    const struct relay_options *options = relay->options;
    int target = options->encode ? STDOUT_FILENO : number;
    if (options->encode)
        bytes = options->encode(options->context, number, bytes);
    if (relay->is_interactive && number == STDOUT_FILENO)
        note_screen_modes(relay, bytes);
    while (bytes.len > 0 && !relay->is_dropped[number]) {
        ssize_t count = write(target, bytes.ptr, bytes.len);
        bool is_stuck = count < 0 && (errno == EINTR || errno == EAGAIN);
        if (count < 0 && (!is_stuck || relay->ending.timed_out)) {
            relay->is_dropped[number] = true;
            send_number(relay, FRAME_CLOSE, number);
        } else if (is_stuck && errno == EAGAIN) {
            poll(&(struct pollfd){ target, POLLOUT }, 1, -1);
        }
        bytes = slice_skip(bytes, count < 0 ? 0 : (size_t)count);
        send_signals(relay);
    }
}

/* Stops Bailiff along with the command, but only at a terminal or when asked to: a task must not be able to
 * hang a script this way. */
static void stop_with_command(struct stdio_relay *relay)
{
    if (!relay->is_raw && !relay->was_asked_to_stop)
        return;
    set_raw(relay, false);
    struct sigaction ours;
    sigaction(SIGTSTP, &(struct sigaction){ .sa_handler = SIG_DFL }, &ours);
    raise(SIGTSTP);
    sigaction(SIGTSTP, &ours, NULL);
    relay->was_asked_to_stop = false;
    pending[SIGCONT] = pending[SIGWINCH] = 1;
}

static void take(struct stdio_relay *relay, struct frame *frame)
{
    int status;
    if (frame->kind == FRAME_OUTPUT || frame->kind == FRAME_ERRORS) {
        write_output(relay, frame->kind == FRAME_OUTPUT ? STDOUT_FILENO : STDERR_FILENO, frame->body);
    } else if (frame->kind == FRAME_TAKEN && relay->input == INPUT_PEEKED) {
        relay->input = read(STDIN_FILENO, &(uint8_t){ 0 }, 1) == 1 ? INPUT_READY : INPUT_UNTOUCHED;
    } else if (frame->kind == FRAME_TAKEN && relay->input == INPUT_SENT) {
        relay->input = INPUT_READY;
    } else if (frame->kind == FRAME_STOPPED) {
        stop_with_command(relay);
    } else if (frame->kind == FRAME_PACKETS && relay->sandbox) {
        sandbox_log_packets(relay->sandbox, frame->body);
    } else if (frame->kind == FRAME_EXIT && frame_pull(frame, &status, sizeof status)) {
        relay->ending.status = status & 0xff;
        relay->ending.is_complete = true;
    }
}

/* Returns how long the input that is waiting must still be held back, or -1 once it is read. */
static int pass_input(struct stdio_relay *relay)
{
    if (!relay->input_due_ms && relay->sandbox)
        relay->input_due_ms = imports_expire(relay->sandbox);
    int64_t left = relay->input_due_ms ? relay->input_due_ms - clock_ms() : 0;
    if (left > 0)
        return (int)left;
    relay->input_due_ms = 0;
    read_input(relay);
    if (relay->sandbox) /* a second call may have come while the first was held */
        imports_expire(relay->sandbox);
    return -1;
}

static void attend(struct stdio_relay *relay)
{
    struct pollfd alarm = relay->options->alarm;
    struct channel *channel = relay->channel;
    for (int held_ms = -1;;) {
        for (struct frame frame; !relay->ending.is_complete && mux_take(relay->mux, &frame);)
            take(relay, &frame);
        if (relay->ending.is_complete || channel->is_over)
            return;
        set_raw(relay, true);
        send_signals(relay);
        bool wants_input = (relay->input == INPUT_UNTOUCHED || relay->input == INPUT_READY) &&
                           channel->out.len < FRAME_CHUNK &&
                           (!relay->is_terminal[STDIN_FILENO] || is_in_foreground());
        struct pollfd waits[] = {
            { channel->descriptor, POLLIN | (channel->out.len ? POLLOUT : 0) },
            { wants_input && held_ms < 0 ? STDIN_FILENO : -1, POLLIN },
            alarm,
        };
        mux_poll(relay->mux, waits, COUNT_OF(waits), held_ms);
        if (waits[0].revents & ~POLLOUT)
            channel_read(channel);
        if (waits[1].revents || held_ms >= 0)
            held_ms = pass_input(relay);
        if (waits[2].revents) {
            kill_command(relay);
            alarm.fd = -1;
        }
    }
}

static struct ending relay_command(struct sandbox *sandbox, struct mux *mux,
                                   const struct relay_options *options)
{
    struct stdio_relay relay = { options, sandbox, mux, mux->channel };
    if (options->timeout_seconds)
        relay.deadline = clock_ms() + (int64_t)options->timeout_seconds * 1000;
    /* A signal that is ignored, as under nohup, stays ignored. The others stay caught, since the summary is
     * still to be printed. */
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        struct sigaction before;
        sigaction(caught[i], NULL, &before);
        if (before.sa_handler != SIG_IGN || caught[i] == SIGALRM)
            sigaction(caught[i], &(struct sigaction){ .sa_handler = note_signal }, NULL);
    }
    setitimer(ITIMER_REAL, &(struct itimerval){ { 0, TICK_US }, { 0, TICK_US } }, NULL);
    send_command(&relay);
    attend(&relay);
    setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
    set_raw(&relay, false);
    restore_screen(&relay);
    relay.ending.timed_out |=
        !relay.ending.is_complete && !relay.was_killed && relay.deadline && clock_ms() >= relay.deadline;
    return relay.ending;
}

struct ending sandbox_run_command(struct sandbox *sandbox, int alarm, output_encoder *encode, void *context)
{
    const struct plan *plan = &sandbox->plan;
    struct relay_options options = { plan->arguments, .timeout_seconds = plan->timeout_seconds,
                                     .alarm = { alarm, POLLIN }, .encode = encode, .context = context };
    if (plan->timeout_seconds)
        sandbox_set_deadline(sandbox, plan->timeout_seconds + GIVE_UP_SECONDS);
    sandbox_begin(sandbox);
    return relay_command(sandbox, &sandbox->mux, &options);
}

struct ending session_run_command(struct channel *session, const struct relay_options *options)
{
    struct mux none = { session };
    struct ending ending = relay_command(NULL, &none, options);
    mux_close(&none);
    return ending;
}

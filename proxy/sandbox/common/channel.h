/* The one stream between the launcher and the guest agent: typed frames of capped size. Both ends come from
 * one build, so structs are sent as raw bytes. Whatever the agent sends is untrusted. */
#pragma once
#include "proxy/sandbox/common/process.h"

#include <limits.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <time.h>

#define FRAME_MAX (132 * KIB) /* above the kernel's limit on one argument */
#define FRAME_CHUNK (64 * KIB)
#define GUEST_SHIM "/run/bailiff/shim.so"
#define GUEST_USER 1000 /* and group */

enum frame_kind {
    /* A machine's agent sends the first, and waits for the second. A snapshot is taken between them. */
    FRAME_BOOTED,
    FRAME_WAKE,  /* struct frame_wake */
    FRAME_AWAKE, /* its answer, a bool: the image has the modules for served shares */
    /* To the agent, to set the sandbox up. */
    FRAME_VARIABLE, /* also before a command, for that one alone */
    FRAME_FORWARD,  /* struct forward, for a machine */
    FRAME_SHARE,    /* struct frame_share, a path, and then an archive */
    FRAME_START,    /* struct frame_start and the folder to start in */
    /* To the agent: what to do, on the channel itself or on a stream. */
    FRAME_ARGUMENT,
    FRAME_COMMAND, /* struct frame_command, and a folder to start in or nothing */
    FRAME_GET,     /* a path; see file_copy.h */
    FRAME_PUT,     /* a path, a NUL and the source's name */
    FRAME_EXPORT,  /* see file_export.h */
    FRAME_STOP,
    /* To the agent, while a command runs. */
    FRAME_EXPIRE, /* its time is up */
    FRAME_INPUT,  /* one at a time; an empty one means end of input */
    FRAME_SIGNAL, /* an int */
    FRAME_RESIZE, /* struct winsize */
    FRAME_CLOSE,  /* an int: nobody reads this descriptor's output any more */
    /* From the agent. */
    FRAME_HELLO,
    FRAME_OUTPUT,
    FRAME_ERRORS,
    /* Acknowledges input: it is in the command's pipe, or, the first time, the command has read. */
    FRAME_TAKEN,
    FRAME_STOPPED,
    FRAME_PACKETS, /* what the guest's firewall logged */
    FRAME_EXIT,    /* an int; an archive follows for each share that returns */
    /* Streams; see mux.h. Each starts with the stream's id. */
    FRAME_STREAM_OPEN, /* a port, or 0 for a session */
    FRAME_STREAM_PASS, /* no id: a session on the socket that comes with the frame */
    FRAME_STREAM_DATA,
    FRAME_STREAM_CREDIT, /* how many more bytes may be sent */
    FRAME_STREAM_END,    /* no more data follows */
    FRAME_STREAM_RESET,  /* nor is any wanted */
    /* An archive, either way. */
    FRAME_RESULT, /* why a copy failed, or nothing */
    FRAME_ENTRY,
    FRAME_DATA,
    FRAME_END,
};

/* A virtual machine's streams to the host. Each is a serial port or a vsock port of this number. */
enum machine_stream {
    STREAM_CHANNEL = 1,
    STREAM_FILES, /* see fuse_stream.h */
};

struct frame_wake {
    uint8_t entropy[32];
    struct timespec now;
};

enum share_use {
    SHARE_SYSTEM, /* files for a virtual machine's root */
    SHARE_READ_ONLY,
    SHARE_SCRATCH,
    SHARE_RETURNS,
    SHARE_OVERLAY, /* writable, over the folder `name` of a virtual machine's root; no archive follows */
};

struct frame_share {
    enum share_use use;
    int served;              /* its index if the host serves it, and no archive follows; or -1 */
    char name[NAME_MAX + 1]; /* the file's name, if it is a single file; empty for a folder */
    uint32_t stream;         /* if not 0, it leads to another sandbox's export, and no archive follows */
};

struct frame_start {
    uint64_t pids, return_bytes;
    mode_t file_mask; /* the user's umask, since the command's files become theirs */
    bool as_root;
    bool lacks_signal_keys; /* the sandbox's terminals do not turn Ctrl-C into a signal */
    struct timespec now;
};

struct frame_command {
    bool is_terminal[3];
    bool merges_errors; /* stdout and stderr are one file, so their order matters */
    struct termios modes;
    struct winsize size;
};

struct frame {
    enum frame_kind kind;
    slice body; /* valid until the channel is read again */
};

struct channel {
    int descriptor; /* never blocks */
    struct buf in, out;
    bool is_over;       /* closed, failed, or sent an invalid frame */
    bool takes_sockets; /* only an agent's does */
    int passed;         /* a socket whose frame is still to be taken; or 0 */
};

void channel_open(struct channel *channel, int descriptor);
void channel_close(struct channel *channel);

/* Queues a frame whose body is `head` and then `rest`. */
void channel_put(struct channel *channel, enum frame_kind kind, slice head, slice rest);
#define VALUE_SLICE(value) slice_at(&(value), sizeof(value))

/* These never block. */
void channel_write(struct channel *channel);
void channel_read(struct channel *channel);
bool channel_take(struct channel *channel, struct frame *frame);

/* Sends FRAME_STREAM_PASS with the socket, which stays open here. False if that would have to wait. */
bool channel_pass(struct channel *channel, int socket);

/* These block, and return false once the channel has ended. */
bool channel_flush(struct channel *channel);
bool channel_await(struct channel *channel, struct frame *frame);

/* Moves the first `size` bytes of the body to `value`; false if there are fewer. */
bool frame_pull(struct frame *frame, void *value, size_t size);

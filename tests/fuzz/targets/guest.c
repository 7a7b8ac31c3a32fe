/* What a guest sends back. An input is read as frames and as a firewall's packets, and then as the parts of
 * an archive: each a kind, a mode, and names or content. */
#include "proxy/sandbox/common/archive.h"
#include "proxy/sandbox/common/mux.h"
#include "proxy/wire/packet.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

/* Even an unpacker with no guard could not leave the scratch folder: the archive goes this far down in it,
 * and has fewer ".." than that, and its absolute paths start there. */
#define DEPTH 3
#define BYTES_ALLOWED 100

static void try_frames(slice input)
{
    struct channel channel = { .descriptor = -1 };
    struct frame frame;
    CHECK_OK(buf_put(&channel.in, input));
    while (channel_take(&channel, &frame))
        CHECK(frame.kind <= FRAME_END && slice_contains(input, frame.body));
    channel_close(&channel);
    for (struct packet packet; packet_next(&input, &packet);)
        CHECK(packet.source.address.family == 4 || packet.source.address.family == 6);
}

/* Each part is a frame's kind and its body. The host has one stream, whose id is 1. */
static void try_streams(slice input)
{
    struct channel guest = { .descriptor = -1 }, host = { .descriptor = -1 };
    struct mux mux = { &host };
    int ends[2], unread = 0;
    size_t size = input.len;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && mux_open_session(&mux, ends[0]));
    while (input.len > 0) {
        slice part = take_part(&input);
        enum frame_kind kind = FRAME_STREAM_OPEN + take_byte(&part) % 7;
        channel_put(&guest, kind, slice_take(part, FRAME_CHUNK), S(""));
    }
    CHECK_OK(buf_put(&host.in, buf_slice(&guest.out)));
    for (struct frame frame; mux_take(&mux, &frame);)
        CHECK(frame.kind > FRAME_STREAM_RESET);
    mux_poll(&mux, &(struct pollfd){ -1 }, 1, 0);
    CHECK(mux.last_id == 1 && ioctl(ends[1], FIONREAD, &unread) == 0 && (size_t)unread <= size);
    mux_close(&mux);
    close(ends[1]);
    channel_close(&guest);
    channel_close(&host);
}

static void put_part(struct channel *channel, slice part, const char *outer)
{
    uint8_t kind = take_byte(&part) % 8;
    struct archive_entry head = { kind, take_byte(&part) * 0x101U };
    BYTES names = { 0 };
    for (size_t i = 0; i < part.len; i++) {
        if (part.ptr[i] == '/' && (i == 0 || part.ptr[i - 1] == '\0'))
            CHECK_OK(buf_put(&names, slice_of(outer)));
        CHECK_OK(buf_put_byte(&names, part.ptr[i]));
    }
    if (kind == 7)
        channel_put(channel, FRAME_DATA, part, S(""));
    else
        channel_put(channel, FRAME_ENTRY, VALUE_SLICE(head), slice_take(buf_slice(&names), FRAME_CHUNK));
}

static bool check_entry(void *total, const struct tree_entry *entry)
{
    mode_t mode = entry->status.st_mode;
    CHECK(!(mode & (S_ISUID | S_ISGID)) && !S_ISBLK(mode) && entry->status.st_rdev == 0);
    *(off_t *)total += S_ISREG(mode) ? entry->status.st_size : 0;
    return true;
}

static void unpack(slice input, int top, const char *outer)
{
    struct channel sender = { .descriptor = -1 }, receiver;
    while (input.len > 0)
        put_part(&sender, take_part(&input), outer);
    channel_put(&sender, FRAME_END, S(""), S(""));
    int stream = memfd_create("archive", 0);
    CHECK(write_all(stream, buf_slice(&sender.out)) && lseek(stream, 0, SEEK_SET) == 0);
    channel_open(&receiver, stream);
    struct problem problem;
    (void)failed(archive_unpack(&receiver, top, &(struct archive_room){ BYTES_ALLOWED, 100 }, &problem));
    channel_close(&receiver);
    channel_close(&sender);
    off_t total = 0;
    tree_walk(top, &(struct tree_visitor){ check_entry, .context = &total });
    CHECK(total <= BYTES_ALLOWED);
}

static void try_archive(slice input)
{
    char scratch[] = "/tmp/bailiff-fuzz-XXXXXX", outer[sizeof scratch + 4];
    int folders[DEPTH + 1] = { tree_open(AT_FDCWD, mkdtemp(scratch)) };
    for (size_t i = 1; i <= DEPTH; i++) {
        CHECK(mkdirat(folders[i - 1], "d", 0700) == 0);
        folders[i] = tree_open(folders[i - 1], "d");
    }
    stpcpy(stpcpy(outer, scratch), "/d/d");
    int beside = folders[DEPTH - 1];
    struct stat outside;
    CHECK(mknodat(beside, "o", S_IFREG | 0600, 0) == 0);
    unpack(input, folders[DEPTH], outer);
    CHECK(fstatat(beside, "o", &outside, 0) == 0 && outside.st_size == 0 &&
          outside.st_mode == (S_IFREG | 0600));
    CHECK(tree_remove(beside, "d") && unlinkat(beside, "o", 0) == 0);
    for (size_t i = 0; i < DEPTH - 1; i++) /* these fail if anything was made outside */
        CHECK(unlinkat(folders[DEPTH - 2 - i], "d", AT_REMOVEDIR) == 0);
    CHECK(rmdir(scratch) == 0);
    for (size_t i = 0; i <= DEPTH; i++)
        close(folders[i]);
}

static void run(slice input)
{
    try_frames(input);
    try_streams(input);
    size_t climbs = 0;
    for (size_t i = 0; i < input.len; i++)
        climbs += slice_starts(slice_skip(input, i), S(".."));
    if (climbs < DEPTH)
        try_archive(input);
}

static void sow(void)
{
    seed(S("\1\1\0\0\0text" PART "\3\1\0\0\0" PART "\4\1\0\0\0" PART "\2\1\0\0\0\1\0\0\0"));
    seed(S("\0\xff"
           "a" PART "\1\xff"
           "a/b" PART "\7\0content" PART "\3\0c" PART "\4\0e" PART "\5\0a/f"));
    seed(S("\2\0l\0.." PART "\1\0l/o" PART "\7\0content"));
    seed(S("\2\0l\0/o" PART "\1\0l" PART "\7\0content" PART "\0\xffl"));
    seed(S("\x09\0\0\0\2\0\0\0hi\x0e\0\0\0\4\0\0\0\1\0\0\0"));
    seed(S("\x30\0\0\0\0\4\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x1c\0\x09\0"
           "\x45\0\0\x28\0\0\x40\0\x40\6\0\0\xc0\0\2\1\xc0\0\2\2\xc0\1\0\x16"));
}

TARGET(guest)

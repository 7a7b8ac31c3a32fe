/* A folder that a sandbox sends, merged into one of the host's. Each part of an input is a kind, a mode, a
 * path, a NUL, and content or a link's target. Nothing changes outside the destination, or in it after a
 * transfer that was cut short, and nothing arrives that leads out of it or that git would run. */
#include "proxy/sandbox/common/file_copy.h"

#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/repository.h"
#include "proxy/store/file.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Even a receiver with no guard could not leave the scratch folder: an input has fewer ".." than the
 * destination is deep, and its absolute links start there. */
#define DEPTH 3
#define BESIDE "d/d"
#define HOSTS_ENTRIES 3

static void put_part(struct channel *channel, slice part, const char *scratch)
{
    uint8_t kind = take_byte(&part) % (ARCHIVE_SPECIAL + 1);
    struct archive_entry head = { kind, take_byte(&part) * 0x101U };
    const char *names = process_format(COPY_ITEM "/%s", process_copy(slice_split(&part, '\0')));
    BYTES body = { 0 };
    CHECK_OK(buf_put(&body, slice_of(names)));
    if (kind == ARCHIVE_LINK)
        CHECK_OK(
            buf_format(&body, "%c%s%s", 0, slice_starts(part, S("/")) ? scratch : "", process_copy(part)));
    channel_put(channel, FRAME_ENTRY, VALUE_SLICE(head), slice_take(buf_slice(&body), FRAME_CHUNK));
    if (kind == ARCHIVE_FILE && part.len > 0)
        channel_put(channel, FRAME_DATA, slice_take(part, FRAME_CHUNK), S(""));
}

static bool is_kept(const char *path)
{
    return slice_ends(slice_of(path), S("/d/kept"));
}

static result receive(slice input, bool is_cut, const char *scratch)
{
    struct channel sender = { .descriptor = -1 }, receiver;
    struct archive_entry top = { ARCHIVE_FOLDER, 0755 };
    channel_put(&sender, FRAME_RESULT, S(""), S(""));
    channel_put(&sender, FRAME_ENTRY, VALUE_SLICE(top), S(COPY_ITEM));
    while (input.len > 0)
        put_part(&sender, take_part(&input), scratch);
    channel_put(&sender, FRAME_END, S(""), S(""));
    channel_put(&sender, FRAME_RESULT, S(""), S(""));
    channel_open(&receiver, memory_file(slice_take(buf_slice(&sender.out), sender.out.len - is_cut)));
    struct copy_destination to = { process_format("%s/" BESIDE "/d", scratch), ".", KIB, true, is_kept };
    struct problem problem;
    result outcome = file_copy_receive(&receiver, &to, &problem);
    channel_close(&receiver);
    channel_close(&sender);
    return outcome;
}

struct census {
    int top;
    size_t count;
};

/* The kernel says whether a link leads out. */
static bool leads_out(int top, const char *path)
{
    struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH };
    CLEANUP(descriptor_close) int file = (int)syscall(SYS_openat2, top, path, &how, sizeof how);
    return file < 0 && errno == EXDEV;
}

static bool check_entry(void *context, const struct tree_entry *entry)
{
    struct census *census = context;
    mode_t mode = entry->status.st_mode;
    census->count++;
    CHECK(!tree_is_named(entry, ".git"));
    if (strcmp(entry->name, "hooks") == 0 || strcmp(entry->name, "config") == 0)
        CHECK(!is_git_dir(entry->folder, -1));
    if (S_ISLNK(mode))
        CHECK(!leads_out(census->top, entry->path));
    else
        CHECK((S_ISREG(mode) || S_ISDIR(mode)) && !(mode & (S_ISUID | S_IWGRP | S_IWOTH)));
    return true;
}

/* The host's folder has a file that must stay, half a git dir, and a link of its own that leads out. */
static void try_copy(slice input, bool is_cut, const char *scratch)
{
    for (const char *const *folder = WORDS("", "d", BESIDE, BESIDE "/d"); *folder; folder++)
        CHECK(mkdir(process_format("%s/%s", scratch, *folder), 0700) == 0);
    CLEANUP(descriptor_close) int beside = tree_open(AT_FDCWD, process_format("%s/" BESIDE, scratch));
    CLEANUP(descriptor_close) int top = tree_open(beside, "d");
    CHECK(tree_write(top, "kept", S("mine")) && fchmodat(top, "kept", 0600, 0) == 0);
    CHECK(mkdirat(top, "bare", 0700) == 0 && mkdirat(top, "bare/objects", 0700) == 0);
    CHECK(symlinkat("..", top, "up") == 0);
    result outcome = receive(input, is_cut, scratch);
    if (slice_equal(tree_read_link(top, "up"), S("..")))
        CHECK(unlinkat(top, "up", 0) == 0);
    struct census census = { top };
    tree_walk(top, &(struct tree_visitor){ check_entry, .context = &census });
    CHECK(!is_cut || (failed(outcome) && census.count == HOSTS_ENTRIES));
    slice kept = S("");
    CHECK(tree_read(top, "kept", KIB, &kept) && slice_equal(kept, S("mine")));
    CHECK(tree_remove(beside, "d"));
    for (const char *const *folder = WORDS(BESIDE, "d", ""); *folder; folder++)
        CHECK(rmdir(process_format("%s/%s", scratch, *folder)) == 0); /* fails if anything was made there */
}

static void run(slice input)
{
    static const char *scratch;
    scratch = scratch ? scratch : temporary_path("copy");
    CLEANUP(arena_free) struct arena arena = { 0 };
    bool is_cut = take_byte(&input) == 1;
    size_t climbs = 0;
    for (size_t i = 0; i < input.len; i++)
        climbs += slice_starts(slice_skip(input, i), S(".."));
    process_swap_arena(&arena);
    if (climbs < DEPTH)
        try_copy(input, is_cut, scratch);
    process_swap_arena(&arena);
}

static void sow(void)
{
    seed(S("\0\0\xffn" PART "\1\xffn/o\0content" PART "\2\0n/p\0../kept" PART "\1\xffkept\0theirs"));
    seed(S("\1\1\xffn\0content"));
    seed(S("\0\0\xffup" PART "\1\xffup/o\0content"));
    seed(S("\0\2\0l\0../o" PART "\2\0m\0/o" PART "\0\xff.Git" PART "\5\0p" PART "\4\0q"));
    seed(S("\0\0\xff"
           "bare" PART "\1\xff"
           "bare/HEAD" PART "\0\xff"
           "bare/hooks"));
}

TARGET(file_copy)

/* Another sandbox's requests to an export. The first byte says whether it is writable, and each part is an
 * opcode, a node, and the arguments. */
#include "proxy/sandbox/common/file_export.h"
#include "proxy/sandbox/common/fuse_stream.h"
#include "proxy/sandbox/common/tree.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define SHOWN "shown to the client"

static char scratch[] = "/tmp/bailiff-fuzz-XXXXXX";

static void remove_scratch(void)
{
    tree_remove(AT_FDCWD, scratch);
}

/* The canary lies beside the export, and two links in the export lead to it. */
static int make_files(void)
{
    static int top = -1;
    if (top < 0) {
        top = tree_open(AT_FDCWD, mkdtemp(scratch));
        atexit(remove_scratch);
        CHECK(tree_write(top, "outside", S(CANARY)));
    }
    CHECK(tree_remove(top, "in") && tree_make_parents(top, "in/d/") && tree_write(top, "in/f", S(SHOWN)));
    CHECK(symlinkat("../outside", top, "in/l") == 0 && symlinkat("..", top, "in/up") == 0);
    return top;
}

static bool has_content(int top, const char *path, slice content)
{
    char text[64];
    int file = openat(top, path, O_RDONLY | O_CLOEXEC);
    ssize_t len = read(file, text, sizeof text);
    close(file);
    return len >= 0 && slice_equal(slice_at(text, (size_t)len), content);
}

static void answer(slice input, struct buf *out)
{
    int top = make_files();
    struct file_export server = { { .is_writable = take_byte(&input) & 1 }, .nodes.top = top };
    export_node_add(&server.nodes, 0, "in", S_IFDIR);
    while (input.len > 0) {
        slice part = take_part(&input);
        struct fuse_in_header head = { .opcode = take_byte(&part), .unique = 1 };
        head.nodeid = take_byte(&part);
        BYTES request = { 0 };
        CHECK_OK(buf_put(&request, VALUE_SLICE(head)));
        CHECK_OK(buf_put(&request, part));
        file_export_answer(&server, buf_slice(&request), out);
    }
    export_nodes_clear(&server.nodes);
    CHECK(has_content(top, "outside", S(CANARY)) && !tree_has(top, "new"));
    CHECK(server.grant.is_writable || (has_content(top, "in/f", S(SHOWN)) && !tree_has(top, "in/new")));
}

static void run(slice input)
{
    BYTES out = { 0 };
    answer(input, &out);
    CHECK(slice_contains(input, S(CANARY)) || !slice_contains(buf_slice(&out), S(CANARY)));
}

static void put_request(struct buf *all, uint8_t opcode, uint8_t node, slice fixed, slice names)
{
    CHECK_OK(buf_put(all, slice_at((uint8_t[]){ opcode, node }, 2)));
    CHECK_OK(buf_put(all, fixed));
    CHECK_OK(buf_put(all, names));
    CHECK_OK(buf_put(all, S(PART)));
}

/* Tries each kind of request on every node that there could be. */
static void sow(void)
{
    struct fuse_create_in writing = { O_RDWR, 0600 };
    struct fuse_open_in reading = { O_RDONLY };
    struct fuse_read_in range = { .size = 4096 };
    struct fuse_write_in written = { .size = 1 };
    struct fuse_setattr_in emptied = { FATTR_SIZE | FATTR_MODE | FATTR_MTIME };
    struct fuse_rename_in to_root = { FUSE_ROOT_ID };
    struct fuse_forget_in once = { 1 };
    for (uint8_t is_writable = 0; is_writable < 2; is_writable++) {
        BYTES all = { 0 }, out = { 0 };
        CHECK_OK(buf_put_byte(&all, is_writable));
        for (const char *const *name = WORDS("f", "d", "l", "up", "..", "up/outside"); *name; name++)
            put_request(&all, FUSE_LOOKUP, FUSE_ROOT_ID, S(""), slice_at(*name, strlen(*name) + 1));
        for (uint8_t node = 8; node > 0; node--) {
            put_request(&all, FUSE_LOOKUP, node, S(""), S("outside\0"));
            put_request(&all, FUSE_OPEN, node, VALUE_SLICE(reading), S(""));
            put_request(&all, FUSE_READ, node, VALUE_SLICE(range), S(""));
            put_request(&all, FUSE_READDIRPLUS, node, VALUE_SLICE(range), S(""));
            put_request(&all, FUSE_READLINK, node, S(""), S(""));
            put_request(&all, FUSE_CREATE, node, VALUE_SLICE(writing), S("new\0"));
            put_request(&all, FUSE_OPEN, node, VALUE_SLICE(writing), S(""));
            put_request(&all, FUSE_WRITE, node, VALUE_SLICE(written), S("x"));
            put_request(&all, FUSE_RENAME, node, VALUE_SLICE(to_root), S("outside\0moved\0"));
            put_request(&all, FUSE_UNLINK, node, S(""), S("outside\0"));
            put_request(&all, FUSE_SETATTR, node, VALUE_SLICE(emptied), S(""));
            put_request(&all, FUSE_FORGET, node, VALUE_SLICE(once), S(""));
        }
        answer(buf_slice(&all), &out);
        CHECK(slice_contains(buf_slice(&out), S(SHOWN)));
        seed(buf_slice(&all));
    }
}

TARGET(file_export)

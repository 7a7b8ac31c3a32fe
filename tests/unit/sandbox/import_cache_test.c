/* The cache in front of a real export, with the test as the kernel. */
#include "proxy/sandbox/common/import_cache.h"

#include "proxy/sandbox/common/file_export.h"
#include "proxy/sandbox/common/tree.h"
#include "tests/unit/check.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct world {
    char folder[32];
    struct import_clock clock;
    struct import_cache cache;
    struct file_export server;
    uint64_t unique;
    struct fuse_entry_out entry; /* the start of the last answer's body */
};

static void begin(struct world *world)
{
    *world = (struct world){ "/tmp/bailiff-test-XXXXXX", .cache.clock = &world->clock,
                             .server.grant = { .is_writable = true, .has_cache = true } };
    world->server.nodes.top = tree_open(AT_FDCWD, mkdtemp(world->folder));
    CHECK(tree_write(world->server.nodes.top, "file", S("old")));
    export_node_add(&world->server.nodes, 0, ".", S_IFDIR);
}

static void end(struct world *world)
{
    import_cache_free(&world->cache);
    export_nodes_clear(&world->server.nodes);
    close(world->server.nodes.top);
    CHECK(tree_remove(AT_FDCWD, world->folder));
}

/* Returns whether the request reached the export. */
static bool ask(struct world *world, uint32_t opcode, uint64_t node, slice arguments)
{
    struct fuse_in_header head = { .opcode = opcode, .unique = world->unique += 2, .nodeid = node };
    CLEANUP(buf_free) struct buf request = { 0 }, out = { 0 };
    CHECK_OK(buf_put(&request, VALUE_SLICE(head)));
    CHECK_OK(buf_put(&request, arguments));
    world->cache.emptied_ms = INT64_MAX; /* however slow the machine is */
    bool is_sent = !import_cache_ask(&world->cache, request.ptr, request.len, &out);
    if (is_sent)
        file_export_answer(&world->server, buf_slice(&request), &out);
    struct fuse_out_header answer;
    for (slice rest = buf_slice(&out); rest.len > 0; rest = slice_skip(rest, answer.len)) {
        memcpy(&answer, rest.ptr, sizeof answer);
        memcpy(&world->entry, rest.ptr + sizeof answer,
               size_min(answer.len - sizeof answer, sizeof world->entry));
        if (is_sent)
            import_cache_note(&world->cache, slice_take(rest, answer.len));
    }
    return is_sent;
}

static bool look_up(struct world *world, const char *name)
{
    return ask(world, FUSE_LOOKUP, FUSE_ROOT_ID, slice_at(name, strlen(name) + 1));
}

TEST(an_import_asks_once_for_a_name_until_the_next_input_or_write)
{
    struct world world;
    begin(&world);
    struct fuse_read_in page = { .size = 4096 };
    CHECK(ask(&world, FUSE_READDIRPLUS, FUSE_ROOT_ID, VALUE_SLICE(page)));
    CHECK(!look_up(&world, "file") && world.entry.attr.size == 3);
    CHECK(look_up(&world, "new") && !look_up(&world, "new") && world.entry.nodeid == 0);

    CHECK(tree_write(world.server.nodes.top, "new", S("by the task")));
    world.clock.inputs++;
    CHECK(look_up(&world, "new") && !look_up(&world, "new") && world.entry.attr.size == 11);
    ask(&world, FUSE_UNLINK, FUSE_ROOT_ID, S("new\0"));
    CHECK(look_up(&world, "new") && world.entry.nodeid == 0);
    end(&world);
}

TEST(an_import_that_opens_a_changed_file_learns_its_size)
{
    struct world world;
    begin(&world);
    look_up(&world, "file");
    int file = openat(world.server.nodes.top, "file", O_WRONLY | O_APPEND | O_CLOEXEC);
    CHECK(write_all(file, S(" and new")) && close(file) == 0);
    struct fuse_open_in reading = { O_RDONLY };
    ask(&world, FUSE_OPEN, world.entry.nodeid, VALUE_SLICE(reading));
    CHECK(look_up(&world, "file") && world.entry.attr.size == 11);
    end(&world);
}

TEST(an_export_keeps_a_node_as_long_as_the_kernel_does)
{
    struct world world;
    begin(&world);
    CHECK(look_up(&world, "file") && !look_up(&world, "file"));
    uint64_t id = world.entry.nodeid;
    const struct export_node *node = export_node_find(&world.server.nodes, id);
    struct fuse_open_in reading = { O_RDONLY };
    CHECK(ask(&world, FUSE_OPEN, id, VALUE_SLICE(reading)));
    CHECK(!ask(&world, FUSE_OPEN, id, VALUE_SLICE(reading)));
    struct fuse_forget_in once = { 1 };
    for (int left = 1; left >= 0; left--) {
        ask(&world, FUSE_RELEASE, id, S(""));
        CHECK_NUMBER(node->opens, left);
        ask(&world, FUSE_FORGET, id, VALUE_SLICE(once));
        CHECK_NUMBER(export_node_find(&world.server.nodes, id) != NULL, left);
    }
    CHECK(look_up(&world, "file") && world.entry.nodeid != id);
    end(&world);
}

/* An unpacked container image. An input is its configuration, and then parts: "d", "f" or "l" for a folder,
 * file or link, a path, a line break, and the content or target. A file that a process inside could open is
 * read as that process would, and nothing outside the image is ever read. */
#include "proxy/sandbox/common/process_arena.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/containers/unpack.h"
#include "proxy/store/file.h"
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/openat2.h>

#define MOST_ENTRIES 12
#define OUTSIDE "outside" /* beside the root; a target of "$" is its absolute path */

static const char *folder;

/* Follows no link, so nothing is made outside `root`. */
static void make_entry(int root, uint8_t kind, const char *path, slice content)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const char *parent_path = slash ? process_copy(slice_at(path, (size_t)(slash - path))) : ".";
    CLEANUP(descriptor_close) int parent = tree_resolve(root, parent_path, O_PATH | O_DIRECTORY);
    if (parent < 0 || !path_is_plain(path) || tree_has(parent, name) || slice_contains(content, S(CANARY)))
        return;
    if (kind == 'd')
        mkdirat(parent, name, 0700);
    else if (kind != 'l')
        (void)!tree_write(parent, name, content);
    else if (slice_equal(content, S("$")))
        (void)!symlinkat(process_format("%s/" OUTSIDE, folder), parent, name);
    else
        (void)!symlinkat(process_copy(content), parent, name);
}

static void check_path(const struct container *container, int root, const char *path)
{
    slice content = container_read(container, path);
    CHECK(!slice_contains(content, S(CANARY)));
    CHECK(*container_resolve_parent(container, path) == '/');
    struct open_how how = { .flags = O_RDONLY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
    CLEANUP(descriptor_close) int file = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    uint8_t bytes[4 * KIB];
    ssize_t len = file < 0 ? -1 : read(file, bytes, sizeof bytes);
    if (len >= 0 && strlen(path) < NAME_MAX) /* a longer way through links may be given up */
        CHECK(slice_equal(content, slice_at(bytes, (size_t)len)) ||
              container_resolve(container, path) == path);
}

/* Returns whether it has a home. */
static bool load_image(slice input)
{
    CLEANUP(descriptor_close) int top = tree_open(AT_FDCWD, folder);
    CHECK(tree_remove(top, UNPACKED_ROOT) && mkdirat(top, UNPACKED_ROOT, 0700) == 0);
    CLEANUP(descriptor_close) int root = tree_open(top, UNPACKED_ROOT);
    write_file(process_format("%s/" CONTAINER_CONFIG, folder), take_part(&input));
    struct strings paths = { 0 };
    while (input.len > 0 && paths.count < MOST_ENTRIES) {
        slice part = take_part(&input);
        uint8_t kind = take_byte(&part);
        const char *path = process_copy(slice_split(&part, '\n'));
        make_entry(root, kind, path, part);
        strings_push(&paths, process_format("/%s", path));
    }
    struct container container;
    struct problem problem;
    if (failed(container_load(folder, &container, &problem)))
        return false;
    for (size_t i = 0; i < paths.count; i++)
        check_path(&container, root, paths.items[i]);
    for (size_t i = 0; i < container.variables.count; i++)
        CHECK(strchr(container.variables.items[i], '=') > container.variables.items[i]);
    CHECK(!container.home || (*container.home == '/' && path_is_plain(container.home + 1)));
    return container.home != NULL;
}

static bool try_image(slice input)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    if (!folder) {
        folder = temporary_path("image");
        CHECK_OK(folder_make(folder, 0700, NULL));
        write_file(temporary_path("image/" OUTSIDE), S(CANARY));
    }
    process_swap_arena(&arena);
    bool has_home = load_image(input);
    process_swap_arena(&arena);
    return has_home;
}

static void run(slice input)
{
    try_image(input);
}

static void sow(void)
{
    const slice with_homes[] = {
        S("{\"config\":{\"User\":\"me:us\"}}" PART "detc" PART "fetc/passwd\nme:x:1:1::/h:/bin/sh" PART
          "dhome" PART "lh\n/etc/../home" PART "fhome/a\nb" PART "fh/a"),
        S("{\"config\":{\"Env\":[\"HOME=/a/../b\",\"=\",1]}}" PART "db" PART "lb/c\n../../" OUTSIDE PART
          "lb/d\n$" PART "lloop\nloop" PART "floop/../../" OUTSIDE),
    };
    for (size_t i = 0; i < COUNT_OF(with_homes); i++) {
        CHECK(try_image(with_homes[i]));
        seed(with_homes[i]);
    }
}

TARGET(image)

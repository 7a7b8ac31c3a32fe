#include "proxy/sandbox/containers/store.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "proxy/sandbox/backends/backend.h"
#include "proxy/sandbox/backends/image.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/containers/unpack.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define RECORD "record" /* three lines: the digest, the source's stamp and its name */
#define DRAFT "draft"

struct record {
    const char *digest, *stamp, *name;
};

const char *containers_folder(void)
{
    return process_format("%s/containers", cache_folder());
}

static const char *image_path(const char *digest)
{
    return process_format("%s/%s", containers_folder(), digest);
}

static const char *name_path(const char *name)
{
    char hex[33];
    struct digest digest = hash_sha256(slice_of(name));
    hex_write(slice_take(digest_slice(&digest), 16), hex);
    return process_format("%s/names/%s", containers_folder(), hex);
}

/* Its digest is "" unless it leads to an image. */
static struct record read_record(const char *folder)
{
    slice text = S("");
    tree_read(AT_FDCWD, process_format("%s/" RECORD, folder), 2 * PATH_MAX, &text);
    slice digest = slice_split(&text, '\n'), stamp = slice_split(&text, '\n');
    struct digest bytes;
    bool is_cached = !failed(hex_read(digest, bytes.bytes, sizeof bytes)) &&
                     tree_has(AT_FDCWD, image_path(process_copy(digest)));
    return (struct record){ is_cached ? process_copy(digest) : "", process_copy(stamp), process_copy(text) };
}

static bool names_archive(const char *reference)
{
    slice rest = slice_of(reference), file = slice_split(&rest, ':');
    return slice_ends(file, S(".tar")) || slice_ends(file, S(".tar.gz")) || slice_ends(file, S(".tgz"));
}

result container_source(const char *reference, struct source *out, struct problem *problem)
{
    if (*reference && strchr("/.~", *reference))
        return source_of_path(reference, out, problem);
    struct source local;
    result named = source_of_registry(reference, out, problem);
    bool is_cached = !failed(named) && *read_record(name_path(out->name)).digest;
    if (is_cached || !(failed(named) || names_archive(reference)) ||
        failed(source_of_path(reference, &local, NULL)))
        return named;
    *out = local;
    return OK;
}

/* The digest of the cached image, which is then held; or NULL. */
static const char *hold_cached(const struct source *source)
{
    const char *pinned = source->path ? NULL : strstr(source->name, "@sha256:");
    struct record record = read_record(name_path(source->name));
    struct digest bytes;
    if (pinned && !failed(hex_read(slice_of(pinned + strlen("@sha256:")), bytes.bytes, sizeof bytes)))
        record = (struct record){ pinned + strlen("@sha256:"), "" };
    return *record.digest && strcmp(record.stamp, source->stamp) == 0 &&
                   container_hold(image_path(record.digest))
               ? record.digest
               : NULL;
}

/* A sweep may remove the folder while this waits for it. */
static result lock_name(const char *folder, const char *name, int *lock, struct problem *problem)
{
    for (struct stat status = { 0 }; status.st_nlink == 0;) {
        descriptor_close(lock);
        TRY(folder_make(containers_folder(), 0700, problem));
        TRY(folder_make(folder, 0700, problem));
        *lock = tree_open(AT_FDCWD, folder);
        if (*lock < 0 && errno == ENOENT)
            continue;
        if (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) != 0) {
            print_notice("waiting for another pull of %s", name);
            flock(*lock, LOCK_EX);
        }
        if (*lock < 0 || fstat(*lock, &status) != 0)
            return system_failed(folder, problem);
    }
    return OK;
}

/* The files are on disk before the image has its name, so a power cut leaves no half of one. */
static result install(const char *draft, const char *digest, struct problem *problem)
{
    const char *unpacked = process_format("%s/" UNPACKED, draft), *folder = image_path(digest);
    CLEANUP(descriptor_close) int made = tree_open(AT_FDCWD, unpacked);
    if (!container_hold(unpacked) || syncfs(made) != 0)
        return system_failed(unpacked, problem);
    if (rename(unpacked, folder) == 0 || container_hold(folder)) /* it may have come by another name */
        return OK;
    return problem_set(problem, ERR_INVALID, "its copy in %s is damaged; run: bailiff image prune", folder);
}

result containers_check_tools(struct problem *problem)
{
    TRY(backend_need_program("skopeo", "skopeo umoci", problem));
    return backend_need_program("umoci", "umoci", problem);
}

static result pull_into(const char *draft, struct source *source, const char **digest,
                        struct problem *problem)
{
    TRY(containers_check_tools(problem));
    TRY(folder_make(draft, 0700, problem));
    print_notice("%s %s", source->path ? "reading" : "pulling", source->name);
    TRY(source_identify(source, draft, digest, problem));
    if (container_hold(image_path(*digest)))
        return OK;
    TRY(source_fetch(source, draft, problem));
    TRY(container_unpack(draft, problem));
    tree_remove(AT_FDCWD, process_format("%s/" SOURCE_LAYOUT, draft));
    return install(draft, *digest, problem);
}

static result pull(struct source *source, bool refresh, const char **digest, struct problem *problem)
{
    const char *folder = name_path(source->name), *draft = process_format("%s/" DRAFT, folder);
    CLEANUP(descriptor_close) int lock = -1;
    TRY(lock_name(folder, source->name, &lock, problem));
    if (!refresh && (*digest = hold_cached(source)))
        return OK;
    tree_remove(lock, DRAFT);
    result outcome = pull_into(draft, source, digest, problem);
    tree_remove(lock, DRAFT);
    if (failed(outcome)) {
        rmdir(folder);
        return outcome;
    }
    return file_replace(process_format("%s/" RECORD, folder),
                        slice_of(process_format("%s\n%s\n%s", *digest, source->stamp, source->name)), 0600,
                        problem);
}

static result open_image(const char *reference, bool refresh, struct container *out, struct problem *problem)
{
    struct source source;
    TRY(container_source(reference, &source, problem));
    const char *digest = refresh ? NULL : hold_cached(&source);
    if (!digest)
        TRY(pull(&source, refresh, &digest, problem));
    return container_load(image_path(digest), out, problem);
}

result container_open(const char *reference, bool refresh, struct container *out, struct problem *problem)
{
    struct problem cause;
    if (failed(open_image(reference, refresh, out, &cause)))
        return problem_set(problem, ERR_SYSTEM, "cannot use the image " CONTAINER_PREFIX "%.150s: %s",
                           reference, cause.text);
    return OK;
}

static void each_name(bool (*visit)(void *context, const struct tree_entry *entry), void *context)
{
    CLEANUP(descriptor_close) int names = tree_open(AT_FDCWD, image_path("names"));
    tree_walk(names, &(struct tree_visitor){ visit, .context = context });
}

static struct record record_of(const struct tree_entry *entry)
{
    return read_record(process_format("%s/names/%s", containers_folder(), entry->name));
}

struct name_search {
    const char *digest;
    struct strings found;
};

static bool note_name(void *context, const struct tree_entry *entry)
{
    struct name_search *search = context;
    struct record record = record_of(entry);
    if (strcmp(record.digest, search->digest) == 0)
        strings_push(&search->found, record.name);
    return false;
}

struct strings container_names(const char *digest)
{
    struct name_search search = { digest };
    each_name(note_name, &search);
    return search.found;
}

/* It leaves its name in one step, for a place where a sweep finds whatever is left of it. */
bool container_remove(const char *digest)
{
    const char *folder = image_path(digest);
    CLEANUP(descriptor_close) int config =
        open(process_format("%s/" CONTAINER_CONFIG, folder), O_RDONLY | O_CLOEXEC);
    if (config >= 0 && flock(config, LOCK_EX | LOCK_NB) != 0)
        return false;
    const char *removed = process_format("%s/names/removed-%s", containers_folder(), digest);
    need_ok(folder_make(image_path("names"), 0700, NULL));
    tree_remove(AT_FDCWD, removed);
    need(rename(folder, removed) == 0 || errno == ENOENT, "cannot remove %s", folder);
    descriptor_close(&config);
    tree_remove(AT_FDCWD, removed);
    return true;
}

static bool sweep_name(void *context, const struct tree_entry *entry)
{
    (void)context;
    CLEANUP(descriptor_close) int folder = tree_open(entry->folder, entry->name);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0)
        return false;
    if (*record_of(entry).digest)
        tree_remove(folder, DRAFT);
    else
        tree_remove(entry->folder, entry->name);
    return false;
}

void containers_sweep(void)
{
    each_name(sweep_name, NULL);
}

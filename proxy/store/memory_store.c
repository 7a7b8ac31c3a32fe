#include "proxy/store/memory_store.h"

#include "base/encoding.h"
#include "base/hash.h"
#include "proxy/store/file.h"
#include "proxy/store/monitor_client.h"
#include "proxy/store/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

#define MEMORY_FOLDER "memory"
#define TRUSTED ".trusted"
#define UNTRUSTED ".untrusted"
#define ENTRY_MAX_BYTES (8 * MIB) /* JSON in ASCII may spell one byte as six */
#define SWEPT_PER_WRITE 4
#define LISTED_PER_WRITE 64 /* on average, while the folder has no other writer */

struct entry_paths {
    const char *folder, *trusted, *untrusted;
};

/* An upper bound on a folder's entries of one kind, so that not every write has to list them. */
struct usage {
    uint64_t stamp; /* of the folder, after this process last wrote there */
    bool is_trusted, is_weighed;
    size_t count;
    uint64_t bytes; /* if it is weighed */
    size_t writes;  /* since the folder was listed */
};

static struct usage latest_usage;
static pthread_mutex_t usage_lock = PTHREAD_MUTEX_INITIALIZER;

static result locate(const struct memory_store *store, slice key, struct entry_paths *out)
{
    struct digest digest = hash_sha256(key);
    char name[2 * sizeof digest + 1];
    hex_write(digest_slice(&digest), name);
    if (!(out->folder = arena_format(store->arena, "%s/" MEMORY_FOLDER "/%s", store->state, store->name)))
        return FAIL(ERR_MEMORY);
    out->trusted = arena_format(store->arena, "%s/%s" TRUSTED, out->folder, name);
    out->untrusted = arena_format(store->arena, "%s/%s" UNTRUSTED, out->folder, name);
    return out->trusted && out->untrusted ? OK : FAIL(ERR_MEMORY);
}

static result put_text(const char *name, slice text, struct buf *out)
{
    TRY(buf_format(out, ",\"%s\":", name));
    return text.len > 0 ? value_write_string(text, out) : buf_put(out, S("null"));
}

result memory_write_provenance(const struct memory_entry *entry, struct buf *out)
{
    TRY(buf_format(out, "\"trusted\":%s,\"written_at\":%" PRId64, memory_is_trusted(entry) ? "true" : "false",
                   entry->written_at));
    if (!memory_is_trusted(entry))
        TRY(buf_format(out, ",\"expires_at\":%" PRId64, entry->expires_at));
    TRY(put_text("task_id", entry->task, out));
    TRY(put_text("user_id", entry->user, out));
    TRY(put_text("tenant_id", entry->tenant, out));
    TRY(buf_put(out, S(",\"sources\":[")));
    for (slice rest = slice_trim(entry->sources); rest.len > 0;) {
        TRY(value_write_string(slice_split(&rest, ' '), out));
        TRY(buf_put(out, rest.len > 0 ? S(",") : S("")));
    }
    return buf_put_byte(out, ']');
}

static int64_t time_in(const struct value *object, slice key)
{
    const struct value *member = value_get(object, key);
    uint64_t number = 0;
    return value_is(member, VALUE_NUMBER) && !failed(slice_to_number(member->text, &number)) &&
                   number <= INT64_MAX
               ? (int64_t)number
               : 0;
}

/* The value has a line of its own, so that it may be nested as deeply as a call allows. */
static result parse_entry(slice text, struct arena *arena, struct memory_entry *out)
{
    CLEANUP(buf_free) struct buf joined = { 0 };
    const struct value *head = NULL;
    TRY(value_parse(slice_split(&text, '\n'), arena, &head, NULL));
    *out = (struct memory_entry){ .key = value_string(value_get(head, S("key"))),
                                  .task = value_string(value_get(head, S("task_id"))),
                                  .user = value_string(value_get(head, S("user_id"))),
                                  .tenant = value_string(value_get(head, S("tenant_id"))),
                                  .written_at = time_in(head, S("written_at")),
                                  .expires_at = time_in(head, S("expires_at")) };
    const struct value *sources = value_get(head, S("sources"));
    for (size_t i = 0; value_is(sources, VALUE_ARRAY) && i < sources->count; i++)
        TRY(buf_format(&joined, "%s%.*s", i ? " " : "", SLICE_ARGS(value_string(&sources->items[i]))));
    TRY(arena_copy(arena, buf_slice(&joined), &out->sources));
    return value_parse(text, arena, &out->value, NULL);
}

/* ERR_MISSING too if it has expired. */
static result load(const struct memory_store *store, const char *path, struct memory_entry *out)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    TRY(file_read(path, ENTRY_MAX_BYTES, &text, store->problem));
    result outcome = parse_entry(buf_slice(&text), store->arena, out);
    if (outcome.code == ERR_MEMORY)
        return outcome;
    if (failed(outcome) || memory_is_trusted(out) != slice_ends(slice_of(path), S(TRUSTED)))
        return problem_set(store->problem, ERR_INVALID, "%s: damaged; remove it, or write its key again",
                           path);
    return memory_is_trusted(out) || store->now < out->expires_at ? OK : FAIL(ERR_MISSING);
}

/* The last try finds a trusted entry that has replaced the untrusted one between the first two. */
result memory_get(const struct memory_store *store, slice key, struct memory_entry *out)
{
    struct entry_paths paths;
    TRY(locate(store, key, &paths));
    const char *const tries[] = { paths.trusted, paths.untrusted, paths.trusted };
    result outcome = FAIL(ERR_MISSING);
    for (size_t i = 0; i < COUNT_OF(tries) && outcome.code == ERR_MISSING; i++)
        outcome = load(store, tries[i], out);
    return outcome;
}

static result lock_folder(const struct memory_store *store, const char *path, int *folder)
{
    *folder = monitor_open(path, O_RDONLY | O_DIRECTORY, 0);
    if (*folder < 0 && errno == ENOENT)
        return FAIL(ERR_MISSING);
    if (*folder < 0 || TEMP_FAILURE_RETRY(flock(*folder, LOCK_EX)) != 0)
        return system_failed(path, store->problem);
    return OK;
}

static void folder_close(DIR **folder)
{
    if (*folder)
        closedir(*folder);
}

/* Appends each name and a NUL. A folder that does not exist has none. */
static result list_names(const struct memory_store *store, const char *path, struct buf *names)
{
    CLEANUP(folder_close) DIR *folder = monitor_opendir(path);
    if (!folder)
        return errno == ENOENT ? OK : system_failed(path, store->problem);
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.')
            TRY(buf_put(names, slice_at(entry->d_name, strlen(entry->d_name) + 1)));
    return OK;
}

static void remove_if_expired(const struct memory_store *store, const char *folder, slice name)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct memory_store own = { .now = store->now, .arena = &arena };
    struct memory_entry entry;
    const char *path = arena_format(&arena, "%s/%.*s", folder, SLICE_ARGS(name));
    if (path && load(&own, path, &entry).code == ERR_MISSING)
        monitor_unlink(path);
}

/* Looks at `count` untrusted entries, from a random place on, and removes those that have expired. */
static void sweep(const struct memory_store *store, const char *folder, slice names, size_t count)
{
    size_t untrusted = 0, place;
    for (slice rest = names; rest.len > 0;)
        untrusted += slice_ends(slice_split(&rest, '\0'), S(UNTRUSTED));
    random_fill(&place, sizeof place);
    for (slice rest = names; rest.len > 0 && untrusted > 0;) {
        slice name = slice_split(&rest, '\0');
        if (slice_ends(name, S(UNTRUSTED)) && place++ % untrusted < count)
            remove_if_expired(store, folder, name);
    }
}

/* Only a large entry is weighed against the others of its kind. The count bounds the small ones. */
static bool has_room(const struct usage *usage, size_t bytes)
{
    return usage->count < MEMORY_ENTRIES_MAX &&
           (bytes <= MEMORY_SMALL_BYTES || (usage->is_weighed && usage->bytes + bytes <= MEMORY_BYTES_MAX));
}

/* Of the entries other than `path`, which is about to get `bytes`. */
static struct usage measure(const struct memory_store *store, const char *folder, slice names,
                            const char *path, size_t bytes)
{
    struct usage usage = { .is_weighed = bytes > MEMORY_SMALL_BYTES };
    while (names.len > 0) {
        slice name = slice_split(&names, '\0');
        if (!slice_ends(name, slice_of(strrchr(path, '.'))) ||
            slice_equal(name, slice_of(strrchr(path, '/') + 1)))
            continue;
        usage.count++;
        const char *other =
            usage.is_weighed ? arena_format(store->arena, "%s/%.*s", folder, SLICE_ARGS(name)) : NULL;
        struct stat status;
        if (other && monitor_stat(other, &status) == 0)
            usage.bytes += (uint64_t)status.st_size;
    }
    return usage;
}

/* With the lock held. So that expired entries do not pile up, and no write reads them all, a few are looked
 * at for each write; all of them only if the namespace is full. */
static result make_room(const struct memory_store *store, const char *folder, const char *path, size_t bytes,
                        struct usage *usage)
{
    if (usage->writes < usage->count / LISTED_PER_WRITE && has_room(usage, bytes))
        return OK;
    CLEANUP(buf_free) struct buf names = { 0 };
    size_t swept = SWEPT_PER_WRITE * size_max(usage->writes, 1);
    TRY(list_names(store, folder, &names));
    *usage = measure(store, folder, buf_slice(&names), path, bytes);
    sweep(store, folder, buf_slice(&names), has_room(usage, bytes) ? swept : SIZE_MAX);
    if (has_room(usage, bytes))
        return OK;
    buf_truncate(&names, 0);
    TRY(list_names(store, folder, &names));
    *usage = measure(store, folder, buf_slice(&names), path, bytes);
    if (has_room(usage, bytes))
        return OK;
    return problem_set(store->problem, ERR_LIMIT,
                       "the namespace %s has no room past %d %s entries, or %zu MiB", store->name,
                       MEMORY_ENTRIES_MAX, strrchr(path, '.') + 1, MEMORY_BYTES_MAX / MIB);
}

/* All zero if anything else has changed the folder. */
static struct usage recall_usage(const char *folder, bool is_trusted)
{
    pthread_mutex_lock(&usage_lock);
    struct usage usage = latest_usage;
    pthread_mutex_unlock(&usage_lock);
    return usage.is_trusted == is_trusted && usage.stamp == file_stamp(folder) ? usage : (struct usage){ 0 };
}

static void note_write(const char *folder, bool is_trusted, struct usage usage, size_t bytes)
{
    if (usage.count == 0)
        return;
    usage.stamp = file_stamp(folder);
    usage.is_trusted = is_trusted;
    usage.count++;
    usage.bytes += bytes;
    usage.writes++;
    pthread_mutex_lock(&usage_lock);
    latest_usage = usage;
    pthread_mutex_unlock(&usage_lock);
}

static result write_entry(const struct memory_entry *entry, struct buf *out)
{
    TRY(buf_put_byte(out, '{'));
    TRY(memory_write_provenance(entry, out));
    TRY(put_text("key", entry->key, out));
    TRY(buf_put(out, S("}\n")));
    TRY(value_write(entry->value, out));
    return buf_put_byte(out, '\n');
}

result memory_put(const struct memory_store *store, const struct memory_entry *entry)
{
    CLEANUP(buf_wipe) struct buf text = { 0 };
    CLEANUP(descriptor_close) int folder = -1;
    struct entry_paths paths;
    struct stat status;
    bool is_trusted = memory_is_trusted(entry);
    TRY(locate(store, entry->key, &paths));
    TRY(write_entry(entry, &text));
    TRY(folder_make(paths.folder, 0700, store->problem));
    TRY(lock_folder(store, paths.folder, &folder));
    if (!is_trusted && monitor_stat(paths.trusted, &status) == 0)
        return FAIL(ERR_DENIED);
    const char *path = is_trusted ? paths.trusted : paths.untrusted;
    struct usage usage = recall_usage(paths.folder, is_trusted);
    if (text.len > MEMORY_SMALL_BYTES || monitor_stat(path, &status) != 0)
        TRY(make_room(store, paths.folder, path, text.len, &usage));
    TRY(file_replace(path, buf_slice(&text), 0600, store->problem));
    if (is_trusted)
        monitor_unlink(paths.untrusted);
    note_write(paths.folder, is_trusted, usage, text.len);
    return OK;
}

/* The untrusted file goes first: if a crash left both, it must not show again. */
result memory_forget(const struct memory_store *store, slice key, bool spares_trusted)
{
    CLEANUP(descriptor_close) int folder = -1;
    struct entry_paths paths;
    TRY(locate(store, key, &paths));
    TRY(lock_folder(store, paths.folder, &folder));
    const char *const files[] = { paths.untrusted, paths.trusted };
    result outcome = FAIL(ERR_MISSING);
    for (size_t i = 0; i < (spares_trusted ? 1 : COUNT_OF(files)); i++) {
        if (monitor_unlink(files[i]) == 0)
            outcome = OK;
        else if (errno != ENOENT)
            return system_failed(files[i], store->problem);
    }
    return fsync(folder) == 0 ? outcome : system_failed(paths.folder, store->problem);
}

static result visit(const struct memory_store *store, const char *folder, slice name, memory_visitor *see,
                    void *context)
{
    CLEANUP(arena_free) struct arena arena = { 0 };
    struct memory_store inner = *store;
    struct memory_entry entry;
    inner.arena = &arena;
    if (!store->name) {
        inner.name = (const char *)name.ptr;
        return memory_each(&inner, see, context);
    }
    if (!slice_ends(name, S(TRUSTED)) && !slice_ends(name, S(UNTRUSTED)))
        return OK;
    const char *path = arena_format(&arena, "%s/%.*s", folder, SLICE_ARGS(name));
    result outcome = path ? load(&inner, path, &entry) : FAIL(ERR_MEMORY);
    if (!failed(outcome))
        outcome = see(context, &inner, &entry);
    return outcome.code == ERR_MISSING ? OK : outcome;
}

result memory_each(const struct memory_store *store, memory_visitor *see, void *context)
{
    CLEANUP(buf_free) struct buf names = { 0 };
    result whole = OK;
    const char *folder =
        arena_format(store->arena, "%s/" MEMORY_FOLDER "/%s", store->state, store->name ? store->name : "");
    TRY(folder ? list_names(store, folder, &names) : FAIL(ERR_MEMORY));
    for (slice rest = buf_slice(&names); rest.len > 0;) {
        result outcome = visit(store, folder, slice_split(&rest, '\0'), see, context);
        if (outcome.code != ERR_INVALID)
            TRY(outcome);
        whole = failed(outcome) ? outcome : whole;
    }
    return whole;
}

#include "proxy/sandbox/secrets/key_files.h"

#include "base/embed.h"
#include "proxy/sandbox/secrets/list.h"

#include <fnmatch.h>
#include <limits.h>

EMBEDDED(work_key_files)

#define PAIR_SLOTS 1024

struct glob {
    const char *text;
    const char *word; /* its longest plain part, which is quicker to look for */
    enum key_format format;
    bool has_folder;
    size_t rank;
    const struct glob *next; /* in its slot */
};

/* A glob is in the slot of its last two characters, or else of its first two. Most names find all slots
 * empty. */
struct glob_table {
    const struct glob *by_end[PAIR_SLOTS], *by_start[PAIR_SLOTS];
    size_t count;
};

static struct glob_table files, folders;

static const char *const sections[] = {
    [FORMAT_SKIP] = "skip",     [FORMAT_PUBLIC] = "public",       [FORMAT_PATTERNS] = "patterns",
    [FORMAT_CODE] = "code",     [FORMAT_VARIABLES] = "variables", [FORMAT_SETTINGS] = "settings",
    [FORMAT_LOGINS] = "logins", [FORMAT_NETRC] = "netrc",         [FORMAT_COLUMNS] = "columns",
    [FORMAT_VALUE] = "value",   [FORMAT_STORE] = "store",
};

static size_t slot_of(slice pair)
{
    return pair.len < 2 ? 0 : (ascii_lower(pair.ptr[0]) * 37U + ascii_lower(pair.ptr[1])) % PAIR_SLOTS;
}

static const char *longest_word(const char *glob)
{
    slice longest = S("");
    for (const char *at = glob; *at;) {
        size_t len = strcspn(at, "*?[");
        longest = len > longest.len ? slice_at(at, len) : longest;
        at += len;
        at = *at == '[' ? strchr(at, ']') + 1 : at + (*at != '\0');
    }
    return process_copy(longest);
}

static void add_section(struct glob_table *table, enum key_format format)
{
    struct strings words = section_words(work_key_files(), sections[format]);
    for (size_t i = 0; i < words.count; i++) {
        const char *text = words.items[i], *end = text + strlen(text) - 2;
        bool is_by_start = strpbrk(end, "*?]");
        INVARIANT(!is_by_start || strcspn(text, "*?[") >= 2);
        const struct glob **slot =
            is_by_start ? &table->by_start[slot_of(slice_of(text))] : &table->by_end[slot_of(slice_of(end))];
        struct glob *glob = process_alloc(1, sizeof *glob);
        *glob = (struct glob){ text, longest_word(text), format, strchr(text, '/'), table->count++, *slot };
        *slot = glob;
    }
}

void key_files_load(void)
{
    if (files.count > 0)
        return;
    add_section(&folders, FORMAT_SKIP);
    for (enum key_format format = FORMAT_PUBLIC; format < COUNT_OF(sections); format++)
        add_section(&files, format);
}

/* Where the part of `path` that ends at `end` starts. */
static size_t part_start(slice path, size_t end)
{
    const uint8_t *slash = memrchr(path.ptr, '/', end);
    return slash ? (size_t)(slash - path.ptr) + 1 : 0;
}

static enum key_format match(const struct glob_table *table, slice path)
{
    key_files_load();
    size_t name = part_start(path, path.len), folder = name ? part_start(path, name - 1) : 0;
    const struct glob *slots[] = { table->by_end[slot_of(slice_skip(path, path.len - 2))],
                                   table->by_start[slot_of(slice_skip(path, name))],
                                   table->by_start[slot_of(slice_skip(path, folder))] };
    char lower[2 * NAME_MAX + 2];
    slice tail = slice_skip(path, folder);
    if (tail.len >= sizeof lower || !(slots[0] || slots[1] || slots[2]))
        return FORMAT_NONE;
    for (size_t i = 0; i < tail.len; i++)
        lower[i] = (char)ascii_lower(tail.ptr[i]);
    lower[tail.len] = '\0';
    const struct glob *first = NULL;
    for (size_t i = 0; i < COUNT_OF(slots); i++) {
        for (const struct glob *glob = slots[i]; glob; glob = glob->next) {
            const char *subject = glob->has_folder ? lower : lower + name - folder;
            if ((!first || glob->rank < first->rank) && strstr(subject, glob->word) &&
                fnmatch(glob->text, subject, 0) == 0)
                first = glob;
        }
    }
    return first ? first->format : FORMAT_NONE;
}

/* A conflict sets the host's version aside as NAME.host, or NAME.host2 and so on. */
enum key_format key_file_format(slice path)
{
    enum key_format format = match(&files, path);
    while (format == FORMAT_NONE) {
        while (path.len > 0 && ascii_is_digit(path.ptr[path.len - 1]))
            path.len--;
        if (!slice_ends(path, S(".host")))
            break;
        path.len -= strlen(".host");
        format = match(&files, path);
    }
    return format;
}

bool key_folder_is_skipped(slice path)
{
    return match(&folders, path) == FORMAT_SKIP;
}

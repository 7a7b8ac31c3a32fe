#include "proxy/cli/output/change_list.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/secrets/key_files.h"
#include "proxy/sandbox/writeback/apply.h"
#include "proxy/sandbox/writeback/changes.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#define DIFF_BYTES_MAX MIB
#define DIFF_FILES_MAX 500
#define PACKAGE_FILES_LISTED_MAX 20
#define OTHER_RUNS_MAX 20

static const char *state_name(const struct record *record)
{
    if (record->state == RECORD_APPLIED && record->held_count > 0)
        return "partly applied";
    return (const char *[]){ "staged", "interrupted", "applied", "interrupted", "undone" }[record->state];
}

static const char *start_time(const struct record *record, const char *format)
{
    char text[40];
    struct tm parts;
    strftime(text, sizeof text, format, localtime_r(&record->started.tv_sec, &parts));
    return process_format("%s", text);
}

static const char *shown_path(const struct record *record, const struct change *change)
{
    if (change->kind == CHANGE_FILE)
        return record_show_path(record, change_host_path(change));
    return change->path;
}

static const char *printable(const char *text)
{
    return text_make_printable(process_format("%s", text));
}

static void print_change(const struct record *record, const struct change *change)
{
    printf("  %c %s", change_letter(change), printable(shown_path(record, change)));
    if (change->kind != CHANGE_FILE) {
        const char *before = process_copy(change->before.value), *after = process_copy(change->after.value);
        int width = strchr(before, ' ') || strchr(after, ' ') ? PATH_MAX : 12; /* an id is cut short */
        printf(" in %s: %.*s -> %.*s", printable(record_show_path(record, change->root)), width,
               *before ? printable(before) : "none", width, *after ? printable(after) : "none");
    } else if (S_ISREG(change->before.mode) && S_ISREG(change->after.mode) &&
               change->before.mode != change->after.mode) {
        printf(" (mode %03o -> %03o)", change->before.mode & ACCESSPERMS, change->after.mode & ACCESSPERMS);
    }
    putchar('\n');
}

/* A version's content, wherever it lies now. False if it is gone, or too large. */
static bool read_version(const struct record *record, const struct change *change, size_t index,
                         bool is_after, slice *content)
{
    const struct version *version = is_after ? &change->after : &change->before;
    *content = S_ISLNK(version->mode) ? slice_of(process_format("link to %.*s\n", SLICE_ARGS(version->value)))
                                      : S("");
    if (!S_ISREG(version->mode))
        return true;
    if (is_after && change->content.len > 0) {
        *content = change->content;
        return true;
    }
    const char *kept = process_format(RECORD_KEPT_FOLDER "/%s", apply_kept_name(index, is_after));
    if (tree_read(record->folder, kept, DIFF_BYTES_MAX, content) ||
        (is_after && *change->source && tree_read(record->staged, change->source, DIFF_BYTES_MAX, content)))
        return true;
    const char *path = change_host_path(change);
    return (version->value.len == 0 || slice_equal(file_digest(AT_FDCWD, path), version->value)) &&
           tree_read(AT_FDCWD, path, DIFF_BYTES_MAX, content);
}

static void print_diff(const struct record *record, const struct change *change, size_t index)
{
    const char *path = printable(shown_path(record, change)), *program = program_find("diff");
    slice before, after;
    if (!program || !read_version(record, change, index, false, &before) ||
        !read_version(record, change, index, true, &after)) {
        printf("%s is too large to show, or has changed since\n", path);
        return;
    }
    char old[] = "/tmp/bailiff-diff-XXXXXX";
    CLEANUP(descriptor_close) int file = mkostemp(old, O_CLOEXEC);
    CLEANUP(descriptor_close) int input = memory_file(after);
    CLEANUP(buf_free) struct buf diff = { 0 };
    need(file >= 0 && write_all(file, before), "cannot write %s", old);
    reading_finish(
        reading_start(WORDS(program, "-u", "--label",
                            change->before.mode ? process_format("a/%s", path) : "/dev/null", "--label",
                            change->after.mode ? process_format("b/%s", path) : "/dev/null", old, "-"),
                      input),
        &diff);
    unlink(old);
    for (slice rest = buf_slice(&diff); rest.len > 0;) {
        slice line = slice_split(&rest, '\n');
        line.len -= slice_ends(line, S("\r"));
        for (size_t tab; (tab = slice_find_byte(line, '\t')) != NOT_FOUND; line = slice_skip(line, tab + 1))
            printf("%s\t", text_make_printable(process_copy(slice_take(line, tab))));
        puts(text_make_printable(process_copy(line)));
    }
}

/* For a file among installed packages or build output, its letter and that folder: "A node_modules/". For any
 * other change, NULL. */
static const char *group_of(const struct record *record, const struct change *change)
{
    if (change->kind != CHANGE_FILE)
        return NULL;
    const char *path = change_host_path(change);
    for (const char *end = strchr(path_below(path, change->root), '/'); end; end = strchr(end + 1, '/')) {
        slice folder = slice_at(path, (size_t)(end - path));
        if (key_folder_is_skipped(folder))
            return process_format("%c %s/", change_letter(change),
                                  record_show_path(record, process_copy(folder)));
    }
    return NULL;
}

/* Prints one line for each large group, so that an install does not bury the edits. Returns which changes
 * are left to print one by one. */
static bool *print_large_groups(const struct record *record, const struct journal *journal, bool shows_all)
{
    const char **groups = process_alloc(journal->count, sizeof *groups), *group;
    json_auto_t *sizes = json_object();
    json_t *size;
    for (size_t i = 0; !shows_all && i < journal->count; i++)
        if (change_letter(&journal->changes[i]) && (groups[i] = group_of(record, &journal->changes[i])))
            json_object_set_new_nocheck(
                sizes, groups[i], json_integer(json_integer_value(json_object_get(sizes, groups[i])) + 1));
    json_object_foreach(sizes, group, size) if (json_integer_value(size) > PACKAGE_FILES_LISTED_MAX)
        printf("  %s (%lld files; --all shows them)\n", printable(group), json_integer_value(size));
    bool *is_left = process_alloc(journal->count, sizeof *is_left);
    for (size_t i = 0; i < journal->count; i++)
        is_left[i] =
            change_letter(&journal->changes[i]) &&
            (!groups[i] || json_integer_value(json_object_get(sizes, groups[i])) <= PACKAGE_FILES_LISTED_MAX);
    return is_left;
}

/* A preview's steps have no kept files, so `is_preview` gives them an index that none has. */
static void print_journal(const struct record *record, const struct journal *journal, bool is_preview,
                          const struct change_list_options *options)
{
    const bool *is_left = print_large_groups(record, journal, options->shows_all);
    for (size_t i = 0; i < journal->count; i++)
        if (is_left[i])
            print_change(record, &journal->changes[i]);
    TABLE_EACH (held, journal->held)
        if (is_preview)
            printf("  ? %s (it would stay staged)\n",
                   printable(record_show_path(record, process_copy(held->name))));
    for (size_t i = 0; i < journal->notes.count; i++)
        printf("  %s\n", printable(journal->notes.items[i]));
    size_t count = 0, limit = options->shows_all ? SIZE_MAX : DIFF_FILES_MAX;
    for (size_t i = 0; options->with_diffs && i < journal->count; i++)
        if (is_left[i] && journal->changes[i].kind == CHANGE_FILE && count++ < limit)
            print_diff(record, &journal->changes[i], is_preview ? SIZE_MAX : i);
    if (count > limit)
        printf("%zu more files are not shown; --all shows them\n", count - limit);
}

/* JSON cannot hold a name that is not UTF-8. */
static json_t *json_text(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *copy = process_format("%s", text);
    for (char *at = copy; *at; at++)
        *at = (uint8_t)*at < 0x80 ? *at : '?';
    return json_string(copy);
}

static json_t *describe_run(const struct record *record)
{
    return json_pack("{s:o, s:s, s:s, s:o, s:o}", "run", json_text(record->id), "state", state_name(record),
                     "started", start_time(record, "%FT%T%z"), "folder", json_text(record->work_folder),
                     "command", json_text(record->command));
}

static void describe_journal(const struct record *record, const struct journal *journal, bool is_preview,
                             json_t *changes, json_t *notes)
{
    for (const struct change *change = journal->changes; change < journal->changes + journal->count;
         change++) {
        char letter = change_letter(change);
        if (!letter)
            continue;
        json_t *entry =
            json_pack("{s:s, s:o, s:s, s:b}", "kind", change->kind == CHANGE_FILE ? "file" : "ref", "path",
                      json_text(shown_path(record, change)), "change",
                      letter == 'A'   ? "added"
                      : letter == 'M' ? "changed"
                                      : "removed",
                      "staged", is_preview);
        if (change->kind != CHANGE_FILE)
            json_object_update_new(entry, json_pack("{s:o, s:o, s:o}", "git_dir", json_text(change->root),
                                                    "before", json_text(process_copy(change->before.value)),
                                                    "after", json_text(process_copy(change->after.value))));
        json_array_append_new(changes, entry);
    }
    for (size_t i = 0; i < journal->notes.count; i++)
        json_array_append_new(notes, json_text(journal->notes.items[i]));
}

static void save_json(const struct record *record, const struct journal *made, const struct journal *staged,
                      int file)
{
    json_t *changes = json_array(), *notes = json_array();
    json_auto_t *part = describe_run(record);
    describe_journal(record, made, false, changes, notes);
    describe_journal(record, staged, true, changes, notes);
    json_object_update_new(part, json_pack("{s:o, s:o}", "changes", changes, "notes", notes));
    need(json_dumpfd(part, file, 0) == 0, "cannot keep the list of changes");
}

static void add_part(json_t *run, const json_t *part)
{
    for (const char *const *key = WORDS("changes", "notes"); *key; key++)
        json_array_extend(json_object_get(run, *key), json_object_get(part, *key));
    if (!json_equal(json_object_get(run, "state"), json_object_get(part, "state")))
        json_object_set_new(run, "state", json_string("partly applied"));
}

static void print_json(const struct change_list_options *options)
{
    FILE *parts = fdopen(options->json_file, "r");
    need(parts && fseek(parts, 0, SEEK_SET) == 0, "cannot read the list of changes");
    json_auto_t *run = json_loadf(parts, JSON_DISABLE_EOF_CHECK, NULL);
    for (json_t *part; (part = json_loadf(parts, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(part))
        add_part(run, part);
    fclose(parts);
    if (!run)
        return;
    json_t *runs = json_array();
    for (size_t i = 0; i < options->others.count; i++)
        json_array_append_new(runs, describe_run(&options->others.items[i]));
    json_object_set_new(run, "other_runs", runs);
    need(json_dumpf(run, stdout, JSON_INDENT(2)) == 0 && putchar('\n') != EOF,
         "cannot write to standard output");
}

static void print_run(const char *before, const struct record *record)
{
    printf("%s%s  %s  %-8s  %s\n", before, printable(record->id), start_time(record, "%F %R"),
           state_name(record), printable(record->command));
}

void change_list_print(const struct record *record, const struct change_list_options *options)
{
    struct journal made = journal_load(record->folder), staged = changes_preview(record);
    if (options->as_json) {
        save_json(record, &made, &staged, options->json_file);
        return;
    }
    print_run("Run ", record);
    print_journal(record, &made, false, options);
    if (record->held_count > 0)
        puts("Still staged:");
    print_journal(record, &staged, true, options);
}

void change_list_finish(const struct change_list_options *options)
{
    if (options->as_json) {
        print_json(options);
        return;
    }
    if (options->others.count > 0)
        puts("Earlier runs in this folder:");
    for (size_t i = 0; i < size_min(options->others.count, OTHER_RUNS_MAX); i++)
        print_run("    ", &options->others.items[i]);
    if (options->others.count > OTHER_RUNS_MAX)
        printf("    and %zu more; see --json\n", options->others.count - OTHER_RUNS_MAX);
}

#include "proxy/sandbox/secrets/secrets.h"

#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/secrets/guess.h"
#include "proxy/sandbox/secrets/known.h"
#include "proxy/sandbox/secrets/list.h"
#include "proxy/sandbox/secrets/mask.h"
#include "proxy/sandbox/secrets/tracked.h"
#include "proxy/sandbox/secrets/walk.h"
#include "proxy/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define NEIGHBOUR_MAX_BYTES (256 * KIB)
#define READ_BEFORE_GIT_BYTES (64 * KIB)
#define REPORTED_FILES 12

struct key_file {
    struct key_path place;
    struct tracked_query index;
    enum text_encoding encoding;
    slice content, text; /* empty if it is not read */
    struct spans spans;
    struct strings signs; /* see struct substitute */
    bool is_withheld;     /* whole */
    bool is_exposed;
    bool is_public; /* the task may read all of it */
};

struct secret_search {
    struct plan *plan;
    const struct compiled_policy *compiled;
    struct masker masker;
    struct strings exposed;
    struct key_file *files; /* in order of path */
    size_t file_count;
    struct known_values known;
};

static bool is_shared(const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->share_count; i++)
        if (path_within(path, plan->shares[i].host))
            return !path_within_any(path, &plan->hidden);
    return false;
}

/* A relative path starts at the current folder, or else at the work folder. */
static result add_exposed(struct secret_search *search, const char *path, struct problem *problem)
{
    const struct share *work = plan_share_at(search->plan, search->plan->folder);
    char real[PATH_MAX];
    bool exists = realpath(path, real);
    if (work && *path != '/' && !(exists && is_shared(search->plan, real)))
        exists = realpath(process_format("%s/%s", work->host, path), real);
    if (!exists)
        return problem_set(problem, ERR_MISSING, "--expose %s: %s", path, strerror(errno));
    if (!is_shared(search->plan, real))
        return problem_set(problem, ERR_INVALID, "--expose %s: %s", path,
                           path_within_any(real, &search->plan->hidden)
                               ? "no task sees Bailiff's own policies, credential files and state"
                               : "it is not in the work folder; bring it in with --mount");
    strings_push(&search->exposed, process_format("%s", real));
    return OK;
}

/* The task could give itself the permissions that the owner lacks, and so read what was not searched. */
static void hide_if_own(struct plan *plan, const char *path)
{
    struct stat status;
    const char *folder = path_absolute("..", path);
    if (lstat(path, &status) == 0
            ? status.st_uid == geteuid()
            : errno == EACCES && lstat(path = folder, &status) == 0 && status.st_uid == geteuid())
        plan_hide(plan, path);
}

/* A file's own name decides its format, since a task can make a link to it under any other. */
static int compare_paths(const void *a, const void *b)
{
    const struct key_path *left = a, *right = b;
    int order = strcmp(left->path, right->path);
    if (order == 0)
        order = (left->named_by != NULL) - (right->named_by != NULL);
    return order ? order : (int)right->format - (int)left->format;
}

/* A file is withheld whole if other names disagree on its format, since a task may have added one of them. */
static void add_other_name(struct key_file *file, const struct key_path *other)
{
    if (!file->place.named_by || other->format == FORMAT_PUBLIC)
        return;
    if (other->format != file->place.format)
        file->place.format = FORMAT_STORE;
    path_add_route(&file->signs, other->named_by);
}

static void list_files(struct secret_search *search)
{
    struct plan *plan = search->plan;
    struct key_paths found = { 0 };
    for (const struct share *share = plan->shares; share < plan->shares + plan->share_count; share++) {
        bool is_git_dir = slice_equal(slice_of(share->host), slice_of(plan->repository.common_dir)) ||
                          slice_ends(slice_of(share->host), S("/.git"));
        if (share->import || (share->use == SHARE_READ_ONLY && !share->is_masked && !is_git_dir))
            continue;
        if (S_ISDIR(share->status.st_mode))
            key_paths_find(share->host, is_git_dir, &found);
        else if (!is_git_dir)
            key_paths_find_beside(share->host, &found);
    }
    for (size_t i = 0; i < found.locked.count; i++)
        hide_if_own(plan, found.locked.items[i]);
    if (found.count > 0)
        qsort(found.items, found.count, sizeof *found.items, compare_paths);
    search->files = process_alloc(found.count, sizeof *search->files);
    for (size_t i = 0; i < found.count; i++) {
        const char *path = found.items[i].path;
        if (!is_shared(plan, path))
            continue;
        if (i == 0 || strcmp(path, found.items[i - 1].path) != 0)
            search->files[search->file_count++] =
                (struct key_file){ found.items[i],
                                   { path },
                                   .is_exposed = path_within_any(path, &search->exposed),
                                   .is_public = found.items[i].format == FORMAT_PUBLIC };
        add_other_name(&search->files[search->file_count - 1], &found.items[i]);
    }
}

/* Reads a regular file, or the start of one that is longer than `limit`, which is ERR_LIMIT. */
static result read_file(const char *path, size_t limit, struct buf *out)
{
    CLEANUP(descriptor_close) int file = -1;
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode)) /* opening a pipe would wake its writer */
        return FAIL(ERR_MISSING);
    if ((file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) < 0 || fstat(file, &status) != 0)
        return FAIL(errno == EACCES ? ERR_DENIED : ERR_MISSING);
    size_t size = (uint64_t)status.st_size > limit ? KIB : (size_t)status.st_size;
    need_ok(buf_reserve(out, size + 1));
    for (ssize_t len; out->len < size && (len = read(file, buf_end(out), size - out->len)) != 0;) {
        need(len > 0, "cannot read %s", path);
        buf_commit(out, (size_t)len);
    }
    return (uint64_t)status.st_size > limit ? FAIL(ERR_LIMIT) : OK;
}

static const struct span_finder *finder_of(struct secret_search *search)
{
    struct span_finder *finder = &search->masker.finder;
    if (!finder->scanner)
        need_ok(scanner_new(&finder->scanner));
    return finder;
}

/* Programs are named like keys (gen_key), and so are Keynote's slides, which are zip files. */
static bool is_withheld_unread(enum key_format format, slice start, bool is_too_large)
{
    if (format == FORMAT_VALUE)
        return !is_too_large && !slice_starts(start, S("PK\3\4"));
    return start.len > 0 && format != FORMAT_PATTERNS && format != FORMAT_GIT_LOG;
}

static void load(struct secret_search *search, struct key_file *file)
{
    enum key_format format = file->place.format;
    CLEANUP(buf_wipe) struct buf content = { 0 };
    result outcome = read_file(file->place.path, KEY_FILE_MAX_BYTES, &content);
    if (outcome.code == ERR_DENIED)
        hide_if_own(search->plan, file->place.path);
    if ((failed(outcome) && outcome.code != ERR_LIMIT) ||
        (format == FORMAT_GIT_LOG && !slice_contains(buf_slice(&content), S("://"))))
        return;
    slice text;
    file->encoding = text_decode(buf_slice(&content), &text);
    file->content = file->encoding == TEXT_BYTES ? text : process_slice(buf_slice(&content));
    if (failed(outcome) || file->encoding == TEXT_BINARY || format == FORMAT_STORE)
        file->is_withheld = is_withheld_unread(format, file->content, failed(outcome));
    else
        file->text = text;
}

static bool has_secrets(const struct key_file *file)
{
    return !file->is_public && (file->is_withheld || file->spans.count > 0);
}

static bool may_be_tracked(const struct key_file *file)
{
    return file->content.len > 0 && !file->place.is_in_git_dir;
}

static void ask_git(struct secret_search *search)
{
    struct tracked_query **queries =
        (struct tracked_query **)process_alloc(search->file_count, sizeof *queries);
    struct key_file *end = search->files + search->file_count;
    size_t count = 0;
    for (struct key_file *file = search->files; file < end; file++)
        if (may_be_tracked(file))
            queries[count++] = &file->index;
    tracked_ask(queries, count);
    for (struct key_file *file = search->files; file < end; file++)
        file->is_public |= tracked_as(&file->index, file->content);
}

/* In a tracked file, only values that the index's version lacks are secrets. So a task gains nothing by
 * adding a masked file to the index: the next run still finds the real values in no blob. */
static void leave_tracked_values(struct key_file *file)
{
    slice committed;
    if (file->is_public)
        file->spans.count = 0;
    if (!file->index.is_tracked || file->spans.count == 0 ||
        text_decode(file->index.blob, &committed) == TEXT_BINARY)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < file->spans.count; i++)
        if (mask_find(committed, 0, file->spans.items[i].value) == NOT_FOUND)
            file->spans.items[kept++] = file->spans.items[i];
    file->spans.count = kept;
}

/* Starting git costs more than reading a few files, which may show that it is not needed. It costs less than
 * reading a repository's many test keys. */
static void find_spans(struct secret_search *search)
{
    struct key_file *end = search->files + search->file_count;
    size_t bytes = 0;
    for (struct key_file *file = search->files; file < end; file++) {
        if (!file->is_public)
            load(search, file);
        bytes += may_be_tracked(file) ? file->text.len : 0;
    }
    bool asks_first = bytes > READ_BEFORE_GIT_BYTES, has_any = false;
    if (asks_first)
        ask_git(search);
    for (struct key_file *file = search->files; file < end; file++) {
        if (!file->is_public && file->text.len > 0)
            file->spans = spans_find(finder_of(search), file->text, file->place.format);
        if (file->spans.count > KEY_FILE_MAX_SECRETS) {
            file->is_withheld = true;
            file->spans.count = KEY_FILE_MAX_SECRETS;
        }
        has_any |= has_secrets(file);
    }
    if (has_any && !asks_first)
        ask_git(search);
    for (struct key_file *file = search->files; file < end; file++)
        leave_tracked_values(file);
}

static const char *shown_path(const struct plan *plan, const char *path)
{
    const struct share *work = plan_share_at(plan, plan->folder);
    return work && path_within(path, work->host) ? path_below(path, work->host) : path;
}

static slice folder_of(const char *path)
{
    return slice_at(path, (size_t)(strrchr(path, '/') - path) + 1);
}

/* Whether `file` lies beside one of the folders, or in a folder above it. */
static bool is_near(const struct key_file *file, const struct strings *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (slice_starts(slice_of(folders->items[i]), folder_of(file->place.path)))
            return true;
    return false;
}

/* A value that also appears in .env.example or compose.yaml is a development value. The task will read it
 * there, and would be refused whenever it quoted that file. */
static void note_public_values(struct secret_search *search, const struct strings *masked)
{
    for (struct key_file *file = search->files; file < search->files + search->file_count; file++) {
        CLEANUP(buf_free) struct buf content = { 0 };
        if (file->place.format == FORMAT_PUBLIC && is_near(file, masked) &&
            !failed(read_file(file->place.path, NEIGHBOUR_MAX_BYTES, &content)))
            file->text = process_slice(buf_slice(&content));
        bool is_template = file->place.format == FORMAT_PATTERNS && file->spans.count == 0;
        if (file->is_public || is_template)
            known_note_public(&search->known, file->text);
    }
}

static void find_known_values(struct secret_search *search)
{
    struct strings holders = { 0 };
    struct key_file *end = search->files + search->file_count;
    for (struct key_file *file = search->files; file < end; file++) {
        for (size_t i = 0; i < file->spans.count; i++)
            known_add(&search->known, shown_path(search->plan, file->place.path), &file->spans.items[i],
                      file->is_exposed);
        if (file->spans.count > 0)
            strings_push(&holders, file->place.path);
    }
    if (!known_index(&search->known))
        return;
    note_public_values(search, &holders);
    for (struct key_file *file = search->files; file < end; file++) {
        if (file->is_public || file->is_exposed)
            continue;
        known_add_repeats(&search->known, file->text, &file->spans);
        leave_tracked_values(file);
    }
}

struct restorer {
    const struct masked_file *file;
    const char *name;
};

/* As after `cp .env.example .env`. The user may have no other copy, and undo's does not last. */
static void report_dropped(const struct restorer *restorer, slice restored)
{
    const struct masked_file *file = restorer->file;
    size_t count = 0;
    slice text = S("");
    text_decode(restored, &text);
    for (size_t i = 0; i < file->value_count; i++)
        count += !slice_contains(text, file->values[i].real);
    if (count == file->value_count)
        print_notice("the task's version of %s has none of your secrets", restorer->name);
    else if (count > 0)
        print_notice("the task's version of %s lacks %zu of your secrets", restorer->name, count);
}

static result restore(const void *context, slice edited, struct buf *out)
{
    const struct restorer *restorer = context;
    struct problem problem = { "it is too large" };
    result outcome = mask_restore(restorer->file, edited, out, &problem);
    if (outcome.code == ERR_MEMORY)
        return outcome;
    if (failed(outcome))
        print_notice("the secrets cannot go back into %s: %s", restorer->name, problem.text);
    else
        report_dropped(restorer, buf_slice(out));
    return outcome;
}

static void substitute(struct secret_search *search, const struct key_file *file, struct work_secrets *out)
{
    struct restorer *restorer = process_alloc(1, sizeof *restorer);
    restorer->name = shown_path(search->plan, file->place.path);
    restorer->file = file->is_withheld ? mask_whole()
                                       : mask_text(&search->masker, file->place.format, file->encoding,
                                                   file->text, &file->spans);
    plan_substitute(search->plan, (struct substitute){ file->place.path, restorer->file->content, restore,
                                                       restorer, file->signs, file->index.is_tracked });
    strings_push(&out->masked, restorer->name);
}

static bool is_masked(const struct key_file *file)
{
    return !file->is_exposed && has_secrets(file);
}

result work_secrets_mask(struct plan *plan, const struct compiled_policy *compiled, const struct digest *key,
                         const struct strings *exposed, struct work_secrets *out, struct problem *problem)
{
    struct secret_search *search = process_alloc(1, sizeof *search);
    *search = (struct secret_search){
        plan,
        compiled_policy_hold(compiled),
        { { .patterns = compiled->patterns }, *key, compiled->credentials, compiled->credential_count }
    };
    *out = (struct work_secrets){ 0 };
    for (size_t i = 0; i < exposed->count; i++)
        TRY(add_exposed(search, exposed->items[i], problem));
    list_files(search);
    find_spans(search);
    find_known_values(search);
    for (const struct key_file *file = search->files; file < search->files + search->file_count; file++)
        if (is_masked(file))
            substitute(search, file, out);
    out->values = known_for_patterns(&search->known, &search->masker);
    return OK;
}

bool key_file_is_masked(const struct compiled_policy *compiled, const char *path)
{
    struct key_file file = { { path, key_file_format(slice_of(path)) }, { path } };
    if (file.place.format == FORMAT_NONE || file.place.format == FORMAT_PUBLIC)
        return false;
    struct plan plan = { 0 };
    struct secret_search search = {
        &plan, compiled, { { .patterns = compiled->patterns } }, .files = &file, 1
    };
    find_spans(&search);
    scanner_free(search.masker.finder.scanner);
    return is_masked(&file);
}

void work_secrets_report(const struct work_secrets *secrets)
{
    const struct strings *masked = &secrets->masked;
    if (masked->count == 0)
        return;
    const char *list = masked->items[0];
    for (size_t i = 1; i < size_min(masked->count, REPORTED_FILES); i++)
        list = process_format("%s, %s", list, masked->items[i]);
    if (masked->count > REPORTED_FILES)
        list = process_format("%s and %zu more files", list, masked->count - REPORTED_FILES);
    print_notice("masked the secrets in %s; --expose PATH shows a file as it is", list);
}

bool variable_holds_secret(const char *name, const char *value, bool is_typed)
{
    struct spans spans = spans_of_variable(slice_of(name), slice_of(value));
    for (size_t i = 0; i < spans.count; i++) {
        slice secret = spans.items[i].value;
        if (!(is_typed || secret.len < strlen(value)) || !guess_is_made_up(secret))
            return true;
    }
    return false;
}

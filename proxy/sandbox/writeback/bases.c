#include "proxy/sandbox/writeback/bases.h"

#include "base/encoding.h"
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/git/git.h"
#include "proxy/sandbox/git/index_file.h"
#include "proxy/sandbox/git/metadata.h"
#include "proxy/sandbox/secrets/key_files.h"
#include "proxy/sandbox/writeback/fields.h"
#include "proxy/store/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* A base is one of these letters, and then a blob's id or the content. */
#define AS_BLOB "B"
#define AS_COPY "C"

struct recording {
    const struct sandbox *sandbox;
    const struct share *work;
    int folder; /* the work folder */
    struct timespec indexed;
    size_t room;
    struct buf out, value;
};

static bool is_as_at_start(const struct recording *self, int file, struct stat *status)
{
    return fstat(file, status) == 0 && S_ISREG(status->st_mode) &&
           status->st_uid == self->work->status.st_uid && (uint64_t)status->st_size <= BASE_FILE_MAX_BYTES &&
           !time_is_after(status->st_ctim, self->sandbox->started);
}

/* As in git, a time that is not older than the index proves nothing. */
static bool is_as_indexed(const struct recording *self, const struct index_file_entry *entry,
                          const struct stat *status)
{
    return time_equal(status->st_ctim, entry->changed) && (uint64_t)status->st_size == entry->size &&
           time_is_after(self->indexed, entry->changed);
}

static bool put_copy(struct recording *self, const char *path, struct stat *status)
{
    if ((size_t)status->st_size > self->room || key_file_format(slice_of(path)) > FORMAT_PATTERNS)
        return false;
    CLEANUP(descriptor_close) int file =
        tree_resolve(self->folder, path_below(path, self->work->host), O_RDONLY | O_NONBLOCK);
    size_t size = (size_t)status->st_size;
    need_ok(buf_put(&self->value, S(AS_COPY)));
    need_ok(buf_reserve(&self->value, size));
    if (read(file, buf_end(&self->value), size) != (ssize_t)size || !is_as_at_start(self, file, status) ||
        (size_t)status->st_size != size)
        return false;
    buf_commit(&self->value, size);
    self->room -= size;
    return true;
}

static void record_entry(void *context, const struct index_file_entry *entry)
{
    struct recording *self = context;
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", self->sandbox->plan.repository.top, entry->path);
    if (!path_is_plain(entry->path) || !path_within(path, self->work->host))
        return;
    struct stat status;
    CLEANUP(descriptor_close) int file =
        tree_resolve(self->folder, path_below(path, self->work->host), O_PATH);
    if (!is_as_at_start(self, file, &status))
        return;
    buf_truncate(&self->value, 0);
    if (is_as_indexed(self, entry, &status)) {
        need_ok(buf_put(&self->value, S(AS_BLOB)));
        need_ok(buf_put(&self->value, entry->id));
    } else if (!put_copy(self, path, &status)) {
        return;
    }
    field_put(&self->out, slice_of(path));
    field_put(&self->out, buf_slice(&self->value));
}

void bases_record(const struct sandbox *sandbox)
{
    const struct plan *plan = &sandbox->plan;
    const struct share *work = plan_share_at(plan, plan->folder);
    if (!plan->repository.top || !work || work->use != SHARE_RETURNS)
        return;
    const char *path = process_format("%s/index", plan->repository.git_dir);
    struct stat status;
    slice index;
    CLEANUP(descriptor_close) int folder = tree_open(AT_FDCWD, work->host);
    if (folder < 0 || lstat(path, &status) != 0 || !tree_read(AT_FDCWD, path, METADATA_BYTES_MAX, &index))
        return;
    struct recording self = { sandbox, work, folder, status.st_mtim, BASES_COPIED_MAX_BYTES, fields_start() };
    index_file_each(index, record_entry, &self);
    (void)!fields_save(sandbox->scratch.folder, BASES_FILE, &self.out); /* without it, no file is merged */
    buf_free(&self.out);
    buf_free(&self.value);
}

struct table bases_load(int folder)
{
    struct table bases = { 0 };
    slice rest;
    if (!fields_load(folder, BASES_FILE, &rest))
        return bases;
    while (rest.len > 0) {
        slice path = field_take(&rest);
        table_add(&bases, path, field_take(&rest));
    }
    table_sort(&bases);
    return bases;
}

bool bases_get(const struct table *bases, const char *git_dir, const char *path, slice *content)
{
    slice base = table_get(bases, slice_of(path));
    *content = slice_skip(base, 1);
    if (!slice_starts(base, S(AS_BLOB)))
        return base.len > 0;
    char *id = process_alloc(2 * content->len + 1, 1);
    hex_write(*content, id);
    return git_run(&(struct git){ git_dir }, WORDS("cat-file", "blob", id), S(""), content);
}

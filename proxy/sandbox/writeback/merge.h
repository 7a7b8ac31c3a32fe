/* Merges a run's staged changes with what the host has now, into a list of steps in a journal. It decides
 * what is safe and what conflicts. It changes nothing on the host, except to add the task's objects to
 * git. */
#pragma once
#include "proxy/sandbox/common/tree.h"
#include "proxy/sandbox/writeback/journal.h"
#include "proxy/sandbox/writeback/record.h"

enum note_kind {
    NOTE_LEFT_OUT,
    NOTE_REVIEW,
    NOTE_CONFLICT,
    NOTE_GIT,
    NOTE_KIND_COUNT
};

/* A folder that the walk is in. */
struct level {
    int host;                                /* -1 if the host does not have it yet */
    mode_t mode;                             /* its mode while the steps inside it are applied */
    size_t first_change, first_inner_change; /* its own steps, and those inside it */
    bool is_selected;                        /* see `only` below */
    bool has_skipped;                        /* something in it is not applied now */
    bool is_replaced;                        /* the task replaced it: what the stage lacks is removed */
    size_t git_dir_len; /* of the innermost git dir that it is or lies in, as a path; or 0 */
    bool is_git_dir;
    bool is_in_old_git_dir; /* that git dir is the host's, not one that the task made */
    bool becomes_git_dir;   /* it would become a git dir, around a config or hooks that were never checked */
};

/* What instructions.h needs to know, and its answer. */
struct instruction_guard {
    bool is_tainted;
    const char *stages_all; /* why nothing may be applied; or NULL */
};

struct merge {
    const struct record *record;
    struct journal *journal;  /* its changes, notes and held paths are added to */
    const struct table *only; /* the held paths of an earlier merge, to consider alone; or NULL */
    uint64_t bytes_left;
    struct instruction_guard *guard; /* NULL once the user has asked for the changes */
    bool is_preview;                 /* add no objects */
    bool keeps_checkouts;            /* move none */
    bool has_failed;                 /* some change cannot be written back */

    /* The rest is for merge*.c alone. */
    unsigned note_counts[NOTE_KIND_COUNT], temporary_count;
    struct strings hook_routes;     /* where the host's git reads hooks and config */
    struct strings closed_git_dirs; /* nothing in these is applied */
    struct table committed; /* files that reach the host by `git merge` instead, with their blobs' ids */
    struct strings held_work_trees; /* all their files stay staged */
    struct table start_index;       /* of the work folder's repository; read at the first conflict */
    const char *start_index_top;    /* its work tree; "" if there is none, and NULL until it is read */
    struct table bases;             /* see bases.h */
    bool has_loaded_bases;
    struct strings instruction_routes, tracked; /* for instructions.c */

    const struct target *target;
    char path[2 * PATH_MAX]; /* the current entry's path on the host */
    struct level levels[TREE_DEPTH_MAX + 1];
};

void merge_stages(struct merge *merge);

/* The rest is for merge*.c alone. */

/* merge.c */
void merge_locate(struct merge *merge,
                  const char *path);                /* sets the current entry, by its path in the target */
const char *merge_shown(const struct merge *merge); /* that entry, as the user would name it */
bool merge_changed_meanwhile(const struct merge *merge, const struct stat *host);
PRINTF_LIKE(3, 4) void merge_note(struct merge *merge, enum note_kind kind, const char *format, ...);
bool merge_leave_out(struct merge *merge, const char *why); /* reports the current entry; returns false */
void merge_hold(struct merge *merge, const char *path, slice blob);
bool merge_is_selected(const struct merge *merge, const char *path);
const char *merge_temporary_folder(struct merge *merge, int *opened);

void merge_note_newly_tracked(struct merge *merge, const char *path); /* a masked file */

/* Adds a step for a path of the host's, which lies in a target. */
struct change *merge_add_file(struct merge *merge, const char *path, struct version before,
                              struct version after);
struct version version_of_content(slice content, mode_t mode);
struct version version_on_host(int folder, const char *name, const struct stat *status);

/* merge_files.c */
void merge_files(struct merge *merge, int stage);
bool merge_is_withheld(struct merge *merge, const char *path,
                       const struct tree_entry *staged); /* NULL: removed */

/* merge_conflict.c. For a file that both the task and the host changed. */
bool merge_has_conflict(struct merge *merge, const char *path, int folder, const char *name,
                        const struct stat *host);
void merge_set_host_aside(struct merge *merge, const struct tree_entry *entry, struct version host);

/* Whether a program has the host's file at `path` open for writing, which is then reported. */
bool merge_is_in_use(struct merge *merge, const char *path, int folder, const char *name,
                     const struct stat *host);

/* Whether the host's version stays in place of the task's regular file, which has then been dealt with. */
bool merge_keeps_host_file(struct merge *merge, const struct tree_entry *entry, struct version task);

/* Whether the edits to a text file merge cleanly, in which case the step that writes both has been added. */
bool merge_joins_edits(struct merge *merge, const struct tree_entry *entry, struct version host,
                       struct version task);

/* merge_removal.c. Adds the steps that empty the open folder at `merge->path`, but for the names that
 * `staged` (or -1) has. False if something has to stay. */
bool merge_remove_children(struct merge *merge, int folder, int staged, bool is_selected);

/* merge_git_dir.c. If it returns false, the entry has been handled. */
bool merge_git_allows(struct merge *merge, const struct tree_entry *entry);

/* merge_repository.c. For a git dir with objects, at `merge->path`, that both the host and the stage have. */
void merge_repository(struct merge *merge, int stage);

/* notable.c. Reports the file at `path` if it can run or configure something on the host later. `staged` is
 * NULL for a removal. */
void merge_note_if_notable(struct merge *merge, const char *path, const struct tree_entry *staged);

/* Whether a path in a target is, or lies in, a rules file or setting of an agent or editor. */
bool notable_steers_agents(const char *path);

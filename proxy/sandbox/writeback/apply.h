/* Applies a journal's steps to the host, forwards or backwards. A step is applied only if the host has the
 * version that the step starts from, and only after what it replaces has been backed up. */
#pragma once
#include "proxy/sandbox/writeback/journal.h"
#include "proxy/sandbox/writeback/record.h"

enum step_result {
    STEP_DONE,     /* now, or earlier */
    STEP_CONFLICT, /* the host has a third version */
    STEP_IN_USE,   /* a program on the host is writing to the file */
    STEP_NO_ROOM,  /* there is no room to back up what it replaces */
    STEP_FAILED,   /* errno says why */
};

struct apply {
    struct record *record;
    struct journal *journal;
    bool is_undo;
    uint64_t room;          /* bytes of backup space left */
    pid_t interrupted;      /* a writer that was killed, and may have left a temporary file or a lock; or 0 */
    bool stops_at_checkout; /* if a checkout cannot be updated, apply no further step */

    /* Called for each step that is not applied. */
    void (*on_miss)(struct apply *apply, struct change *change, enum step_result why);
    void *context;

    /* For apply*.c alone. */
    int kept;
    struct stat *kept_from; /* for each change: the host's file when it was kept */
    bool has_copied;
    struct strings rescued_in; /* git dirs */
};

/* Applies the steps from `first` on. Returns the first step that `stops_at_checkout` left undone, or the
 * journal's count. */
size_t apply_journal(struct apply *apply, size_t first);

/* The name of the backup of the version that a change starts from (or with `is_after`, leads to). */
const char *apply_kept_name(size_t index, bool is_after);

/* The rest is for apply*.c alone. */

static inline const struct version *step_from(const struct apply *apply, const struct change *change)
{
    return apply->is_undo ? &change->after : &change->before;
}

static inline const struct version *step_to(const struct apply *apply, const struct change *change)
{
    return apply->is_undo ? &change->before : &change->after;
}

/* apply_file.c */
void apply_keep_file(struct apply *apply, const struct change *change); /* ahead of time */
bool apply_file_can_move(struct apply *apply, const struct change *change);
enum step_result apply_file(struct apply *apply, const struct change *change);

/* apply_git.c. The refs are of one git dir. */
void apply_refs(struct apply *apply, struct change **changes, size_t count);
enum step_result apply_stash(struct apply *apply, const struct change *change);
enum step_result apply_checkout(struct apply *apply, struct change **changes, size_t count);
void apply_finish_rescues(struct apply *apply);

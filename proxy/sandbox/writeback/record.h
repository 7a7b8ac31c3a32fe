/* A run's changes, as the state folder keeps them:
 *
 *   changes/RUN-UID/run       this struct
 *                   journal   see journal.h
 *                   kept/     the files that were replaced or removed, named by their place in the journal
 *                   staged/   the run's layers, until all of them is applied. A link, if they are on another
 * disk
 *
 * One record covers the shares of one owner in one sandbox, and only a process with that owner's rights acts
 * on it. A run's MCP servers have sandboxes of their own, so further records are named RUN-UID-N. */
#pragma once
#include "proxy/sandbox/plan.h"
#include "proxy/sandbox/scratch.h"

#define RECORDS_FOLDER "changes"
#define RECORD_STAGED_FOLDER "staged"
#define RECORD_KEPT_FOLDER "kept"
#define RECORD_KEEP_DAYS 14

enum record_state {
    RECORD_STAGED, /* nothing is applied yet */
    RECORD_APPLYING,
    RECORD_APPLIED,
    RECORD_UNDOING,
    RECORD_UNDONE,
};

/* A share whose changes are written back. */
struct target {
    size_t share;
    const char *folder;
    const char *only;         /* the name of the one file in it that is shared, or "" */
    struct timespec modified; /* of that file */
    struct strings covered;   /* by other shares */
    int host;                 /* `folder`, once the record is open; or -1 */
};

struct record {
    const char *id, *work_folder, *command;
    struct timespec started;
    uid_t user;
    gid_t group;
    struct target *targets;
    size_t target_count;
    struct strings hidden;
    struct strings masked; /* the files that the task saw with placeholders */
    struct strings shown;  /* the host's folders and files that the task saw */

    enum record_state state;
    pid_t writer; /* the process that last applied or undid it */
    uint64_t change_count, held_count, kept_bytes;

    /* These are not stored. */
    const char *path;
    struct timespec last_used;
    int folder, staged;      /* once it is open; `staged` may be -1 */
    const char *staged_path; /* for other programs */
    const char *search_path; /* the user's PATH; the process's own loses the folders that a task can write */
};

void record_add_target(struct record *record, struct target target);

/* Makes the record's folder and moves the layers there from the scratch folder. False, with errno, on
 * failure. */
MUST_USE bool record_create(struct record *record, const char *state, const struct scratch *scratch,
                            const char *layers);

/* Locks the record and, with `will_write`, its targets, waiting for other processes. Then reads it again, and
 * switches irreversibly to its owner. Exits the process on failure. */
void record_open(struct record *record, bool will_write);

MUST_USE bool record_save(const struct record *record);
bool record_has_staged(const struct record *record);
void record_drop_staged(struct record *record);
void record_secure_staged(struct record *record); /* moves it into the state folder, if it is not there */

/* The innermost target where a change to this path of the host's can be made; or NULL. */
const struct target *record_target_for(const struct record *record, const char *path);

/* Where in the staged folder the task's edit of a masked file lies with its placeholders, if it made one.
 * NULL if the file was not masked. */
const char *record_masked_copy(const struct record *record, const char *path);

/* How to name a path of the host's to the user: from the work folder, if it is in there. */
const char *record_show_path(const struct record *record, const char *path);

struct records {
    struct record *items; /* the newest first */
    size_t count;
};

struct records records_list(const char *state);

/* Removes the records that are empty or too old, and the oldest ones until the rest keep at most `bytes`. One
 * with staged changes stays. */
void records_expire(const char *state, uint64_t bytes);

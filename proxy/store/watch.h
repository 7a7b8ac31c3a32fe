/* Tells when files have changed, and whether a writer has finished with one. One thread.
 * Stamps are the truth, since they follow every link; the kernel's events only say when to look. */
#pragma once
#include "base/result.h"

#define WATCH_WRITERS 256

/* Changes whenever the file's content may have. STAMP_MISSING only if there is certainly no such file. */
uint64_t file_stamp(const char *path);
#define STAMP_MISSING 1

struct watch {
    int events;      /* -1 where the kernel gives none */
    bool saw_change; /* for the owner to clear */
    size_t writer_count;
    uint64_t writers[WATCH_WRITERS]; /* files that were written to and are still open, oldest first */
};

void watch_open(struct watch *watch);
void watch_close(struct watch *watch);

void watch_add(struct watch *watch, const char *path); /* a file or folder, and the folder that holds it */
void watch_poll(struct watch *watch);                  /* takes in the events so far */

/* Whether something has written to the file, since it or its folder was added, and not yet closed it. */
bool watch_is_being_written(struct watch *watch, const char *path);

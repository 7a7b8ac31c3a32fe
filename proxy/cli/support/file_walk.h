/* Hands the files under a command's operands to several threads, in order of name. A path that is an operand
 * is given whatever its type. Inside a folder only regular files are, and no link is followed. */
#pragma once
#include "base/bytes.h"

#include <limits.h>

#define FILE_WALK_MAX_THREADS 8

struct file_walk;

struct walked_file {
    char path[PATH_MAX]; /* "-" for stdin */
    int error;           /* an errno value if the path could not be walked */
    bool is_regular;
};

/* Borrows `operands`. With none, it gives "-". The caller owns `*out`. */
MUST_USE result file_walk_new(char *const *operands, size_t count, struct file_walk **out);
void file_walk_free(struct file_walk *walk); /* accepts NULL */

/* Ends the thread's file and takes the next, or returns false. `thread` is below FILE_WALK_MAX_THREADS. */
bool file_walk_next(struct file_walk *walk, size_t thread, struct walked_file *out);

/* A thread has the turn from when all earlier files have ended until its own does. */
bool file_walk_has_turn(struct file_walk *walk, size_t thread);
void file_walk_await_turn(struct file_walk *walk, size_t thread);

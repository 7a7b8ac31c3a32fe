/* What the fuzz targets share. A target takes any bytes, and ends the program if a property is broken. */
#pragma once
#include "base/buf.h"
#include "base/flow.h"
#include "tests/unit/check.h"

#define BYTES CLEANUP(buf_free) struct buf
#define PART "\n====\n" /* between the parts of an input */

/* Stand-ins for secrets, so that an input that is kept holds nothing shaped like one. */
#define CANARY "canary-in-the-mine"
#define KEYWORD "needle_"
#define NEEDLE KEYWORD "abcdefabcdef"
#define NEEDLE_REGEX KEYWORD "[a-f]{12}"

struct target {
    const char *name;
    void (*run)(slice input);
    void (*sow)(void); /* calls seed() for each input to start from */
    const struct target *next;
};

extern const struct target *targets;

/* Names the `run` and `sow` of its file. */
#define TARGET(name)                                                                                         \
    __attribute__((constructor)) static void register_target(void)                                           \
    {                                                                                                        \
        static struct target target = { #name, run, sow };                                                   \
        target.next = targets;                                                                               \
        targets = &target;                                                                                   \
    }

void seed(slice input); /* the program's own: search.c saves it, and replay.c runs it */
void seed_after(slice prefix, slice rest);
void seed_files(const char *pattern, void (*take)(slice content)); /* a glob below the project's root */

uint8_t take_byte(slice *input);      /* 0 past the end */
size_t take_piece_size(slice *input); /* from one byte: how finely a stream is cut */
slice take_part(slice *input);        /* up to the next PART */

/* Lets a short input reach holds, windows and limits: after STRETCH come two bytes, which say how many of the
 * bytes before it are repeated, and for how long. The result lives in `arena`. */
#define STRETCH "{*}"
slice stretched(struct arena *arena, slice input);

/* A copy with nothing after it, so that a read past its end shows. It lives in `arena`. */
slice fenced(struct arena *arena, slice bytes);

/* A path in a temporary folder that is removed at exit. It lasts until then. Targets that write files run
 * much faster with TMPDIR on a tmpfs. */
const char *temporary_path(const char *name);
void write_file(const char *path, slice content); /* without waiting for the disk */

/* Makes stdin or stdout a file in memory that holds `content`. Returns a copy of what it was. */
int standard_replace(int standard, slice content);

void check_one_line(slice text); /* printable ASCII */
void check_same_fields(const struct http_head *got, const struct http_head *want);

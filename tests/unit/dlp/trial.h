/* Runs whole bodies through a scan, and keeps what came of it. */
#pragma once
#include "dlp/scan.h"
#include "tests/unit/dlp/wrap.h"

#define PLAIN ((struct scan_options){ 0 })
#define REDACT ((struct scan_options){ .mode = SCAN_REDACT })

struct trial {
    enum error code;
    struct buf released;
    struct finding finding; /* the gravest */
    size_t finding_count;
    struct problem cause;
    bool is_recoded;
    size_t calls;
    size_t most_memory; /* that the quota was charged */
};

struct scanner *trial_scanner(void);
struct spooler *trial_spooler(void); /* in memory */

/* Feeds `body` in pieces of random sizes up to `most`. The built-in patterns, a quota and a spooler in memory
 * stand in for those that `options` leaves out. */
struct trial trial_run(struct scan_options options, slice body, size_t most);
struct trial trial_even(struct scan_options options, slice body, size_t size); /* pieces of one size */

/* Pieces of one size, gathered into blocks as in the proxy. The two above read each piece as a block. */
struct trial trial_in_blocks(struct scan_options options, slice body, size_t size);

/* Feeds `body` in two pieces. They are two blocks, or with `is_boundary` two messages. */
struct trial trial_cut(struct scan_options options, slice body, size_t cut, bool is_boundary);

/* Feeds messages as a two-way protocol does, in pieces of random sizes. */
struct trial trial_messages(struct scan_options options, const slice *messages, size_t count);

bool trial_ran_out_of_work(const struct trial *trial);
void trial_free(struct trial *trial);

void rewrap(wrapper *wrap, struct buf *body);
void put_copies(slice part, size_t count, struct buf *out);
void put_noise(size_t len, struct buf *out);
void put_token(struct buf *out);             /* GitHub's, between spaces */
void put_prose(size_t len, struct buf *out); /* at least `len` bytes of whole lines */

wrapper wrap_json, wrap_json_unicode, wrap_form, wrap_utf16le, wrap_utf16be, wrap_zero_width;
wrapper wrap_base64_url, wrap_base64_lines, wrap_base64_indented, wrap_base64_joined, wrap_base32_lower;

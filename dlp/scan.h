/* Finds a secret in a text or a byte stream, under any layers of encoding, before any byte of it leaves.
 * No I/O. A scanner and the scans made from it serve one thread.
 *
 * Any failure refuses the data. ERR_SECRET comes with findings; ERR_UNSCANNABLE with a cause, and covers the
 * limits on decoded bytes, layers and work; ERR_LIMIT means that the quota or the spool is full. */
#pragma once
#include "base/buf.h"
#include "base/quota.h"
#include "base/spool.h"
#include "dlp/finding.h"

#define SCAN_BLOCK_BYTES (16 * KIB)

/* Working memory that one thread's scans share. It must outlive them. */
struct scanner;

MUST_USE result scanner_new(struct scanner **out);
void scanner_free(struct scanner *scanner); /* accepts NULL */

/* Scans one whole short text, such as a host, a target or a header's value. `exemption` and `cause` may be
 * NULL. With ERR_SECRET, `*found` is the most severe finding. */
MUST_USE result scanner_check(struct scanner *scanner, const struct patterns *patterns, slice text,
                              const struct exemption *exemption, struct finding *found,
                              struct problem *cause);

/* Overwrites each secret in a short text, in plain or encoded form, and keeps the length. A text that cannot
 * be scanned is overwritten whole. Returns whether anything changed. `exemption` may be NULL. */
bool scanner_mask(struct scanner *scanner, const struct patterns *patterns, uint8_t *text, size_t len,
                  const struct exemption *exemption);

enum scan_mode {
    SCAN_DENY,      /* fails at the first secret */
    SCAN_BY_ACTION, /* the same, but a match whose action is DLP_REDACT is treated as in SCAN_REDACT */
    SCAN_REDACT,    /* masks and goes on; still fails for a canary, or a secret in a packed layer */
    SCAN_SURVEY,    /* reports every secret and goes on; holds and clears nothing, so `cleared` may be NULL */
};

/* Gives SCAN_REDACT stand-ins in place of stars. It sees no value that is kept from the task. */
struct stand_in_maker {
    /* Writes a text as long as `secret`, or returns false to have stars. */
    bool (*write)(const struct finding *finding, slice secret, uint8_t *out, void *context);

    /* Such a text lies under a layer, so the body has `written` where it had `real`. */
    void (*see_encoded)(const struct finding *finding, slice real, slice written, void *context);
    void *context;
};

/* What the pointers refer to must outlive the scan. */
struct scan_options {
    const struct patterns *patterns;
    enum scan_mode mode;
    slice content_encoding;  /* the header's list, read during scan_new(); empty for none */
    uint64_t decoded_limit;  /* on what one body, or one message, unpacks to; 0 means 512 MiB */
    struct quota *quota;     /* or NULL */
    struct spooler *spooler; /* or NULL, and then long holds stay in memory */
    void (*report)(const struct finding *finding, void *context); /* or NULL; called for each finding */
    void *context;
    struct exemption exemption;
    struct stand_in_maker stand_ins; /* or zero */
    /* A stream is read in blocks of SCAN_BLOCK_BYTES, so how it was cut changes neither the verdict nor the
     * work charged. For tests, this makes each piece a block. */
    bool reads_as_cut;
};

struct scan;

/* The caller owns `*out`. An unknown Content-Encoding is reported by the first call below. */
MUST_USE result scan_new(struct scanner *scanner, const struct scan_options *options, struct scan **out);
void scan_free(struct scan *scan); /* wipes held bytes; accepts NULL */

/* Each of these does about 250 microseconds of work, and appends to `cleared` up to 256 KiB that can no
 * longer be part of a match. While scan_is_pending(), only scan_resume() may be called. Once one has failed,
 * all fail in the same way. */
MUST_USE result scan_feed(struct scan *scan, slice in, struct buf *cleared); /* takes all of `in` */
MUST_USE result scan_resume(struct scan *scan, struct buf *cleared);

/* The end of one message of a two-way stream, which has no Content-Encoding. It releases everything and keeps
 * the state, so the message that completes a split secret is refused. A caller that knows of messages in
 * advance also calls it before the first. Any other asks scan_can_end_message(), which is false inside an
 * unopened archive whose start is no longer kept. */
MUST_USE result scan_boundary(struct scan *scan, struct buf *cleared);
bool scan_can_end_message(const struct scan *scan);

/* The end of the stream. The verdict is in once it has succeeded and nothing is pending. */
MUST_USE result scan_finish(struct scan *scan, struct buf *cleared);

bool scan_is_pending(const struct scan *scan);

/* For a stream that has paused, and has no framing to say whether a message has ended: whether it is inside
 * compressed data; and, after scan_boundary(), whether it is that or may be inside a secret. */
bool scan_is_unpacking(const struct scan *scan);
bool scan_end_is_open(const struct scan *scan, bool counts_words); /* as any long word may be */

/* SCAN_REDACT releases nothing of a body with a Content-Encoding before its end. If this is true when the
 * first byte comes, the body was masked and is released decoded, with no coding and `*length` bytes long. */
bool scan_is_recoded(const struct scan *scan, uint64_t *length);

/* The distinct findings so far, most severe first. In SCAN_REDACT, unless the scan failed, each was masked.
 */
size_t scan_findings(const struct scan *scan, const struct finding **findings);

bool scan_has_matched(const struct scan *scan); /* also if the match was exempt, ignored or an alert */

const char *scan_cause(const struct scan *scan); /* of ERR_UNSCANNABLE; it quotes none of the data */

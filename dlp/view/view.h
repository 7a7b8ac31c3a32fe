/* A view is the input, or a stretch of another view with one layer decoded. The views of a scan form a tree.
 * advance.c runs the same stages (stages.h) over each, and states the hold-back invariant. A stage that finds
 * an encoding opens a child view and advances it, so the two call each other; this file calls neither.
 *
 * Offsets count from a view's first byte, though it keeps only its recent bytes. A packed layer is a
 * compressed stream or an archive. Noise is what digits decode to at the wrong alignment. */
#pragma once
#include "dlp/view/search.h"
#include "dlp/view/unescape.h"

#define STEP_BYTES (16 * KIB)        /* searched at once; with its bitmaps, it fits the first-level cache */
#define STEP_WORDS (STEP_BYTES / 64) /* of a bitmap with a bit for each byte */
#define PADDING_BYTE 1               /* follows a view's bytes; it is in no byte class */
#define MAX_ALIGNMENTS 8             /* base32's: eight digits make whole bytes */

/* A step ends this far from the last byte, unless no more will come, so that it cuts no escape. */
#define STEP_LOOKAHEAD ESCAPE_LOOKAHEAD

/* A window starts where its token does, up to this far back. It allows for a long JWT or key in one piece. */
#define VIEW_HISTORY_BYTES (8 * KIB)

enum view_source {
    VIEW_INPUT,
    VIEW_ESCAPES, /* the surroundings of some escapes, with those decoded */
    VIEW_RUN,     /* a run of base64, base32 or hex, at one alignment */
    VIEW_BASE85,  /* a run of Ascii85 or base85 */
    VIEW_PACKED,  /* what a decoder put out for one member */
};

/* Maps a child's offset to its parent's: all that is decoded from the parent's bytes before `in` lies before
 * `out`. */
struct mark {
    uint64_t out, in;
    uint64_t digits; /* in a run, how many lie before `in` */
};

/* The stretch around some escapes of one kind that is being decoded into a child view. */
struct window {
    struct view *child; /* NULL while it is closed */
    uint64_t cursor;    /* the next byte to decode */
    uint64_t until;     /* it closes at the first end of a token from here */
};

/* A run of digits that is being decoded, into one child view for each alignment. */
struct run {
    struct view *children[MAX_ALIGNMENTS]; /* the first is NULL while no run is open */
    uint64_t cursor;
    uint64_t digits;
    uint8_t latest[MAX_ALIGNMENTS]; /* the values of the last digits, in order */
    bool is_in_indent;
    bool has_read_escape; /* see read_escape_in_run() */
};

enum base85_kind {
    BASE85_ASCII,
    BASE85_PYTHON, /* git's alphabet, in one piece */
    BASE85_GIT,
};

/* A run of base85 that is being decoded. */
struct base85 {
    struct view *child; /* NULL while none is open */
    uint64_t cursor;
    enum base85_kind kind;
    bool is_text; /* so it ends where it yields binary data */
    uint64_t value;
    size_t count;      /* of the digits in `value` */
    size_t line_len;   /* in digits */
    size_t line_left;  /* the bytes that git's line still holds */
    bool is_last_line; /* it is not full */
};

/* A layer of dlp/layer.h that is being read. */
struct unpacking {
    const struct layer_kind *kind;
    struct layer *layer; /* NULL once it has ended */
    uint64_t start, cursor;
    struct view *child;
    uint64_t produced;
    size_t members;
    bool was_real; /* the layer has ended, and was no false start */
};

struct view {
    struct search *search;
    struct view *parent, *children, *next;
    enum view_source source;
    const char *layer;
    uint8_t kind;      /* its escape_kind or run_kind */
    uint8_t alignment; /* how many of a run's digits it skips */
    uint8_t depth;     /* in runs and packed layers */
    uint8_t escape_depths[ESCAPE_KINDS];
    uint8_t codings_left;     /* of those in Content-Encoding, still to be undone */
    uint16_t undecoded_kinds; /* a bit for each escape_kind that no other view decodes in these bytes */
    bool is_body;             /* it is the input with all declared codings removed */
    bool has_noisy_edges;     /* its first and last bytes may be noise from the text around a run */
    bool is_untraceable;      /* its run has skipped an escape, so offsets cannot be traced */
    bool has_ended;           /* no more bytes will come */
    bool is_done;             /* it has ended, and all its bytes were searched */
    bool is_busy;             /* it, or a view below it, has work to do now */
    bool must_flush;          /* a message has ended: search to the end, but keep the state */
    uint64_t start;           /* where it begins in the parent */
    struct mark last_traced;  /* the last place that was traced to the parent */

    uint64_t base;      /* the offset of the first of `bytes` */
    uint64_t seen;      /* where the next step starts */
    uint64_t stepped;   /* where the last step ended; noise was skipped from here to `seen` */
    size_t stride;      /* the longest next step, which grows while it finds no noise */
    uint64_t hold;      /* the first byte that may not be released: see advance.c */
    uint64_t text_hold; /* the same without packed layers: the first that a mask may change */

    uint64_t hits_due;           /* the view's length at which a waiting hit can be decided */
    uint64_t near_match_until;   /* the furthest reach of any hit */
    const struct pattern *tried; /* no new match of it starts before `tried_until` */
    uint64_t tried_until;
    uint64_t token_until; /* the end of the token around the latest hit, as far as it was read */
    uint64_t canary_until;
    uint64_t binary_until; /* no hit from here on is near a byte that is not text */

    struct window windows[ESCAPE_KINDS];
    uint64_t dump_until; /* a window for a hex dump already covers the bytes before here */
    struct run runs[RUN_KINDS];
    struct base85 base85;

    uint64_t magic_cursor; /* where the search for magic numbers continues */
    struct unpacking packed;
    struct container *containers;

    /* These buffers are reused with the view, from the scanner's pool. */
    struct buf bytes; /* followed by KERNEL_PADDING of PADDING_BYTE */
    struct buf marks;
    struct buf hits;   /* of keywords, waiting for the bytes that decide them */
    struct buf member; /* a packed view's name */
};

/* The bytes that the stages search at once, with bitmaps of their classes and flags for each 64 of them. */
struct step {
    uint64_t from;
    const uint8_t *bytes;
    size_t len, words;
    bool is_last; /* it reaches the view's end, at the end of the stream or of a message */
    bool is_all_text;
    bool is_all_base64; /* with line breaks; then `text` is left unset */
    uint64_t text[STEP_WORDS + 2], base64[STEP_WORDS + 2];
    uint64_t base85[STEP_WORDS];        /* where its digits may stand; set by matches_step() */
    bool has_margins;                   /* else `margins` is unset */
    uint64_t margins[STEP_WORDS];       /* line ends after which digits may continue past a margin */
    bool has_text[STEP_WORDS + 1];      /* enough text for a secret, or for an encoding of one */
    bool is_near_match[STEP_WORDS + 1]; /* a pattern's match may lie here */
};

static inline uint64_t view_end(const struct view *view)
{
    return view->base + view->bytes.len;
}

static inline uint8_t *view_at(const struct view *view, uint64_t offset)
{
    return view->bytes.ptr + (offset - view->base);
}

/* Whether its layer only joins digits, so that it is searched for runs alone. */
static inline bool view_only_joins(const struct view *view)
{
    return view->source == VIEW_ESCAPES && view->kind >= ESCAPE_MARGIN;
}

static inline uint64_t offset_before(uint64_t offset, uint64_t distance, uint64_t floor)
{
    return offset > floor + distance ? offset - distance : floor;
}

/* The caller owns an input view; a parent owns its children and frees them when they are done. */
MUST_USE result view_open_input(struct search *search, uint64_t start, struct view **out);
MUST_USE result view_open(struct view *parent, enum view_source source, const char *layer, uint64_t start,
                          struct view **out);

/* Whether nothing is being decoded from it, so that its fields and buffers are its whole state. */
bool view_is_flat(const struct view *view);
MUST_USE result view_copy(const struct view *view, struct view **out); /* of a flat input view */
void view_recycle(struct view *view); /* for view_free(): pools or frees one view's memory */
void view_free_spares(struct scanner *scanner);

/* Makes `count` bytes writable at the end; view_commit() then keeps some of them. */
MUST_USE result view_reserve(struct view *view, size_t count, uint8_t **out);
void view_commit(struct view *view, size_t count);
MUST_USE result view_append(struct view *view, slice bytes);
MUST_USE result view_mark(struct view *view, struct mark mark);
void view_drop_marks(struct view *view, uint64_t offset); /* those that only earlier offsets need */
struct mark view_mark_before(const struct view *view, uint64_t offset);
struct mark view_trace_start(const struct view *view,
                             uint64_t offset); /* that mark, or `last_traced` if it is nearer */

void view_shrink(struct view *view);         /* frees the spare room of a view that may stay idle */
size_t view_memory(const struct view *view); /* with all below it */

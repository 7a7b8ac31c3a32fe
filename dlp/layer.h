/* The one interface of the compressed and container layers. The scan recognises a layer by its bytes, at any
 * offset of any decoded view, and pulls its output in bounded steps. */
#pragma once
#include "base/buf.h"
#include "base/quota.h"
#include "base/spool.h"

#define LAYER_MEMBER_SIZE 256
#define LAYER_HEAD_MAX 1024  /* on `head_len`, and on what a step leaves in `in` unless it `may_wait` */
#define LAYER_OFFSET_MAX 257 /* of a magic number within its layer: tar's */

/* A history holds many revisions of one file, so only this fraction of each counts toward `decoded_limit`. */
#define LAYER_REVISION_SHARE 8

enum layer_status {
    LAYER_WANTS_INPUT, /* it can do nothing until there is more input; with `ended`, the same as broken */
    LAYER_HAS_MORE,    /* call again, with or without new input: the room ran out, or the work is long */
    LAYER_MEMBER,      /* after this step's output a new member begins, named in `member`; call again */
    LAYER_DONE,        /* the layer ended, just before what is left in `in` */
    LAYER_BROKEN,      /* a false start or damage: the bytes pass as they are, unless it was declared */
};

struct layer_step {
    slice in;         /* advance it past what is used; the rest is offered again, with whatever follows it */
    bool ended;       /* nothing follows `in` */
    bool is_flushing; /* `in` is about to be released, so no output may be kept back */
    bool may_wait;    /* neither the input nor a message ends here, so a decoder may wait for a whole block */
    uint8_t *out;
    size_t room;      /* at least 4 KiB, unless the layer is in place */
    size_t produced;  /* starts at 0 */
    size_t unseen;    /* starts at 0: bytes unpacked but not put out, which count as decoded and as work */
    size_t extra_ns;  /* starts at 0: about how long a slow decoder took, which shortens the turn */
    bool is_revision; /* the output is an earlier member with changes: see LAYER_REVISION_SHARE */
    enum layer_status status;
    struct problem *problem; /* the cause of ERR_UNSCANNABLE; it must quote none of the data */
};

/* The first member of each decoder's state. */
struct layer {
    /* The hold-back checkpoint: a count of input bytes whose output has all been produced. Input past it is
     * never released, so leaving it at 0 until the end holds everything. The scan spools long holds. */
    uint64_t settled;
    /* The current member's name, or empty. It may be raw client text: the scan masks it. Each member is
     * scanned as a stream of its own. */
    char member[LAYER_MEMBER_SIZE];
};

/* The resources that a decoder may use. They outlive it. */
struct layer_resources {
    struct quota *quota;     /* for windows and tables; may be NULL */
    struct spooler *spooler; /* NULL where there is none, as for a header's value */
    uint64_t decoded_limit;  /* the scan enforces it on output; here to refuse absurd sizes early */
};

struct layer_magic {
    slice bytes;   /* the first 3 should be rare; zlib's have 1, since the kernels know its header */
    size_t offset; /* from the layer's first byte, within `head_len` and LAYER_OFFSET_MAX */
};

struct layer_kind {
    const char *name;             /* as findings list it */
    const char *codings[2];       /* the Content-Encoding names that declare it, if any */
    struct layer_magic magics[8]; /* none for a layer that is only ever declared */
    size_t head_len;

    /* The members lie unencoded in the input (tar, multipart), where the scan sees them anyway. Such a layer
     * produces nothing and holds nothing: a member runs from where the input stood at LAYER_MEMBER. Other
     * layers are recognised inside it. Inside any other layer's input none is, so that must put out all of
     * its payload, stored members too. */
    bool is_in_place;
    bool is_archive; /* and must not be masked, as checksums may cover it */

    /* It is recognised only at the first byte of a view, or of an in-place layer's member. */
    bool is_leading;

    /* A cheap test of the first `head_len` bytes, or fewer at the end of the data. NULL accepts all. It is
     * not asked about a declared layer. */
    bool (*recognise)(slice head);

    MUST_USE result (*open)(const struct layer_resources *resources, struct layer **out);

    /* Does about `room` bytes' worth of work. Any failure refuses the data: ERR_UNSCANNABLE with a cause for
     * what is recognised but cannot be read, ERR_LIMIT when the quota or spool is full. A declared layer that
     * is done before its input ends is opened again on the rest, which reads every gzip member. */
    MUST_USE result (*step)(struct layer *layer, struct layer_step *step);

    void (*close)(struct layer *layer);
};

/* Every kind, ending with NULL; 32 at most. */
extern const struct layer_kind *const layer_kinds[];

/* Reads a Content-Encoding's list into `kinds`. ERR_MISSING for an unknown name, ERR_LIMIT past `room`. */
MUST_USE result layer_read_codings(slice list, const struct layer_kind **kinds, size_t room, size_t *count);

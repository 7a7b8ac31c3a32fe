/* Copies one file or folder into or out of a sandbox, as `cp -R` would. The sender sends FRAME_RESULT, an
 * archive whose top entry is COPY_ITEM, and FRAME_RESULT again. So the sender never names what it writes. */
#pragma once
#include "proxy/sandbox/common/archive.h"

#define COPY_ITEM "item"

void copy_put_result(struct channel *channel, const char *failure); /* "" for success */
MUST_USE result copy_await_result(struct channel *channel, struct problem *problem);

/* A file that is sent with other content, or a file or folder that is not sent. */
struct copy_mask {
    const char *path; /* within the copied folder; "" for a copied file */
    bool is_hidden;
    slice content;
    struct copy_mask *next;
};

/* Follows `path` if it is a link, and no link inside it. A failure reaches the receiver too. */
MUST_USE result file_copy_send(struct channel *channel, const char *path, const struct copy_mask *masks,
                               struct problem *problem);
void file_copy_send_bytes(struct channel *channel, slice content);

struct copy_destination {
    const char *path;
    const char *name; /* the copy's, if `path` is a folder: "." merges into it, and "" is refused */
    uint64_t bytes_max;

    /* Leaves out, and names on stderr, what could reach beyond the copy: links that lead out of it, special
     * files, `.git`, and a bare repository's hooks and config, which run programs. */
    bool is_hostile;

    /* Optional. Given the real path of a file that the copy would replace; if true, the file stays and the
     * copy goes beside it as NAME.task. */
    bool (*must_stay)(const char *path);
};

const char *file_copy_name(const char *source); /* for `name` */

/* Nothing appears at the destination until all has arrived, and nothing is written through a link in it. */
MUST_USE result file_copy_receive(struct channel *channel, const struct copy_destination *to,
                                  struct problem *problem);

/* Exports a folder or file of one sandbox to another through FUSE. It runs in the first, with the task's
 * rights, so it shows only what the task sees, and its writes are the task's. Neither side trusts the other:
 * a request cannot leave the export, and the client gets no socket, pipe or device, and no link that leads to
 * files of its own. */
#pragma once
#include "proxy/sandbox/common/export_nodes.h"

/* FRAME_EXPORT has this, and then these paths, each with its NUL: a folder of the task's; the export, from
 * there; and the folders of the client's sandbox that an absolute link may lead into. FRAME_RESULT answers
 * it, and then the stream carries FUSE's messages. */
struct frame_export {
    uint32_t user, group; /* who owns every file, for the client */
    bool is_writable;
    bool has_cache; /* its relay has, and puts that cache's epoch in place of each request's pid */
};

struct file_export {
    struct frame_export grant;
    struct strings link_folders;
    struct export_nodes nodes;
    uint64_t answers, epoch;
};

/* `paths` are the frame's. False, with errno, if the export is neither a file nor a folder. */
bool file_export_open(struct file_export *server, struct frame_export grant, slice paths);

/* Appends the answer to one whole request, if it has one. */
void file_export_answer(struct file_export *server, slice message, struct buf *out);

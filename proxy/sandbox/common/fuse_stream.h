/* A stream that carries the messages of a kernel's FUSE driver as they are: from a virtual machine to the
 * host's file server, or from one sandbox to another's export. */
#pragma once
#include "proxy/sandbox/common/channel.h"

#include <sys/stat.h>

#include <linux/fuse.h>

#define SERVED_SHARE_NAME "%02u" /* of a share's folder, from its index */
#define SERVED_READ_BYTES (128 * KIB)
#define FUSE_MESSAGE_BYTES (SERVED_READ_BYTES + 4 * KIB)

struct import_clock;

/* Blocks for one whole message, which lasts until the next call. It is empty if the stream ends or the
 * message is too long. `in` holds what was read beyond it. */
slice fuse_message_read(int stream, struct buf *in);
void fuse_message_put(struct buf *out, uint64_t unique, int error, slice body);

/* On the stream. A relay answers FUSE_RELEASE itself. */
bool fuse_has_answer(uint32_t opcode);

/* Makes the kernel forget a node's attributes. */
void fuse_notice_put(struct buf *out, uint64_t node);

/* An entry for FUSE_READDIRPLUS. `next` is the offset of the one after it. */
size_t fuse_entry_size(slice name);
void fuse_entry_put(struct buf *out, const struct fuse_entry_out *entry, uint64_t next, slice name);

/* As a copy has them: the task owns everything, and there are no set-id bits and no hard links. */
struct fuse_attr fuse_attributes(const struct stat *status, uint64_t inode);

/* Mounts a file system whose root is of this type. Returns its device, which must then be relayed. */
int fuse_mount(const char *path, mode_t type, bool is_writable);

/* Starts two threads that pass messages between them, and end the process when either has ended. Once in a
 * process. The other end learns that a file was closed only with the next request. */
void fuse_relay_start(int device, int stream);

/* The same in a child, as this user, which reports a close at once. Closes both descriptors here. With a
 * `clock`, it has a cache: see import_cache.h. */
void fuse_relay_fork(int device, int stream, uid_t user, gid_t group, struct import_clock *clock);

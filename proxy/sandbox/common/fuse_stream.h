/* A stream that carries the messages of a kernel's FUSE driver as they are: from a virtual machine to the
 * host's file server, or from one sandbox to another's export. */
#pragma once
#include "proxy/sandbox/common/channel.h"

#include <sys/stat.h>

#include <linux/fuse.h>

#define SERVED_SHARE_NAME "%02u" /* of a share's folder, from its index */
#define SERVED_READ_BYTES (128 * KIB)
#define FUSE_MESSAGE_BYTES (SERVED_READ_BYTES + 4 * KIB)

/* Blocks for one whole message, and returns its length. 0 if the stream ends or the message does not fit. */
size_t fuse_message_read(int stream, uint8_t *message, size_t room);
void fuse_message_put(struct buf *out, uint64_t unique, int error, slice body);
bool fuse_has_answer(uint32_t opcode);

/* As a copy has them: the task owns everything, and there are no set-id bits and no hard links. */
struct fuse_attr fuse_attributes(const struct stat *status, uint64_t inode);

/* Mounts a file system whose root is of this type. Returns its device, which must then be relayed. */
int fuse_mount(const char *path, mode_t type, bool is_writable);

/* Starts two threads that pass messages between them, and end the process when either has ended. Once in a
 * process. */
void fuse_relay_start(int device, int stream);

/* The same in a child, as this user. Closes both descriptors here. `answered_ms` is NULL, or shared
 * memory that gets the time of each answer. */
void fuse_relay_fork(int device, int stream, uid_t user, gid_t group, _Atomic int64_t *answered_ms);

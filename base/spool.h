/* Room for what must be seen whole. The pure layers are handed a `spooler` and never touch a file. */
#pragma once
#include "base/bytes.h"

struct spool {
    uint64_t size;
    result (*append)(struct spool *spool, slice bytes);                             /* ERR_LIMIT when full */
    result (*read)(struct spool *spool, uint64_t offset, uint8_t *out, size_t len); /* exactly `len` */
    void (*close)(struct spool *spool);
};

struct spooler {
    result (*open)(struct spooler *spooler, struct spool **out);
};

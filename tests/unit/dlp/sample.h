/* Fresh credentials, from the templates in dlp/patterns.txt and check_random(). Both append to `out`. */
#pragma once
#include "base/buf.h"

void sample_fill(const char *template, struct buf *out);
void sample_make(const char *id, struct buf *out); /* from the kind's first template */

/* Finds instructions aimed at a model in a text, by the phrases of dlp/injection/, under the scan's
 * encodings. It is a heuristic: a miss proves nothing. No I/O. */
#pragma once
#include "dlp/scan.h"

#define INJECTION_WINDOW_BYTES (64 * KIB) /* searched at once */
#define INJECTION_OVERLAP_BYTES KIB       /* of one window that the next holds too */
#define INJECTION_NEAR_BYTES 300          /* cues count together if they are this near to one of them */
#define INJECTION_CLOSE_BYTES 100         /* the same for a cue of weight 1, which is common in any text */

/* The rule that is reported if the search gave up: the text is too dense with keywords or layers, or memory
 * ran out. */
#define INJECTION_UNSEARCHABLE "unsearchable"

struct injection_hit {
    const char *rule;  /* static: the kind of the weightiest cue; NULL for no hit */
    const char *layer; /* static: the outermost encoding around that, or NULL */
};

/* The phrases are prepared on first use. */
struct injection_hit injection_find(struct scanner *scanner, slice text);

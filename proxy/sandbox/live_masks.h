/* A folder or file that is copied into a sandbox shows the task what a work folder would. The launcher works
 * that out, since it has the policy. */
#pragma once
#include "proxy/sandbox/common/file_copy.h"
#include "proxy/sandbox/plan.h"

struct compiled_policy;

/* Asks the sandbox `id` about the real path `top`, and names on stderr what it masks or hides. `named`
 * differs from `top` if its last part is a link, whose name may show that it is a key file. Key files within
 * the real paths `exposed` are not masked; that fails if the baseline forbids it. */
MUST_USE result live_masks_ask(int folder, const char *id, const char *top, const char *named,
                               const struct strings *exposed, struct copy_mask **out,
                               struct problem *problem);

/* In a child of the launcher, since it changes `plan`. */
void live_masks_answer(struct channel *channel, struct plan *plan, const struct compiled_policy *compiled);

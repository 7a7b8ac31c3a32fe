/* The scan of JSON for a `dlp: redact` host. A conversation resends its whole history with each turn, so:
 *
 *  - It is scanned in parts, cut between messages, and a part that was cleared before is neither parsed nor
 * searched again.
 *  - A refusal would come again with every later turn. So an encoded run that cannot be masked or scanned is
 *    removed, or else its whole string. Only a canary is refused.
 *
 * The length does not change. From where a text stops being JSON, it gets an ordinary scan. */
#pragma once
#include "proxy/exchange/protocol.h"

struct conversation;

/* Whether the request is to a model's API with `dlp: redact`. */
bool conversation_is_with_model(const struct http_decision *http);

/* `location` is static, for findings. The caller owns `*out`. */
MUST_USE result conversation_new(struct protocol *protocol, const char *location, struct conversation **out);
void conversation_free(struct conversation *self); /* accepts NULL */

/* Has it undo a Content-Encoding first. ERR_UNSCANNABLE for one that is not known. `head` loses the
 * field, and gets the decoded length once the text has ended. */
MUST_USE result conversation_decode(struct conversation *self, struct http_head *head);

/* As scan_feed(), scan_resume() and scan_finish(). A call that fails has filled the denial, or else ran out
 * of memory. */
MUST_USE result conversation_feed(struct conversation *self, slice in, struct buf *cleared);
MUST_USE result conversation_resume(struct conversation *self, struct buf *cleared);
MUST_USE result conversation_finish(struct conversation *self, struct buf *cleared);
bool conversation_is_pending(const struct conversation *self);

/* For a text with no coding, while nothing is pending: the caller takes the scan that is to go on, the policy
 * that it borrows from, and the bytes that it has yet to be fed. Only conversation_free() may follow. */
MUST_USE result conversation_hand_over(struct conversation *self, struct scan **scan,
                                       const struct compiled_policy **compiled, struct buf *unscanned);

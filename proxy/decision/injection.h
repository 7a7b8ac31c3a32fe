/* Suspected injection in what a task is about to read, and what data_flow.on_injection makes of it. The
 * exchange logs the alert and taints the task before it releases the text. */
#pragma once
#include "dlp/injection.h"

#define CLASSIFIER_MAX_BYTES (256 * KIB) /* of one result or response that the classifier is sent */

#define IN_RESULT "a tool's result"
#define IN_DESCRIPTION "a tool's description"
#define IN_HIDDEN_TEXT "hidden text"
#define IN_RESPONSE "a response"

struct decision;
struct task;

/* `{ 0 }` is none. */
struct suspicion {
    struct injection_hit hit;
    const char *location; /* one of those */
    bool is_withheld;     /* the task does not get that text, so a hit is only an alert */
};

/* Searches `text` unless `*suspicion` already holds a hit. Any thread, with that thread's scanner. */
void suspicion_search(struct suspicion *suspicion, struct scanner *scanner, slice text, const char *location);

/* Has the exchange report a hit, if there is one. Fails, with the denial filled, under on_injection: deny. */
MUST_USE result injection_raise(struct decision *decision, const struct suspicion *suspicion);

/* Keeps a copy of `text` for the operator's classifier, if there is one. */
void injection_sample(struct decision *decision, slice text);

/* All three, on the decision's own thread. */
MUST_USE result injection_check(struct decision *decision, slice text, const char *location);

/* Notes that an alert is about to taint the task, unless something else already has. */
void injection_note_taint(struct task *task);
bool injection_has_tainted(struct task *task);

const char *suspicion_describe(struct decision *decision, const struct suspicion *suspicion);

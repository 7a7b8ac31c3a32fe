/* The task manager's part in a take-over; handover.h has the steps. */
#pragma once
#include "proxy/server/task_manager.h"

#include <jansson.h>

/* ---- Before task_manager_start() ---- */

bool task_handover_is_awaited(const struct task_manager *manager); /* another process has the state folder */
void task_handover_set_control(struct task_manager *manager, int listening); /* takes it */

/* Maps the memory file of the tasks' tallies, which it first makes if `*file` is -1. Sets errno. */
MUST_USE result task_handover_map_tallies(struct task_manager *manager, int *file);

/* ---- The old process ---- */

int task_handover_lock(const struct task_manager *manager);

typedef result task_sender(void *context, json_t *task); /* takes `task` */

/* Pauses the ledger, and sends each task. Later it sends their news, until task_manager_stop(). */
MUST_USE result task_handover_send(struct task_manager *manager, task_sender *send, void *context);
void task_handover_take_back(struct task_manager *manager); /* undoes that, if it was done */
void task_handover_retire(struct task_manager *manager);    /* gives up the lock and the control socket */

/* ---- The new process ---- */

/* Reads what the old one has stored since this one loaded its tasks. */
MUST_USE result task_handover_catch_up(struct task_manager *manager, struct problem *problem);

/* Continues a task that was sent. One that is not served here is appended to `unserved`. */
MUST_USE result task_handover_adopt(struct task_manager *manager, json_t *task, json_t *unserved,
                                    struct problem *problem);

/* Takes `lock`, starts to write the ledger, and ends the `unserved` tasks in the old process. */
void task_handover_take_charge(struct task_manager *manager, int lock, const json_t *unserved);

void task_handover_merge(struct task_manager *manager, const json_t *task); /* news of an adopted task */

/* Whether this process holds events that its log cannot take, and that no successor could write. */
bool task_handover_would_lose_events(const struct task_manager *manager);

/* What a task keeps for its `dlp: redact` hosts. Every call is safe on any thread. */
#pragma once
#include "proxy/task/stand_ins.h"
#include "proxy/task/task.h"

/* NULL until task_note_stand_in() has been called. It lives as long as the task. */
const struct stand_ins *task_stand_ins(const struct task *task);
bool task_note_stand_in(struct task *task, const struct finding *finding, slice real, slice written);

/* As stand_ins_restore(), but never with a value that the task's policy keeps from it. The task must not see
 * the text until task_guard_put_back() has succeeded. */
size_t task_put_back(struct task *task, uint8_t *text, size_t len, bool is_last);

/* A model may repeat a secret away from the words that gave it away. So this adds what was put back to the
 * patterns of the task's compiled policy, and every later scan finds it wherever it stands. */
MUST_USE result task_guard_put_back(struct task *task);

/* For proxy/credentials/given.h: what a model wrote to this task, or to an earlier one of the same id. */
void task_note_written(struct task *task, const struct digest *key);
bool task_knows_written(struct task *task, const struct digest *key);

/* Texts whose scan need not be repeated, by a digest that the caller makes of the text and its verdict. Each
 * use keeps an entry fresh. */
void task_note_scanned(struct task *task, const struct digest *key);
bool task_has_scanned(struct task *task, const struct digest *key);

/* The same for where those texts were split: a number under each key, or 0 if none is known. */
void task_note_split(struct task *task, const struct digest *key, uint32_t number);
uint32_t task_recall_split(struct task *task, const struct digest *key);

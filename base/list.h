/* An intrusive circular list. The head and each member are a `struct list`; a zeroed member is in no list. */
#pragma once
#include "base/result.h"

struct list {
    struct list *previous, *next;
};

/* The body may remove `node`, and no other member. */
#define LIST_FOR_EACH(node, head)                                                                            \
    for (struct list *node = (head)->next, *node##_next = node->next; node != (head);                        \
         node = node##_next, node##_next = node->next)

static inline void list_init(struct list *head)
{
    head->previous = head->next = head;
}

static inline bool list_is_empty(const struct list *head)
{
    return head->next == head;
}

static inline bool list_is_linked(const struct list *node)
{
    return node->next != NULL;
}

static inline void list_remove(struct list *node) /* does nothing if it is in no list */
{
    if (!node->next)
        return;
    node->previous->next = node->next;
    node->next->previous = node->previous;
    *node = (struct list){ 0 };
}

/* Moves `node` to the end of the list, from wherever it is. */
static inline void list_append(struct list *head, struct list *node)
{
    list_remove(node);
    *node = (struct list){ head->previous, head };
    head->previous->next = node;
    head->previous = node;
}

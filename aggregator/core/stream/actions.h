/* Who has disabled or enabled a GPU. A request takes effect only when it is stored, so each node
 * keeps a note of the actions that its events have yet to show. */
#pragma once
#include "wire/message.h"

enum action_kind {
    ACTION_DISABLE,
    ACTION_ENABLE,
};

struct action {
    enum action_kind kind;
    const char *target; /* The id of a GPU or a card, or a node's name. */
    const char *by;     /* NULL if that is not known, or is hidden. */
    uint64_t batch;     /* The batch of writes that stores it. */
};

struct action_list; /* NULL is the empty list. */

void actions_add(struct action_list **list, struct action action); /* Copies its texts. */

/* Drops the actions of this batch and of earlier ones. */
void actions_drop(struct action_list **list, uint64_t batch);

/* Gives its cause and author to each event that an action has caused, and drops that action. */
void actions_attribute(struct action_list **list, struct arena *arena, Pb__Change *change);

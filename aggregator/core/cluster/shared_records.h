/* One copy of a merge's records for all the nodes that have equal ones, as most nodes do. */
#pragma once
#include "gres/record.h"

struct shared_records;

/* Gives the table's copy of `*records` in their place, which must not be changed. `*table` starts
 * as NULL, and is NULL again once every result has been released. Equal records have one `hash`. */
struct shared_records *shared_records_hold(struct shared_records **table, struct gres_list *records,
                                           uint64_t hash);
void shared_records_release(struct shared_records *shared); /* Accepts NULL. */

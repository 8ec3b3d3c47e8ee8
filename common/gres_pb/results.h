/* Converts the merge's records and notes to the messages that users see. */
#pragma once
#include "gres/record.h"
#include "wire/message.h"

Pb__Record *gres_record_to_message(struct arena *arena, const struct gres_record *record);

/* The finding's message includes the consequence. Its `nodes` is left unset. */
Pb__Finding *gres_note_to_finding(struct arena *arena, const struct gres_note *note);

/* Takes findings that each name one node. Sorts them with errors first, and merges equal ones into
 * one finding for all their nodes. Returns how many are left. */
size_t findings_fold(struct arena *arena, Pb__Finding **findings, size_t count);

/* Only sorts them, in the same order. */
void findings_sort(Pb__Finding **findings, size_t count);

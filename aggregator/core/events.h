/* Puts a change into words. */
#pragma once
#include "core/told.h"

/* Adds events to `change`. */
struct teller {
    struct arena *arena;
    const struct node *node;
    Pb__Change *change;
};

PRINTF_LIKE(3, 4)
Pb__Event *tell(const struct teller *teller, const char *kind, const char *format, ...);

/* `before` is zeroed for a new row. */
void tell_of_row(const struct teller *teller, const Pb__Gpu *gpu, const struct told_row *before,
                 const struct told_row *after);

void tell_of_findings(const struct teller *teller, const Pb__ProblemsReply *before,
                      const Pb__ProblemsReply *after);

/* Looks up one name on a thread of its own. A name server or a directory service can keep a caller
 * waiting for minutes, and the C library has no way to interrupt that. */
#pragma once
#include "base/clock.h"

struct lookup;

/* Returns the answer, in memory from malloc, or NULL if there is none. */
typedef char *lookup_function(const char *key);

/* Copies `key`. If no thread can be started, the look-up ends at once with no answer. */
struct lookup *lookup_start(lookup_function *function, const char *key);
void lookup_free(struct lookup *lookup); /* Accepts NULL, and never waits for the answer. */
DEFINE_AUTO(lookup)

/* Returns whether it has ended, by `deadline` at the latest. With 0 it does not wait. */
bool lookup_wait(struct lookup *lookup, mono_ns deadline);

/* NULL until it has ended, and if it has found nothing. The look-up owns the text. */
const char *lookup_answer(const struct lookup *lookup);

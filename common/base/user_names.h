/* The login names that a daemon has asked for. Each is looked up in the background, so a directory
 * service that hangs holds up nothing but that name. Only one thread may use it at a time. */
#pragma once
#include "base/clock.h"

#include <sys/types.h>

struct user_names;

struct user_names *user_names_new(void);
void user_names_free(struct user_names *names); /* Accepts NULL. */

/* The user's name, or the number of a user who has no account, valid until user_names_free. NULL
 * means that it is not known yet. Only the first call for a user waits, and not past `deadline`.
 * A name is checked again now and then, and stays as it was unless another is found. */
const char *user_names_get(struct user_names *names, uid_t uid, mono_ns now, mono_ns deadline);

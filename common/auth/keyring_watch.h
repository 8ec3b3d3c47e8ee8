/* Notices changes in the `allowed` folder, so that a new or revoked key takes effect at once. */
#pragma once
#include "auth/keyring.h"

struct keyring_watch;

struct keyring_watch *keyring_watch_new(void);
void keyring_watch_free(struct keyring_watch *watch); /* Accepts NULL. */

/* Calls keyring_load, and watches the folder for changes from then on. */
struct keyring *keyring_watch_load(struct keyring_watch *watch, const char *folder,
                                   struct error *err);

/* A descriptor that is readable when the keys should be loaded again. It is -1 for a NULL watch,
 * and for a moment after each load, so that a stream of changes cannot keep the caller busy. */
int keyring_watch_fd(const struct keyring_watch *watch, mono_ns now);

/* The keys that are allowed, from the `allowed` folder. */
#pragma once
#include "base/clock.h"
#include "gres/hostlist.h"
#include "wire/keys.h"

#include <sys/types.h>

#define MAX_KEY_NAME_BYTES 63

/* The identity of an authenticated client or agent. */
struct peer {
    /* It owns the peer's claims: a key's name or a login name. If it is NULL, the peer is an admin
     * who may name any owner, or a reader. */
    const char *name;
    enum role role;
    const struct hostlist *nodes; /* The nodes that it may report for, or NULL for any. */
    const char *login;            /* Without keys, its user as the kernel tells it, or NULL. */
    bool sees_no_names;           /* Even where the site does not hide them from readers. */
    uid_t uid;                    /* Valid with `login`. */
    /* Not 0 while the user's name is being looked up, and the number stands in for it. A request
     * that depends on the name waits for it until then. */
    mono_ns name_due_at;
};

/* Who the peer is, or NULL if that is not known. */
static inline const char *peer_name(const struct peer *peer)
{
    return peer->name ? peer->name : peer->login;
}

struct keyring;

/* A file that cannot be used is logged and skipped, so that it does not prevent another key from
 * being revoked. Fails with ERR_INVALID if the folder cannot be read. */
struct keyring *keyring_load(const char *folder, struct error *err);
void keyring_free(struct keyring *keyring); /* Accepts NULL. */

/* Returns NULL if the key is not allowed. */
const struct peer *keyring_find(const struct keyring *keyring, const char *public_key);
size_t keyring_count(const struct keyring *keyring);

/* Whether someone could subscribe with `before` and cannot with `after`. */
bool keyring_drops_subscriber(const struct keyring *before, const struct keyring *after);

/* Checks a key's name, which also names its file and the owner of its claims. Fails with
 * ERR_INVALID. */
MUST_USE bool keyring_check_name(const char *name, struct error *err);

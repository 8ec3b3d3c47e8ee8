/* CURVE keys on disk. The files are ZeroMQ certificates, as czmq and pyzmq read them, and
 * docs/security.md has the layout of their folder. Functions fail with ERR_INVALID. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

#define KEYS_VARIABLE "GPUROLL_KEYS"
#define SYSTEM_KEYS "/etc/gpuroll/keys"
#define SERVER_KEY "aggregator"
#define PERSONAL_KEY "user"
#define ALLOWED_FOLDER "allowed"
#define PUBLIC_SUFFIX ".key"
#define SECRET_SUFFIX ".key_secret"

#define KEY_LENGTH 40 /* In Z85. */

/* From reader on, each may do all that the one before may. An admin may also report. */
enum role {
    ROLE_NONE,
    ROLE_AGENT,
    ROLE_READER,
    ROLE_CONTROLLER,
    ROLE_ADMIN,
};

const char *role_word(enum role role);
MUST_USE bool role_parse(struct arena *arena, const char *word, enum role *out, struct error *err);

struct key {
    const char *public_key, *secret_key; /* The second is NULL in a public file. */
    enum role role;
    const char *nodes; /* A host list that an agent's key is bound to, or NULL. */
};

/* `path` is only for messages. */
MUST_USE bool key_parse(struct arena *arena, const char *path, const char *text, struct key *out,
                        struct error *err);
char *key_format(struct arena *arena, const struct key *key);

/* Refuses a secret key that others can read, unless it is a reader's. */
MUST_USE bool key_load(struct arena *arena, const char *path, bool secret, struct key *out,
                       struct error *err);

/* `gpuroll` in the user's XDG configuration folder, or NULL. */
const char *personal_folder(struct arena *arena);

/* `given`, else $GPUROLL_KEYS, else `from_file`, else the system's folder if it may have keys, else
 * for a person their own if that has. NULL for no keys. */
const char *keys_find_folder(struct arena *arena, const char *given, const char *from_file,
                             bool for_person);

/* What the connecting side needs. Zeroed for no keys. */
struct credentials {
    const char *server_key;
    struct key own;
    const char *path; /* Of `own`. */
};

/* `identity` is the name of a key in `folder`, or a path. With NULL, the agent of `node` takes that
 * node's key or else the shared one. With neither, it is the person's own, or else the strongest
 * in `folder` that can be read. A NULL folder gives no keys. */
MUST_USE bool credentials_load(struct arena *arena, const char *folder, const char *identity,
                               const char *node, struct credentials *out, struct error *err);
bool credentials_equal(const struct credentials *a, const struct credentials *b);

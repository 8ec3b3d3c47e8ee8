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

/* Reader, controller and admin each have all the rights of the role before. An admin may also send
 * reports. */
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
    const char *public_key, *secret_key; /* `secret_key` is NULL in a public file. */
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

/* Chooses the folder of keys. The first of these wins: `given`, $GPUROLL_KEYS, `from_file`, the
 * system's folder if it has keys, and with `for_person` the user's own folder if it has keys.
 * Returns NULL if keys are not in use. */
const char *keys_find_folder(struct arena *arena, const char *given, const char *from_file,
                             bool for_person);

/* The keys that a connecting socket needs. Zeroed if keys are not in use. */
struct credentials {
    const char *server_key;
    struct key own;
    const char *path; /* The file that `own` was read from. */
    /* The reader's key, to use if `own` is a personal key that is not allowed. Or NULL. */
    const struct credentials *fallback;
};

/* `identity` is the name of a key in `folder`, or a path. If it is NULL, an agent passes its `node`
 * and gets that node's key, or else the shared agent key. If both are NULL, this loads the user's
 * personal key, or else the most privileged readable key in `folder`. A NULL folder gives no
 * keys. */
MUST_USE bool credentials_load(struct arena *arena, const char *folder, const char *identity,
                               const char *node, struct credentials *out, struct error *err);
bool credentials_equal(const struct credentials *a, const struct credentials *b);

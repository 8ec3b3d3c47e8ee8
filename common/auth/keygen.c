#include "auth/keygen.h"

#include "auth/keyring.h"
#include "auth/token.h"
#include "base/file.h"
#include "base/user.h"
#include "gres/hostlist.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zmq.h>

#define SERVICE_USER "gpuroll" /* The packages run the aggregator as this user. */

struct call {
    struct arena *arena;
    const struct flags *flags;
    struct error *err;
};

static bool write_file(struct call *call, const char *path, mode_t mode, const char *text)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return FAIL(call->err, errno == EEXIST ? ERR_INVALID : ERR_REFUSED, "cannot make %s: %s",
                    path, strerror(errno));
    errno = ENOSPC;
    bool written = write(fd, text, strlen(text)) == (ssize_t)strlen(text) && fsync(fd) == 0;
    if (!written) {
        error_set(call->err, ERR_REFUSED, "cannot write %s: %s", path, strerror(errno));
        unlink(path);
    }
    close(fd);
    if (written)
        printf("wrote %s\n", path);
    return written;
}

static bool write_key(struct call *call, const char *path, const struct key *key)
{
    return write_file(call, path, key->secret_key && key->role != ROLE_READER ? 0600 : 0644,
                      key_format(call->arena, key));
}

/* Generates a key pair for `key`, and writes both files or neither. */
static bool write_pair(struct call *call, const char *secret_path, const char *public_path,
                       struct key key)
{
    char public_key[KEY_LENGTH + 1], secret_key[KEY_LENGTH + 1];
    if (zmq_curve_keypair(public_key, secret_key) != 0)
        return FAIL(call->err, ERR_REFUSED, "libzmq cannot make keys: %s", zmq_strerror(errno));
    if (access(public_path, F_OK) == 0)
        return FAIL(call->err, ERR_INVALID, "%s exists already", public_path);
    if (access(secret_path, F_OK) == 0)
        return FAIL(call->err, ERR_INVALID,
                    "%s exists already; if that key is revoked, remove the file", secret_path);
    key.public_key = public_key;
    key.secret_key = secret_key;
    if (!write_key(call, secret_path, &key))
        return false;
    key.secret_key = NULL;
    if (write_key(call, public_path, &key))
        return true;
    unlink(secret_path);
    return false;
}

static const char *key_path(struct call *call, const char *folder, const char *name,
                            const char *suffix)
{
    return arena_printf(call->arena, "%s/%s%s", folder, name, suffix);
}

static const char *allowed_path(struct call *call, const char *folder, const char *name)
{
    return arena_printf(call->arena, "%s/" ALLOWED_FOLDER "/%s" PUBLIC_SUFFIX, folder, name);
}

static bool make_folder(struct call *call, const char *path)
{
    return file_make_folders(path) ||
           FAIL(call->err, ERR_REFUSED, "cannot make %s: %s", path, strerror(errno));
}

static bool give_to_aggregator(struct call *call, const char *path)
{
    const struct passwd *user = geteuid() == 0 ? getpwnam(SERVICE_USER) : NULL;
    return !user || chown(path, user->pw_uid, user->pw_gid) == 0 ||
           FAIL(call->err, ERR_REFUSED, "cannot give %s to " SERVICE_USER ": %s", path,
                strerror(errno));
}

/* Does nothing if the folder has one. */
static bool add_token(struct call *call, const char *folder)
{
    const char *path = key_path(call, folder, TOKEN_FILE, "");
    if (access(path, F_OK) == 0)
        return true;
    const char *text = token_generate(call->arena, call->err);
    return text && write_file(call, path, 0600, text) && give_to_aggregator(call, path);
}

static bool set_up_cluster(struct call *call, const char *folder)
{
    const char *public_path = key_path(call, folder, SERVER_KEY, PUBLIC_SUFFIX),
               *secret_path = key_path(call, folder, SERVER_KEY, SECRET_SUFFIX);
    if (access(public_path, F_OK) == 0) {
        if (access(secret_path, F_OK) != 0)
            return FAIL(
                call->err, ERR_INVALID,
                "%s exists without its secret key; run keygen where the aggregator's keys are, or empty the folder to start anew",
                public_path);
        printf("%s has a cluster's keys already; to add one, give a NAME and --role\n", folder);
        return add_token(call, folder);
    }
    if (!make_folder(call, key_path(call, folder, ALLOWED_FOLDER, "")))
        return false;
    for (enum role role = ROLE_AGENT; role <= ROLE_ADMIN; role++)
        if (!write_pair(call, key_path(call, folder, role_word(role), SECRET_SUFFIX),
                        allowed_path(call, folder, role_word(role)), (struct key){.role = role}))
            return false;
    if (!write_pair(call, secret_path, public_path, (struct key){0}) ||
        !give_to_aggregator(call, secret_path) || !add_token(call, folder))
        return false;
    puts("Every machine needs aggregator.key, GPU nodes agent.key_secret too, and\n"
         "users reader.key_secret. The rest stays with the aggregator.");
    return true;
}

static bool write_personal_pair(struct call *call, const char *folder)
{
    return make_folder(call, folder) &&
           write_pair(call, key_path(call, folder, PERSONAL_KEY, SECRET_SUFFIX),
                      key_path(call, folder, PERSONAL_KEY, PUBLIC_SUFFIX), (struct key){0});
}

static bool make_personal(struct call *call)
{
    const char *folder = user_config_dir(call->arena);
    if (!folder)
        return FAIL(call->err, ERR_INVALID, "--personal needs $HOME");
    if (!write_personal_pair(call, folder))
        return false;
    printf("Give the public key to an admin, who allows it with:\n"
           "  gpuroll keygen %s --role controller --public " PERSONAL_KEY PUBLIC_SUFFIX "\n",
           user_name(call->arena, geteuid()));
    return true;
}

/* The name under which the folder allows this key, or NULL. */
static const char *allowed_as(struct call *call, const char *folder, const struct key *key)
{
    struct error err;
    struct keyring *keyring = keyring_load(folder, &err);
    const struct peer *peer = keyring ? keyring_find(keyring, key->public_key) : NULL;
    const char *name = peer ? arena_strdup(call->arena, peer->name) : NULL;
    keyring_free(keyring);
    return name;
}

static bool check_has_keys(struct call *call, const char *folder)
{
    return access(key_path(call, folder, ALLOWED_FOLDER, ""), F_OK) == 0 ||
           FAIL(call->err, ERR_INVALID,
                "%s has no cluster's keys; run `gpuroll keygen` with no NAME first", folder);
}

static bool allow_key(struct call *call, const char *folder, const char *name,
                      const struct key *key)
{
    const char *twin = allowed_as(call, folder, key);
    if (twin)
        return FAIL(call->err, ERR_INVALID, "that key is allowed already, as %s; revoke that first",
                    twin);
    return write_key(call, allowed_path(call, folder, name), key);
}

static bool load_or_make_personal(struct call *call, const char *home, struct key *out)
{
    const char *folder = key_path(call, home, ".config/gpuroll", "");
    const char *path = key_path(call, folder, PERSONAL_KEY, SECRET_SUFFIX);
    if (eaccess(path, F_OK) == 0)
        printf("found %s\n", path);
    else if (!write_personal_pair(call, folder))
        return false;
    return key_load(call->arena, path, true, out, call->err);
}

/* Works in the home folder with its user's rights alone. The files are then theirs, a link there
 * leads nowhere that they could not go, and it works where NFS gives root no rights. */
static bool fetch_personal(struct call *call, const struct passwd *user, struct key *out)
{
    const char *home = arena_strdup(call->arena, user->pw_dir);
    uid_t own_user = geteuid();
    gid_t own_group = getegid();
    if (user->pw_uid == own_user)
        return load_or_make_personal(call, home, out);
    if (setgroups(1, &user->pw_gid) != 0 || setegid(user->pw_gid) != 0 ||
        seteuid(user->pw_uid) != 0)
        return FAIL(call->err, ERR_REFUSED, "only root can give another user a key; use sudo");
    bool found = load_or_make_personal(call, home, out);
    return (seteuid(own_user) == 0 && setegid(own_group) == 0)
               ? found
               : FAIL(call->err, ERR_REFUSED, "cannot become root again: %s", strerror(errno));
}

/* Allows the personal key of the account `name`, and first makes it if there is none. */
static bool give_personal(struct call *call, const char *folder, const char *name)
{
    const char *role = text_or(flags_value(call->flags, "role"), role_word(ROLE_CONTROLLER));
    struct key key = {0}, personal;
    if (!role_parse(call->arena, role, &key.role, call->err) || !check_has_keys(call, folder))
        return false;
    if (key.role == ROLE_AGENT)
        return FAIL(call->err, ERR_INVALID, "a person's role is reader, controller or admin");
    const char *path = allowed_path(call, folder, name);
    if (access(path, F_OK) == 0)
        return FAIL(call->err, ERR_INVALID, "%s exists already; to replace it, revoke it first",
                    path);
    const struct passwd *user = getpwnam(name);
    if (!user)
        return FAIL(call->err, ERR_INVALID,
                    "%s has no account on this machine; have them run `gpuroll keygen --personal`, "
                    "and allow their key with --public",
                    name);
    if (!fetch_personal(call, user, &personal))
        return false;
    key.public_key = personal.public_key;
    return allow_key(call, folder, name, &key);
}

/* Leaves `out` alone if no nodes were given. */
static bool read_nodes(struct call *call, const char **out)
{
    if (!flags_has(call->flags, "nodelist"))
        return true;
    char *nodes = strings_join(call->arena, flags_values(call->flags, "nodelist"), ",");
    if (!hostlist_parse(call->arena, nodes, call->err))
        return FAIL_WITHIN(call->err, "--nodelist");
    for (char *blank; (blank = strpbrk(nodes, "\t\r\n"));)
        *blank = ','; /* The list must fit on one line of the key's file. */
    *out = nodes;
    return true;
}

static bool add_key(struct call *call, const char *folder, const char *name)
{
    const char *role = flags_value(call->flags, "role"),
               *given = flags_value(call->flags, "public");
    struct key key = {0};
    if ((given && !key_load(call->arena, given, false, &key, call->err)) ||
        !read_nodes(call, &key.nodes))
        return false;
    if (!role)
        return FAIL(call->err, ERR_INVALID,
                    "say what the key may do with --role, or pass --revoke");
    if (!role_parse(call->arena, role, &key.role, call->err))
        return false;
    if (key.nodes && (key.role != ROLE_AGENT || strchr(key.nodes, '"')))
        return FAIL(call->err, ERR_INVALID,
                    "only an agent's key is bound to nodes, and by their names");
    if (!check_has_keys(call, folder))
        return false;
    return given ? allow_key(call, folder, name, &key)
                 : write_pair(call, key_path(call, folder, name, SECRET_SUFFIX),
                              allowed_path(call, folder, name), key);
}

/* Also removes copies of the key under other names, which would otherwise keep it valid. */
static bool revoke_key(struct call *call, const char *folder, const char *name)
{
    struct key key;
    bool readable = key_load(call->arena, allowed_path(call, folder, name), false, &key, call->err);
    for (; name; name = readable ? allowed_as(call, folder, &key) : NULL) {
        const char *path = allowed_path(call, folder, name);
        if (unlink(path) != 0)
            return FAIL(call->err, errno == ENOENT ? ERR_ABSENT : ERR_REFUSED,
                        "cannot remove %s: %s", path, strerror(errno));
        printf("removed %s\n", path);
    }
    return true;
}

bool keygen_run(const struct flags *flags, const char *folder, const char *name, struct error *err)
{
    struct call *call = &(struct call){flags->arena, flags, err};
    folder = text_or(folder, SYSTEM_KEYS);
    bool describes = flags_has(flags, "nodelist") || flags_has(flags, "public");
    bool adds = describes || flags_has(flags, "role");
    bool revokes = flags_has(flags, "revoke"), personal = flags_has(flags, "personal");
    if ((adds && revokes) || (personal && (describes || revokes)) || (!name && (adds || revokes)))
        return FAIL(call->err, ERR_INVALID,
                    "usage: %s keygen [NAME --role ROLE | NAME --revoke | [NAME] --personal]",
                    program_invocation_short_name);

    /* With a stricter umask, the aggregator's user could not read the keys that root allows. */
    umask(022);
    if (personal && !name)
        return make_personal(call);
    if (!name || (strchr(name, '/') && !adds && !revokes && !personal))
        return set_up_cluster(call, text_or(name, folder));
    if (!keyring_check_name(name, call->err) || !(revokes    ? revoke_key
                                                  : personal ? give_personal
                                                             : add_key)(call, folder, name))
        return false;
    puts("An aggregator on this machine needs no reload. Make the same change on any other.");
    return true;
}

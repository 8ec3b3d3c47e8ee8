#include "wire/keys.h"

#include "base/file.h"
#include "base/text.h"
#include "base/user.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_KEY_FILE_BYTES (256 * KIB)

static const char *const roles[] = {[ROLE_NONE] = "none",
                                    [ROLE_AGENT] = "agent",
                                    [ROLE_READER] = "reader",
                                    [ROLE_CONTROLLER] = "controller",
                                    [ROLE_ADMIN] = "admin"};

const char *role_word(enum role role)
{
    return roles[role];
}

bool role_parse(struct arena *arena, const char *word, enum role *out, struct error *err)
{
    for (*out = ROLE_AGENT; *out <= ROLE_ADMIN; ++*out)
        if (text_equal(word, roles[*out]))
            return true;
    return FAIL(
        err, ERR_INVALID, "unknown role '%.100s'; %s", word,
        text_suggest(arena, word, (struct strings){(const char **)roles + ROLE_AGENT, ROLE_ADMIN}));
}

/* Five digits of base 85 make four bytes. */
static bool is_key(const char *text)
{
    static const char digits[] =
        "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    if (strspn(text, digits) != KEY_LENGTH || text[KEY_LENGTH])
        return false;
    uint64_t value = 0;
    for (size_t i = 0; i < KEY_LENGTH && value <= UINT32_MAX; i++)
        value = (i % 5 ? value * 85 : 0) + (uint64_t)(strchr(digits, text[i]) - digits);
    return value <= UINT32_MAX;
}

static bool take_pair(struct arena *arena, const char *name, const char *value, struct key *out,
                      struct error *err)
{
    if (text_equal(name, "role"))
        return (!out->role || FAIL(err, ERR_INVALID, "role is given twice")) &&
               role_parse(arena, value, &out->role, err);
    const char **slot = text_equal(name, "public-key")   ? &out->public_key
                        : text_equal(name, "secret-key") ? &out->secret_key
                        : text_equal(name, "nodes")      ? &out->nodes
                                                         : NULL;
    /* Reject unknown names, because a misspelt `nodes` would leave the key valid for every node. */
    if (!slot)
        return FAIL(err, ERR_INVALID, "expected role, nodes, public-key or secret-key");
    if (*slot)
        return FAIL(err, ERR_INVALID, "%s is given twice", name);
    *slot = value;
    return slot == &out->nodes || is_key(value) ||
           FAIL(err, ERR_INVALID, "%s is not %d characters of Z85", name, KEY_LENGTH);
}

static bool take_line(struct arena *arena, char *line, struct key *out, struct error *err)
{
    if (!*line || *line == '#' || text_equal(line, "metadata") || text_equal(line, "curve"))
        return true;
    char *equals = strchr(line, '='), *value = equals ? text_trim(equals + 1) : NULL;
    char *end = value && *value == '"' ? strchr(value + 1, '"') : NULL;
    const char *rest = end ? text_trim(end + 1) : NULL;
    if (!rest || (*rest && *rest != '#'))
        return FAIL(err, ERR_INVALID, "expected NAME = \"VALUE\"");
    *equals = *end = '\0';
    return take_pair(arena, text_trim(line), value + 1, out, err);
}

bool key_parse(struct arena *arena, const char *path, const char *text, struct key *out,
               struct error *err)
{
    *out = (struct key){0};
    char *rest = arena_strdup(arena, text);
    for (unsigned number = 1; rest; number++)
        if (!take_line(arena, text_trim(strsep(&rest, "\n")), out, err))
            return FAIL_WITHIN(err, "%s:%u", path, number);
    return out->public_key || FAIL(err, ERR_INVALID, "%s: it has no public-key", path);
}

static const char *format_pair(struct arena *arena, const char *name, const char *value)
{
    return value ? arena_printf(arena, "    %s = \"%s\"\n", name, value) : "";
}

char *key_format(struct arena *arena, const struct key *key)
{
    return arena_printf(arena, "# A %s key for gpuroll.\nmetadata\n%s%scurve\n%s%s",
                        key->secret_key ? "SECRET" : "public",
                        format_pair(arena, "role", key->role ? role_word(key->role) : NULL),
                        format_pair(arena, "nodes", key->nodes),
                        format_pair(arena, "public-key", key->public_key),
                        format_pair(arena, "secret-key", key->secret_key));
}

bool key_load(struct arena *arena, const char *path, bool secret, struct key *out,
              struct error *err)
{
    const char *text = file_read_text(arena, path, MAX_KEY_FILE_BYTES, err);
    if (!text || !key_parse(arena, path, text, out, err))
        return false;
    if (secret != (out->secret_key != NULL))
        return FAIL(err, ERR_INVALID, "%s: %s", path,
                    secret ? "it has no secret-key"
                           : "it holds a secret-key, where only the public one belongs");
    struct stat status;
    return !secret || out->role == ROLE_READER ||
           (stat(path, &status) == 0 && !(status.st_mode & (S_IRWXG | S_IRWXO))) ||
           FAIL(
               err, ERR_INVALID,
               "%s: others can read this secret key; run `chmod 600` on it, and replace it if someone may have read it",
               path);
}

/* NULL unless there is such a file. */
static const char *find_file(struct arena *arena, const char *folder, const char *name,
                             const char *suffix, int mode)
{
    const char *path = folder ? arena_printf(arena, "%s/%s%s", folder, name, suffix) : NULL;
    return path && access(path, mode) == 0 ? path : NULL;
}

const char *keys_find_folder(struct arena *arena, const char *given, const char *from_file,
                             bool for_person)
{
    const char *variable = getenv(KEYS_VARIABLE), *own = for_person ? user_config_dir(arena) : NULL;
    given = text_or(given, variable && *variable ? variable : from_file);
    if (given || find_file(arena, SYSTEM_KEYS, SERVER_KEY, PUBLIC_SUFFIX, F_OK))
        return text_or(given, SYSTEM_KEYS);
    if (find_file(arena, own, SERVER_KEY, PUBLIC_SUFFIX, F_OK))
        return own;
    /* If the system's folder is unreadable or incomplete, return it anyway. Loading then fails,
     * which is safer than running without keys. */
    return find_file(arena, SYSTEM_KEYS, SERVER_KEY, SECRET_SUFFIX, F_OK) ||
                   (errno != ENOENT && errno != ENOTDIR)
               ? SYSTEM_KEYS
               : NULL;
}

/* A node named `controller`, for example, must not pick up the key of that role. */
static bool is_reserved(const char *name)
{
    return text_equal(name, SERVER_KEY) ||
           strings_contain((struct strings){(const char **)roles + ROLE_AGENT, ROLE_ADMIN}, name);
}

static const char *find_personal_key(struct arena *arena)
{
    return find_file(arena, user_config_dir(arena), PERSONAL_KEY, SECRET_SUFFIX, F_OK);
}

static const char *choose_key(struct arena *arena, const char *folder, const char *identity,
                              const char *node)
{
    if (identity && strchr(identity, '/'))
        return arena_strdup(arena, identity);
    const char *path = identity || (node && is_reserved(node)) ? NULL
                       : node ? find_file(arena, folder, node, SECRET_SUFFIX, F_OK)
                              : find_personal_key(arena);
    for (enum role role = ROLE_ADMIN; !identity && !node && !path && role > ROLE_READER; role--)
        path = find_file(arena, folder, role_word(role), SECRET_SUFFIX, R_OK);
    return text_or(path,
                   arena_printf(arena, "%s/%s" SECRET_SUFFIX, folder,
                                text_or(identity, role_word(node ? ROLE_AGENT : ROLE_READER))));
}

bool credentials_load(struct arena *arena, const char *folder, const char *identity,
                      const char *node, struct credentials *out, struct error *err)
{
    *out = (struct credentials){0};
    if (!folder)
        return !identity || FAIL(err, ERR_INVALID,
                                 "an identity needs a folder of keys too; name it with --keys");
    struct key server;
    if (!key_load(arena, arena_printf(arena, "%s/" SERVER_KEY PUBLIC_SUFFIX, folder), false,
                  &server, err))
        return false;
    out->server_key = server.public_key;
    out->path = choose_key(arena, folder, identity, node);

    struct credentials reader = {server.public_key,
                                 .path = choose_key(arena, folder, role_word(ROLE_READER), NULL)};
    struct error ignored;
    if (!identity && !node && find_personal_key(arena) &&
        key_load(arena, reader.path, true, &reader.own, &ignored))
        out->fallback = arena_copy(arena, &reader, sizeof(reader));
    return key_load(arena, out->path, true, &out->own, err);
}

bool credentials_equal(const struct credentials *a, const struct credentials *b)
{
    return text_equal(a->server_key, b->server_key) &&
           text_equal(a->own.secret_key, b->own.secret_key);
}

#include "base/user.h"

#include "base/text.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <unistd.h>

#define MAX_GROUP_BYTES (64 * MIB) /* An entry lists all of a group's members. */

/* NULL if the directory service has failed. */
static char *find_user(struct arena *arena, uid_t uid)
{
    char buffer[16384];
    struct passwd entry, *found = NULL;
    int error = getpwuid_r(uid, &entry, buffer, sizeof(buffer), &found);
    if (found)
        return text_clean(arena_strdup(arena, found->pw_name));
    /* getpwuid(3) lists these as ways to say that there is no such user. */
    bool absent = !error || error == ENOENT || error == ESRCH || error == EBADF || error == EPERM;
    return absent ? arena_printf(arena, "%u", uid) : NULL;
}

char *user_name(struct arena *arena, uid_t uid)
{
    char *name = find_user(arena, uid);
    return name ? name : arena_printf(arena, "%u", uid);
}

static char *answer_user(const char *uid)
{
    AUTO(arena) arena = arena_new();
    const char *name = find_user(arena, (uid_t)strtoul(uid, NULL, 10));
    return name ? xstrdup(name) : NULL;
}

struct lookup *user_look_up(uid_t uid)
{
    AUTO(arena) arena = arena_new();
    return lookup_start(answer_user, arena_printf(arena, "%u", uid));
}

/* By `name`, or by `id` if that is NULL. */
static const struct group *find_group(struct arena *arena, const char *name, gid_t id)
{
    struct group *entry = ARENA_NEW(arena, struct group), *found = NULL;
    int error = ERANGE;
    for (size_t size = 4096; error == ERANGE && size <= MAX_GROUP_BYTES; size *= 4) {
        char *buffer = arena_alloc_raw(arena, size);
        error = name ? getgrnam_r(name, entry, buffer, size, &found)
                     : getgrgid_r(id, entry, buffer, size, &found);
    }
    return found;
}

static char *answer_group(const char *name)
{
    AUTO(arena) arena = arena_new();
    const struct group *group = find_group(arena, name, 0);
    return group ? xstrdup(arena_printf(arena, "%u", group->gr_gid)) : NULL;
}

struct lookup *user_look_up_group(const char *name)
{
    return lookup_start(answer_group, name);
}

static char *answer_own_groups(const char *unused)
{
    (void)unused;
    AUTO(arena) arena = arena_new();
    int count = getgroups(0, NULL);
    gid_t *ids = arena_alloc(arena, ((size_t)count + 1) * sizeof(*ids));
    ids[0] = getegid();
    count = 1 + getgroups(count, ids + 1);
    struct strings names = {0};
    for (int i = 0; i < count; i++) {
        const struct group *group = find_group(arena, NULL, ids[i]);
        if (group)
            strings_add(arena, &names, text_clean(group->gr_name));
    }
    return xstrdup(strings_join(arena, names, ","));
}

static char *await_answer(struct arena *arena, struct lookup *lookup, mono_ns patience)
{
    lookup_wait(lookup, clock_now() + patience);
    char *answer = arena_strdup(arena, lookup_answer(lookup));
    lookup_free(lookup);
    return answer;
}

char *user_own_name(struct arena *arena, mono_ns patience)
{
    return await_answer(arena, user_look_up(geteuid()), patience);
}

char *user_own_groups(struct arena *arena, mono_ns patience)
{
    return await_answer(arena, lookup_start(answer_own_groups, ""), patience);
}

const char *user_config_dir(struct arena *arena)
{
    const char *folder = getenv("XDG_CONFIG_HOME"), *home = getenv("HOME");
    if (text_after(folder, "/"))
        return arena_printf(arena, "%s/gpuroll", folder);
    return home ? arena_printf(arena, "%s/.config/gpuroll", home) : NULL;
}

#include "base/user.h"

#include "base/text.h"

#include <pwd.h>

char *user_name(struct arena *arena, uid_t uid)
{
    char buffer[16384];
    struct passwd entry, *found = NULL;
    getpwuid_r(uid, &entry, buffer, sizeof(buffer), &found);
    return found ? text_clean(arena_strdup(arena, found->pw_name)) : arena_printf(arena, "%u", uid);
}

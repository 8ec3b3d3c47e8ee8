#include "render/hosts.h"

#include "base/units.h"
#include "gres/hostlist.h"

#include <string.h>

enum {
    LONGEST_WHOLE = 60,
    KEPT = 24, /* So that the shortened list is shorter than any whole one that it replaces. */
};

const char *hosts_shorten(struct arena *arena, const char *list)
{
    if (!list || strnlen(list, LONGEST_WHOLE + 1) <= LONGEST_WHOLE)
        return list;
    /* The cut comes after a comma, so that no part of a name or a range is shown. */
    const char *comma = memrchr(list, ',', KEPT);
    comma = comma ? comma : strchr(list, ',');
    if (!comma)
        return list;

    bool in_brackets = false;
    for (const char *at = list; at < comma; at++)
        in_brackets = *at == '[' || (in_brackets && *at != ']');
    const char *start = arena_concat(arena, arena_strndup(arena, list, (size_t)(comma - list)),
                                     in_brackets ? "," : ",[", "...]");

    AUTO(arena) scratch = arena_new();
    struct error err;
    const struct hostlist *hosts = hostlist_parse(scratch, list, &err);
    return hosts ? arena_printf(arena, "%s (%s)", start,
                                format_count(scratch, hostlist_count(hosts), "node"))
                 : start;
}

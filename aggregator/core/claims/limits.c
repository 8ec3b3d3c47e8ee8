#include "core/claims/limits.h"

#include "base/text.h"
#include "base/units.h"
#include "core/placement/select_gpus.h"

static struct claim_limit find_limit(const struct claim_service *service, const char *owner)
{
    struct claim_limits limits = cluster_policy(service->cluster)->limits;
    for (size_t i = 0; i < limits.count; i++)
        if (!limits.items[i].user || text_equal(limits.items[i].user, owner))
            return limits.items[i];
    return (struct claim_limit){0};
}

static uint64_t held_by(const struct claim_service *service, const char *name)
{
    const struct owner *owner = owners_find(service->owners, name);
    return owner ? owner->held : 0;
}

struct allowance limits_allowance(const struct claim_service *service, const char *owner)
{
    struct claim_limit limit = find_limit(service, owner);
    if (!limit.has_gpus)
        return (struct allowance){0};
    uint64_t most = limit.gpus * WHOLE_GPU, held = held_by(service, owner);
    return (struct allowance){.limited = true, .most = most, .left = most > held ? most - held : 0};
}

void limits_explain(const struct claim_service *service, struct arena *arena, const char *owner,
                    Pb__FitReply *reply)
{
    const struct owner *known = owner ? owners_find(service->owners, owner) : NULL;
    for (size_t i = 0; i < reply->n_rejected; i++)
        if (text_equal(reply->rejected[i]->reason, OVER_LIMIT))
            reply->limit = arena_printf(
                arena, "the limit for %s is %s, of which %s holds %.4g%s", owner,
                format_count(arena, find_limit(service, owner).gpus, "GPU"), owner,
                (double)held_by(service, owner) / WHOLE_GPU,
                known && known->stuck_waiter
                    ? ", and the rest is kept for that user's first request in the queue"
                    : "");
}

uint64_t limits_shorten_ttl(const struct claim_service *service, const char *owner, uint64_t ttl_ms)
{
    uint64_t most_ms = (uint64_t)(find_limit(service, owner).max_ttl / MILLISECOND);
    return most_ms && most_ms < ttl_ms ? most_ms : ttl_ms;
}

bool limits_check_ttl(const struct claim_service *service, const char *owner, uint64_t ttl_ms,
                      struct error *err)
{
    AUTO(arena) arena = arena_new();
    uint64_t most_ms = limits_shorten_ttl(service, owner, ttl_ms);
    return most_ms == ttl_ms ||
           FAIL(err, ERR_REFUSED, "the limit for %s is a lease of %s (max_ttl)", owner,
                format_duration_ms(arena, most_ms));
}

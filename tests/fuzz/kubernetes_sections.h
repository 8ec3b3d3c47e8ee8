/* What Kubernetes's API server says, in sections such as "list pods" and "watch nodes". */
#pragma once
#include "driver.h"
#include "fuzz.h"

#include "base/text.h"
#include "kubernetes/feed.h"

static inline void pass_change(void *core, const struct kube_change *change)
{
    core_update_allocation(core, (struct alloc_update){.kubernetes = change});
}

/* The first such section makes the aggregator watch Kubernetes. */
static inline void start_feeds(struct core *core, struct kube_feed **feeds)
{
    static const char *labels[] = {"zone=topology.kubernetes.io/zone"}, *tolerations[] = {"pool"};
    static const struct kubernetes_options options = {.labels = {labels, 1},
                                                      .tolerations = {tolerations, 1}};
    pass_change(core, &(struct kube_change){.type = KUBE_START});
    for (enum kube_kind kind = 0; kind < KUBE_KINDS; kind++)
        feeds[kind] = kube_feed_new(kind, &options, pass_change, core);
}

/* As the watcher does it. `name` is the section's, without the verb. */
static inline bool take_kubernetes(struct driver *driver, struct kube_feed **feeds, bool is_list,
                                   const char *name, struct bytes body)
{
    static const char *const kinds[KUBE_KINDS] = {"nodes", "pods", "resourceslices",
                                                  "resourceclaims", "devicetaintrules"};
    enum kube_kind kind = 0;
    while (kind < KUBE_KINDS && !text_equal(name, kinds[kind]))
        kind++;
    if (kind == KUBE_KINDS)
        return false;
    if (!feeds[kind])
        start_feeds(driver->core, feeds);

    AUTO(arena) arena = arena_new();
    struct kube_moment moment = {driver->now, 1800000000};
    struct error err = {0};
    const char *next = NULL;
    if (is_list)
        kube_feed_begin_list(feeds[kind]);
    bool taken = (is_list ? kube_feed_take_page(feeds[kind], body, moment, arena, &next, &err)
                          : kube_feed_take_event(feeds[kind], body, moment, &err)) ||
                 refused(&err);
    if (taken && is_list)
        kube_feed_end_list(feeds[kind], driver->now);
    pass_change(driver->core,
                &(struct kube_change){taken ? KUBE_CURRENT : KUBE_FAILED, kind, driver->now,
                                      .failure = taken ? NULL : xstrdup(err.message)});
    while (core_continue_update(driver->core, driver->now))
        continue;
    static const struct drain_rules rules = {.per_hour = 2, .resume = true, .cordon = true};
    struct drain_plan plan =
        core_plan_drains(driver->core, arena, &rules, &driver->drains, MINUTE, driver->now);
    for (size_t i = 0; i < plan.count; i++)
        CHECK(taken && node_name_check(plan.actions[i].node, &err));
    return taken;
}

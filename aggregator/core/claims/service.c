#include "core/claims/service.h"

#include "core/alloc/twins.h"
#include "core/cluster/hash.h"

void claim_service_init(struct claim_service *service, struct alloc *alloc, uint64_t epoch,
                        mono_ns now)
{
    *service = (struct claim_service){alloc,          alloc->cluster,   &alloc->grants,
                                      .epoch = epoch, .ticked_at = now, .clock_offset = -now};
}

void claim_service_clear(struct claim_service *service)
{
    claim_table_clear(&service->table);
    queue_clear(&service->queue);
    owners_clear(&service->owners);
    write_queue_clear(&service->writes);
    free(service->store_failure);
}

void claim_service_save_counters(struct claim_service *service, mono_ns now)
{
    Pb__Stored stored = STORED(FENCE, fence, service->table.fence);
    PB_SET(&stored, lease_clock_ms, claim_service_clock_ms(service, now));
    PB_SET(&stored, listening_clock_ms, (uint64_t)(service->listening_clock / MILLISECOND));
    write_queue_put(&service->writes, "", &stored);
    service->clock_saved_at = now;
}

uint64_t claim_service_disable(struct claim_service *service, const char *target,
                               const char *reason)
{
    AUTO(arena) arena = arena_new();
    cluster_disable(service->cluster, target, reason);
    const struct node *node =
        cluster_find(service->cluster, arena_strndup(arena, target, strcspn(target, "/")));
    if (node && reason)
        twins_watch_and_update(service->alloc, node, service->ticked_at);
    return reason ? write_queue_put(&service->writes, target,
                                    &STORED(DISABLED, disabled, (char *)reason))
                  : write_queue_delete(&service->writes, PB__STORED__VALUE_DISABLED, target);
}

static uint64_t hash_release(const char *id, const char *key)
{
    return hash_text(hash_text(0, id), key);
}

void claim_service_note_release(struct claim_service *service, const char *id, const char *key)
{
    service->releases[service->n_releases++ % RELEASES_KEPT] = hash_release(id, key);
}

bool claim_service_has_released(const struct claim_service *service, const char *id,
                                const char *key)
{
    uint64_t hash = hash_release(id, key);
    for (size_t i = 0; key && i < RELEASES_KEPT; i++)
        if (service->releases[i] == hash)
            return true;
    return false;
}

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

uint64_t claim_service_save_disabled(struct claim_service *service, struct disabled_target disabled)
{
    if (!disabled.reason)
        return write_queue_delete(&service->writes, PB__STORED__VALUE_DISABLED, disabled.target);
    Pb__Stored stored = STORED(DISABLED, disabled, disabled.reason);
    stored.cards = (char **)disabled.cards.items;
    stored.n_cards = disabled.cards.count;
    return write_queue_put(&service->writes, disabled.target, &stored);
}

const struct node *claim_service_apply_disabled(struct claim_service *service,
                                                struct disabled_target disabled)
{
    AUTO(arena) arena = arena_new();
    const char *name = arena_strndup(arena, disabled.target, strcspn(disabled.target, "/"));
    cluster_disable(service->cluster, disabled.target, disabled.reason);
    disabled_set_cards(cluster_disabled(service->cluster, name), disabled.target, disabled.cards);
    twins_watch_cards(service->alloc, name, disabled.cards);
    return cluster_find(service->cluster, name);
}

uint64_t claim_service_disable(struct claim_service *service, struct disabled_target disabled)
{
    const struct node *node = claim_service_apply_disabled(service, disabled);
    if (node && disabled.reason)
        twins_watch_and_update(service->alloc, node, service->ticked_at);
    return claim_service_save_disabled(service, disabled);
}

void claim_service_note_release(struct claim_service *service, const char *id, const char *key)
{
    service->releases[service->n_releases++ % RELEASES_KEPT] =
        (struct release){hash_text(0, id), hash_text(0, key)};
}

bool claim_service_has_released(const struct claim_service *service, const char *id,
                                const char *key)
{
    uint64_t id_hash = hash_text(0, id), key_hash = hash_text(0, key);
    for (size_t i = 0; i < RELEASES_KEPT; i++)
        if (service->releases[i].id_hash == id_hash &&
            (!key || service->releases[i].key_hash == key_hash))
            return true;
    return false;
}

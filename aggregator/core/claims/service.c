#include "core/claims/service.h"

#include "core/alloc/twins.h"
#include "core/cluster/hash.h"

#include <inttypes.h>
#include <stdio.h>

void claim_service_init(struct claim_service *service, struct alloc *alloc, uint64_t epoch,
                        mono_ns now)
{
    *service = (struct claim_service){alloc,          alloc->cluster,   &alloc->grants,
                                      .epoch = epoch, .ticked_at = now, .clock_offset = -now};
    service->replica.shared = alloc->claims_in_doubt = cluster_policy(alloc->cluster)->elected;
    service->local_writes =
        service->replica.shared ? &service->replica.local_writes : &service->writes;
}

void claim_service_clear(struct claim_service *service)
{
    claim_table_clear(&service->table);
    queue_clear(&service->queue);
    owners_clear(&service->owners);
    write_queue_clear(&service->writes);
    write_queue_clear(&service->replica.local_writes);
    free(service->store_failure);
    free(service->replica.local_failure);
}

void claim_service_save_counters(struct claim_service *service, mono_ns now)
{
    Pb__Stored stored = STORED(FENCE, fence, service->table.fence);
    PB_SET(&stored, lease_clock_ms, claim_service_clock_ms(service, now));
    PB_SET(&stored, listening_clock_ms, (uint64_t)(service->listening_clock / MILLISECOND));
    if (service->replica.shared && service->recovery.until > now)
        PB_SET(&stored, recovery_ms, (uint64_t)((service->recovery.until - now) / MILLISECOND) + 1);
    if (!claim_service_follows(service))
        write_queue_put(&service->writes, "", &stored);
    service->clock_saved_at = now;
    if (!service->replica.shared)
        service->listening_saved_at = now;
}

void claim_service_save_listening_clock(struct claim_service *service, mono_ns now)
{
    if (!service->replica.shared) {
        claim_service_save_counters(service, now);
        return;
    }
    Pb__Stored stored = STORED(FENCE, fence, 0);
    PB_SET(&stored, listening_clock_ms, (uint64_t)(service->listening_clock / MILLISECOND));
    write_queue_put(service->local_writes, "", &stored);
    service->listening_saved_at = now;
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

void claim_service_keep_release(struct claim_service *service, const Pb__StoredRelease *release)
{
    service->releases[release->number % RELEASES_KEPT] =
        (struct release){hash_text(0, release->id), hash_text(0, release->key)};
    if (release->number >= service->n_releases)
        service->n_releases = release->number + 1;
}

void claim_service_note_release(struct claim_service *service, const char *id, const char *key,
                                const char *by)
{
    Pb__StoredRelease release = PB__STORED_RELEASE__INIT;
    PB_SET(&release, number, service->n_releases);
    release.id = (char *)id;
    release.key = (char *)key;
    release.by = (char *)by;
    claim_service_keep_release(service, &release);
    /* The reply may be lost with the leader, and the client then asks the next. */
    char slot[24];
    snprintf(slot, sizeof(slot), "%" PRIu64, release.number % RELEASES_KEPT);
    if (service->replica.shared)
        write_queue_put(&service->writes, slot, &STORED(RELEASE, release, &release));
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

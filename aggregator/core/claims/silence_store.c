#include "core/claims/silence_store.h"

static uint64_t save(struct claim_service *service, const struct silence *silence)
{
    return write_queue_put(&service->writes, silence->record->silence->id,
                           &STORED(SILENCE, silence, (Pb__StoredSilence *)silence->record));
}

uint64_t silence_store_add(struct claim_service *service, struct silence *silence)
{
    uint64_t batch = save(service, silence);
    cluster_silence(service->cluster, silence);
    return batch;
}

uint64_t silence_store_remove(struct claim_service *service, const struct silence *silence)
{
    uint64_t batch = write_queue_delete(&service->writes, PB__STORED__VALUE_SILENCE,
                                        silence->record->silence->id);
    cluster_unsilence(service->cluster, silence);
    return batch;
}

bool silence_store_restore(struct claim_service *service, const Pb__StoredSilence *record,
                           struct error *err)
{
    struct silence *silence = silence_new(record, err);
    if (silence)
        cluster_silence(service->cluster, silence);
    return silence != NULL;
}

void silence_store_save_all(struct claim_service *service)
{
    const struct silences *all = cluster_silences(service->cluster);
    for (size_t i = 0; i < all->count; i++)
        save(service, all->items[i]);
}

void silence_store_tick(struct claim_service *service, mono_ns now)
{
    const struct silences *all = cluster_silences(service->cluster);
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i]->record->end_unix_ms <= silence_store_unix_ms(service, now)) {
            silence_store_remove(service, all->items[i]);
            return;
        }
    }
}

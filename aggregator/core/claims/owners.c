#include "core/claims/owners.h"

#include "core/placement/request.h"

void owners_clear(struct owner **owners)
{
    struct owner *owner = *owners;
    HASH_CLEAR(hh, *owners);
    for (struct owner *next; owner; owner = next) {
        next = owner->hh.next;
        free(owner);
    }
}

struct owner *owners_find(struct owner *owners, const char *name)
{
    struct owner *owner;
    HASH_FIND_STR(owners, name, owner);
    return owner;
}

struct owner *owners_find_or_add(struct owner **owners, const char *name)
{
    struct owner *owner = owners_find(*owners, name);
    if (!owner) {
        owner = xcalloc(1, sizeof(*owner) + strlen(name) + 1);
        memcpy(owner->name, name, strlen(name) + 1);
        HASH_ADD_STR(*owners, name, owner);
    }
    return owner;
}

void owners_drop_if_unused(struct owner **owners, struct owner *owner)
{
    if (owner->n_claims || owner->n_waiters)
        return;
    HASH_DEL(*owners, owner);
    free(owner);
}

uint64_t owners_weigh(const Pb__StoredClaim *record)
{
    const Pb__Claim *terms = record->claim;
    uint64_t sum = 0;
    for (size_t p = 0; p < terms->n_places; p++) {
        const Pb__Placement *place = terms->places[p];
        const Pb__StoredPlace *stored = p < record->n_places ? record->places[p] : NULL;
        for (size_t i = 0; i < place->n_ids; i++)
            sum += terms->kind && stored && i < stored->n_capacities
                       ? gpu_part(place->shares[i], stored->capacities[i])
                       : WHOLE_GPU;
    }
    return sum;
}

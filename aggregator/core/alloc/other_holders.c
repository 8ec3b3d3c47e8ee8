#include "core/alloc/other_holders.h"

#include "base/text.h"

static const struct holder_source old_claims = {.is_claim = true};

void other_holders_add_claims(struct arena *arena, const struct node *node,
                              struct grant_list grants, struct other_holders *all)
{
    for (const struct grant *grant = grants.items; grant < grants.items + grants.count; grant++) {
        for (size_t i = 0; i < grant->place->n_ids; i++) {
            const char *id = grant->place->ids[i];
            const struct gpu *gpu = node_find_gpu(node, id);
            /* If its card is now divided otherwise, nobody can say which slices the claim has. */
            for (size_t g = 0; !gpu && g < node->n_gpus; g++)
                all[g].unknown |=
                    text_after(node_device_part(id), node->gpus[g].device->pci) != NULL;
            if (!gpu)
                continue;
            Pb__ShareKind kind = grant->terms->kind;
            bool has_shares = kind && kind != PB__SHARE_KIND__SHARE_KIND_MEMORY;
            struct holder holder = {.source = &old_claims,
                                    .job = grant->terms->id,
                                    .user = grant->terms->owner,
                                    .shares = has_shares ? grant->place->shares[i] : 0,
                                    .started_at = grant->granted_at};
            struct other_holders *others = &all[gpu - node->gpus];
            ARENA_APPEND(arena, others->items, others->count, holder);
        }
    }
}

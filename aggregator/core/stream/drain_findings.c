#include "core/stream/drain_findings.h"

#include "core/findings/peers.h"
#include "core/stream/published.h"
#include "wire/decode.h"

const char *drain_findings_find(struct arena *arena, const struct node *node,
                                const struct drain_rules *rules)
{
    if (!rules->findings.count || !node->published || !node->published->findings_hash)
        return NULL;
    const Pb__ProblemsReply *found =
        message_reopen(arena, &pb__problems_reply__descriptor, node->published->findings);
    for (size_t i = 0; i < found->n_findings; i++) {
        const char *loss_code = peers_loss_code(found->findings[i]);
        if (strings_contain(rules->findings, found->findings[i]->code) ||
            (loss_code && strings_contain(rules->findings, loss_code)))
            return found->findings[i]->message;
    }
    return NULL;
}

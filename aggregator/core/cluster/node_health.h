/* What has been found about a node's hardware. The files of findings/ fill it in. */
#pragma once
#include "base/clock.h"
#include "core/cluster/silences.h"

#include <string.h>

/* Starts zeroed. */
struct node_health {
    uint64_t
        hardware_hash;    /* It changes with the inventory, and with the state or rate of a port. */
    uint64_t traits_hash; /* Of what is compared with its peers, or 0 if that must be read again. */
    bool links_down;      /* Its inventory says so. */
    /* Each is a packed ProblemsReply: what it shows by itself, and against its peers. Owned. */
    struct bytes degraded, odd;
    struct silences silences;
    struct logged_faults {                 /* What was last given to the log of faults. */
        uint64_t version;                  /* The node's, when it was last looked at. */
        uint64_t xids_hash, findings_hash; /* The first also changes with the inventory. */
        mono_ns at;
    } logged;
};

/* Keeps a copy of `findings`. Returns whether they differ from those that were kept. */
static inline bool node_health_keep(struct bytes *kept, struct bytes findings)
{
    if (bytes_equal(*kept, findings))
        return false;
    free((void *)kept->data);
    *kept = (struct bytes){0};
    if (findings.size)
        *kept = (struct bytes){memcpy(xrealloc(NULL, findings.size), findings.data, findings.size),
                               findings.size};
    return true;
}

static inline void node_health_clear(struct node_health *health)
{
    free((void *)health->degraded.data);
    free((void *)health->odd.data);
    silences_clear(&health->silences);
}

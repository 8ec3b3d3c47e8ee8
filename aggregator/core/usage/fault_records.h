/* What the core hands to the log of faults. */
#pragma once
#include "core/cluster/hash.h"

#define XID_CODE "xid"
#define FAULTS_RESENT_MS 600000 /* So often, a node that has faults is recorded again. */

struct fault_record {
    /* It has neither its times nor `moved_to`. For one part, no two findings have the same code. */
    const Pb__LoggedFault *fault;
    uint64_t part_key; /* 0 if the part cannot be told from others. */
    uint64_t age_ms;   /* Of an Xid. */
};

/* All the faults that a node has now, and its recent Xids. The log leaves out what it has already,
 * and ends the node's other faults, so a node can be recorded any number of times. */
struct node_faults {
    const char *node;
    int64_t time_ms; /* Since 1970. */
    struct fault_record *records;
    size_t n_records;
    uint64_t *part_keys; /* Of all the parts that are in the node. */
    size_t n_part_keys;
};

/* Stands for a UUID, a GUID or a serial number, in any node. These keys are stored. */
static inline uint64_t fault_part_key(const char *name)
{
    return name ? hash_text(0, name) : 0;
}

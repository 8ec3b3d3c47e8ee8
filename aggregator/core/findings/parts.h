/* Folds what is wrong with a node's cards and adapters into findings: one for all the parts that
 * have the same. */
#pragma once
#include "core/cluster/hash_map.h"
#include "wire/message.h"

/* Starts zeroed but for the first two members. */
struct part_findings {
    struct arena *arena;
    size_t n_cards; /* How many the node has. */
    struct part_group **groups;
    size_t count;
    struct hash_map by_finding;
};

enum part_kind {
    PART_NODE,
    PART_CARD, /* It is named by its PCI address. */
    PART_ADAPTER,
};

/* The finding's message does not name the part yet. Both are borrowed. */
void part_findings_add(struct part_findings *found, enum part_kind kind, const char *name,
                       Pb__Finding *finding);

/* A packed ProblemsReply, whose messages start with the parts. */
struct bytes part_findings_pack(const struct part_findings *found);

/* What a finding's message says of one card or adapter, or NULL if it does not name that part. */
const char *part_finding_text(const Pb__Finding *finding, enum part_kind kind, const char *name);

/* False for a finding that only says that a driver or a firmware is of another version. */
bool part_finding_is_fault(const Pb__Finding *finding, const char *text);

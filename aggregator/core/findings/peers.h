/* Counts the traits of many nodes, and says where a node differs from the clear majority of its
 * kind. Nodes with the same traits share one profile, so a large fleet takes little work. */
#pragma once
#include "core/cluster/hash_map.h"
#include "core/findings/traits.h"

/* Starts zeroed but for the arena, in which everything lives. */
struct peers {
    struct arena *arena;
    struct hash_map profiles, tallies;
    uint32_t n_nodes;
};

struct profile;

/* By the hash of its traits. NULL if it has not been added. */
struct profile *peers_find(const struct peers *peers, uint64_t hash);

/* `traits` must live in the arena. */
struct profile *peers_add(struct peers *peers, struct traits traits);

/* Counts one more node with this profile. */
void peers_count(struct peers *peers, const struct profile *profile);

/* Once all nodes are counted: the findings of a node with this profile, as a packed ProblemsReply.
 */
struct bytes peers_judge(struct peers *peers, struct profile *profile);

/* For an `odd-one-out` about links that a node lacks: the code that the fault has if the agent sees
 * them go down, which it forgets at a reboot. NULL for any other finding. */
const char *peers_loss_code(const Pb__Finding *finding);

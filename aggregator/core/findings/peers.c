#include "core/findings/peers.h"

#include "base/text.h"
#include "core/cluster/hash.h"
#include "core/findings/degraded.h"
#include "core/findings/list.h"
#include "core/findings/parts.h"

enum {
    LEAST_MAJORITY = 3,
    ODD_ONE_IN = 4,   /* A clear majority leaves at most one in this many. */
    RARE_ONE_IN = 20, /* More nodes than this that lack the same part were built without it. */
};

/* No message has a count of nodes, so that a node's finding stays the same while others change, and
 * the nodes of a rolling upgrade are listed together. */
static const struct rule {
    enum part_kind part;
    bool less;                        /* Only having less is odd. */
    bool structural;                  /* It may be how a few nodes were built. */
    const char *before, *after, *fix; /* The first two go around the value. */
    const char *loss_code;            /* Of the same fault, if the agent sees it happen. */
} rules[] = {
    [TRAIT_DRIVER] = {PART_CARD, .before = "driver ", "",
                      "install the same driver on all nodes of the kind"},
    [TRAIT_FIRMWARE] = {PART_CARD, .before = "firmware ", "",
                        "install the same firmware on all cards of the kind"},
    [TRAIT_POWER_LIMIT] =
        {PART_CARD, .before = "power limit ", "",
         "set the limit with the vendor's tool, as in `nvidia-smi -pl`, and check the node's power supplies and BMC"},
    [TRAIT_ECC] = {PART_CARD, .before = "ECC ", "",
                   "set the mode with the vendor's tool, as in `nvidia-smi -e`, and reset the GPU"},
    [TRAIT_LINKS] =
        {PART_CARD, true, true, "", " links to other GPUs",
         "reset the node's GPUs or reboot it; if the links stay down, have the board or bridge checked",
         "nvlink-down"},
    [TRAIT_GPUS] = {PART_NODE, true, true, "the number of GPUs is ", "",
                    "look for the card in `lspci` and the kernel log, and reseat or replace it"},
    [TRAIT_ADAPTERS] =
        {PART_NODE, true, true, "the number of adapters is ", "",
         "look for the adapter in `lspci` and the kernel log, and see that its driver is loaded"},
    [TRAIT_ADAPTER_FIRMWARE] = {PART_ADAPTER, .before = "firmware ", "",
                                "install the same firmware on all adapters of the kind"},
    [TRAIT_PORT_CABLED] = {PART_ADAPTER, true, true, "has ", "",
                           "check that it is cabled, and check the switch's port", "nic-down"},
    [TRAIT_PORT_RATE] = {PART_ADAPTER, true, false, "runs at ", "", NULL},
};

/* How often something was seen among the nodes of one kind. */
struct tally {
    uint32_t parts, nodes;
    uint32_t last_node;
    const struct trait *example;
    const struct tally *leader; /* In the tally of all values: that of the most common one. */
};

struct profile {
    struct traits traits;
    struct place {
        /* Of any value, of its value, and of its value with its addresses. */
        struct tally *all, *same, *layout;
    } * places; /* One for each trait. */
    bool judged;
    struct bytes findings;
};

struct profile *peers_find(const struct peers *peers, uint64_t hash)
{
    return hash_map_get(&peers->profiles, hash);
}

static struct tally *find_tally(struct peers *peers, uint64_t hash, const struct trait *trait)
{
    struct tally *tally = hash_map_get(&peers->tallies, hash);
    if (!tally) {
        tally = ARENA_NEW(peers->arena, struct tally);
        tally->example = trait;
        hash_map_put(peers->arena, &peers->tallies, hash, tally);
    }
    return tally;
}

struct profile *peers_add(struct peers *peers, struct traits traits)
{
    struct profile *profile = ARENA_NEW(peers->arena, struct profile);
    profile->traits = traits;
    profile->places = arena_alloc(peers->arena, traits.count * sizeof(*profile->places));
    for (size_t i = 0; i < traits.count; i++) {
        const struct trait *trait = &traits.items[i];
        uint64_t all = hash_number(hash_number(traits.kind, trait->type), trait->subject);
        uint64_t same = hash_text(all, trait->value), layout = same;
        for (size_t a = 0; a < trait->addresses.count; a++)
            layout = hash_text(layout, trait->addresses.items[a]);
        profile->places[i] =
            (struct place){find_tally(peers, all, trait), find_tally(peers, same, trait),
                           find_tally(peers, layout, trait)};
    }
    hash_map_put(peers->arena, &peers->profiles, traits.hash, profile);
    return profile;
}

static void count_part(struct tally *tally, uint32_t node)
{
    tally->parts++;
    tally->nodes += tally->last_node != node;
    tally->last_node = node;
}

void peers_count(struct peers *peers, const struct profile *profile)
{
    uint32_t node = ++peers->n_nodes;
    for (const struct place *place = profile->places;
         place < profile->places + profile->traits.count; place++) {
        count_part(place->all, node);
        count_part(place->same, node);
        if (place->layout != place->same)
            count_part(place->layout, node);
        if (!place->all->leader || place->same->parts > place->all->leader->parts)
            place->all->leader = place->same;
    }
}

static bool has_part_in(const struct profile *profile, const struct tally *tally)
{
    for (size_t i = 0; i < profile->traits.count; i++)
        if (profile->places[i].same == tally)
            return true;
    return false;
}

static bool is_at_most_one_in(uint32_t nodes, uint32_t one_in, const struct tally *all)
{
    return nodes == 1 || (uint64_t)nodes * one_in <= all->nodes;
}

static bool is_odd(const struct profile *profile, const struct trait *trait,
                   const struct place *place)
{
    const struct rule *rule = &rules[trait->type];
    const struct tally *all = place->all, *usual = all->leader;
    if (!usual || usual == place->same || usual->parts < LEAST_MAJORITY ||
        (uint64_t)(all->parts - usual->parts) * ODD_ONE_IN > all->parts)
        return false;
    if (rule->less && trait->amount >= usual->example->amount)
        return false;
    /* One card in eight may differ by design, but then it does so on every node. */
    if (!is_at_most_one_in(place->same->nodes, ODD_ONE_IN, all) ||
        (rule->structural && !is_at_most_one_in(place->layout->nodes, RARE_ONE_IN, all)))
        return false;
    /* Two large nodes do not outvote a small one, but a node's own cards can outvote one of them.
     */
    return usual->nodes >= LEAST_MAJORITY || (!rule->structural && has_part_in(profile, usual));
}

/* Which are missing can be told only if the others are where the usual node has them. */
static const char *name_missing(struct arena *arena, struct strings own, struct strings usual)
{
    struct strings missing = {0};
    size_t found = 0;
    for (size_t i = 0; i < usual.count; i++) {
        if (found < own.count && text_equal(own.items[found], usual.items[i]))
            found++;
        else
            strings_add(arena, &missing, usual.items[i]);
    }
    return found && found == own.count
               ? arena_concat(arena, "; it has none at ", strings_join(arena, missing, ", "), "")
               : "";
}

static Pb__Finding *describe(struct arena *arena, const struct trait *trait,
                             const struct trait *usual)
{
    const struct rule *rule = &rules[trait->type];
    bool of_port = trait->type == TRAIT_PORT_CABLED || trait->type == TRAIT_PORT_RATE;
    const char *message = arena_printf(arena, "%s%s%s%s, where most of its kind have %s%s",
                                       of_port ? arena_printf(arena, "port %u ", trait->port) : "",
                                       rule->before, trait->value, rule->after, usual->value,
                                       name_missing(arena, trait->addresses, usual->addresses));
    if (trait->type == TRAIT_PORT_RATE)
        return degraded_finding(arena, "nic-slow", message);
    Pb__Finding *finding = finding_new(arena, FINDING_WARNING, "odd-one-out", "%s", message);
    finding->fix = (char *)rule->fix;
    return finding;
}

struct bytes peers_judge(struct peers *peers, struct profile *profile)
{
    if (profile->judged)
        return profile->findings;
    struct part_findings found = {.arena = peers->arena, .n_cards = profile->traits.n_cards};
    for (size_t i = 0; i < profile->traits.count; i++) {
        const struct trait *trait = &profile->traits.items[i];
        const struct place *place = &profile->places[i];
        if (is_odd(profile, trait, place))
            part_findings_add(&found, rules[trait->type].part, trait->part,
                              describe(peers->arena, trait, place->all->leader->example));
    }
    profile->judged = true;
    return profile->findings = part_findings_pack(&found);
}

const char *peers_loss_code(const Pb__Finding *finding)
{
    for (size_t i = 0; text_equal(finding->code, "odd-one-out") && i < ARRAY_LEN(rules); i++)
        if (text_equal(rules[i].fix, finding->fix))
            return rules[i].loss_code;
    return NULL;
}

#include "slurm/parse.h"

#include "base/text.h"
#include "gres/record.h"
#include "gres/version.h"
#include "slurm/field.h"

#include <string.h>

static uint64_t subtract(uint64_t total, uint64_t part)
{
    return total > part ? total - part : 0;
}

static void read_resources(struct arena *scratch, const char *line, struct slurm_node *node)
{
    node->cpus = slurm_field_number(scratch, line, "CPUEfctv=");
    node->cpus = node->cpus ? node->cpus : slurm_field_number(scratch, line, "CPUTot=");
    node->has_cpus = node->cpus != 0;
    node->free_cpus = subtract(node->cpus, slurm_field_number(scratch, line, "CPUAlloc="));
    node->sockets = slurm_field_number(scratch, line, "Sockets=");
    node->threads_per_core = slurm_field_number(scratch, line, "ThreadsPerCore=");

    uint64_t real = slurm_field_number(scratch, line, "RealMemory=");
    node->has_memory = real != 0;
    node->memory_bytes = subtract(real, slurm_field_number(scratch, line, "MemSpecLimit=")) * MIB;
    node->free_memory_bytes =
        subtract(node->memory_bytes, slurm_field_number(scratch, line, "AllocMem=") * MIB);
}

/* "ib" becomes ib=true, and both "rack=r1" and "rack:r1" become rack=r1. */
static bool add_feature(struct arena *arena, struct labels *labels, const char *feature,
                        struct error *err)
{
    size_t length = strcspn(feature, "=:");
    Pb__Label *label = label_new(arena, arena_strndup(arena, feature, length),
                                 feature[length] ? feature + length + 1 : LABEL_TRUE);
    const char *earlier = labels_find(*labels, label->name);
    if (earlier)
        return text_equal(earlier, label->value) ||
               FAIL(err, ERR_INVALID, "an earlier one has the same name");
    if (labels->count == MAX_LABELS)
        return FAIL(err, ERR_INVALID, "only the first %d become labels", MAX_LABELS);
    if (!label_check(label, err))
        return false;
    ARENA_APPEND(arena, labels->items, labels->count, label);
    return true;
}

static struct slurm_features read_features(struct slurm_snapshot *snapshot, const char *text)
{
    /* Neighbours mostly have the same, and then share them. */
    if (snapshot->n_nodes && text_equal(snapshot->nodes[snapshot->n_nodes - 1].features.text, text))
        return snapshot->nodes[snapshot->n_nodes - 1].features;
    struct arena *arena = snapshot->arena;
    struct slurm_features features = {.text = arena_strdup(arena, text)};
    struct strings words = strings_split(arena, text, ",");
    struct error err;
    for (size_t i = 0; i < words.count; i++)
        if (!add_feature(arena, &features.labels, words.items[i], &err) && !features.left_out)
            features.left_out = text_clean(arena_printf(
                arena, "Slurm's feature '%.100s' is no label: %s", words.items[i], err.message));
    return features;
}

static bool parse_node(struct slurm_snapshot *snapshot, struct arena *scratch, char *line,
                       struct error *err)
{
    struct arena *arena = snapshot->arena;
    struct slurm_node node = {0};
    /* Free text comes last, and is cut off before anything is looked for. */
    char *reason = strstr(line, " Reason=");
    node.reason =
        reason ? text_clean(arena_strndup(arena, reason + strlen(" Reason="), 500)) : NULL;
    static const char *const free_texts[] = {" Reason=", " Comment=", " Extra="};
    for (size_t i = 0; i < ARRAY_LEN(free_texts); i++)
        if ((reason = strstr(line, free_texts[i])))
            *reason = '\0';

    node.name = slurm_field(arena, line, "NodeName=");
    node.host = slurm_field(arena, line, "NodeHostName=");
    node.address = slurm_field(arena, line, "NodeAddr=");
    node.state = strings_split(
        arena, gres_type_of_model(scratch, slurm_field(scratch, line, "State=")), "+");
    node.completing = strings_contain(node.state, "completing");
    node.planned = strings_contain(node.state, "planned");
    node.powered_down = strings_contain(node.state, "powered_down") ||
                        strings_contain(node.state, "powering_down") ||
                        strings_contain(node.state, "powering_up");
    node.unschedulable_reason = slurm_node_unschedulable_reason(&node);
    node.last_busy = slurm_field(arena, line, "LastBusyTime=");
    node.partitions = strings_split(arena, slurm_field(scratch, line, "Partitions="), ",");
    node.features = read_features(snapshot, slurm_field_if_set(scratch, line, "ActiveFeatures="));
    node.gres = slurm_field(arena, line, "Gres=");
    node.gres_used = slurm_field(arena, line, "GresUsed=");
    read_resources(scratch, line, &node);
    const char *owner = slurm_field_if_set(scratch, line, "Owner="); /* "user1(1000)" */
    node.owner = owner ? arena_strndup(arena, owner, strcspn(owner, "(")) : NULL;
    const char *label = slurm_field_if_set(scratch, line, "MCS_label=");
    node.mcs_label = label ? arena_strdup(arena, label) : NULL;
    unsigned version = slurm_version_parse(slurm_field(scratch, line, "Version="));
    snapshot->version = version > snapshot->version ? version : snapshot->version;
    if (!node.name || !node.state.count)
        return FAIL(err, ERR_INVALID, "scontrol gave a node with no State");
    ARENA_APPEND(arena, snapshot->nodes, snapshot->n_nodes, node);
    return true;
}

bool slurm_parse_nodes(struct slurm_snapshot *snapshot, const char *text, struct error *err)
{
    AUTO(arena) scratch = arena_new();
    for (const char *line = text; *(line += strspn(line, "\n")); line += strcspn(line, "\n")) {
        arena_reset(scratch);
        /* Any other line is the rest of an admin's text. */
        if (text_after(line, "NodeName=") &&
            !parse_node(snapshot, scratch, arena_strndup(scratch, line, strcspn(line, "\n")), err))
            return false;
    }
    slurm_snapshot_sort(snapshot);
    return snapshot->n_nodes ||
           FAIL(err, ERR_INVALID, "scontrol's list of nodes is not understood: '%.60s'", text);
}

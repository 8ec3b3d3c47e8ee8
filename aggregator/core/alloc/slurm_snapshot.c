#include "core/alloc/slurm_snapshot.h"

#include "base/text.h"
#include "core/alloc/drain.h"
#include "gres/hostlist.h"

#include <string.h>

struct slurm_snapshot *slurm_snapshot_new(mono_ns polled_at)
{
    struct slurm_snapshot *snapshot = xcalloc(1, sizeof(*snapshot));
    *snapshot = (struct slurm_snapshot){.arena = arena_new(), .polled_at = polled_at};
    return snapshot;
}

void slurm_snapshot_free(struct slurm_snapshot *snapshot)
{
    if (snapshot)
        arena_free(snapshot->arena);
    free(snapshot);
}

void slurm_job_copy_details(struct arena *arena, struct slurm_job *to, const struct slurm_job *from)
{
    to->described = from->described;
    to->sluid = arena_strdup(arena, from->sluid);
    to->n_lines = from->n_lines;
    to->lines = from->n_lines ? arena_alloc(arena, from->n_lines * sizeof(*to->lines)) : NULL;
    for (size_t i = 0; i < from->n_lines; i++)
        to->lines[i] = (struct slurm_job_line){arena_strdup(arena, from->lines[i].nodes),
                                               arena_strdup(arena, from->lines[i].gres)};
}

struct slurm_job *slurm_snapshot_add_job(struct slurm_snapshot *snapshot,
                                         const struct slurm_job *job)
{
    struct slurm_job copy = *job;
    const char **texts[] = {&copy.label,   &copy.user,      &copy.nodes, &copy.name,
                            &copy.account, &copy.partition, &copy.start};
    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        *texts[i] = arena_strdup(snapshot->arena, *texts[i]);
    slurm_job_copy_details(snapshot->arena, &copy, job);
    ARENA_APPEND(snapshot->arena, snapshot->jobs, snapshot->n_jobs, copy);
    return &snapshot->jobs[snapshot->n_jobs - 1];
}

static int compare_nodes(const void *a, const void *b)
{
    return strcmp(((const struct slurm_node *)a)->name, ((const struct slurm_node *)b)->name);
}

static int compare_jobs(const void *a, const void *b)
{
    return COMPARE(((const struct slurm_job *)a)->id, ((const struct slurm_job *)b)->id);
}

static int compare_partitions(const void *a, const void *b)
{
    return strcmp(((const struct slurm_partition *)a)->name,
                  ((const struct slurm_partition *)b)->name);
}

void slurm_snapshot_sort(struct slurm_snapshot *snapshot)
{
    sort(snapshot->partitions, snapshot->n_partitions, sizeof(*snapshot->partitions),
         compare_partitions);
    sort(snapshot->nodes, snapshot->n_nodes, sizeof(*snapshot->nodes), compare_nodes);
    sort(snapshot->jobs, snapshot->n_jobs, sizeof(*snapshot->jobs), compare_jobs);
}

struct slurm_node *slurm_snapshot_node(const struct slurm_snapshot *snapshot, const char *name)
{
    struct slurm_node key = {.name = name};
    return snapshot->n_nodes
               ? bsearch(&key, snapshot->nodes, snapshot->n_nodes, sizeof(key), compare_nodes)
               : NULL;
}

struct slurm_job *slurm_snapshot_job(const struct slurm_snapshot *snapshot, uint64_t id)
{
    struct slurm_job key = {.id = id};
    return snapshot->n_jobs
               ? bsearch(&key, snapshot->jobs, snapshot->n_jobs, sizeof(key), compare_jobs)
               : NULL;
}

const struct slurm_partition *slurm_snapshot_partition(const struct slurm_snapshot *snapshot,
                                                       const char *name)
{
    struct slurm_partition key = {.name = name};
    return snapshot->n_partitions ? bsearch(&key, snapshot->partitions, snapshot->n_partitions,
                                            sizeof(*snapshot->partitions), compare_partitions)
                                  : NULL;
}

const struct slurm_reservation *slurm_snapshot_reservation(const struct slurm_snapshot *snapshot,
                                                           const char *name)
{
    for (size_t i = 0; name && i < snapshot->n_reservations; i++)
        if (text_equal(snapshot->reservations[i]->name, name))
            return snapshot->reservations[i];
    return NULL;
}

/* An IPv4 address has no domain to leave out. */
static size_t length_without_domain(const char *name)
{
    return name[strspn(name, "0123456789.")] ? strcspn(name, ".") : strlen(name);
}

static int compare_machines(const void *left, const void *right)
{
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    size_t length = length_without_domain(a);
    int order = COMPARE(length, length_without_domain(b));
    return order ? order : strncasecmp(a, b, length);
}

static void add_machine(struct slurm_snapshot *snapshot, const char *name)
{
    if (name && !slurm_snapshot_node(snapshot, name))
        strings_add(snapshot->arena, &snapshot->machines, arena_strdup(snapshot->arena, name));
}

void slurm_snapshot_list_machines(struct slurm_snapshot *snapshot)
{
    AUTO(arena) scratch = arena_new();
    for (size_t i = 0; i < snapshot->n_nodes; i++) {
        strings_add(snapshot->arena, &snapshot->machines, snapshot->nodes[i].name);
        add_machine(snapshot, snapshot->nodes[i].host);
        add_machine(snapshot, snapshot->nodes[i].address);
    }
    for (const struct slurm_job *job = snapshot->jobs; job < snapshot->jobs + snapshot->n_jobs;
         job++) {
        struct error err;
        arena_reset(scratch);
        const struct hostlist *nodes =
            job->holds && job->nodes ? hostlist_parse(scratch, job->nodes, &err) : NULL;
        struct strings names = nodes ? hostlist_expand(scratch, nodes) : (struct strings){0};
        for (size_t i = 0; i < names.count; i++)
            add_machine(snapshot, names.items[i]);
    }
    sort(snapshot->machines.items, snapshot->machines.count, sizeof(char *), compare_machines);
}

bool slurm_snapshot_mentions(const struct slurm_snapshot *snapshot, const char *machine)
{
    return machine && snapshot->machines.count &&
           bsearch(&machine, snapshot->machines.items, snapshot->machines.count, sizeof(machine),
                   compare_machines);
}

const char *slurm_node_unschedulable_reason(const struct slurm_node *node)
{
    /* A node that is to reboot or power down takes jobs until it is idle, unless it drains too. */
    static const char *open[] = {"idle",         "mixed",          "allocated",
                                 "completing",   "planned",        "cloud",
                                 "dynamic_norm", "dynamic_future", "reboot_requested",
                                 "power_down",   "reserved",       "maintenance"};
    if (node->powered_down)
        return "powered_down";
    if (strings_contain(node->state, "drain"))
        return "drained";
    /* A word that we do not know may well mean that nothing starts. */
    for (size_t i = 0; i < node->state.count; i++)
        if (!strings_contain((struct strings){open, ARRAY_LEN(open)}, node->state.items[i]))
            return "down";
    return strings_contain(node->state, "reserved") || strings_contain(node->state, "maintenance")
               ? "reserved"
               : NULL;
}

/* A resume would undo any of these. */
static bool is_in_others_hands(const struct slurm_node *node)
{
    static const char *const words[] = {"down", "fail", "reboot_requested", "reboot_issued"};
    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strings_contain(node->state, words[i]))
            return true;
    return false;
}

bool slurm_node_is_our_drain(const struct slurm_node *node)
{
    return text_after(node->reason, DRAIN_PREFIX) && strings_contain(node->state, "drain") &&
           !is_in_others_hands(node);
}

/* A reason on a node that takes jobs means nothing: 24.11 keeps it when a busy node is resumed. */
bool slurm_node_is_untouched(const struct slurm_node *node)
{
    return (!node->reason || !node->unschedulable_reason) &&
           !strings_contain(node->state, "drain") && !is_in_others_hands(node);
}

/* Chooses each node's allocation source, and asks all the sources at once. The rest of the core
 * goes through this and source.h, and names no scheduler. */
#pragma once
#include "core/alloc/drain.h"
#include "core/alloc/source.h"
#include "core/alloc/update.h"

/* Makes `alloc->cluster` too. `alloc` must stay where it is until alloc_clear. */
void alloc_init(struct alloc *alloc, const struct policy *policy, holder_sink *sink);
void alloc_clear(struct alloc *alloc);

/* Calls cluster_set_policy. A node that now has another source does not wait for its turn. */
void alloc_set_policy(struct alloc *alloc, const struct policy *policy);

/* Takes over the news. Each node keeps to the news before, whole and with its true age, until the
 * second function or anything else updates it. That one returns the node, or NULL when all are
 * done.
 */
void alloc_take_update(struct alloc *alloc, struct alloc_update update);
struct node *alloc_update_next(struct alloc *alloc);

/* Why no claim can be granted on any node, or NULL. */
const char *alloc_claim_refusal(const struct alloc *alloc);

/* Whether any node can be in the pool. */
bool alloc_has_pool(const struct alloc *alloc, enum alloc_pool pool);

/* The word for a node that is left out because it is not in the pool that is wanted. */
const char *alloc_pool_word(enum alloc_pool own, enum alloc_pool wanted);

/* The id to show for the process's job or pod, or NULL. */
const char *alloc_job_of_process(const struct node *node, const Pb__Process *process);

/* Why a claim on the node of this name may not be renewed, or NULL. */
const char *alloc_renewal_refusal(const struct alloc *alloc, const char *name);

/* Whether a scheduler lists the node, or may do so for all that is known. */
bool alloc_may_list(const struct alloc *alloc, const struct node *node);

/* When the oldest knowledge of any source was gathered, or ALLOC_ALWAYS_CURRENT. */
mono_ns alloc_known_at(const struct alloc *alloc);

/* The same for the source of one node. */
mono_ns alloc_node_known_at(const struct alloc *alloc, const struct node *node);

/* Fails with ERR_INVALID if the job names a partition or reservation that does not exist. */
MUST_USE bool alloc_check_names(const struct alloc *alloc, const struct job_needs *needs,
                                struct error *err);

/* What keeps a job from starting on the node at `start`, apart from its GPUs. With `emptied`, as if
 * all the jobs there had ended. Nothing does on a node that no scheduler lists. The answer depends
 * on more than the node's facts, unless the job is the `smallest`. */
struct job_obstacle alloc_find_obstacle(const struct node *node, const struct job_needs *needs,
                                        mono_ns start, bool emptied);

/* When the last time limit of the node's jobs runs out. ALLOC_NEVER if one has none, or if that is
 * not known. */
mono_ns alloc_jobs_end_by(const struct node *node);

/* These call check_unreported and check_self of each source. */
void alloc_check_unreported(const struct alloc *alloc, const struct hostlist *wanted,
                            struct arena *arena, Pb__ProblemsReply *out);
void alloc_check_sources(const struct alloc *alloc, struct arena *arena, Pb__ProblemsReply *out);

/* Lists what jobs hold beyond their holders in the cluster, as on a node that has no agent. */
struct holding_sink {
    void *context;
    bool (*wants)(void *context, const char *job);
    void (*take)(void *context, const char *job, uint32_t gpus, uint64_t shares);
};
void alloc_list_unseen_holdings(const struct alloc *alloc, struct holding_sink sink);

/* Whether there is a scheduler that answers, and `id` could be one of its jobs. */
bool alloc_can_look_up(const struct alloc *alloc, const char *id);

/* How the scheduler's configuration places requests, unless a request says otherwise. */
struct alloc_defaults {
    bool least_loaded, span;
    bool exact_types; /* A request must spell out a GPU's whole type. */
};

struct alloc_defaults alloc_defaults_of(const struct policy *policy);

void alloc_note_failed_drain(const struct alloc *alloc, const struct drain_action *action);

/* An action is not repeated for a node within `repeat_after`. */
struct drain_plan alloc_plan_drains(const struct alloc *alloc, struct arena *arena,
                                    const struct drain_rules *rules, drain_finder *find,
                                    struct drain_history *history, mono_ns repeat_after,
                                    mono_ns now);

/* The version that the scheduler's nodes run, such as "22.05", or NULL if it is not known. */
char *alloc_scheduler_version(const struct alloc *alloc, struct arena *arena);

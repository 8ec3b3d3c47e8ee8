#include "core/core.h"

#include "base/text.h"
#include "core/journal.h"

struct core *core_new(const struct policy *policy, uint64_t epoch, mono_ns now)
{
    struct core *core = xcalloc(1, sizeof(*core));
    core->view = view_new(policy);
    core->journal = journal_new(core->view, epoch, now);
    core->scratch = arena_new();
    core->started_at = now;
    return core;
}

void core_free(struct core *core)
{
    if (!core)
        return;
    journal_free(core->journal);
    view_free(core->view);
    arena_free(core->scratch);
    free(core);
}

void core_forget(struct core *core, struct node_list nodes, mono_ns now)
{
    for (size_t i = 0; i < nodes.count; i++)
        journal_forget(core->journal, nodes.items[i], now);
    view_drop(core->view, nodes);
}

void core_set_policy(struct core *core, const struct policy *policy, mono_ns now)
{
    view_set_policy(core->view, policy);

    /* A node that slurm.conf now calls otherwise comes back under that name. */
    arena_reset(core->scratch);
    struct node_list all = view_nodes_unsorted(core->view), renamed = {0};
    for (size_t i = 0; i < all.count; i++)
        if (!text_equal(all.items[i]->name,
                        view_name_for(core->view, all.items[i]->inventory->node)))
            ARENA_APPEND(core->scratch, renamed.items, renamed.count, all.items[i]);
    core_forget(core, renamed, now);
}

static bool take_report(struct core *core, const struct report *report, const char *peer,
                        mono_ns now, struct error *err)
{
    if (report->inventory)
        return view_take_inventory(core->view, report, peer, now, err);

    struct node *node;
    if (!view_take_load(core->view, report, now, &node, err))
        return false;
    if (node) {
        journal_review(core->journal, node, now);
        journal_sample(core->journal, node, now);
    }
    return true;
}

bool core_ingest(struct core *core, const struct bytes *frames, size_t n_frames, const char *peer,
                 mono_ns now, struct error *err)
{
    arena_reset(core->scratch);
    struct report report;
    bool taken =
        (n_frames == 2 || FAIL(err, ERR_INVALID, "it has %zu frames instead of two", n_frames)) &&
        report_decode(core->scratch, frames[0], frames[1], &report, err) &&
        take_report(core, &report, peer, now, err);
    core->reports_received++;
    core->reports_rejected += !taken;
    return taken;
}

void core_tick(struct core *core, mono_ns now)
{
    view_catch_up(core->view);
    journal_tick(core->journal, now);
}

struct batch *core_take_batch(struct core *core)
{
    return journal_take_batch(core->journal);
}

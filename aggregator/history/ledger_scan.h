/* Reads the part of ledger.db that a request selects. */
#pragma once
#include "history/ledger.h"

/* A list that is empty selects all. */
struct selection {
    wall_ms since, until;
    const struct hostlist *nodes; /* NULL for all. */
    struct strings types, jobs;
    struct hash_map users, accounts, partitions;
};

/* `filter` may be NULL. The times are read as calendar_parse does. Without `until` the period has
 * no end. Without `since` it is `usual_days` long, or has no start if that is 0. Fails with
 * ERR_INVALID. */
MUST_USE bool selection_read(const struct history_question *question, const Pb__Filter *filter,
                             const char *since, const char *until, int usual_days,
                             struct selection *out, struct error *err);

bool selection_names_owners(const struct selection *selection);
bool selection_takes_type(const struct selection *selection, const char *type);

/* Narrows it to the user that the caller is, if the caller may see no other. */
void selection_keep_to_caller(struct selection *selection, const struct history_question *question);

struct run_row {
    int64_t id;
    const char *job, *name;
    const struct use_owner *owner;
    enum run_state state;
    wall_ms start, end; /* The end is exact only if it was seen. */
};

struct run_rows {
    struct run_row *items;
    size_t count;
};

struct place_row {
    const char *node, *type;
};

struct use_row {
    int64_t day, place, run, gpu;
    const struct use_owner *owner;
    bool carried;       /* Its run had started on an earlier day. */
    struct day_use use; /* Its curve is whole only if the selection's period cuts it. */
};

/* Starts zeroed, but for the first three. What it returns lives in the arena. */
struct ledger_scan {
    struct history_file *file;
    struct arena *arena;
    const struct selection *selection;
    bool whole_curves;
    struct hash_map owners, places, gpus;
};

/* These two are NULL for one that is not selected. */
const struct use_owner *ledger_scan_owner(struct ledger_scan *scan, int64_t id);
const struct place_row *ledger_scan_place(struct ledger_scan *scan, int64_t id);

struct gpu_label ledger_scan_gpu(struct ledger_scan *scan, const struct use_row *row);
bool ledger_scan_run(struct ledger_scan *scan, int64_t id, struct run_row *out);

/* The selected owners' runs of the job, claim or whole array with this id, the latest first. */
struct run_rows ledger_scan_runs_named(struct ledger_scan *scan, const char *id);

/* The days that have something of the period, in order. */
struct day_rows {
    struct day_row {
        int64_t number;
        bool whole; /* All that it has is in the period. */
    } * items;
    size_t count;
};
struct day_rows ledger_scan_days(struct ledger_scan *scan);

/* These visit each selected use that touches the period, until `visit` returns false. */
typedef bool use_visitor(void *context, const struct use_row *row);
void ledger_scan_uses(struct ledger_scan *scan, struct day_rows days, use_visitor *visit,
                      void *context);
bool ledger_scan_uses_of_run(struct ledger_scan *scan, int64_t run, use_visitor *visit,
                             void *context);

/* From the run's last day back to `first_day`. */
void ledger_scan_latest_uses(struct ledger_scan *scan, int64_t run, int64_t first_day,
                             use_visitor *visit, void *context);

#include "etcd/move.h"

#include "base/text.h"
#include "etcd/election.h"
#include "store/database.h"
#include "wire/decode.h"

#include <gpuroll_store.pb-c.h>
#include <stdio.h>

#define TRIES 20

struct move {
    struct arena *arena;
    const char *state_dir;
    struct database *database;
    struct election election;
    struct term_log log;
    struct store_records local, shared;
    struct error *err;
};

static bool fail_in_etcd(struct move *move)
{
    return FAIL(move->err, ERR_REFUSED, "etcd: %s", move->election.gateway.fault.cause);
}

static bool read_local(void *context, const char *key, struct bytes value, struct error *err)
{
    (void)err;
    if (!text_after(key, "node/"))
        store_records_add(context, key, value);
    return true;
}

static bool discard_none(void *context, const char *key)
{
    (void)context;
    (void)key;
    return false;
}

/* It leads while it works. An aggregator that was killed stays a candidate until its lease ends. */
static bool keep_lead(struct move *move)
{
    struct election *election = &move->election;
    const struct etcd_options *options = election->gateway.options;
    if (clock_now() + options->lease / 2 < election->leads_until)
        return true;
    bool answered = false;
    for (int tried = 0; tried < TRIES; tried++) {
        answered = election_round(election, true);
        if (answered && election->leads_until && election->roll.n_candidates == 1)
            return true;
        if (answered && election->not_standing.trouble)
            return FAIL(move->err, ERR_REFUSED, "etcd: %s", election->not_standing.cause);
        clock_sleep_until(clock_now() + election_step(options));
    }
    return answered ? FAIL(move->err, ERR_REFUSED, "an aggregator is using %s; stop them all first",
                           options->prefix)
                    : fail_in_etcd(move);
}

/* With no records, it sets whether the store is closed. */
static bool commit_part(struct move *move, const struct store_record *records, size_t count,
                        bool closed)
{
    struct gateway *gateway = &move->election.gateway;
    enum commit_outcome outcome = COMMIT_UNKNOWN;
    move->log.serial++;
    for (int tried = 0; outcome == COMMIT_UNKNOWN && tried < TRIES; tried++) {
        if (!keep_lead(move))
            return false;
        mono_ns timeout = gateway->options->lease / 2;
        outcome = count ? layout_commit(gateway, &move->log, records, count, timeout)
                        : layout_set_closed(gateway, &move->log, move->election.roll.store_id,
                                            closed, timeout);
    }
    if (outcome == COMMIT_TERM_OVER)
        return FAIL(move->err, ERR_REFUSED, "the connection to etcd was lost; run this again");
    return outcome == COMMIT_DONE || fail_in_etcd(move);
}

static bool write_shared(struct move *move, struct store_records records)
{
    for (size_t done = 0, count; done < records.count; done += count) {
        count = layout_count_fitting(records.items + done, records.count - done);
        if (!commit_part(move, records.items + done, count, false))
            return false;
    }
    return true;
}

/* Deletes all of `gone`, and then writes `added`, in one transaction. */
static bool write_local(struct move *move, struct store_records gone, struct store_records added)
{
    struct write *first = NULL, *last = NULL;
    for (size_t i = 0; i < gone.count + added.count; i++) {
        struct store_record record = i < gone.count ? gone.items[i] : added.items[i - gone.count];
        struct write *write = arena_alloc(move->arena, sizeof(*write) + strlen(record.key) + 1);
        memcpy(write->key, record.key, strlen(record.key) + 1);
        write->value = record.value;
        if (last)
            last->hh.next = write;
        first = first ? first : write;
        last = write;
    }
    return database_commit(move->database, first, false, move->err);
}

/* The records of all kinds but one, or with `deleting` their deletions. */
static struct store_records all_but(struct store_records records, const char *kind, bool deleting)
{
    struct store_records out = {.arena = records.arena};
    for (size_t i = 0; i < records.count; i++)
        if (!text_after(records.items[i].key, kind))
            store_records_add(&out, records.items[i].key,
                              deleting ? (struct bytes){0} : records.items[i].value);
    return out;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct store_record *)a)->key, ((const struct store_record *)b)->key);
}

/* The destination may have only what an interrupted move has put there. */
static bool check_nothing_is_lost(struct move *move, struct store_records from,
                                  struct store_records to, const char *name)
{
    sort(from.items, from.count, sizeof(*from.items), compare_keys);
    for (const struct store_record *record = to.items; record < to.items + to.count; record++)
        if (core_is_promise(record->key) &&
            !(from.count && bsearch(record, from.items, from.count, sizeof(*record), compare_keys)))
            return FAIL(move->err, ERR_REFUSED,
                        "%s already holds a store, with %.100s; nothing has been moved", name,
                        record->key);
    return true;
}

static struct store_record fence_record(struct store_records records)
{
    for (size_t i = 0; i < records.count; i++)
        if (text_equal(records.items[i].key, "fence/"))
            return records.items[i];
    return (struct store_record){.key = "fence/"};
}

static uint64_t fence_of(struct store_records records)
{
    struct error err;
    const Pb__Stored *stored = message_decode(records.arena, &pb__stored__descriptor,
                                              fence_record(records).value, &reply_limits, &err);
    return stored && stored->value_case == PB__STORED__VALUE_FENCE ? stored->fence : 0;
}

/* A closed store keeps the fence of the file that has its claims, and that file's only rises. */
static bool check_claims_are_local(struct move *move)
{
    return (move->local.count && fence_of(move->local) >= fence_of(move->shared)) ||
           FAIL(move->err, ERR_REFUSED,
                "the claims are neither in etcd nor in %s; run this on the state folder that "
                "move-store last used",
                move->state_dir);
}

static void report(struct store_records records, const char *destination, const char *next)
{
    size_t claims = 0, others = 0;
    for (size_t i = 0; i < records.count; i++) {
        bool is_claim = text_after(records.items[i].key, "claim/");
        claims += is_claim;
        others += !is_claim && core_is_promise(records.items[i].key);
    }
    printf("Moved to %s: claims %zu, disabled GPUs and silences %zu.\n%s\n", destination, claims,
           others, next);
}

/* The fence stays in SQLite too, since its record has a clock that belongs to the known nodes. */
static bool move_to_etcd(struct move *move)
{
    struct store_record fence = fence_record(move->local);
    if (!move->local.count)
        return FAIL(move->err, ERR_REFUSED, "%s holds no store; check --state-dir",
                    move->state_dir);
    if (!(move->election.roll.closed
              ? check_claims_are_local(move)
              : check_nothing_is_lost(move, move->local, move->shared, "etcd")) ||
        !commit_part(move, &fence, 1, false) || !commit_part(move, NULL, 0, true) ||
        !write_shared(move, all_but(move->shared, "fence/", true)) ||
        !write_shared(move, move->local) || !commit_part(move, NULL, 0, false) ||
        !write_local(move, all_but(move->local, "fence/", true), (struct store_records){0}))
        return false;
    report(move->local, "etcd", "Start the aggregators with the setting `etcd`.");
    return true;
}

/* The store in etcd is closed, or an aggregator that still used it would grant the GPUs again. */
static bool take_out(struct move *move)
{
    if (!move->shared.count)
        return FAIL(move->err, ERR_REFUSED, "etcd holds no store under %s; check etcd.prefix",
                    move->election.gateway.options->prefix);
    return check_nothing_is_lost(move, move->shared, move->local, move->state_dir) &&
           write_local(move, all_but(move->local, "fence/", true),
                       all_but(move->shared, "release/", false)) &&
           commit_part(move, NULL, 0, true);
}

static bool move_to_sqlite(struct move *move)
{
    bool taken_out = move->election.roll.closed;
    if (!(taken_out ? check_claims_are_local(move) : take_out(move)) ||
        !write_shared(move, all_but(move->shared, "fence/", true)))
        return false;
    report(taken_out ? move->local : move->shared, move->state_dir,
           "Remove the setting `etcd`, and start this aggregator with `authority = true`.");
    return true;
}

static bool read_both(struct move *move)
{
    move->database =
        database_open(move->state_dir,
                      (struct database_reader){read_local, discard_none, &move->local}, move->err);
    if (!move->database || !keep_lead(move))
        return false;
    move->log =
        (struct term_log){.lease = move->election.lease, .term = move->election.roll.first.term};
    return layout_list(&move->election.gateway, &move->shared) || fail_in_etcd(move);
}

bool move_store(const char *destination, const struct etcd_options *options, const char *state_dir,
                struct error *err)
{
    bool to_etcd = text_equal(destination, "etcd");
    if (!to_etcd && !text_equal(destination, "sqlite"))
        return FAIL(err, ERR_INVALID, "say where to: 'move-store etcd' or 'move-store sqlite'");
    if (!options->members.count)
        return FAIL(err, ERR_INVALID, "move-store needs the setting `etcd`, in either direction");
    AUTO(arena) arena = arena_new();
    struct move move = {arena, state_dir, .local.arena = arena, .shared.arena = arena, .err = err};
    election_init(&move.election, options, "move-store");
    bool moved = read_both(&move) && (to_etcd ? move_to_etcd(&move) : move_to_sqlite(&move));
    election_clear(&move.election);
    database_close(move.database);
    return moved;
}

#include "history/writer.h"

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "history/calendar.h"
#include "history/fault_file.h"
#include "history/ledger.h"
#include "history/series_file.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define LARGEST_RESERVE GIB
#define RESERVE_PARTS 20 /* On a small disk, the reserve is one in this many bytes. */
#define LEAST_RESERVE (4 * MIB)
#define MS_PER_TRIM 600000
#define LONGEST_LOG_BYTES (64 * MIB)

struct kept_file {
    const struct file_format *format;
    struct history_file file;
    struct row_ids ids;
    struct error failure;
    bool write_failed; /* Then only a write shows that the failure is over. */
};

struct history_writer {
    struct arena *arena;
    const char *state_dir, *folder;
    struct history_options options;
    struct kept_file ledger, series, faults;
    int64_t faults_trimmed_at; /* In units of MS_PER_TRIM. */
    struct error no_room;
    bool has_started, over_size, has_trimmed;
    bool in_span;      /* The ledger's latest span of recording goes on. */
    struct error loss; /* Why the latest records were not stored. */
    char damage[sizeof(((struct history_health *)NULL)->damage)];
};

struct history_writer *history_writer_new(const char *state_dir,
                                          const struct history_options *options)
{
    struct arena *arena = arena_new();
    struct history_writer *writer = ARENA_NEW(arena, struct history_writer);
    *writer = (struct history_writer){arena,
                                      arena_strdup(arena, state_dir),
                                      arena_concat(arena, state_dir, "/history", ""),
                                      *options,
                                      .ledger = {.format = &ledger_format},
                                      .series = {.format = &series_format}};
    writer->faults.format = &fault_format;
    return writer;
}

static void close_file(struct kept_file *kept)
{
    history_file_close(&kept->file);
    row_ids_clear(&kept->ids);
}

void history_writer_free(struct history_writer *writer)
{
    close_file(&writer->ledger);
    close_file(&writer->series);
    close_file(&writer->faults);
    arena_free(writer->arena);
}

const char *history_writer_folder(const struct history_writer *writer)
{
    return writer->folder;
}

static uint64_t size_of(const char *folder, const char *name, const char *suffix)
{
    AUTO(arena) arena = arena_new();
    struct stat status;
    return stat(arena_printf(arena, "%s/%s%s", folder, name, suffix), &status) == 0
               ? (uint64_t)status.st_size
               : 0;
}

/* The claims' store needs room for its journal, and for a second copy when it is written anew. */
static bool check_room(const struct history_writer *writer, struct error *err)
{
    AUTO(arena) arena = arena_new();
    struct statvfs disk;
    if (writer->over_size)
        return FAIL(err, ERR_REFUSED, "its latest day alone takes more than its max_size of %s",
                    format_size(arena, writer->options.max_bytes));
    if (statvfs(writer->folder, &disk) != 0 && statvfs(writer->state_dir, &disk) != 0)
        return true;
    uint64_t reserve = disk.f_blocks * disk.f_frsize / RESERVE_PARTS;
    reserve = reserve > LARGEST_RESERVE ? LARGEST_RESERVE
              : reserve < LEAST_RESERVE ? LEAST_RESERVE
                                        : reserve;
    reserve += 2 * size_of(writer->state_dir, "aggregator.db", "");
    return !disk.f_blocks || disk.f_bavail * disk.f_frsize >= reserve ||
           FAIL(err, ERR_REFUSED,
                "the disk of %s is nearly full, and its last %s are left for claims",
                writer->folder, format_size(arena, reserve));
}

/* Returns whether it is fit for use. After a failure it is opened again, since SQLite would not
 * notice that a file has become writable. */
static bool settle(struct kept_file *kept)
{
    struct history_file *file = &kept->file;
    if (!file->err.code)
        return true;
    kept->failure = file->err;
    if (file->err.code == ERR_INVALID) {
        log_warning("a file of the history is damaged, and is set aside: %s", file->err.message);
        history_file_set_aside(file);
    }
    close_file(kept);
    return false;
}

static void prepare_ledger(struct history_writer *writer)
{
    if (!writer->has_started)
        ledger_lose_sight(&writer->ledger.file);
    writer->has_started = writer->has_started || !writer->ledger.file.err.code;
}

static bool open_file(struct history_writer *writer, struct kept_file *kept)
{
    if (kept->file.db && !history_file_has_moved(&kept->file))
        return true;
    close_file(kept);
    if (mkdir(writer->folder, 0700) != 0 && errno != EEXIST)
        return FAIL(&kept->failure, ERR_REFUSED, "cannot make %s: %s", writer->folder,
                    strerror(errno));
    /* A damaged file makes way for a new one. */
    for (int tries = 0; tries < 2; tries++) {
        if (history_file_open(&kept->file, writer->folder, kept->format) && kept == &writer->ledger)
            prepare_ledger(writer);
        if (settle(kept)) {
            kept->failure.code = kept->write_failed ? kept->failure.code : ERR_NONE;
            return true;
        }
    }
    return false;
}

static bool begin(struct history_writer *writer, struct kept_file *kept)
{
    if (!open_file(writer, kept))
        return false;
    history_file_begin(&kept->file);
    return true;
}

static bool commit(struct kept_file *kept)
{
    history_file_commit(&kept->file);
    return settle(kept);
}

static bool commit_batch(struct kept_file *kept)
{
    bool stored = commit(kept);
    kept->write_failed = !stored && kept->failure.code != ERR_INVALID;
    kept->failure.code = kept->write_failed ? kept->failure.code : ERR_NONE;
    return stored;
}

/* Jobs may have ended in a gap, so after one each must be seen again. */
static bool store_records(struct history_writer *writer, const struct history_batch *batch)
{
    struct kept_file *ledger = &writer->ledger;
    if (!begin(writer, ledger))
        return false;
    if (writer->loss.code)
        ledger_lose_sight(&ledger->file);
    ledger_add(&ledger->file, &ledger->ids, batch, writer->options.keep / MILLISECOND);
    if (batch->to)
        ledger_note_recorded(&ledger->file, batch->from, batch->to, !writer->in_span);
    bool stored = commit_batch(ledger);
    writer->in_span = writer->in_span || (stored && batch->to);
    return stored;
}

static void store_samples(struct history_writer *writer, const struct history_batch *batch,
                          bool is_past)
{
    const struct history_options *options = &writer->options;
    struct kept_file *series = &writer->series;
    if (batch->n_samples && begin(writer, series)) {
        (is_past ? series_file_add_past : series_file_add)(&series->file, &series->ids, batch,
                                                           options->step / MILLISECOND);
        commit_batch(series);
    }
}

static void invent_past(struct history_writer *writer, const struct simulated_node *node)
{
    const struct history_options *options = &writer->options;
    if (!open_file(writer, &writer->ledger) ||
        ledger_knows_node(&writer->ledger.file, node->gpus->label.node))
        return;
    struct history_batch *past = simulated_past(
        node, (struct past_shape){options->simulated_past / MILLISECOND,
                                  options->step / MILLISECOND, DEMO_PAST_JOB_MS, DEMO_PAST_USERS});
    store_records(writer, past);
    store_samples(writer, past, true);
    arena_free(past->arena);
}

static bool has_room(struct history_writer *writer)
{
    writer->no_room.code = ERR_NONE;
    return check_room(writer, &writer->no_room);
}

static void note_loss(struct history_writer *writer, const char *reason)
{
    error_set(&writer->loss, ERR_REFUSED, "%s", reason);
    writer->in_span = false;
}

void history_batch_note_loss(const struct history_batch *batch, const char *reason)
{
    for (size_t i = 0; i < batch->n_questions; i++)
        batch->questions[i]->failure = arena_strdup(batch->questions[i]->arena, reason);
}

void history_writer_store(struct history_writer *writer, const struct history_batch *batch)
{
    if (batch->follows_loss)
        note_loss(writer, HISTORY_TOO_SLOW);
    if (batch->follows_stall)
        writer->in_span = false;
    for (size_t i = 0; i < batch->n_new_nodes && has_room(writer); i++)
        invent_past(writer, &batch->new_nodes[i]);
    /* After a loss, even a batch with no records finds out whether the trouble is over. */
    if (batch->n_records || batch->follows_stall || writer->loss.code) {
        if (!has_room(writer))
            note_loss(writer, writer->no_room.message);
        else if (!store_records(writer, batch))
            note_loss(writer, writer->ledger.failure.message);
        else
            writer->loss.code = ERR_NONE;
    }
    if (writer->loss.code)
        history_batch_note_loss(batch, writer->loss.message);
    if (batch->n_samples && has_room(writer))
        store_samples(writer, batch, false);
    if (batch->n_faults && has_room(writer) && begin(writer, &writer->faults)) {
        fault_file_add(&writer->faults.file, batch);
        commit_batch(&writer->faults);
    }
}

static int64_t days_in(mono_ns duration)
{
    return (duration + DAY - 1) / DAY;
}

static bool remove_expired(struct history_writer *writer, wall_ms now)
{
    struct kept_file *ledger = &writer->ledger, *series = &writer->series;
    bool any = false;
    if (begin(writer, ledger)) {
        struct history_file *file = &ledger->file;
        int64_t day = history_file_first_day_to_keep(file, calendar_day_of(now).number,
                                                     days_in(writer->options.keep));
        /* What is left of a day that is half removed goes on here. */
        int64_t oldest = SQL_GET(file, day, "SELECT min(day) FROM day");
        any = ledger_remove_before(file, day > oldest ? day : oldest);
        any = commit(ledger) && any;
    }
    if (!any && begin(writer, series)) {
        struct history_file *file = &series->file;
        int64_t day = history_file_first_day_to_keep(file, now / MS_PER_DAY,
                                                     days_in(writer->options.keep_series));
        any = series_file_remove_before(file, day);
        any = commit(series) && any;
    }
    return any;
}

/* Faults are few and cannot be told again, so max_size does not count them. */
static bool remove_old_faults(struct history_writer *writer, wall_ms now)
{
    struct kept_file *faults = &writer->faults;
    if (!open_file(writer, faults) || now / MS_PER_TRIM == writer->faults_trimmed_at)
        return false;
    history_file_begin(&faults->file);
    bool any = fault_file_trim(&faults->file,
                               history_file_first_day_to_keep(&faults->file, now / MS_PER_DAY,
                                                              days_in(writer->options.keep)));
    writer->faults_trimmed_at = any ? 0 : now / MS_PER_TRIM;
    return commit(faults) && any;
}

/* The series go first, since they take the most room and say the least. */
static bool remove_excess(struct history_writer *writer)
{
    struct kept_file *ledger = &writer->ledger, *series = &writer->series;
    writer->over_size = false;
    if (history_file_size(&ledger->file) + history_file_size(&series->file) <=
        writer->options.max_bytes)
        return false;
    if (!writer->has_trimmed)
        log_warning("the history has reached its max_size, so its oldest data goes early");
    writer->has_trimmed = true;
    bool any = false;
    if (begin(writer, series)) {
        any = series_file_remove_oldest(&series->file);
        if (!commit(series))
            return false;
    }
    if (!any && begin(writer, ledger)) {
        any = ledger_remove_before(&ledger->file, ledger_second_day(&ledger->file));
        if (!commit(ledger))
            return false;
    }
    writer->over_size = !any;
    return any;
}

/* SQLite cannot start its log over while readers overlap, unless it is told to wait for them. */
static void shorten_log(const struct history_writer *writer, const struct kept_file *kept)
{
    if (kept->file.db && size_of(writer->folder, kept->format->name, "-wal") > LONGEST_LOG_BYTES)
        sqlite3_wal_checkpoint_v2(kept->file.db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
}

static void find_damaged(struct history_writer *writer)
{
    *writer->damage = '\0';
    DIR *folder = opendir(writer->folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (text_equal(strrchr(entry->d_name, '.'), HISTORY_DAMAGED))
            snprintf(writer->damage, sizeof(writer->damage),
                     "it was set aside as %.300s/%.100s, and a new one was started", writer->folder,
                     entry->d_name);
    if (folder)
        closedir(folder);
}

bool history_writer_tidy(struct history_writer *writer, wall_ms now)
{
    bool more = remove_expired(writer, now) || remove_excess(writer);
    shorten_log(writer, &writer->ledger);
    shorten_log(writer, &writer->series);
    more = remove_old_faults(writer, now) || more;
    shorten_log(writer, &writer->faults);
    find_damaged(writer);
    has_room(writer);
    return more;
}

struct history_health history_writer_health(const struct history_writer *writer)
{
    const struct error *failures[] = {&writer->faults.failure, &writer->series.failure,
                                      &writer->ledger.failure, &writer->no_room};
    struct history_health health = {0};
    for (size_t i = 0; i < ARRAY_LEN(failures); i++)
        if (failures[i]->code)
            snprintf(health.failure, sizeof(health.failure), "%.500s", failures[i]->message);
    memcpy(health.damage, writer->damage, sizeof(health.damage));
    text_clean(health.failure);
    text_clean(health.damage);
    return health;
}

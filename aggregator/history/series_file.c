#include "history/series_file.h"

#include "base/text.h"

#include <zstd.h>

#define STEPS_PER_CHUNK 12
#define MAX_CHUNK_BYTES (16 * MIB)
#define LONGEST_CHUNK_S (STEPS_PER_CHUNK * 3600)
#define CHUNKS_PER_REMOVAL 200
#define STEP_COLUMNS                                                                               \
    "SELECT gpu, time_s, covered_ms, load_ms, percent_ms, power_ms, watt_ms, peak_memory FROM step "

/* A node's latest steps are rows of exact sums, to which each save adds. Older ones are rounded,
 * and compressed into a chunk. If the clock has gone back, chunks overlap, and readers join them.
 */
const struct file_format series_format = {
    "series.db", 1,
    "CREATE TABLE day (day INTEGER PRIMARY KEY);"
    "CREATE TABLE node (id INTEGER PRIMARY KEY, name UNIQUE);"
    "CREATE TABLE gpu (id INTEGER PRIMARY KEY, node INTEGER, device, simulated, type, gpu_index,"
    "  memory_bytes, UNIQUE (node, device, simulated));"
    "CREATE TABLE step (node INTEGER, time_s INTEGER, gpu INTEGER, covered_ms, load_ms, percent_ms,"
    "  power_ms, watt_ms, peak_memory, PRIMARY KEY (node, time_s, gpu)) WITHOUT ROWID;"
    "CREATE TABLE chunk (id INTEGER PRIMARY KEY, node INTEGER, time_s INTEGER, points);"
    "CREATE INDEX chunk_by_node ON chunk (node, time_s);"
    "CREATE INDEX chunk_by_time ON chunk (time_s)"};

struct packer {
    struct history_file *file;
    struct row_ids *ids;
    struct arena *arena;
    ZSTD_CCtx *compressor; /* NULL until it is needed. */
    int64_t last_day;
};

static void packer_clear(struct packer *packer)
{
    ZSTD_freeCCtx(packer->compressor);
    arena_free(packer->arena);
}

static int64_t find_node(struct packer *packer, const char *name)
{
    int64_t *id = row_ids_slot(packer->ids, hash_text(0, name));
    if (*id)
        return *id;
    SQL_RUN(packer->file, "INSERT OR IGNORE INTO node VALUES (NULL, ?)", sql_text(name));
    return *id = SQL_GET(packer->file, 0, "SELECT id FROM node WHERE name = ?", sql_text(name));
}

static int64_t find_gpu(struct packer *packer, int64_t node, const struct card_sample *sample)
{
    const struct gpu_label *gpu = &sample->gpu;
    const int64_t numbers[] = {node, sample->simulated, gpu->index, (int64_t)gpu->memory_bytes};
    uint64_t key = hash_text(hash_bytes(0, numbers, sizeof(numbers)), gpu->device);
    int64_t *id = row_ids_slot(packer->ids, hash_text(key, gpu->type));
    if (*id)
        return *id;
    SQL_RUN(packer->file,
            "INSERT INTO gpu VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (node, device, "
            "simulated) DO UPDATE SET type = ?4, gpu_index = ?5, memory_bytes = ?6",
            SQL_NUMBER(node), sql_text(gpu->device), SQL_NUMBER(sample->simulated),
            sql_text(gpu->type), SQL_NUMBER(gpu->index), SQL_NUMBER(gpu->memory_bytes));
    return *id = SQL_GET(packer->file, 0,
                         "SELECT id FROM gpu WHERE (node, device, simulated) = (?, ?, ?)",
                         SQL_NUMBER(node), sql_text(gpu->device), SQL_NUMBER(sample->simulated));
}

static void note_day(struct packer *packer, wall_ms time)
{
    if (time / MS_PER_DAY != packer->last_day)
        SQL_RUN(packer->file, "INSERT OR IGNORE INTO day VALUES (?)",
                SQL_NUMBER(time / MS_PER_DAY));
    packer->last_day = time / MS_PER_DAY;
}

static int compare_points(const void *left, const void *right)
{
    const struct series_point *a = left, *b = right;
    return a->gpu != b->gpu ? COMPARE(a->gpu, b->gpu) : COMPARE(a->time_s, b->time_s);
}

/* The points are in order of time. */
static void write_chunks(struct packer *packer, int64_t node, struct series_points all,
                         int64_t span_s)
{
    for (size_t first = 0, next = 0; first < all.count; first = next) {
        int64_t time_s = all.items[first].time_s;
        while (next < all.count && all.items[next].time_s < time_s + span_s)
            next++;
        struct series_points points = {all.items + first, next - first};
        sort(points.items, points.count, sizeof(*points.items), compare_points);
        AUTO(arena) arena = arena_new();
        struct bytes plain = series_encode(arena, points);
        size_t room = ZSTD_compressBound(plain.size);
        uint8_t *packed = arena_alloc_raw(arena, room);
        packer->compressor = packer->compressor ? packer->compressor : ZSTD_createCCtx();
        size_t size = packer->compressor ? ZSTD_compressCCtx(packer->compressor, packed, room,
                                                             plain.data, plain.size, 1)
                                         : 0;
        if (!size || ZSTD_isError(size))
            out_of_memory();
        SQL_RUN(packer->file, "INSERT INTO chunk VALUES (NULL, ?, ?, ?)", SQL_NUMBER(node),
                SQL_NUMBER(time_s), SQL_BLOB(((struct bytes){packed, size})));
    }
}

static struct series_point read_step(sqlite3_stmt *row)
{
    struct card_sample sample = {.step_start = 1000 * (wall_ms)sqlite3_column_int64(row, 1)};
    uint64_t *sums[] = {&sample.covered_ms, &sample.load_ms, &sample.percent_ms,
                        &sample.power_ms,   &sample.watt_ms, &sample.peak_memory};
    for (size_t i = 0; i < ARRAY_LEN(sums); i++)
        *sums[i] = (uint64_t)sqlite3_column_int64(row, 2 + (int)i);
    return series_point_of(sqlite3_column_int64(row, 0), &sample);
}

/* Each node's chunks start at a step of its own, so that they are not all due at once. */
static void close_old_steps(struct packer *packer, int64_t node, wall_ms time, int64_t step_ms)
{
    int64_t step_s = step_ms / 1000, step = time / step_ms, span_s = STEPS_PER_CHUNK * step_s;
    int64_t start_s = (step - (step + node) % STEPS_PER_CHUNK) * step_s;
    int64_t *open_since = row_ids_slot(packer->ids, hash_number('o', (uint64_t)node));
    if (*open_since == start_s)
        return;
    *open_since = start_s;

    const struct sql_value values[] = {SQL_NUMBER(node), SQL_NUMBER(start_s),
                                       SQL_NUMBER(start_s + span_s - 1)};
    struct series_points points = {0};
    arena_reset(packer->arena);
    for (sqlite3_stmt *row = SQL_WITH(
             packer->file,
             STEP_COLUMNS "WHERE node = ? AND time_s NOT BETWEEN ? AND ? ORDER BY time_s", values);
         sql_next(packer->file, row);)
        ARENA_APPEND(packer->arena, points.items, points.count, read_step(row));
    write_chunks(packer, node, points, span_s);
    sql_next(packer->file,
             SQL_WITH(packer->file,
                      "DELETE FROM step WHERE node = ? AND time_s NOT BETWEEN ? AND ?", values));
}

void series_file_add(struct history_file *file, struct row_ids *ids,
                     const struct history_batch *batch, int64_t step_ms)
{
    struct packer packer = {file, ids, .arena = arena_new()};
    for (size_t i = 0; i < batch->n_samples; i++) {
        const struct card_sample *sample = &batch->samples[i];
        int64_t node = find_node(&packer, sample->gpu.node);
        note_day(&packer, sample->step_start);
        close_old_steps(&packer, node, sample->step_start, step_ms);
        SQL_RUN(file,
                "INSERT INTO step VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) "
                "ON CONFLICT (node, time_s, gpu) DO UPDATE SET covered_ms = covered_ms + ?4, "
                "load_ms = load_ms + ?5, percent_ms = percent_ms + ?6, power_ms = power_ms + ?7, "
                "watt_ms = watt_ms + ?8, peak_memory = max(peak_memory, ?9)",
                SQL_NUMBER(node), SQL_NUMBER(sample->step_start / 1000),
                SQL_NUMBER(find_gpu(&packer, node, sample)), SQL_NUMBER(sample->covered_ms),
                SQL_NUMBER(sample->load_ms), SQL_NUMBER(sample->percent_ms),
                SQL_NUMBER(sample->power_ms), SQL_NUMBER(sample->watt_ms),
                SQL_NUMBER(sample->peak_memory));
    }
    packer_clear(&packer);
}

void series_file_add_past(struct history_file *file, struct row_ids *ids,
                          const struct history_batch *batch, int64_t step_ms)
{
    struct packer packer = {file, ids, .arena = arena_new()};
    struct series_points points = {0};
    int64_t node = batch->n_samples ? find_node(&packer, batch->samples->gpu.node) : 0;
    for (size_t i = 0; i < batch->n_samples; i++) {
        const struct card_sample *sample = &batch->samples[i];
        note_day(&packer, sample->step_start);
        ARENA_APPEND(packer.arena, points.items, points.count,
                     series_point_of(find_gpu(&packer, node, sample), sample));
    }
    write_chunks(&packer, node, points, STEPS_PER_CHUNK * step_ms / 1000);
    packer_clear(&packer);
}

static bool remove_chunks(struct history_file *file, int64_t before_s)
{
    SQL_RUN(file,
            "DELETE FROM chunk WHERE id IN "
            "(SELECT id FROM chunk WHERE time_s < ? ORDER BY time_s LIMIT ?)",
            SQL_NUMBER(before_s), SQL_NUMBER(CHUNKS_PER_REMOVAL));
    return !file->err.code && sqlite3_changes(file->db) > 0;
}

bool series_file_remove_before(struct history_file *file, int64_t day)
{
    SQL_RUN(file, "DELETE FROM day WHERE day < ?", SQL_NUMBER(day));
    /* A node that has gone leaves its last steps open. */
    if (!file->err.code && sqlite3_changes(file->db))
        SQL_RUN(file, "DELETE FROM step WHERE time_s < ?", SQL_NUMBER(day * MS_PER_DAY / 1000));
    return remove_chunks(file, day * MS_PER_DAY / 1000);
}

bool series_file_remove_oldest(struct history_file *file)
{
    return remove_chunks(file, INT64_MAX);
}

static bool read_chunk(struct arena *arena, ZSTD_DCtx *decompressor, struct bytes packed,
                       struct series_points *out)
{
    unsigned long long size = ZSTD_getFrameContentSize(packed.data, packed.size);
    if (size > MAX_CHUNK_BYTES)
        return false;
    uint8_t *plain = arena_alloc_raw(arena, size);
    return ZSTD_decompressDCtx(decompressor, plain, size, packed.data, packed.size) == size &&
           series_decode(arena, (struct bytes){plain, size}, out);
}

void series_file_read(struct history_file *file, int64_t node, wall_ms since, wall_ms until,
                      point_visitor *visit, void *context)
{
    AUTO(arena) arena = arena_new();
    ZSTD_DCtx *decompressor = ZSTD_createDCtx();
    if (!decompressor)
        out_of_memory();
    const struct sql_value values[] = {SQL_NUMBER(node), SQL_NUMBER(since / 1000 - LONGEST_CHUNK_S),
                                       SQL_NUMBER(until / 1000)};
    for (sqlite3_stmt *row = SQL_WITH(
             file, "SELECT points FROM chunk WHERE node = ? AND time_s BETWEEN ? AND ?", values);
         sql_next(file, row);) {
        struct series_points points = {0};
        arena_reset(arena);
        if (!read_chunk(arena, decompressor, sql_column_blob(row, 0), &points))
            history_file_note_damage(file, "a part of a series cannot be read");
        for (size_t i = 0; i < points.count && !file->err.code; i++)
            visit(context, &points.items[i]);
    }
    ZSTD_freeDCtx(decompressor);
    for (sqlite3_stmt *row =
             SQL_WITH(file, STEP_COLUMNS "WHERE node = ? AND time_s BETWEEN ? AND ?", values);
         sql_next(file, row);) {
        struct series_point point = read_step(row);
        visit(context, &point);
    }
}

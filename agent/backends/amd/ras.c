#include "backends/amd/ras.h"

#include "backends/readings.h"
#include "base/text.h"

#include <string.h>

#define BAD_PAGES "ras/gpu_vram_bad_pages"

struct ras_file {
    const char *block; /* Such as "umc". NULL for the list of bad pages. */
    const char *path;  /* Under the card's folder. */
    int error;         /* The error of its last reading. */
    bool failing;
    uint32_t retired; /* For the list of bad pages: how many were retired at its last reading. */
};

struct ras {
    struct ras_file *files; /* Those of one block are next to each other. */
    size_t count;
};

/* A block's counts are in BLOCK_err_count, or with newer drivers in aca_BLOCK. */
static const char *block_of(struct arena *arena, const char *file)
{
    const char *suffix = strstr(file, "_err_count");
    return text_equal(suffix, "_err_count") ? arena_strndup(arena, file, (size_t)(suffix - file))
                                            : text_after(file, "aca_");
}

static int compare_files(const void *left, const void *right)
{
    const struct ras_file *a = left, *b = right;
    int order = text_compare(text_or(a->block, ""), text_or(b->block, ""));
    return order ? order : text_compare(a->path, b->path);
}

struct ras *ras_find(struct dir card)
{
    struct ras *ras = ARENA_NEW(card.arena, struct ras);
    struct strings names = dir_list(card, "ras");
    for (size_t i = 0; i < names.count; i++) {
        struct ras_file file = {
            .block = block_of(card.arena, names.items[i]),
            .path = text_clean_label(arena_printf(card.arena, "ras/%s", names.items[i])),
            .error = ENOENT};
        if (file.block || text_equal(file.path, BAD_PAGES))
            ARENA_APPEND(card.arena, ras->files, ras->count, file);
    }
    sort(ras->files, ras->count, sizeof(*ras->files), compare_files);
    return ras;
}

/* The counts in one file. For a block they are its uncorrected and corrected errors. For the list
 * of bad pages they are the pages that failed to be retired and those still pending. */
struct counts {
    bool known;
    uint64_t severe, mild;
};

static bool parse_count(struct arena *arena, const char *text, const char *key, uint64_t *out)
{
    return text_to_u64(text_field(arena, text, key, ':'), 10, out) && *out <= UINT32_MAX;
}

/* The lines are "ue: N" and "ce: N", or a sentence while the GPU is unreachable. Deferred errors,
 * "de: N", are skipped: they have reached no program, and they show up as bad pages. */
static struct counts parse_errors(struct arena *arena, const char *text)
{
    struct counts counts = {0};
    counts.known = parse_count(arena, text, "ue", &counts.severe);
    if (!parse_count(arena, text, "ce", &counts.mild))
        counts.mild = 0;
    return counts;
}

/* Each line is "PAGE : SIZE : FLAG". The flag is R for retired, P for pending or F for failed. */
static struct counts parse_bad_pages(struct arena *arena, const char *text, uint32_t *retired)
{
    *retired = 0;
    struct counts counts = {.known = true};
    struct strings words = strings_split(arena, text, ": \n");
    for (size_t i = 0; i < words.count; i++) {
        counts.severe += text_equal(words.items[i], "F");
        counts.mild += text_equal(words.items[i], "P");
        *retired += text_equal(words.items[i], "R");
    }
    return counts;
}

static struct counts read_file(const struct sample *sample, struct dir card, struct ras_file *file)
{
    const char *text;
    file->error = reading_text(card, file->path, &text);
    if (file->error)
        return (struct counts){0};
    struct counts counts = file->block ? parse_errors(sample->arena, text)
                                       : parse_bad_pages(sample->arena, text, &file->retired);
    file->error = counts.known ? 0 : READING_MALFORMED;
    return counts;
}

/* Stores fresh counts, or returns the stored ones if these are unknown. Both counts are packed into
 * one counter, which survives a new discovery. */
static struct counts remember(const struct sample *sample, const char *name, struct counts counts)
{
    uint64_t both = counts.severe << 32 | counts.mild;
    if (!counts.known && !counter_last_value(sample->counters, name, &both))
        return (struct counts){0};
    counter_step(sample->counters, name, COUNTER_RESETS, both);
    return (struct counts){true, both >> 32, both & UINT32_MAX};
}

/* Two files of one block count the same errors, so only what one has beyond the other is added.
 * `block` has the highest counts of the block so far. */
static void add_errors(struct counts counts, struct counts *block, Pb__Health *health)
{
    uint64_t severe = counts.severe > block->severe ? counts.severe - block->severe : 0;
    uint64_t mild = counts.mild > block->mild ? counts.mild - block->mild : 0;
    block->severe += severe;
    block->mild += mild;
    PB_SET(health, uncorrected_errors, health->uncorrected_errors + severe);
    PB_SET(health, corrected_errors, health->corrected_errors + mild);
}

void ras_sample(struct ras *ras, const struct sample *sample, const struct gpu *gpu, bool due,
                Pb__GpuLoad *load)
{
    struct dir card = sample_dir(sample, gpu->path);
    struct counts block = {0};
    for (size_t i = 0; i < ras->count; i++) {
        struct ras_file *file = &ras->files[i];
        struct counts counts = {0};
        if (!load->suspended && (due || file->failing))
            counts = read_file(sample, card, file);
        file->failing = reading_check(sample, gpu, file->path, file->error, load);
        counts = remember(sample, dir_sub(card, "%s", file->path).path, counts);

        if (i && !text_equal(file->block, ras->files[i - 1].block))
            block = (struct counts){0};
        if (!counts.known)
            continue;
        load->health = load->health ? load->health : PB_NEW(sample->arena, health);
        bool of_links = text_equal(file->block, "xgmi_wafl");
        if (!load->readings && (of_links || !file->block))
            load->readings = PB_NEW(sample->arena, readings);
        if (file->block) {
            add_errors(counts, &block, load->health);
            if (of_links)
                PB_SET(load->readings, link_errors, block.severe + block.mild);
        } else {
            if (!file->error)
                PB_SET(load->readings, retired_pages, file->retired);
            PB_SET(load->health, repair_failed, counts.severe > 0);
            PB_SET(load->health, repair_pending, counts.mild > 0);
        }
    }
}

#include "render/clocks.h"

#include <string.h>

static const struct column columns[] = {
    {"NODE", "node", 0},
    {NULL, "simulated", 0},
    {"GPU", "index", COLUMN_RIGHT | COLUMN_OPTIONAL},
    {"PCI", "pci", 0},
    {"MODEL", "model", COLUMN_SHRINKS},
    {"GRAPHICS", "graphics_mhz", COLUMN_RIGHT},
    {"MEMORY", "memory_mhz", COLUMN_RIGHT},
    {"LOW", "lowest_graphics_mhz", COLUMN_RIGHT},
    {"HIGH", "highest_graphics_mhz", COLUMN_RIGHT},
    {"PROBLEM", "problem", COLUMN_OPTIONAL | COLUMN_OVERFLOWS},
    {0},
};

void render_clocks(FILE *out, enum output_format format, Pb__GpuClocks *const *gpus, size_t count)
{
    AUTO(arena) arena = arena_new();
    struct table *table = table_new(arena, format, columns);
    for (size_t i = 0; i < count; i++) {
        const Pb__GpuClocks *gpu = gpus[i];
        const char *slash = gpu->id ? strchr(gpu->id, '/') : NULL;
        table_nodes(table, gpu->node, gpu->simulated);
        table_count(table, gpu->has_index, gpu->index);
        table_text(table, slash ? slash + 1 : NULL);
        table_text(table, gpu->model);
        table_count(table, gpu->has_graphics_mhz, gpu->graphics_mhz);
        table_count(table, gpu->has_memory_mhz, gpu->memory_mhz);
        table_count(table, gpu->has_lowest_graphics_mhz, gpu->lowest_graphics_mhz);
        table_count(table, gpu->has_highest_graphics_mhz, gpu->highest_graphics_mhz);
        table_toned(table, gpu->problem, gpu->problem ? TONE_BAD : TONE_PLAIN);
    }
    table_print(table, out);
}

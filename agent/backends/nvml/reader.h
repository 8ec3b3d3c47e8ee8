/* Reads NVML, inside the helper process. Any call here may block for good or crash. */
#pragma once
#include "backends/nvml/api.h"
#include "base/clock.h"
#include "wire/message.h"

/* GPM gives activity between two samples, of a whole GPU or of one GPU instance. */
struct gpm_track {
    uint32_t gpu_instance;
    struct nvml_gpm_sample *earlier, *later;
    mono_ns earlier_at;                /* 0 if there is no earlier sample. */
    struct nvml_gpm_metric metrics[3]; /* The latest result, if `known`. */
    bool known;
};

/* What is kept about one GPU from round to round. */
struct card {
    struct nvml_device *handle;
    Pb__Device *device;     /* NULL until it has been identified. */
    Pb__ClockTable *clocks; /* NULL if it gives none. */
    struct gpm_track *tracks;
    size_t n_tracks;
    struct arena *links_arena;
    unsigned rounds_until_links;
    bool watched; /* Its Xids are being received. */
};

/* One round of readings of one card. */
struct reading {
    const struct nvml *nvml;
    struct arena *arena;   /* For this round. */
    struct arena *lasting; /* For the card. */
    struct card *card;
    mono_ns now;
    bool lost, reset_required;
    bool broke; /* Some call has gone wrong. */

    struct strings *denied; /* The calls that were refused for lack of privilege. */
};

/* Calls a function, notes what its status says of the card, and is true if it worked. */
#define READ(reading, name, ...)                                                                   \
    reading_note(reading, #name, NVML_CALL((reading)->nvml, name, __VA_ARGS__))
void reading_note_failure(struct reading *reading, const char *name, int status);

static inline bool reading_note(struct reading *reading, const char *name, int status)
{
    if (status != NVML_OK)
        reading_note_failure(reading, name, status);
    return status == NVML_OK;
}

/* identity.c */
Pb__Device *read_identity(struct reading *reading, uint32_t index); /* Lasting. NULL on failure. */
Pb__ClockTable *read_clock_table(struct reading *reading);          /* Likewise. */
void read_links(struct reading *reading);

struct slice {
    struct nvml_device *handle;
    uint32_t gpu_instance, compute_instance;
    Pb__Device *device;
};
/* False if MIG is off. A layout that cannot be read whole counts as the loss of the card. */
bool read_slices(struct reading *reading, struct slice **slices, size_t *count);

/* measures.c */
void read_memory(struct reading *reading, struct nvml_device *handle, Pb__Device *device,
                 Pb__GpuLoad *load);
void read_engines(struct reading *reading, Pb__GpuLoad *load);
void read_sensors(struct reading *reading, Pb__GpuLoad *load);
void read_health(struct reading *reading, Pb__GpuLoad *load);
void read_activity(struct reading *reading, uint32_t gpu_instance, Pb__GpuLoad *load);

/* process_lists.c. `slice` is NULL for the whole GPU. */
void read_processes(struct reading *reading, const struct slice *slice, Pb__GpuLoad *load);

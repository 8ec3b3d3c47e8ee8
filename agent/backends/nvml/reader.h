/* Reads NVML, inside the helper process. Any call here may hang forever or crash. */
#pragma once
#include "backends/nvml/api.h"
#include "base/clock.h"
#include "link_timer.h"
#include "wire/message.h"

/* GPM gives activity between two samples, of a whole GPU or of one GPU instance. */
struct gpm_track {
    uint32_t gpu_instance;
    struct nvml_gpm_sample *earlier, *later;
    mono_ns earlier_at;                /* 0 if there is no earlier sample. */
    struct nvml_gpm_metric metrics[3]; /* The latest result, if `known`. */
    bool known;
};

/* A count of bytes that a card's NVLinks have carried in one direction. */
struct link_traffic {
    uint64_t kib, per_second;
    mono_ns read_at; /* 0 if there is no count. */
    bool has_rate;
};

/* What is kept about one GPU from round to round. */
struct nvml_card {
    struct nvml_device *handle;
    Pb__Device *device;     /* NULL until it has been identified. */
    Pb__ClockTable *clocks; /* NULL if it gives none. */
    struct gpm_track *tracks;
    size_t n_tracks;
    struct arena *links_arena;
    struct link_timer link_timer;
    unsigned rounds_until_survey;
    uint64_t links_present, links_up; /* A bit for each NVLink. */
    struct link_traffic sent, received;
    Pb__Readings readings; /* The latest of each. */
    char fabric_cluster[40];
    bool watched; /* Its Xids are being received. */

    /* The last results of calls that are made rarely, or whose failure must not make the card look
     * free. */
    Pb__ComputeMode compute_mode;
    char fabric_trouble[96]; /* Empty if the fabric is up, or there is none. */
    bool memory_checked, memory_unrepairable, repair_pending;
    unsigned rounds_until_memory_check;

    unsigned credit;    /* How many more rounds may fail before the card is unreadable. */
    bool has_been_read; /* At least one round has finished. */
    char failure[256];  /* What failed last, while the card is unreadable. Otherwise empty. */
};

/* One round of readings of one card. */
struct nvml_reading {
    const struct nvml *nvml;
    struct arena *arena;      /* Freed after this round. */
    struct arena *card_arena; /* Lives as long as the card. */
    struct nvml_card *card;
    mono_ns now;
    bool links_due, survey_due; /* Whether to read the links, and what changes even more seldom. */
    bool lost, reset_required;
    int error;               /* The status of the last call that went wrong, or 0. */
    struct strings failures; /* The vital readings that failed, such as "load (error 999)". */

    struct strings *denied; /* The calls that were refused for lack of privilege. */
};

/* Calls an NVML function, records any failure in `reading`, and is true if the call succeeded. */
#define READ(reading, name, ...)                                                                   \
    nvml_note_status(reading, #name, NVML_CALL((reading)->nvml, name, __VA_ARGS__))
void nvml_note_failure(struct nvml_reading *reading, const char *name, int status);

static inline bool nvml_note_status(struct nvml_reading *reading, const char *name, int status)
{
    if (status != NVML_OK)
        nvml_note_failure(reading, name, status);
    return status == NVML_OK;
}

/* Evaluates `calls`, an expression of one or more READs. If that is false because a call failed,
 * and not because the card has no such value, it is recorded as a failure to read `what`. */
#define READ_VITAL(reading, what, calls)                                                           \
    ((reading)->error = 0, nvml_note_vital(reading, what, (calls)))
void nvml_note_unreadable(struct nvml_reading *reading, const char *what);

static inline bool nvml_note_vital(struct nvml_reading *reading, const char *what, bool worked)
{
    if (!worked && reading->error)
        nvml_note_unreadable(reading, what);
    return worked;
}

/* One value of DeviceGetFieldValues. */
bool nvml_read_field(struct nvml_reading *reading, uint32_t id, uint32_t *out);
/* Sums many, which have their id and scope set. Returns false if none is offered, or any failed. */
bool nvml_sum_fields(struct nvml_reading *reading, struct nvml_field *fields, size_t count,
                     uint64_t *out);

/* identity.c */
/* These two return NULL on failure. Their results live in `reading->card_arena`. */
Pb__Device *nvml_read_identity(struct nvml_reading *reading, uint32_t index);
Pb__ClockTable *nvml_read_clock_table(struct nvml_reading *reading);
char *nvml_format_address(struct arena *arena, const struct nvml_pci *pci);

struct nvml_slice {
    struct nvml_device *handle;
    uint32_t gpu_instance, compute_instance;
    Pb__Device *device;
};
/* Returns false if MIG is off. If the layout cannot be read completely, the card counts as lost. */
bool nvml_read_slices(struct nvml_reading *reading, struct nvml_slice **slices, size_t *count);

/* limits.c */
void nvml_read_fixed_limits(struct nvml_reading *reading, Pb__Card *out);
void nvml_read_settings(struct nvml_reading *reading, Pb__GpuLoad *load);

/* links.c */
void nvml_read_links(struct nvml_reading *reading, Pb__GpuLoad *load);
void nvml_forget_links(struct nvml_card *card);

/* measures.c */
void nvml_read_memory(struct nvml_reading *reading, struct nvml_device *handle, Pb__Device *device,
                      Pb__GpuLoad *load);
void nvml_read_engines(struct nvml_reading *reading, Pb__GpuLoad *load);
void nvml_read_sensors(struct nvml_reading *reading, Pb__GpuLoad *load);
void nvml_read_activity(struct nvml_reading *reading, uint32_t gpu_instance, Pb__GpuLoad *load);

/* health.c */
void nvml_read_health(struct nvml_reading *reading, Pb__GpuLoad *load);
/* Ends a round. Returns the cause if the card's readings keep failing, and otherwise NULL. */
const char *nvml_finish_reading(const struct nvml_reading *reading);

/* process_lists.c. `slice` is NULL for the whole GPU. */
void nvml_read_processes(struct nvml_reading *reading, const struct nvml_slice *slice,
                         Pb__GpuLoad *load);

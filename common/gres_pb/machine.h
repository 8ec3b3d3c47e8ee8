/* Converts a node's inventory to the description of hardware that the merge takes. */
#pragma once
#include "gres/merge.h"
#include "wire/message.h"

enum lost_gpus {
    /* For the live cluster, where a GPU's index must not change under a running job. */
    LOST_KEEP_THEIR_PLACE,
    LOST_ARE_GONE, /* For predicting what slurmd would find after a restart. */
};

struct machine {
    struct gres_node node; /* Its GPUs include those that a parameter file leaves out. */
    const Pb__Inventory *inventory;
    const Pb__Device **devices; /* The device of each GPU in `node`. */
    /* Each GPU's position among the inventory's devices, or SIZE_MAX if it is ignored. */
    size_t *rows;
    struct strings lost_files;
    bool assume_files; /* Set this to have every GPU's device file count as present. */
};

/* `conditions` has one item for each of the inventory's devices. The result borrows from the
 * arguments. */
struct machine *machine_describe(struct arena *arena, const char *name,
                                 const Pb__Inventory *inventory, const Pb__Reason *conditions,
                                 enum lost_gpus lost);

struct numbered_gpu {
    bool has_index; /* It has a record. */
    uint32_t index;
    const char *type;
};

/* Merges, and gives an item for each of the inventory's devices. NULL after a fatal note. */
struct numbered_gpu *machine_number_gpus(struct gres_work *work, const struct gres_config *config,
                                         const struct machine *machine);

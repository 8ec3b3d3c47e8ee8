/* Fetches the nodes' hardware for the commands that run the merge themselves. That way, checking
 * 10,000 nodes costs the aggregator only a listing. */
#pragma once
#include "cli/invocation.h"
#include "gres_pb/conf_files.h"
#include "gres_pb/machine.h"

struct hardware_reader {
    struct invocation *call;
    /* The first page, which has the aggregator's own Slurm files. */
    const Pb__HardwareReply *first;
    const Pb__HardwareReply *page;
    Pb__HardwareRequest request;
    size_t next;  /* In the page. */
    size_t count; /* Of the nodes that have been read. */
    bool failed;
};

/* Takes -w from the flags. */
MUST_USE bool hardware_open(struct hardware_reader *reader, struct invocation *call);

/* Returns NULL at the end, and on an error, which sets `failed`. The result has an inventory with a
 * node name, and a condition for each device. Progress is shown until then, so print nothing. */
const Pb__NodeHardware *hardware_next(struct hardware_reader *reader);

/* Reads the file that a flag names, if it is given. */
MUST_USE bool hardware_read_conf_flag(struct invocation *call, const char *flag,
                                      const Pb__ConfFiles **out);

/* The node as slurmd would find it after a restart. */
const struct machine *hardware_machine(struct arena *arena, const char *name,
                                       const Pb__NodeHardware *node);

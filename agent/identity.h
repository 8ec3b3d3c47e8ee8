/* What lets an aggregator recognise this machine under another node name. */
#pragma once
#include "state_file.h"

struct identity {
    const char *agent_id; /* NULL if it cannot be stored. */
    const char *boot_id;  /* NULL unless the sysroot is a running machine. */
};

/* Makes and stores an id if the state folder has none. The texts are in `arena`. */
struct identity identity_load(struct arena *arena, const struct state_location *place);

void identity_describe(struct identity identity, struct sysroot *root, Pb__Inventory *inventory);

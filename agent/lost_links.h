/* The links that are down now and are known to have been up. A dead link looks like one that was
 * never connected, so unlike other faults these must outlive a reboot. */
#pragma once
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

/* Starts zeroed. */
struct lost_links {
    Pb__LostLinks *items; /* Their texts are owned. */
    size_t count;
    bool changed;  /* Since they were last saved. */
    bool forgiven; /* Since the last sample. The backends must then forget what they have seen. */
};

/* A card, with the port 0, or a port of an adapter. The texts are borrowed, and may be NULL. */
struct linked_part {
    const char *pci, *pci_id;
    uint32_t port;
};

/* How many links the part should have up, or 0 if it has lost none. */
uint32_t lost_links_expected(const struct lost_links *lost, struct linked_part part);

/* With `expected` 0, it has lost none. */
void lost_links_set(struct lost_links *lost, struct linked_part part, uint32_t expected);

/* Forgets them all. Unless `lines` is NULL, it adds one that describes each. */
void lost_links_clear(struct lost_links *lost, struct arena *arena, struct strings *lines);

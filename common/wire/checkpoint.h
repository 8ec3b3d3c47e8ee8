/* What makes the kubelet's checkpoint, as a report carries it, well formed. */
#pragma once
#include "wire/message.h"

#define MAX_CHECKPOINT_BYTES (256 * KIB) /* Packed. */
#define MAX_CHECKPOINT_ITEMS 4096        /* In one list. */
#define MAX_CHECKPOINT_NAME_BYTES 317    /* The longest name that a resource can have. */

/* On success, each entry has its pod, container and resource, and each resource its name. No name
 * is empty, and no list of device ids has one twice. Fails with ERR_INVALID. */
MUST_USE bool checkpoint_check(const Pb__KubeletCheckpoint *checkpoint, struct error *err);

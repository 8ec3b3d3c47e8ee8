/* Parses the file in which the kubelet records which container has which devices of its device
 * plug-ins. The format is internal to Kubernetes and has no version. Unknown keys are ignored, but
 * a missing one is a failure, so that a new format is not taken for a node with no pods. */
#pragma once
#include "wire/message.h"

/* Keeps only the resources that are GPUs. The result passes checkpoint_check, and does not depend
 * on the order of the file's lists. Text that cannot be used gives a `failure` that starts with
 * `path`. */
Pb__KubeletCheckpoint *checkpoint_parse(struct arena *arena, const char *path, struct bytes text);

Pb__KubeletCheckpoint *checkpoint_failed(struct arena *arena, const char *path, const char *cause);

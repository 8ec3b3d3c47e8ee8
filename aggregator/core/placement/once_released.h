/* What a node could give once the claims on it have ended. */
#pragma once
#include "core/placement/request.h"

#define NEVER_FITS "never"

/* Why it could not give the request even then, as a word for users or NEVER_FITS. If that is NULL,
 * `usable` says which GPUs could be a part of it. A GPU that is out of service, or that a program
 * without a claim has long occupied, is not expected to come free. */
const char *once_released_refusal(const struct node *node, const struct node_status *status,
                                  const struct gres_request *gres, bool *usable);

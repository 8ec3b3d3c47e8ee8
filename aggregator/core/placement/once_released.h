/* What a node could give once the claims on it have ended. */
#pragma once
#include "core/placement/request.h"

/* Whether it could then give the request. If so, `usable` says which GPUs could be a part of it. A
 * GPU that is out of service, or that a program without a claim has long occupied, is not expected
 * to come free. */
bool once_released_serves(const struct node *node, const struct node_status *status,
                          const struct gres_request *gres, bool *usable);

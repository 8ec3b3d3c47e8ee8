/* Requests to the API server. Calls block, and each thread needs a `struct kube_api` of its own. */
#pragma once
#include "kubernetes/parse.h"

struct kube_api {
    const struct kubernetes_options *options;
    struct remote *remote;
};

/* `request.url` is only the path. The token is read anew for each request, since it rotates.
 * Succeeds if the status is 200, and fills in `reply` either way. */
MUST_USE bool kube_api_call(const struct kube_api *api, struct remote_request request,
                            struct remote_reply *reply, struct error *err);

struct kube_moment kube_api_moment(void);

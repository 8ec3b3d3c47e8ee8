/* Reads what is needed of one object, as the API server gives it. */
#pragma once
#include "kubernetes/json.h"
#include "kubernetes/options.h"

#define CORDON_ANNOTATION "gpuroll/cordon"
#define FIELD_MANAGER "gpuroll"

struct kube_moment {
    mono_ns now;
    int64_t unix_seconds;
};

/* `*out` becomes NULL for an object that has nothing to do with GPUs. Fails with ERR_INVALID. */
MUST_USE bool kube_parse_object(enum kube_kind kind, json_t *json,
                                const struct kubernetes_options *options, struct kube_moment moment,
                                struct kube_object **out, struct error *err);

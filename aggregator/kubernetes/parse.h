/* Reads what is needed of one object, as the API server gives it. */
#pragma once
#include "kubernetes/options.h"

#include <jansson.h>

#define CORDON_ANNOTATION "gpuroll/cordon"
#define FIELD_MANAGER "gpuroll"

/* Follows keys down from `json`. NULL if any is missing. */
#define JSON_AT(json, ...) json_at(json, (const char *[]){__VA_ARGS__, NULL})
#define TEXT_AT(json, ...) json_string_value(JSON_AT(json, __VA_ARGS__))
json_t *json_at(json_t *json, const char *const *keys);

/* The caller frees the result with json_decref. These fail with ERR_INVALID. */
json_t *kube_parse_json(const char *text, size_t size, struct error *err);

struct kube_moment {
    mono_ns now;
    int64_t unix_seconds;
};

/* `*out` becomes NULL for an object that has nothing to do with GPUs. */
MUST_USE bool kube_parse_object(enum kube_kind kind, json_t *json,
                                const struct kubernetes_options *options, struct kube_moment moment,
                                struct kube_object **out, struct error *err);

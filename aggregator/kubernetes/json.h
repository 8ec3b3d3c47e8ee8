/* The API server's JSON. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

#include <jansson.h>

/* The result lives in `arena`, and must be neither changed nor freed. Fails with ERR_INVALID. */
json_t *kube_parse_json(struct arena *arena, const char *text, size_t size, struct error *err);

/* Follows keys down from `json`. NULL if any is missing. */
#define JSON_AT(json, ...) json_at(json, (const char *[]){__VA_ARGS__, NULL})
#define TEXT_AT(json, ...) json_string_value(JSON_AT(json, __VA_ARGS__))
json_t *json_at(json_t *json, const char *const *keys);

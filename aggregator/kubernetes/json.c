#include "kubernetes/json.h"

#include <pthread.h>
#include <string.h>

#define MAX_DEPTH 64
#define ESCAPE_BYTES 6

/* `at` is after the opening quote. Returns the place after the closing one, or `end`. */
static char *tame_string(char *at, char *end)
{
    for (; at < end && *at != '"'; at++) {
        if (*at & 0x80) {
            *at = '?';
        } else if (*at == '\\' && end - at >= ESCAPE_BYTES && at[1] == 'u') {
            bool ascii = at[2] == '0' && at[3] == '0' && !(at[4] == '0' && at[5] == '0');
            if (!ascii && !memchr(at + 2, '"', ESCAPE_BYTES - 2))
                memset(at, '?', ESCAPE_BYTES);
        } else if (*at == '\\' && at + 1 < end) {
            at++;
        }
    }
    return at < end ? at + 1 : end;
}

/* The API server passes on a ResourceClaim's opaque parameters as their user wrote them, and takes
 * JSON that Jansson refuses. One such claim must not make the whole cluster unknown. So this
 * empties what is nested very deeply, and replaces NULs and what is not ASCII in strings. */
static void tame(char *text, size_t size)
{
    size_t depth = 0;
    for (char *at = text, *end = text + size, *next; at < end; at = next) {
        char first = *at;
        next = first == '"' ? tame_string(at + 1, end) : at + 1;
        depth -= depth && (first == ']' || first == '}');
        if (depth >= MAX_DEPTH)
            memset(at, ' ', (size_t)(next - at));
        depth += first == '[' || first == '{';
    }
}

/* A listing makes millions of small values. From malloc, they would take its one lock from the
 * loop, and leave holes between the objects that are kept. */
static _Thread_local struct arena *parsing_into;

static void *allocate(size_t size)
{
    return parsing_into ? arena_alloc_raw(parsing_into, size) : malloc(size);
}

static void release(void *memory)
{
    if (!parsing_into)
        free(memory);
}

static void set_allocator(void)
{
    json_set_alloc_funcs(allocate, release);
}

json_t *kube_parse_json(struct arena *arena, const char *text, size_t size, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_allocator);
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL;
    json_error_t problem;
    parsing_into = arena;
    json_t *json = json_loadb(text, size, flags, &problem);
    if (!json && size) {
        char *copy = arena_copy(arena, text, size);
        tame(copy, size);
        json = json_loadb(copy, size, flags, &problem);
    }
    parsing_into = NULL;
    if (!json)
        error_set(err, ERR_INVALID, "the answer is not JSON at byte %d", problem.position);
    return json;
}

json_t *json_at(json_t *json, const char *const *keys)
{
    for (; *keys; keys++)
        json = json_object_get(json, *keys);
    return json;
}

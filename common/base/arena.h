/* Memory that is handed out piece by piece and freed all at once. One arena holds one message, one
 * reply or one scan, so nothing in it has an owner of its own. */
#pragma once
#include "base/base.h"

#include <stdarg.h>

struct arena;

struct arena *arena_new(void);
void arena_free(struct arena *arena); /* Accepts NULL. */
DEFINE_AUTO(arena)

/* Invalidates everything handed out, and keeps some of the memory for reuse. */
void arena_reset(struct arena *arena);

/* For what is kept for long: build it once in a scratch arena, then again in one of just that size.
 */
size_t arena_used(const struct arena *arena);
struct arena *arena_new_sized(size_t bytes);

/* Zeroed, and aligned for any pointer or 64-bit number. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t size);
#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, sizeof(type)))

/* The same, but not zeroed. */
__attribute__((returns_nonnull)) void *arena_alloc_raw(struct arena *arena, size_t size);

void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text); /* NULL gives NULL. */
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_concat(struct arena *arena, const char *a, const char *b,
                   const char *c); /* Quicker than: */
PRINTF_LIKE(2, 3) char *arena_printf(struct arena *arena, const char *format, ...);
PRINTF_LIKE(2, 0) char *arena_vprintf(struct arena *arena, const char *format, va_list args);

/* Appends to an array that starts empty and has only ever grown this way. Its capacity is the
 * next power of two, so it needs no field; that suits protobuf-c's repeated fields too. */
#define ARENA_APPEND(arena, items, count, ...)                                                     \
    do {                                                                                           \
        __typeof__(*(items)) appended_ = __VA_ARGS__;                                              \
        (items) = arena_grow(arena, items, count, sizeof(*(items)));                               \
        (items)[(count)++] = appended_;                                                            \
    } while (0)
__attribute__((returns_nonnull)) void *arena_grow(struct arena *arena, void *items, size_t count,
                                                  size_t size);

/* A list of strings that live in an arena. */
struct strings {
    const char **items;
    size_t count;
};

void strings_add(struct arena *arena, struct strings *list, const char *text); /* Not copied. */
bool strings_contain(struct strings list, const char *text);
bool strings_equal(struct strings a, struct strings b);
char *strings_join(struct arena *arena, struct strings list, const char *separator);

/* The pieces of `text` between any of `separators`, less the empty ones. NULL has none. */
struct strings strings_split(struct arena *arena, const char *text, const char *separators);

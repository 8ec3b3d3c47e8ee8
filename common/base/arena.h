/* An arena allocator: memory is allocated in pieces and freed all at once. One arena typically
 * holds one message, reply or scan. */
#pragma once
#include "base/base.h"

#include <stdarg.h>

struct arena;

struct arena *arena_new(void);
void arena_free(struct arena *arena); /* Accepts NULL. */
DEFINE_AUTO(arena)

/* Invalidates everything handed out, and keeps some of the memory for reuse. */
void arena_reset(struct arena *arena);

/* To keep data for long without waste, build it in a scratch arena, measure that with arena_used,
 * and build it again in an arena of exactly that size. */
size_t arena_used(const struct arena *arena);
struct arena *arena_new_sized(size_t bytes);

/* Zeroed, and aligned for any pointer or 64-bit number. */
__attribute__((returns_nonnull)) void *arena_alloc(struct arena *arena, size_t size);
#define ARENA_NEW(arena, type) ((type *)arena_alloc(arena, sizeof(type)))

/* Like arena_alloc, but not zeroed. */
__attribute__((returns_nonnull)) void *arena_alloc_raw(struct arena *arena, size_t size);

void *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text); /* NULL gives NULL. */
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_concat(struct arena *arena, const char *a, const char *b,
                   const char *c); /* Joins three strings, faster than arena_printf. */
PRINTF_LIKE(2, 3) char *arena_printf(struct arena *arena, const char *format, ...);
PRINTF_LIKE(2, 0) char *arena_vprintf(struct arena *arena, const char *format, va_list args);

/* Appends to an array that started empty and has only been grown by this macro. The capacity is
 * always the next power of two, so it is not stored, and protobuf-c's repeated fields can be used
 * too. */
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

void strings_add(struct arena *arena, struct strings *list, const char *text); /* Borrows `text`. */
bool strings_contain(struct strings list, const char *text);
struct strings strings_copy(struct arena *arena, struct strings list); /* With their text. */
bool strings_equal(struct strings a, struct strings b);
char *strings_join(struct arena *arena, struct strings list, const char *separator);

/* Splits `text` at any of `separators`, and leaves out empty pieces. NULL gives an empty list. */
struct strings strings_split(struct arena *arena, const char *text, const char *separators);

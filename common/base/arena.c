#include "base/arena.h"

#include <stdio.h>
#include <string.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define GUARD_BYTES 8 /* Left poisoned after each piece, so that overruns are caught. */
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#define GUARD_BYTES 0
#endif

enum {
    ALIGNMENT = 8,
    FIRST_CHUNK_BYTES = 1024,
    LARGEST_CHUNK_BYTES = 256 * 1024,
};

struct chunk {
    struct chunk *older;
    size_t used, capacity;
    char bytes[];
};

struct arena {
    struct chunk *newest;
};

struct arena *arena_new(void)
{
    return xcalloc(1, sizeof(struct arena));
}

static void free_chunks(struct chunk *chunk)
{
    while (chunk) {
        struct chunk *older = chunk->older;
        free(chunk);
        chunk = older;
    }
}

void arena_free(struct arena *arena)
{
    if (arena)
        free_chunks(arena->newest);
    free(arena);
}

void arena_reset(struct arena *arena)
{
    struct chunk *kept = arena->newest;
    if (!kept || kept->capacity > LARGEST_CHUNK_BYTES) {
        free_chunks(TAKE(arena->newest));
        return;
    }
    free_chunks(TAKE(kept->older));
    kept->used = 0;
    ASAN_POISON_MEMORY_REGION(kept->bytes, kept->capacity);
}

static void add_chunk(struct arena *arena, size_t capacity)
{
    struct chunk *chunk = xrealloc(NULL, sizeof(*chunk) + capacity);
    *chunk = (struct chunk){.older = arena->newest, .capacity = capacity};
    ASAN_POISON_MEMORY_REGION(chunk->bytes, capacity);
    arena->newest = chunk;
}

static void make_room(struct arena *arena, size_t needed)
{
    size_t capacity = arena->newest ? arena->newest->capacity * 2 : FIRST_CHUNK_BYTES;
    if (capacity > LARGEST_CHUNK_BYTES)
        capacity = LARGEST_CHUNK_BYTES;
    add_chunk(arena, capacity < needed ? needed : capacity);
}

size_t arena_used(const struct arena *arena)
{
    size_t used = 0;
    for (const struct chunk *chunk = arena->newest; chunk; chunk = chunk->older)
        used += chunk->used;
    return used;
}

struct arena *arena_new_sized(size_t bytes)
{
    struct arena *arena = arena_new();
    add_chunk(arena, bytes);
    return arena;
}

void *arena_alloc_raw(struct arena *arena, size_t size)
{
    size_t needed = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT + GUARD_BYTES;
    if (!arena->newest || needed > arena->newest->capacity - arena->newest->used)
        make_room(arena, needed);

    char *piece = arena->newest->bytes + arena->newest->used;
    arena->newest->used += needed;
    ASAN_UNPOISON_MEMORY_REGION(piece, size);
    return piece;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    return memset(arena_alloc_raw(arena, size), 0, size);
}

void *arena_copy(struct arena *arena, const void *data, size_t size)
{
    void *copy = arena_alloc_raw(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_concat(struct arena *arena, const char *a, const char *b, const char *c)
{
    char *text = arena_alloc_raw(arena, strlen(a) + strlen(b) + strlen(c) + 1);
    stpcpy(stpcpy(stpcpy(text, a), b), c);
    return text;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return text ? arena_copy(arena, text, strlen(text) + 1) : NULL;
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    length = strnlen(text, length);
    return memcpy(arena_alloc(arena, length + 1), text, length);
}

char *arena_vprintf(struct arena *arena, const char *format, va_list args)
{
    char small[256];
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(small, sizeof(small), format, args);
    size_t size = length < 0 ? 1 : (size_t)length + 1;
    char *text = arena_alloc(arena, size);
    if (size <= sizeof(small))
        memcpy(text, small, size - 1);
    else
        vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void *arena_grow(struct arena *arena, void *items, size_t count, size_t size)
{
    if (count == 0)
        return arena_alloc(arena, size);
    if (count & (count - 1))
        return items;
    return memcpy(arena_alloc(arena, 2 * count * size), items, count * size);
}

void strings_add(struct arena *arena, struct strings *list, const char *text)
{
    ARENA_APPEND(arena, list->items, list->count, text);
}

bool strings_contain(struct strings list, const char *text)
{
    for (size_t i = 0; i < list.count; i++)
        if (strcmp(list.items[i], text) == 0)
            return true;
    return false;
}

struct strings strings_copy(struct arena *arena, struct strings list)
{
    struct strings copy = {0};
    for (size_t i = 0; i < list.count; i++)
        strings_add(arena, &copy, arena_strdup(arena, list.items[i]));
    return copy;
}

bool strings_equal(struct strings a, struct strings b)
{
    for (size_t i = 0; i < a.count && i < b.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0)
            return false;
    return a.count == b.count;
}

char *strings_join(struct arena *arena, struct strings list, const char *separator)
{
    size_t size = 1;
    for (size_t i = 0; i < list.count; i++)
        size += strlen(list.items[i]) + strlen(separator);

    char *text = arena_alloc(arena, size), *end = text;
    for (size_t i = 0; i < list.count; i++)
        end = stpcpy(stpcpy(end, i ? separator : ""), list.items[i]);
    return text;
}

struct strings strings_split(struct arena *arena, const char *text, const char *separators)
{
    struct strings pieces = {0};
    while (text && *(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        strings_add(arena, &pieces, arena_strndup(arena, text, length));
        text += length;
    }
    return pieces;
}

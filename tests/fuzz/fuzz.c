#include "fuzz.h"

#include "base/text.h"
#include "wire/decode.h"

#include <stdio.h>
#include <string.h>

static size_t length_until(struct bytes bytes, const char *end)
{
    const uint8_t *found = memmem(bytes.data, bytes.size, end, strlen(end));
    return found ? (size_t)(found - bytes.data) : bytes.size;
}

/* Moves past `end`, and gives what came before it. */
static struct bytes take_until(struct bytes *rest, const char *end)
{
    struct bytes taken = {rest->data, length_until(*rest, end)};
    *rest = (struct bytes){rest->data + taken.size, rest->size - taken.size};
    bytes_take_prefix(rest, end);
    return taken;
}

struct sections sections_split(struct arena *arena, struct bytes input)
{
    struct sections sections = {0};
    if (!input.size || !bytes_take_prefix(&input, SECTION_MARK))
        return sections;
    input.size -= input.size && input.data[input.size - 1] == '\n';
    while (input.size) {
        struct bytes whole = take_until(&input, "\n" SECTION_MARK), name = take_until(&whole, "\n");
        /* Copies of the exact size, so that reading past a body is caught. */
        ARENA_APPEND(arena, sections.items, sections.count,
                     (struct section){arena_strndup(arena, (const char *)name.data, name.size),
                                      {arena_copy(arena, whole.data, whole.size), whole.size},
                                      arena_strndup(arena, (const char *)whole.data, whole.size)});
    }
    return sections;
}

bool section_is(const struct section *section, const char *name)
{
    return text_equal(section->name, name);
}

size_t fuzz_run(struct bytes input)
{
    AUTO(arena) arena = arena_new();
    return fuzz_target(arena, sections_split(arena, input));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run((struct bytes){data, size});
    return 0;
}

void check_failed(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: an invariant does not hold: %s\n", file, line, what);
    abort();
}

bool refused(const struct error *err)
{
    CHECK(err->code != ERR_NONE && err->message[0]);
    return false;
}

void *check_sendable(struct arena *arena, const ProtobufCMessage *message)
{
    struct error err;
    void *copy = message_decode(arena, message->descriptor, message_pack(arena, message),
                                &reply_limits, &err);
    if (!copy)
        check_failed(__FILE__, __LINE__, err.message);
    return copy;
}

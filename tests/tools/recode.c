/* For test_compat.py. Reads lines of a descriptor's symbol and a message in hex, and prints each as
 * the programs would: a line of JSON, then a line of hex. */
#include "base/log.h"
#include "render/json.h"
#include "wire/decode.h"

#include <dlfcn.h>
#include <string.h>

static bool recode(struct arena *arena, const char *line, struct error *err)
{
    struct strings words = strings_split(arena, line, " \n");
    const ProtobufCMessageDescriptor *type =
        words.count ? dlsym(RTLD_DEFAULT, words.items[0]) : NULL;
    if (!type)
        return FAIL(err, ERR_INVALID, "no such message: %s", line);

    const char *hex = words.count > 1 ? words.items[1] : "";
    size_t size = strlen(hex) / 2;
    uint8_t *data = arena_alloc(arena, size);
    for (size_t i = 0; i < size; i++)
        data[i] = (uint8_t)strtoul(arena_strndup(arena, hex + 2 * i, 2), NULL, 16);
    const ProtobufCMessage *message =
        message_decode(arena, type, (struct bytes){data, size}, &reply_limits, err);
    if (!message)
        return FAIL_WITHIN(err, "%s", type->short_name);

    json_print_line(stdout, message);
    struct bytes again = message_pack(arena, message);
    for (size_t i = 0; i < again.size; i++)
        printf("%02x", again.data[i]);
    putchar('\n');
    return true;
}

int main(void)
{
    AUTO(arena) arena = arena_new();
    struct error err = {0};
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0 && recode(arena, line, &err);)
        arena_reset(arena);
    free(line);
    return err.code ? (int)log_failure(&err) : EXIT_DONE;
}

#include "kubernetes/json_tame.h"

#include <stdbool.h>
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

void json_tame(char *text, size_t size)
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

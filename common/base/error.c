#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    err->code = code;
    vsnprintf(err->message, sizeof(err->message), format, args);
    va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
    char context[sizeof(err->message) / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof(context), format, args);
    va_end(args);

    struct error cause = *err;
    error_set(err, cause.code, "%s: %s", context, cause.message);
}

enum exit_status error_exit_status(const struct error *err)
{
    switch (err->code) {
    case ERR_NONE:
        return EXIT_DONE;
    case ERR_ABSENT:
        return EXIT_ANSWER_IS_NO;
    case ERR_INVALID:
        return EXIT_BAD_INPUT;
    case ERR_REFUSED:
    case ERR_TIMEOUT:
        break;
    }
    return EXIT_NO_ANSWER;
}

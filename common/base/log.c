#include "base/log.h"

#include "base/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

PRINTF_LIKE(2, 0)
static void write_line(const char *level, const char *format, va_list args, const char *suffix)
{
    char line[2048];
    vsnprintf(line, sizeof(line), format, args);
    fprintf(stderr, "%s: %s%s%s\n", program_invocation_short_name, level, text_clean(line), suffix);
}

void log_info(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("", format, args, "");
    va_end(args);
}

void log_warning(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line("warning: ", format, args, "");
    va_end(args);
}

enum exit_status log_failure(const struct error *err)
{
    if (*err->message) /* A command that has printed its answer has no more to say. */
        log_info("%s", err->message);
    return error_exit_status(err);
}

void log_limited(struct log_limit *limit, mono_ns now, const char *format, ...)
{
    if (now < limit->quiet_until) {
        limit->skipped++;
        return;
    }
    char suffix[64] = "";
    if (limit->skipped)
        snprintf(suffix, sizeof(suffix), " (and %" PRIu64 " more like it)", limit->skipped);
    *limit = (struct log_limit){.quiet_until = now + 10 * SECOND};

    va_list args;
    va_start(args, format);
    write_line("warning: ", format, args, suffix);
    va_end(args);
}

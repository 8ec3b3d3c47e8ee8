#include "cli/progress.h"

#include "base/units.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define QUIET_START (500 * MILLISECOND)
#define REDRAW_AFTER (100 * MILLISECOND)

struct progress progress_start(void)
{
    mono_ns now = clock_now();
    return (struct progress){now, .due_at = isatty(STDERR_FILENO) ? now + QUIET_START : 0};
}

void progress_show(struct progress *progress, const char *format, ...)
{
    mono_ns now = clock_now();
    if (!progress->due_at || now < progress->due_at)
        return;
    progress->due_at = now + REDRAW_AFTER;
    /* A job in the background must not write over its shell's prompt. */
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    if (foreground > 0 && foreground != getpgrp())
        return;

    AUTO(arena) arena = arena_new();
    va_list args;
    va_start(args, format);
    const char *what = arena_vprintf(arena, format, args);
    va_end(args);
    const char *line =
        arena_printf(arena, "%s (%s)", what, format_duration(arena, now - progress->started_at));

    /* A line that wraps could not be erased. */
    int width = (int)strlen(line);
    struct winsize terminal;
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &terminal) == 0 && terminal.ws_col &&
        width >= terminal.ws_col)
        width = terminal.ws_col - 1;
    fprintf(stderr, "\r%-*.*s", progress->width, width, line);
    progress->width = width;
}

void progress_erase(struct progress *progress)
{
    if (progress->width)
        fprintf(stderr, "\r%*s\r", progress->width, "");
    progress->width = 0;
}

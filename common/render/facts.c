#include "render/facts.h"

#include <string.h>

enum {
    LINE_WIDTH = 80,
    LABEL_WIDTH = 11,
};

void fact(struct line *line, bool known, const char *format, ...)
{
    if (!known)
        return;
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(line->arena, format, args);
    va_end(args);

    if (!line->column)
        line->column = fprintf(line->out, "  %-*s", LABEL_WIDTH - 2, line->label);
    else if (line->column + (int)strlen(text) + 3 > LINE_WIDTH)
        line->column = fprintf(line->out, ",\n%*s", LABEL_WIDTH, "") - 2;
    else
        line->column += fprintf(line->out, ", ");
    line->column += fprintf(line->out, "%s", text);
}

void text_fact(struct line *line, const char *name, const char *value)
{
    if (value)
        fact(line, true, "%s%s%s", name, *name ? " " : "", value);
}

void next_line(struct line *line, const char *label)
{
    if (line->column)
        fputc('\n', line->out);
    line->column = 0;
    line->label = label;
}

#include "render/facts.h"

#include "render/width.h"

enum {
    LINE_WIDTH = 80,
    LABEL_WIDTH = 11,
};

void facts_add(struct facts *line, bool known, const char *format, ...)
{
    if (!known)
        return;
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(line->arena, format, args);
    va_end(args);

    if (!line->column)
        line->column = fprintf(line->out, "  %-*s ", LABEL_WIDTH - 3, line->label);
    else if (line->column + width_of_text(text) + 3 > LINE_WIDTH)
        line->column = fprintf(line->out, ",\n%*s", LABEL_WIDTH, "") - 2;
    else
        line->column += fprintf(line->out, ", ");
    fputs(text, line->out);
    line->column += width_of_text(text);
}

void facts_add_text(struct facts *line, const char *name, const char *value)
{
    if (value)
        facts_add(line, true, "%s%s%s", name, *name ? " " : "", value);
}

void facts_next_line(struct facts *line, const char *label)
{
    if (line->column)
        fputc('\n', line->out);
    line->column = 0;
    line->label = label;
}

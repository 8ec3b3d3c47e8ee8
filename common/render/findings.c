#include "render/findings.h"

#include "base/units.h"
#include "render/hosts.h"

static void print_finding(FILE *out, struct arena *arena, const Pb__Finding *finding)
{
    bool error = finding->severity == PB__SEVERITY__SEVERITY_ERROR;
    table_print_toned(out, error ? "error" : "warning", error ? TONE_BAD : TONE_NOTICE);
    if (finding->nodes)
        fprintf(out, " %s", hosts_shorten(arena, finding->nodes));
    if (finding->simulated)
        fputs(" (simulated)", out);
    if (finding->file)
        fprintf(out, " %s", finding->file);
    if (finding->file && finding->has_line)
        fprintf(out, ":%u", finding->line);
    fprintf(out, ": %s", text_or(finding->message, ""));
    if (finding->has_duration_ms)
        fprintf(out, " (%s)", format_duration_ms(arena, finding->duration_ms));
    fputc('\n', out);
    if (finding->fix)
        fprintf(out, "      fix: %s\n", finding->fix);
}

void render_findings(FILE *out, enum output_format format, Pb__Finding *const *findings,
                     size_t count)
{
    AUTO(arena) arena = arena_new();
    if (format == OUTPUT_TEXT) {
        for (size_t i = 0; i < count; i++)
            print_finding(out, arena, findings[i]);
        return;
    }

    static const struct column columns[] = {
        {NULL, "severity", 0},    {NULL, "code", 0},
        {NULL, "nodes", 0},       {NULL, "simulated", 0},
        {NULL, "message", 0},     {NULL, "file", 0},
        {NULL, "line", 0},        {NULL, "fix", 0},
        {NULL, "duration_ms", 0}, {0},
    };
    struct table *table = table_new(arena, format, columns);
    for (size_t i = 0; i < count; i++) {
        const Pb__Finding *finding = findings[i];
        table_text(table, PB_WORD(arena, severity, finding->severity));
        table_text(table, finding->code);
        table_nodes(table, finding->nodes, finding->simulated);
        table_text(table, finding->message);
        table_text(table, finding->file);
        table_count(table, finding->has_line, finding->line);
        table_text(table, finding->fix);
        table_duration(table, finding->has_duration_ms, finding->duration_ms);
    }
    table_print(table, out);
}

#include "gres_pb/results.h"

#include "base/text.h"
#include "gres/hostlist.h"

/* Files can hold any bytes, but strings in messages must be printable UTF-8. */
static char *clean_copy(struct arena *arena, const char *text)
{
    return text_clean(arena_strdup(arena, text));
}

Pb__Record *gres_record_to_message(struct arena *arena, const struct gres_record *record)
{
    Pb__Record *out = PB_NEW(arena, record);
    out->name = clean_copy(arena, record->name);
    PB_SET(out, count, record->count);
    out->type = clean_copy(arena, record->type);
    for (size_t i = 0; i < record->files.count; i++)
        PB_ADD(arena, out, files, clean_copy(arena, record->files.items[i]));
    out->cores = clean_copy(arena, record->cores);
    out->links = clean_copy(arena, record->links);

    struct strings flags = gres_flag_words(arena, record->flags);
    out->flags = (char **)flags.items;
    out->n_flags = flags.count;
    out->file = clean_copy(arena, record->source.file);
    if (record->source.line)
        PB_SET(out, line, record->source.line);
    return out;
}

Pb__Finding *gres_note_to_finding(struct arena *arena, const struct gres_note *note)
{
    Pb__Finding *finding = finding_new(
        arena,
        note->level > GRES_WARNING ? PB__SEVERITY__SEVERITY_ERROR : PB__SEVERITY__SEVERITY_WARNING,
        note->code, "%s%s%s", note->level == GRES_UNCHECKED ? "not checked: " : "", note->message,
        note->level == GRES_FATAL    ? ": slurmd would exit"
        : note->level == GRES_DRAINS ? ": Slurm would drain the node"
                                     : "");
    finding->fix = clean_copy(arena, note->fix);
    finding->file = clean_copy(arena, note->source.file);
    if (note->source.line)
        PB_SET(finding, line, note->source.line);
    return finding;
}

/* Compares everything but the nodes and the duration. */
static int compare_findings(const void *left, const void *right)
{
    const Pb__Finding *a = *(Pb__Finding *const *)left, *b = *(Pb__Finding *const *)right;
    int order = COMPARE(a->severity, b->severity);
    order = order ? order : COMPARE(a->simulated, b->simulated);
    order = order ? order : text_compare(a->code, b->code);
    order = order ? order : text_compare(a->file, b->file);
    order = order ? order : COMPARE(a->line, b->line);
    order = order ? order : text_compare(a->message, b->message);
    return order ? order : text_compare(a->fix, b->fix);
}

static int by_finding_then_node(const void *left, const void *right)
{
    int order = compare_findings(left, right);
    return order ? order
                 : text_compare((*(Pb__Finding *const *)left)->nodes,
                                (*(Pb__Finding *const *)right)->nodes);
}

void findings_sort(Pb__Finding **findings, size_t count)
{
    sort(findings, count, sizeof(*findings), by_finding_then_node);
}

size_t findings_fold(struct arena *arena, Pb__Finding **findings, size_t count)
{
    findings_sort(findings, count);
    size_t kept = 0;
    for (size_t i = 0; i < count;) {
        Pb__Finding *first = findings[i];
        struct strings nodes = {0};
        for (; i < count && compare_findings(&first, &findings[i]) == 0; i++) {
            if (!nodes.count || !text_equal(nodes.items[nodes.count - 1], findings[i]->nodes))
                strings_add(arena, &nodes, findings[i]->nodes);
            if (findings[i]->duration_ms < first->duration_ms)
                first->duration_ms = findings[i]->duration_ms;
        }
        first->nodes = hostlist_fold_sorted(arena, nodes);
        findings[kept++] = first;
    }
    return kept;
}

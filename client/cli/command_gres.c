/* The commands that show merged records: `gres list` and `gres merge`. */
#include "cli/commands.h"

#include "base/file.h"
#include "base/units.h"
#include "cli/hardware.h"
#include "cli/slurm_version.h"
#include "gres_pb/results.h"
#include "render/findings.h"

#include <gpuroll_cli.pb-c.h>
#include <inttypes.h>
#include <sys/stat.h>

static const struct column record_columns[] = {

    {"NAME", "name", 0},
    {"TYPE", "type", COLUMN_SHRINKS},
    {"COUNT", "count", COLUMN_RIGHT},
    {"FILES", "files", 0},
    {"CORES", "cores", COLUMN_OPTIONAL},
    {NULL, "links", 0},
    {NULL, "flags", 0},
    {"FROM", "source", COLUMN_OPTIONAL | COLUMN_SHRINKS},
    {"NODES", "nodes", COLUMN_OVERFLOWS},
    {NULL, "simulated", 0},
    {0},
};

static void add_record(struct arena *arena, struct table *table, const Pb__GresGroup *group,
                       const Pb__Record *record, const char *files)
{

    table_text(table, record->name);
    table_text(table, record->type);
    table_count(table, true, record->count);
    table_text(table, files);
    table_text(table, record->cores);
    table_text(table, record->links);
    table_text(table, strings_join(arena, PB_STRINGS(record, flags), ","));
    table_text(table,
               record->file ? arena_printf(arena, "%s:%u", record->file, record->line) : NULL);
    table_nodes(table, group->nodes, group->simulated);
}

static bool can_share_a_row(const Pb__Record *a, const Pb__Record *b)
{
    return a->n_files == 1 && b->n_files == 1 && text_equal(a->name, b->name) &&
           text_equal(a->type, b->type) && a->count == b->count && text_equal(a->cores, b->cores) &&
           a->line == b->line;
}

/* With `fold`, records that differ only in their file share a row, whose count is for each file. */
static void add_group(struct arena *arena, struct table *table, const Pb__GresGroup *group,
                      bool fold)
{
    bool *done = arena_alloc(arena, group->n_records * sizeof(*done));
    for (size_t i = 0; i < group->n_records; i++) {
        const Pb__Record *record = group->records[i];
        if (done[i])
            continue;
        struct strings files = {0};
        for (size_t f = 0; f < record->n_files; f++)
            strings_add(arena, &files, record->files[f]);
        for (size_t later = i + 1; fold && later < group->n_records; later++) {
            if (can_share_a_row(record, group->records[later])) {
                done[later] = true;
                strings_add(arena, &files, group->records[later]->files[0]);
            }
        }
        add_record(arena, table, group, record, hostlist_fold(arena, files));
    }
}

static void print_totals(struct arena *arena, const Pb__GresReply *reply)
{
    static const struct column columns[] = {
        {"NAME", NULL, 0}, {"TYPE", NULL, 0}, {"TOTAL", NULL, COLUMN_RIGHT}, {0}};
    struct table *table = table_new(arena, OUTPUT_TEXT, columns);
    for (size_t i = 0; i < reply->n_totals; i++) {
        table_text(table, reply->totals[i]->name);
        table_text(table, reply->totals[i]->type);
        table_count(table, true, reply->totals[i]->count);
    }
    puts(reply->n_totals ? "(COUNT is for each device)\n" : "no records");
    table_print(table, stdout);
    if (reply->nodes_stale)
        printf("%s included, as last seen\n",
               format_count(arena, reply->nodes_stale, "stale node"));
    if (reply->has_age_ms)
        printf("data %s old\n", format_duration_ms(arena, reply->age_ms));
}

bool command_gres_list(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__GresRequest *request = PB_NEW(call->arena, gres_request);
    request->nodes = filter->nodes;
    request->labels = filter->labels;
    const Pb__GresReply *reply = ASK(call, GRES, gres, request);
    if (!reply || invocation_print_json(call, &reply->base))
        return reply != NULL;

    struct table *table = table_new(call->arena, call->format, record_columns);
    for (size_t i = 0; i < reply->n_groups; i++)
        add_group(call->arena, table, reply->groups[i], call->format == OUTPUT_TEXT);
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT)
        print_totals(call->arena, reply);
    return true;
}

static enum gres_presence find_under_sysroot(const void *sysroot, const char *path)
{
    AUTO(arena) arena = arena_new();
    struct stat status;
    return lstat(arena_printf(arena, "%s/%s", (const char *)sysroot, path), &status) == 0
               ? GRES_PRESENT
               : GRES_ABSENT;
}

static bool describe_node(struct invocation *call, struct gres_node *node)
{
    const char *sysroot = flags_value(call->flags, "sysroot"),
               *fake = flags_value(call->flags, "fake-gpus");
    *node = (struct gres_node){.name = flags_value(call->flags, "node"),
                               .offline = true,
                               .find_file = sysroot ? find_under_sysroot : NULL,
                               .context = sysroot};
    if (!node->name ||
        (!flags_has(call->flags, "gres-conf") && !flags_has(call->flags, "slurm-conf")))
        return FAIL(call->err, ERR_INVALID,
                    "gres merge needs --node, and --gres-conf or --slurm-conf");
    if (sysroot && find_under_sysroot(sysroot, ".") != GRES_PRESENT)
        return FAIL(call->err, ERR_INVALID, "--sysroot: %s is not a folder", sysroot);
    if (!fake)
        return true;

    struct gres_work work = {.arena = call->arena};
    struct gres_list *gpus = ARENA_NEW(call->arena, struct gres_list);
    const char *text = file_read_text(call->arena, fake, MIB, call->err);
    node->fake_gpus = gpus;
    return text && (gres_parse_fake_gpus(&work, fake, text, gpus) ||
                    FAIL(call->err, ERR_INVALID, "%s:%u: %s", fake,
                         gres_fatal_note(&work)->source.line, gres_fatal_note(&work)->message));
}

static bool report_failure(struct invocation *call, const struct gres_note *fatal)
{
    Pb__MergeFailure *failure = PB_NEW(call->arena, merge_failure);
    Pb__Finding *error = failure->error = gres_note_to_finding(call->arena, fatal);
    const char *place = error->has_line
                            ? arena_printf(call->arena, "%s:%u", error->file, error->line)
                            : text_or(error->file, "");
    error->message = arena_printf(call->arena, "%s: %s", place, error->message);
    invocation_print_json(call, &failure->base);
    return FAIL(call->err, ERR_ABSENT, "%s%s%s", error->message, error->fix ? "; fix: " : "",
                text_or(error->fix, ""));
}

bool command_gres_merge(struct invocation *call)
{
    struct arena *arena = call->arena;
    struct gres_node node;
    const Pb__ConfFiles *gres, *slurm;
    if (!describe_node(call, &node) || !hardware_read_conf_flag(call, "gres-conf", &gres) ||
        !hardware_read_conf_flag(call, "slurm-conf", &slurm))
        return false;

    struct gres_config config = {.gres = conf_files_gres(arena, gres),
                                 .slurm = conf_files_slurm(arena, slurm)};
    if (!slurm_version_read_flag(call, &config.version))
        return false;
    node.name = slurm_conf_node_name(arena, config.slurm, node.name);
    struct gres_work work = {.arena = arena};
    struct gres_list records;
    bool merged = gres_merge(&work, &config, &node, &records);

    Pb__MergeOutput *output = PB_NEW(arena, merge_output);
    for (size_t i = 0; i < work.n_notes && work.notes[i].level != GRES_FATAL; i++)
        PB_ADD(arena, output, findings, gres_note_to_finding(arena, &work.notes[i]));
    if (call->format != OUTPUT_JSON || !merged)
        render_findings(stderr, OUTPUT_TEXT, output->findings, output->n_findings);
    if (!merged)
        return report_failure(call, gres_fatal_note(&work));

    GRES_EACH (record, records)
        PB_ADD(arena, output, records, gres_record_to_message(arena, record));
    if (invocation_print_json(call, &output->base))
        return true;
    struct table *table = table_new(arena, call->format, record_columns);
    add_group(arena, table,
              &(Pb__GresGroup){.nodes = (char *)node.name,
                               .records = output->records,
                               .n_records = output->n_records},
              false);
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT && !output->n_records)
        puts("no records");
    return true;
}

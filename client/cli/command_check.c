/* `check`: what a restart of Slurm with a configuration would do on every node. */
#include "cli/commands.h"

#include "base/units.h"
#include "cli/check_fold.h"
#include "cli/hardware.h"
#include "cli/slurm_version.h"
#include "gres_pb/results.h"
#include "render/findings.h"
#include "render/hosts.h"

#include <gpuroll_cli.pb-c.h>

struct check {
    struct arena *arena, *scratch;
    struct gres_config config;
    bool replaces_own; /* --gres-conf was given, and also replaces each node's own gres.conf. */
    struct strings with_agent;  /* Slurm's names of the nodes that have an agent. */
    const char *version_origin; /* Where the version of Slurm comes from. */
    Pb__CheckOutput *output;
};

static void add_notes(struct check *check, const struct gres_work *work, const char *node,
                      bool simulated)
{
    Pb__CheckOutput *output = check->output;
    bool unchecked = false;
    enum gres_level worst = GRES_WARNING;
    for (const struct gres_note *note = work->notes; note < work->notes + work->n_notes; note++) {
        Pb__Finding *finding = gres_note_to_finding(check->arena, note);
        if (note->level >= GRES_DRAINS)
            finding->message = arena_printf(check->arena, "%s (version %s)", finding->message,
                                            output->slurm_version);
        finding->nodes = arena_strdup(check->arena, node);
        finding->has_simulated = finding->simulated = simulated;
        PB_ADD(check->arena, output, findings, finding);
        unchecked = unchecked || note->level == GRES_UNCHECKED || note->level == GRES_UNLISTED;
        worst = note->level > worst ? note->level : worst;
    }
    ++*(worst == GRES_FATAL    ? &output->nodes_fatal
        : worst == GRES_DRAINS ? &output->nodes_draining
        : worst == GRES_ERROR  ? &output->nodes_wrong
        : unchecked            ? &output->nodes_not_checked
                               : &output->nodes_ok);
}

static void skip(struct gres_work *work, const char *why)
{
    GRES_NOTE(work, GRES_UNCHECKED, "not-checked", (struct gres_source){0}, NULL, "%s", why);
}

/* Checks a node whose hardware is unknown. Only errors that do not depend on hardware can be
 * found. */
static void check_without_hardware(struct check *check, struct gres_work *work,
                                   const struct gres_config *config, const char *name,
                                   const char *why)
{
    struct gres_work offline = {.arena = check->scratch};
    struct gres_list records;
    bool merged =
        gres_merge(&offline, config, &(struct gres_node){.name = name, .offline = true}, &records);
    const struct gres_note *fatal = gres_fatal_note(&offline);
    bool certain = !merged && fatal && !text_equal(fatal->code, "shared-without-gpu") &&
                   !text_equal(fatal->code, "unknown-node");
    if (certain)
        gres_note(work, *fatal, "%s", fatal->message);
    else
        skip(work, why);
}

/* Without a slurm.conf, the merge includes detected GPUs that no line configures, but Slurm would
 * not. */
static bool has_unconfigured_gpu(const struct gres_config *config, struct gres_list records)
{
    GRES_EACH (record, records)
        if (gres_is(record, GRES_GPU) && !record->source.file)
            return config->gres->has_gpu_by_node && !config->gres->autodetect.value;
    return false;
}

static void check_node(struct check *check, const Pb__NodeHardware *node)
{
    arena_reset(check->scratch);
    const Pb__Inventory *inventory = node->inventory;
    struct gres_work work = {.arena = check->scratch};
    struct gres_config config = check->config;
    if (inventory->gres_conf && !check->replaces_own)
        config.gres = conf_files_gres(work.arena, inventory->gres_conf);
    config.controller_gres = node->controller_gres;
    config.plugins =
        &(struct strings){(const char **)inventory->slurm_plugins, inventory->n_slurm_plugins};
    const char *name = slurm_conf_node_name(work.arena, config.slurm, inventory->node);
    strings_add(check->arena, &check->with_agent, name);

    const struct machine *machine = hardware_machine(work.arena, name, node);
    struct gres_list records;
    if (!config.gres && !config.slurm)
        skip(
            &work,
            "there is no gres.conf or slurm.conf for it; name one with --gres-conf or --slurm-conf");
    else if (node->doubt)
        check_without_hardware(check, &work, &config, name,
                               arena_printf(work.arena, "its current hardware is unknown (%s)",
                                            PB_WORD(work.arena, reason, node->doubt)));
    else if (!gres_merge(&work, &config, &machine->node, &records) && !work.n_notes)
        skip(&work, "its records cannot be merged");
    else if (!config.slurm && !config.controller_gres && has_unconfigured_gpu(&config, records))
        skip(&work,
             "no gpu line applies to it, and there is no slurm.conf to say what it should have");
    add_notes(check, &work, name, inventory->simulated);
}

/* Checks the nodes that have GPUs in slurm.conf but no agent. */
static void check_nodes_without_agent(struct check *check, const struct hostlist *wanted)
{
    const struct slurm_conf *slurm = check->config.slurm;
    sort(check->with_agent.items, check->with_agent.count, sizeof(*check->with_agent.items),
         text_compare_items);
    for (const struct slurm_nodes *line = slurm->lines; line < slurm->lines + slurm->n_lines;
         line++) {
        struct strings names = line->gres && text_has_words(line->gres, GRES_GPU)
                                   ? hostlist_expand(check->arena, line->names)
                                   : (struct strings){0};
        for (size_t i = 0; i < names.count; i++) {
            if ((wanted && !hostlist_contains(wanted, names.items[i])) ||
                (check->with_agent.count &&
                 bsearch(&names.items[i], check->with_agent.items, check->with_agent.count,
                         sizeof(*names.items), text_compare_items)))
                continue;
            arena_reset(check->scratch);
            struct gres_work work = {.arena = check->scratch};
            check_without_hardware(check, &work, &check->config, names.items[i],
                                   "no agent reports for it");
            add_notes(check, &work, text_clean(arena_strdup(work.arena, names.items[i])), false);
        }
    }
}

/* A file that does not parse is an error even in a cluster with no node yet. */
static void check_files_alone(struct check *check)
{
    const struct gres_work *parses[] = {check->config.slurm ? &check->config.slurm->parse : NULL,
                                        check->config.gres ? &check->config.gres->parse : NULL};
    for (size_t i = 0; i < ARRAY_LEN(parses); i++)
        for (size_t n = 0; parses[i] && n < parses[i]->n_notes; n++)
            PB_ADD(check->arena, check->output, findings,
                   gres_note_to_finding(check->arena, &parses[i]->notes[n]));
}

static void find_version(struct check *check, const Pb__HardwareReply *reply)
{
    unsigned *version = &check->config.version;
    if (*version)
        check->version_origin = "as --slurm-version says";
    else if ((*version = slurm_version_parse(reply->slurm_version)))
        check->version_origin = "which the nodes run";
    else if ((*version = slurm_version_installed()))
        check->version_origin = "which is installed here";
    else
        check->version_origin = "the newest known; name yours with --slurm-version";
    check->output->slurm_version = slurm_version_text(check->arena, *version);
}

static void print_summary(struct arena *arena, const Pb__CheckOutput *output)
{
    printf("%s ok", format_count(arena, output->nodes_ok, "node"));
    if (output->nodes_fatal)
        printf(", %u where slurmd would exit", output->nodes_fatal);
    if (output->nodes_draining)
        printf(", %u would drain", output->nodes_draining);
    if (output->nodes_wrong)
        printf(", %u with other errors", output->nodes_wrong);
    if (output->nodes_not_checked)
        printf(", %u not checked", output->nodes_not_checked);
    putchar('\n');
}

static bool report(struct invocation *call, const struct check *check)
{
    Pb__CheckOutput *output = check->output;
    if (call->format == OUTPUT_TEXT)
        output->n_findings = check_fold_warnings(call->arena, output->findings, output->n_findings);
    if (!invocation_print_json(call, &output->base))
        render_findings(stdout, call->format, output->findings, output->n_findings);
    if (call->format == OUTPUT_TEXT) {
        printf("judged for Slurm %s, %s\n", output->slurm_version, check->version_origin);
        print_summary(call->arena, output);
    }

    size_t errors = 0;
    for (size_t i = 0; i < output->n_findings; i++)
        errors += output->findings[i]->severity == PB__SEVERITY__SEVERITY_ERROR;
    return !errors || FAIL(call->err, ERR_ABSENT, "the check found %s",
                           format_count(call->arena, errors, "error"));
}

bool command_check(struct invocation *call)
{
    const Pb__ConfFiles *gres, *slurm;
    struct hardware_reader reader;
    unsigned version;
    if (!slurm_version_read_flag(call, &version) ||
        !hardware_read_conf_flag(call, "gres-conf", &gres) ||
        !hardware_read_conf_flag(call, "slurm-conf", &slurm) || !hardware_open(&reader, call))
        return false;

    AUTO(arena) scratch = arena_new();
    Pb__CheckOutput *output = PB_NEW(call->arena, check_output);
    output->has_nodes_ok = output->has_nodes_not_checked = output->has_nodes_wrong =
        output->has_nodes_draining = output->has_nodes_fatal = true;
    struct check check = {
        .arena = call->arena, .scratch = scratch, .replaces_own = gres != NULL, .output = output};
    check.config.version = version;
    find_version(&check, reader.first);
    check.config.gres = conf_files_gres(call->arena, gres ? gres : reader.first->gres_conf);
    check.config.slurm = conf_files_slurm(call->arena, slurm ? slurm : reader.first->slurm_conf);

    for (const Pb__NodeHardware *node; (node = hardware_next(&reader));)
        check_node(&check, node);
    if (reader.failed)
        return false;
    /* A node's labels are known only if it has an agent. */
    if (check.config.slurm && !reader.request.labels)
        check_nodes_without_agent(&check,
                                  reader.request.nodes
                                      ? hostlist_parse(call->arena, reader.request.nodes, call->err)
                                      : NULL);

    output->n_findings = check_fold_lines(call->arena, output->findings, output->n_findings);
    if (!check.with_agent.count && reader.request.labels)
        return FAIL(call->err, ERR_ABSENT, "no node matches %s", reader.request.labels);
    if (!check.with_agent.count && !output->n_findings && reader.request.nodes)
        return FAIL(call->err, ERR_ABSENT, "no node matches %s",
                    hosts_shorten(call->arena, reader.request.nodes));
    if (!check.with_agent.count && !output->n_findings)
        check_files_alone(&check);
    return report(call, &check);
}

#include "settings.h"

#include "base/log.h"
#include "base/state_dir.h"
#include "base/text.h"
#include "base/user.h"
#include "device_params.h"
#include "gres/freq.h"
#include "gres/hostlist.h"
#include "gres_pb/conf_files.h"
#include "wire/report.h"
#include "wire/targets.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_FILE "/etc/gpuroll/agent.conf"

/* Past this, the look-up of freq_group goes on in the background. */
#define GROUP_PATIENCE (250 * MILLISECOND)

const struct flag agent_flags[] = {
    {"config", 'c', "FILE", "settings, by default " DEFAULT_FILE},
    FLAG_AGGREGATOR,
    {"publish", 0, "ADDRESS", "serve reports to subscribers at HOST:PORT"},
    {"node", 0, "NAME", "this node's name, by default the short host name"},
    {"label", 0, "NAME=VALUE", "give this node a label; repeatable"},
    {"interval", 0, "TIME", "time between reports, by default 1s"},
    {"sysroot", 0, "DIR", "read /sys and /proc under DIR, or from a capture"},
    {"nvml", 0, "LIBRARY", "NVML's path, or several to try with colons between"},
    {"gres-conf", 0, "FILE", "send this node's own gres.conf to the aggregators"},
    {"slurm-conf", 0, "FILE", "for freq: with --gres-conf, use Slurm's GPU indexes"},
    {"device-params", 0, "FILES", "Open MPI device parameter files, as A.ini:B.ini"},
    {"state-dir", 0, "DIR", "folder for the socket, faults and saved clocks"},
    FLAG_KEYS,
    FLAG_IDENTITY,
    FLAG_INSECURE,
    {"json", 0, NULL, "for show and freq: print JSON"},
    {"csv", 0, NULL, "for show and freq: print CSV"},
    {"detail", 0, NULL, "for show: print all that is known of the node"},
    {"strict", 0, NULL, "for health: also fail if hardware is degraded"},
    {"for", 0, "TIME", "for pause: resume after this long"},
    {"gpus", 0, "LIST", "for freq: indexes, PCI addresses, UUIDs or all"},
    {"dry-run", 0, NULL, "for freq: only print what would change"},
    {"check-config", 0, NULL, "check the settings and exit"},
    FLAG_HELP,
    FLAG_VERSION,
    {0},
};

static void read_freq_settings(struct config_group *root, struct settings *settings)
{
    struct error err;
    struct freq_spec spec;
    if (config_string(root, "freq_default", &settings->collector.default_freq) &&
        !freq_parse_either(settings->collector.default_freq, &spec, &err))
        config_reject(root, "freq_default", "%s", err.message);

    /* Only the daemon needs the group, and a command must not wait for a directory server. */
    if (!config_string(root, "freq_group", &settings->freq_group) || settings->collector.one_shot)
        return;
    gid_t group;
    settings->freq_group_lookup = user_look_up_group(settings->freq_group);
    if (lookup_wait(settings->freq_group_lookup, clock_now() + GROUP_PATIENCE) &&
        !settings_freq_group(settings, &group))
        config_reject(root, "freq_group", "there is no group '%s'", settings->freq_group);
}

bool settings_freq_group(const struct settings *settings, gid_t *out)
{
    uint64_t number;
    const char *text = text_or(lookup_answer(settings->freq_group_lookup), settings->freq_group);
    if (!text_to_u64(text, 10, &number) || number >= UINT32_MAX)
        return false;
    *out = (gid_t)number;
    return true;
}

static void read_xid_lists(struct config_group *root, struct collector_options *options)
{
    config_idset(root, "fatal_xids", &options->fatal_xids);
    config_idset(root, "ignored_xids", &options->ignored_xids);
    for (size_t xid = 0; xid < IDSET_SIZE; xid++)
        if (idset_has(&options->fatal_xids, xid) && idset_has(&options->ignored_xids, xid))
            config_reject(root, "ignored_xids", "%zu is in fatal_xids too", xid);
}

static void read_file(struct config_group *root, struct settings *settings)
{
    struct error err;
    if (config_string(root, "node", &settings->node) && !node_name_check(settings->node, &err))
        config_reject(root, "node", "%s", err.message);
    config_duration(root, "interval", MIN_INTERVAL, MAX_INTERVAL, &settings->collector.interval);
    config_string(root, "publish", &settings->publish);
    config_string(root, "state_dir", &settings->state_dir);
    config_string(root, "sysroot", &settings->collector.sysroot);
    config_string(root, "gres_conf", &settings->collector.gres_conf);
    if (config_string(root, "kubelet_checkpoint", &settings->collector.kubelet_checkpoint) &&
        settings->collector.kubelet_checkpoint[0] != '/')
        config_reject(root, "kubelet_checkpoint", "expected a path that starts with /");
    config_string(root, "nvml", &settings->collector.nvml);
    config_count(root, "hung_intervals", 1, 1000, &settings->collector.hung_intervals);
    config_strings(root, "ignore_processes", &settings->collector.ignore_processes);
    config_bool(root, "intel_pmu", &settings->collector.intel_pmu);
    config_string(root, "device_params", &settings->device_params);
    config_bool(root, "efficiency_cores", &settings->collector.efficiency_cores);
    config_string(root, "slurm_conf", &settings->slurm_conf);
    struct strings labels = {0};
    if (config_strings(root, "labels", &labels) &&
        (!labels_split(settings->arena, labels, &settings->collector.labels, &err) ||
         !labels_check(settings->collector.labels, &err)))
        config_reject(root, "labels", "%s", err.message);
    read_xid_lists(root, &settings->collector);
    read_freq_settings(root, settings);
}

/* A flag overrides only the file's label of the same name. */
static bool read_label_flags(const struct flags *flags, struct settings *settings,
                             struct error *err)
{
    struct labels labels;
    if (!labels_split(settings->arena, flags_values(flags, "label"), &labels, err))
        return false;
    labels_add_missing(settings->arena, &labels, settings->collector.labels);
    settings->collector.labels = labels;
    return labels_check(labels, err);
}

static bool read_flags(const struct flags *flags, struct settings *settings, struct error *err)
{
    flags_string(flags, "node", &settings->node);
    flags_string(flags, "publish", &settings->publish);
    flags_string(flags, "state-dir", &settings->state_dir);
    flags_string(flags, "gres-conf", &settings->collector.gres_conf);
    flags_string(flags, "slurm-conf", &settings->slurm_conf);
    flags_string(flags, "nvml", &settings->collector.nvml);
    if (flags_has(flags, "device-params"))
        settings->device_params =
            strings_join(settings->arena, flags_values(flags, "device-params"), ":");
    flags_string(flags, "sysroot", &settings->collector.sysroot);
    if (!read_label_flags(flags, settings, err))
        return FAIL_WITHIN(err, "--label");
    return flags_duration(flags, "interval", MIN_INTERVAL, MAX_INTERVAL,
                          &settings->collector.interval, err);
}

static bool resolve_node_name(struct settings *settings, struct error *err)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    settings->host = text_clean_label(arena_strdup(settings->arena, host));
    if (settings->node)
        return node_name_check(settings->node, err) || FAIL_WITHIN(err, "--node");
    settings->node = arena_strndup(settings->arena, host, strcspn(host, "."));
    return node_name_check(settings->node, err) ||
           FAIL_WITHIN(err, "the host name is not a valid node name, so pass --node");
}

static bool load_device_params(struct settings *settings, struct error *err)
{
    if (!settings->device_params)
        return true;
    const struct device_params *params =
        device_params_load(settings->arena, settings->device_params, err);
    for (size_t i = 0; params && i < params->n_warnings; i++) {
        const Pb__Finding *warning = params->warnings[i];
        log_warning("%s%s: %s", warning->file,
                    warning->has_line ? arena_printf(settings->arena, ":%u", warning->line) : "",
                    warning->message);
    }
    settings->collector.device_params = params;
    return params != NULL;
}

/* The aggregator would report this too, but checking here lets --check-config find it. */
static void warn_if_bound_elsewhere(const struct settings *settings)
{
    const struct credentials *credentials = &settings->to.credentials;
    struct error err;
    const struct hostlist *bound =
        credentials->own.nodes ? hostlist_parse(settings->arena, credentials->own.nodes, &err)
                               : NULL;
    if (bound && !hostlist_contains(bound, settings->node))
        log_warning("the key %s was made for %.200s, so aggregators will refuse reports as %s",
                    credentials->path, credentials->own.nodes, settings->node);
}

static bool resolve_endpoints(struct settings *settings, const struct targets *targets,
                              struct error *err)
{
    struct arena *arena = settings->arena;
    if (!targets_endpoints(arena, targets, SERVICE_REPORTS, &settings->to.endpoints, err) ||
        !targets_endpoints(arena, targets, SERVICE_QUERIES, &settings->query_endpoints, err))
        return false;
    settings->keys = targets->keys;
    settings->identity = targets->identity;
    if (!credentials_load(arena, targets->keys, targets->identity, settings->node,
                          &settings->to.credentials, err))
        return false;
    warn_if_bound_elsewhere(settings);
    if (!settings->publish)
        return true;
    settings->publish = address_endpoint(arena, settings->publish, SERVICE_REPORTS, err);
    if (!settings->publish ||
        !endpoint_check_reach(settings->publish, targets->insecure || targets->keys, err))
        return FAIL_WITHIN(err, "publish");
    if (!targets->origin)
        /* With `publish` and no aggregator named, do not connect to the default one. */
        settings->to.endpoints = settings->query_endpoints = (struct strings){0};
    return true;
}

struct settings *settings_load(const struct flags *flags, bool publishing, struct error *err)
{
    AUTO(settings) settings = xcalloc(1, sizeof(*settings));
    struct arena *arena = settings->arena = arena_new();
    settings->collector.interval = SECOND;
    settings->collector.hung_intervals = 5;
    settings->collector.one_shot = !publishing;
    settings->collector.intel_pmu = true;

    AUTO(config) config = config_load(arena, flags_value(flags, "config"), DEFAULT_FILE, err);
    if (!config)
        return NULL;
    settings->path = config_path(config);
    read_file(config_root(config), settings);
    struct targets targets = targets_read(arena, flags, config_root(config), false);

    if (!config_finish(config, err) || !read_flags(flags, settings, err) ||
        !resolve_node_name(settings, err) || !load_device_params(settings, err) ||
        (publishing && settings->collector.gres_conf &&
         !conf_files_load(arena, settings->collector.gres_conf, err)) ||
        (publishing && settings->slurm_conf &&
         !conf_files_load(arena, settings->slurm_conf, err)) ||
        (publishing && !resolve_endpoints(settings, &targets, err)))
        return NULL;
    settings->collector.state_dir = settings_state_dir(settings);
    return TAKE(settings);
}

void settings_free(struct settings *settings)
{
    if (!settings)
        return;
    lookup_free(settings->freq_group_lookup);
    arena_free(settings->arena);
    free(settings);
}

const char *settings_state_dir(const struct settings *settings)
{
    return settings->state_dir ? settings->state_dir : state_dir_default(settings->arena);
}

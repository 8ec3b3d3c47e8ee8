#include "settings.h"

#include "base/log.h"
#include "base/state_dir.h"
#include "base/text.h"
#include "base/units.h"
#include "drain_options.h"
#include "wire/targets.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_FILE "/etc/gpuroll/aggregator.conf"
#define MAX_SHARES_PER_GPU 1000000

const struct flag aggregator_flags[] = {
    {"config", 'c', "FILE", "settings, by default " DEFAULT_FILE},
    {"listen", 0, "ADDRESS", "HOST[:PORT], by default " DEFAULT_ADDRESS},
    {"http", 0, "ADDRESS", "HOST:PORT for the page, metrics and JSON, or off"},
    {"gres-conf", 0, "FILE", "read this gres.conf instead of the sharing rules"},
    {"slurm-conf", 0, "FILE", "read each node's Gres= from this slurm.conf"},
    {"slurm", 0, NULL, "poll slurmctld for jobs and node states"},
    {"kubernetes", 0, NULL, "watch the API server for pods and node states"},
    {"state-dir", 0, "DIR", "folder for the claims, known nodes and history"},
    FLAG_KEYS,
    FLAG_INSECURE,
    {"check-config", 0, NULL, "check the settings and exit"},
    FLAG_HELP,
    FLAG_VERSION,
    {0},
};

static struct sharing_rule read_rule(struct settings *settings, struct config_group *group)
{
    struct sharing_rule rule = {.source = {settings->path, config_line(group)}};
    config_string(group, "model", &rule.model);

    const char *nodes = NULL;
    struct error err;
    if (config_string(group, "nodes", &nodes) &&
        !(rule.nodes = hostlist_parse(settings->arena, nodes, &err)))
        config_reject(group, "nodes", "%s", err.message);

    bool shard = config_count(group, GRES_SHARD, 0, MAX_SHARES_PER_GPU, &rule.count);
    bool mps = config_count(group, GRES_MPS, 0, MAX_SHARES_PER_GPU, &rule.count);
    if (shard && mps)
        config_reject(group, NULL, "a GPU has either shard or mps, not both");
    if (!shard && !mps && !rule.model && !nodes)
        config_reject(group, NULL, "this rule is empty; write, say, { shard = 4; }");
    if (rule.count)
        rule.kind = shard ? GRES_SHARD : GRES_MPS;
    return rule;
}

static struct use_rules read_use_rules(struct config_group *root)
{
    struct use_rules rules = USE_DEFAULT_RULES;
    config_count(root, "occupied_memory_percent", 0, 100, &rules.memory_percent);
    const char *size;
    struct error err;
    if (config_string(root, "occupied_memory", &size) &&
        !parse_size(size, &rules.memory_bytes, &err))
        config_reject(root, "occupied_memory", "%s", err.message);
    config_bool(root, "allow_unknown_use", &rules.allow_unknown);
    return rules;
}

static void read_limits(struct settings *settings, struct config_group *root)
{
    struct claim_limits *limits = &settings->policy.limits;
    struct config_group **groups;
    size_t count = config_groups(root, "limits", &groups);
    for (size_t i = 0; i < count; i++) {
        struct claim_limit limit = {0};
        if (config_string(groups[i], "user", &limit.user) && strpbrk(limit.user, ",*"))
            config_reject(groups[i], "user", "name one user, or leave this out to mean everyone");
        limit.has_gpus = config_count(groups[i], "gpus", 0, 1000000, &limit.gpus);
        config_duration(groups[i], "max_ttl", SECOND, 30 * DAY, &limit.max_ttl);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (!limits->items[earlier].user || text_equal(limits->items[earlier].user, limit.user))
                config_reject(groups[i], NULL,
                              "this limit never applies, because the one on line %u matches first",
                              config_line(groups[earlier]));
        ARENA_APPEND(settings->arena, limits->items, limits->count, limit);
    }
}

/* `all` gathers the names of the rules so far, which bounds what any one node can get. */
static struct label_rule read_label_rule(struct arena *arena, struct config_group *group,
                                         struct labels *all)
{
    struct label_rule rule = {0};
    const char *nodes;
    struct strings texts = {0};
    struct error err;
    if (config_string(group, "nodes", &nodes) && !(rule.nodes = hostlist_parse(arena, nodes, &err)))
        config_reject(group, "nodes", "%s", err.message);
    config_strings(group, "set", &texts);
    if (!texts.count)
        config_reject(group, NULL, "this rule sets no label; write, say, set = \"rack=r1\";");
    else if (!labels_split(arena, texts, &rule.labels, &err) || !labels_check(rule.labels, &err))
        config_reject(group, "set", "%s", err.message);
    else if (all->count <= MAX_LABELS)
        labels_add_missing(arena, all, rule.labels);
    if (all->count > MAX_LABELS)
        config_reject(group, NULL, "the rules together set more than %d names", MAX_LABELS);
    return rule;
}

static void read_label_rules(struct settings *settings, struct config_group *root)
{
    struct label_rules *rules = &settings->policy.label_rules;
    struct labels all = {0};
    struct config_group **groups;
    size_t count = config_groups(root, "labels", &groups);
    if (count > MAX_LABEL_RULES)
        config_reject(root, "labels", "there are more than %d rules", MAX_LABEL_RULES);
    for (size_t i = 0; i < count; i++)
        ARENA_APPEND(settings->arena, rules->items, rules->count,
                     read_label_rule(settings->arena, groups[i], &all));
}

static void read_claim_for_others(struct config_group *root, struct strings *names)
{
    config_strings(root, "claim_for_others", names);
    for (size_t i = 0; i < names->count; i++)
        if (!*names->items[i] || strpbrk(names->items[i], ",*"))
            config_reject(root, "claim_for_others",
                          "name each key or user by itself, as in [\"portal\", \"ci\"]");
}

static void read_policy(struct settings *settings, struct config_group *root)
{
    struct policy *policy = &settings->policy;
    policy->stale_intervals = 5;
    config_count(root, "stale_intervals", 2, 1000, &policy->stale_intervals);
    policy->claim_grace = 10 * SECOND;
    config_duration(root, "claim_grace", 0, DAY, &policy->claim_grace);
    policy->max_nodes = 250000;
    config_count(root, "max_nodes", 1, 1000000, &policy->max_nodes);
    policy->forget_after = 14 * DAY;
    config_duration(root, "forget_after", SECOND, 3650 * DAY, &policy->forget_after);
    config_bool(root, "hide_names", &policy->hide_names);
    config_bool(root, "authority", &policy->authority);
    const char *nodes = NULL;
    struct error err;
    if (config_string(root, "claim_nodes", &nodes) &&
        !(policy->claim_nodes = hostlist_parse(settings->arena, nodes, &err)))
        config_reject(root, "claim_nodes", "%s", err.message);
    read_claim_for_others(root, &policy->claim_for_others);
    policy->use = read_use_rules(root);
    read_limits(settings, root);
    read_label_rules(settings, root);

    struct config_group **groups;
    size_t count = config_groups(root, "sharing", &groups);
    for (size_t i = 0; i < count; i++)
        ARENA_APPEND(settings->arena, policy->gres.rules.items, policy->gres.rules.count,
                     read_rule(settings, groups[i]));
}

static void read_slurm(struct settings *settings, struct config_group *root)
{
    struct slurm_options *slurm = &settings->slurm;
    *slurm = (struct slurm_options){.interval = 5 * SECOND, .timeout = 10 * SECOND};
    struct config_group *group = config_group(root, "slurm");
    if (!group)
        return;
    config_bool(group, "enabled", &slurm->enabled);
    config_duration(group, "interval", 100 * MILLISECOND, HOUR, &slurm->interval);
    config_duration(group, "timeout", 100 * MILLISECOND, HOUR, &slurm->timeout);
    if (config_string(group, "bin_dir", &slurm->bin_dir) &&
        (*slurm->bin_dir != '/' || strchr(slurm->bin_dir, ':')))
        config_reject(group, "bin_dir", "expected the full path of one folder");
    slurm->drain = drain_options_read(settings->arena, group, false, &slurm->drain_rules);
}

/* The files that Slurm's own commands read, or a configless slurmd's copies. Without a gres.conf
 * there, nodes have to send theirs. Without a slurm.conf, the controller says what each node has.
 */
static void find_slurm_files(struct arena *arena, struct slurm_paths *paths)
{
    static const char *const places[] = {"/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf",
                                         "/var/spool/slurmd/conf-cache/slurm.conf",
                                         "/var/lib/slurm/slurmd/conf-cache/slurm.conf"};
    paths->slurm_conf = text_or(paths->slurm_conf, getenv("SLURM_CONF"));
    for (size_t i = 0; i < ARRAY_LEN(places) && !paths->slurm_conf; i++)
        if (access(places[i], F_OK) == 0)
            paths->slurm_conf = places[i];
    if (!paths->slurm_conf)
        return;
    const char *slash = strrchr(paths->slurm_conf, '/');
    const char *beside =
        arena_printf(arena, "%.*sgres.conf", slash ? (int)(slash + 1 - paths->slurm_conf) : 0,
                     paths->slurm_conf);
    if (!paths->gres_conf && access(beside, F_OK) == 0)
        paths->gres_conf = beside;
}

/* An address and where it was given, for messages. */
struct given_address {
    const char *address, *origin;
};

/* With `exact` it must be a ZeroMQ endpoint for one service. Otherwise it must be HOST[:PORT], for
 * all of them. */
static bool check_form(struct arena *arena, const char *address, bool exact, struct error *err)
{
    if (exact != (strstr(address, "://") != NULL))
        return FAIL(err, ERR_INVALID, "'%s' is not %s", address,
                    exact ? "an endpoint such as tcp://127.0.0.1:7000 or ipc:///run/name"
                          : "HOST or HOST:PORT");
    return address_endpoint(arena, address, SERVICE_REPORTS, err) != NULL;
}

static void read_listening(struct arena *arena, struct config_group *root, const char *key,
                           bool exact, struct given_address *out)
{
    struct error err;
    if (!config_string(root, key, &out->address))
        return;
    out->origin = config_place(root, key);
    if (!check_form(arena, out->address, exact, &err))
        config_reject(root, key, "%s", err.message);
}

static const char *const service_names[SERVICES] = {"reports", "queries", "stream"};

static void read_endpoints(struct arena *arena, struct config_group *root,
                           struct given_address *out)
{
    struct given_address all = {DEFAULT_ADDRESS, "the default address"};
    read_listening(arena, root, "listen", false, &all);
    for (enum service service = 0; service < SERVICES; service++) {
        out[service] = all;
        read_listening(arena, root, arena_printf(arena, "%s_endpoint", service_names[service]),
                       true, &out[service]);
    }
}

/* The address is part of it, since one host can run several aggregators. */
static const char *own_name(struct arena *arena, const char *endpoint)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    const char *address = text_after(endpoint, "tcp://");
    return text_clean(address ? arena_printf(arena, "%s@%.60s", host, address)
                              : arena_strdup(arena, host));
}

static bool settle_endpoints(struct settings *settings, const struct given_address *from_file,
                             const char *flag, bool allowed, struct error *err)
{
    if (flag && !check_form(settings->arena, flag, false, err))
        return FAIL_WITHIN(err, "--listen");
    for (enum service service = 0; service < SERVICES; service++) {
        struct given_address given =
            flag ? (struct given_address){flag, "--listen"} : from_file[service];
        const char *endpoint = address_endpoint(settings->arena, given.address, service, err);
        if (!endpoint || !endpoint_check_reach(endpoint, allowed, err))
            return FAIL_WITHIN(err, "%s", given.origin);
        for (enum service other = 0; other < service; other++)
            if (text_equal(endpoint, settings->endpoints[other]))
                return FAIL(err, ERR_INVALID, "%s: %s and %s cannot both use %s", given.origin,
                            service_names[other], service_names[service], endpoint);
        settings->endpoints[service] = endpoint;
    }
    settings->policy.name = own_name(settings->arena, settings->endpoints[SERVICE_REPORTS]);
    return true;
}

static bool load_own_key(struct settings *settings, struct error *err)
{
    const char *public_path =
                   arena_printf(settings->arena, "%s/" SERVER_KEY PUBLIC_SUFFIX, settings->keys),
               *secret_path =
                   arena_printf(settings->arena, "%s/" SERVER_KEY SECRET_SUFFIX, settings->keys);
    if (!key_load(settings->arena, secret_path, true, &settings->own_key, err))
        return false;
    struct key handed_out;
    return access(public_path, F_OK) != 0 ||
           (key_load(settings->arena, public_path, false, &handed_out, err) &&
            (text_equal(handed_out.public_key, settings->own_key.public_key) ||
             FAIL(err, ERR_INVALID,
                  "%s does not belong with %s, so whoever uses it would be refused", public_path,
                  secret_path)));
}

static bool settle_keys(struct settings *settings, bool insecure, struct error *err)
{
    if (settings->keys)
        return load_own_key(settings, err);
    if (settings->http.configured &&
        !endpoint_check_reach(arena_printf(settings->arena, "tcp://%s", settings->http.address),
                              insecure, err))
        return settings->http.from_flag ? FAIL_WITHIN(err, "--http")
                                        : FAIL_WITHIN(err, "%s: http", settings->path);
    bool cordons = settings->kubernetes.enabled && settings->kubernetes.cordon == DRAIN_ON;
    const char *verb = drain_words_of(cordons).drain;
    return insecure ||
           !(cordons || (settings->slurm.enabled && settings->slurm.drain == DRAIN_ON)) ||
           FAIL(
               err, ERR_INVALID,
               "%s: %s = \"on\" needs keys, or --insecure: without them anyone can report a fault and %s a node",
               settings->path, verb, verb);
}

struct settings *settings_load(const struct flags *flags, struct error *err)
{
    AUTO(settings) settings = xcalloc(1, sizeof(*settings));
    struct arena *arena = settings->arena = arena_new();
    AUTO(config) config = config_load(arena, flags_value(flags, "config"), DEFAULT_FILE, err);
    if (!config)
        return NULL;
    struct config_group *root = config_root(config);
    settings->path = config_path(config);

    struct given_address listening[SERVICES];
    read_endpoints(arena, root, listening);
    settings->http = http_options_read(arena, root, flags_value(flags, "listen"));
    config_bool(root, "http_public_names", &settings->http_public_names);
    settings->subscriber_queue = 20000;
    config_count(root, "subscriber_queue", 10, 1000000, &settings->subscriber_queue);
    bool insecure = false;
    config_bool(root, "insecure", &insecure);
    config_string(root, "keys", &settings->keys);
    settings->state_dir = state_dir_default(arena);
    config_string(root, "state_dir", &settings->state_dir);
    config_string(root, "gres_conf", &settings->slurm_paths.gres_conf);
    config_string(root, "slurm_conf", &settings->slurm_paths.slurm_conf);
    read_policy(settings, root);
    read_slurm(settings, root);
    settings->kubernetes = kubernetes_options_read(arena, root);
    settings->history = history_options_read(root);
    settings->etcd = etcd_options_read(arena, root);
    settings->policy.elected = settings->etcd.members.count > 0;
    if (settings->policy.elected && settings->policy.authority)
        config_reject(root, "authority", "with etcd, the authority is elected; remove this");
    if (!config_finish(config, err))
        return NULL;

    flags_string(flags, "gres-conf", &settings->slurm_paths.gres_conf);
    flags_string(flags, "slurm-conf", &settings->slurm_paths.slurm_conf);
    settings->slurm.enabled = settings->slurm.enabled || flags_has(flags, "slurm");
    if (settings->slurm.enabled)
        find_slurm_files(arena, &settings->slurm_paths);
    settings->kubernetes.enabled |= flags_has(flags, "kubernetes");
    flags_string(flags, "state-dir", &settings->state_dir);
    insecure = insecure || flags_has(flags, "insecure");
    settings->keys = keys_find_folder(arena, flags_value(flags, "keys"), settings->keys, false);
    if (!http_options_override(arena, flags_value(flags, "http"), &settings->http, err) ||
        !kubernetes_options_settle(arena, &settings->kubernetes, err) ||
        !settle_keys(settings, insecure, err) ||
        !settle_endpoints(settings, listening, flags_value(flags, "listen"),
                          insecure || settings->keys, err))
        return NULL;
    if (!etcd_options_settle(arena, &settings->etcd, settings->endpoints[SERVICE_QUERIES], insecure,
                             err)) {
        error_prefix(err, "%s", settings->path);
        return NULL;
    }
    return TAKE(settings);
}

void settings_free(struct settings *settings)
{
    if (settings)
        arena_free(settings->arena);
    free(settings);
}

bool settings_check_change(const struct settings *old, const struct settings *next,
                           struct error *err)
{
    bool moved = false;
    for (enum service service = 0; service < SERVICES; service++)
        moved = moved || !text_equal(old->endpoints[service], next->endpoints[service]);
    const struct {
        bool changed;
        const char *what;
    } fixed[] = {
        {moved, "address"},
        {!text_equal(old->http.address, next->http.address), "http"},
        {!text_equal(old->state_dir, next->state_dir), "state_dir"},
        {!history_options_equal(&old->history, &next->history), "history"},
        {!etcd_options_equal(&old->etcd, &next->etcd), "etcd"},
        {old->subscriber_queue != next->subscriber_queue, "subscriber_queue"},
        {old->policy.hide_names != next->policy.hide_names, "hide_names"},
        {!text_equal(old->keys, next->keys) ||
             !text_equal(old->own_key.secret_key, next->own_key.secret_key),
         "the folder of keys, or the aggregator's own key,"},
        {old->slurm.enabled != next->slurm.enabled || old->slurm.interval != next->slurm.interval ||
             old->slurm.timeout != next->slurm.timeout ||
             !text_equal(old->slurm.bin_dir, next->slurm.bin_dir),
         "how Slurm is polled"},
        {!kubernetes_options_equal(&old->kubernetes, &next->kubernetes),
         "how Kubernetes is watched"},
    };
    for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
        if (fixed[i].changed)
            return FAIL(err, ERR_INVALID, "a change of %s needs a restart", fixed[i].what);
    return true;
}

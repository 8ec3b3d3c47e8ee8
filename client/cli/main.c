/* gpuroll: asks the aggregator and prints the answer. */
#include "cli/commands.h"

#include <ctype.h>
#include <string.h>

#define FORMATS "json csv "
#define FILTERS "nodelist label partition type state min-free-mem max-busy "
#define HOLDERS "nodelist label partition type user jobs "
#define REQUEST                                                                                    \
    "gres mem gpu type min-free-mem max-busy max-age least-loaded first-fit span no-span near wait "

enum group {
    GPUS,
    JOBS,
    CLAIMS,
    MONITORING,
    SLURM,
    ADMIN,
};

static const char *const group_headings[] = {
    [GPUS] = "GPUs and nodes",
    [JOBS] = "Jobs and users",
    [CLAIMS] = "Claims, for nodes without a scheduler",
    [MONITORING] = "Monitoring",
    [SLURM] = "Slurm's configuration",
    [ADMIN] = "Administration",
};

struct command {
    enum group group;
    const char *name; /* One word, or two. */
    /* What --help calls its argument, ending in "..." if it takes more. Or NULL. */
    const char *argument;
    const char *summary; /* Starts with a verb, and is also shown as a sentence. */
    const char *flags;   /* Those that it takes beyond the common ones. */
    const char *examples;
    bool (*run)(struct invocation *call);
    const char *details; /* Further lines for its own --help, or NULL. */
};

static const struct command commands[] = {
    {GPUS, "free", NULL, "count the GPUs and shares that are free now, by type", FORMATS FILTERS,
     "  gpuroll free\n  gpuroll free --type a100 --min-free-mem 40G\n", command_free, NULL},
    {GPUS, "gpus", NULL, "list every GPU, with its state, its load and who uses it",
     FORMATS FILTERS "user jobs",
     "  gpuroll gpus -w 'g[01-04]'\n  gpuroll gpus --state free --max-busy 5 --json\n",
     command_gpus, NULL},
    {GPUS, "fit", NULL, "find the nodes where a request for GPUs or shares fits",
     FORMATS REQUEST "nodelist label partition nodes same limit time cpus host-mem reservation",
     "  gpuroll fit --gres gpu:h100:4 --near\n  gpuroll fit --gres shard:2 --wait 1h\n"
     "  gpuroll fit --gres gpu:2 --cpus 16 --host-mem 64G --time 4h\n",
     command_fit, "It reserves nothing, and exits with 1 if the request does not fit now.\n"},
    {GPUS, "inventory", NULL, "count all GPUs, by model or by other fields", FORMATS FILTERS "by",
     "  gpuroll inventory\n  gpuroll inventory --by model,driver --csv\n", command_inventory,
     "FIELDS are any of model (the default), vendor, type, driver, memory, node,\n"
     "firmware, power_limit, ecc, links, pcie, clique, gpus and adapters. The last\n"
     "two are how many the node has. label:NAME groups by one label, and labels by\n"
     "all of them.\n"},
    {GPUS, "node", "NAME", "show everything about one node", FORMATS, "  gpuroll node g01\n",
     command_node, NULL},
    {GPUS, "topo", "NAME", "show how a node's GPUs and RDMA adapters are connected", FORMATS,
     "  gpuroll topo g01\n", command_topo, NULL},
    {GPUS, "freq resolve", "SPEC", "show the clocks that a frequency spec means on each GPU",
     FORMATS "nodelist label partition type", "  gpuroll freq resolve high,memory=low\n",
     command_freq_resolve, "It changes nothing. To set clocks, use gpuroll-agent on the node.\n"},

    {JOBS, "job", "ID", "show a job's GPUs and load, now or past, or why it waits",
     FORMATS "nodelist label", "  gpuroll job 81102\n", command_job,
     "ID names a Slurm job, a job array, a claim, or a pod as NAMESPACE/NAME.\n"},
    {JOBS, "users", NULL, "show what each user holds and uses", FORMATS HOLDERS,
     "  gpuroll users --type a100\n", command_users, NULL},
    {JOBS, "idle", NULL, "list the jobs and programs that leave their GPUs idle",
     FORMATS HOLDERS "for below partly unclaimed",
     "  gpuroll idle --for 1h\n  gpuroll idle --for 2h --below 5\n", command_idle,
     "A job is listed only if all its GPUs are shown to be idle, unless you give\n"
     "--partly. --for is 1h by default. Use with no job or claim is listed apart,\n"
     "and --csv has it only with --unclaimed.\n"},
    {JOBS, "report", NULL, "sum up past use and waste, by user or by other fields",
     FORMATS HOLDERS "account since until by sort limit",
     "  gpuroll report --since 7d --by account\n  gpuroll report --by job --sort idle_hours --limit 10\n"
     "  gpuroll report --since 2026-03-01 --until 2026-04-01 --by user,day --csv\n",
     command_report,
     "It covers 7d unless you give --since. FIELDS are any of user (the default),\n"
     "account, partition, type, node, job and day.\n"},
    {JOBS, "history", NULL, "show each GPU's past load, memory and power",
     FORMATS HOLDERS "since until mean", "  gpuroll history -w g01 --since 1d\n", command_history,
     "It covers 1d unless you give --since, or with -j the jobs' whole time.\n"},

    {CLAIMS, "run", "-- COMMAND...", "claim GPUs on this node, and run a command on them",
     REQUEST
     "label same ttl gpu-freq cuda-ordinals cuda-uuids keep-going node state-dir claim note tag",
     "  gpuroll run --wait 1h -- python train.py\n  gpuroll run --mem 20G -- python train.py\n",
     command_run,
     "It keeps the claim until the command and all that it started have ended, and\n"
     "exits with the command's status. If the claim is lost, it takes the same GPUs\n"
     "back, or stops the command if someone else has them.\n"
     "With --claim, it uses a claim that you hold and does not release it. --gres or\n"
     "--gpu then chooses a part, which no other run gets meanwhile.\n"},
    {CLAIMS, "claim", NULL, "reserve GPUs, shares or memory",
     FORMATS REQUEST "nodelist label nodes same ttl key note tag for-user",
     "  gpuroll claim --gres gpu:2 --ttl 8h --wait 1h --note deadline\n"
     "  gpuroll claim --gpu g07:3 --ttl 10m --key train-7\n",
     command_claim, "The claim ends when you release it, or when its lease runs out.\n"},
    {CLAIMS, "renew", "ID", "start a claim's lease again", FORMATS "ttl",
     "  gpuroll renew c3f09a1b2c4d5\n", command_renew,
     "Without --ttl, the lease keeps the length that it had.\n"},
    {CLAIMS, "release", "ID", "end a claim", FORMATS, "  gpuroll release c3f09a1b2c4d5\n",
     command_release, NULL},
    {CLAIMS, "claims", NULL, "list the current claims", FORMATS "nodelist label user",
     "  gpuroll claims -u user1\n", command_claims, NULL},
    {CLAIMS, "queue", NULL, "list the requests that wait for GPUs, in order", FORMATS "user",
     "  gpuroll queue\n", command_queue,
     "A user who holds fewer GPUs goes first, and otherwise the one who has waited\n"
     "longest.\n"},

    {MONITORING, "problems", NULL, "list what is wrong, and how to fix it",
     FORMATS "nodelist label partition", "  gpuroll problems\n", command_problems, NULL},
    {MONITORING, "faults", NULL, "list past Xids and faults of cards and adapters",
     FORMATS "nodelist label jobs since until card code",
     "  gpuroll faults --since 30d\n  gpuroll faults --card 1650123456789 --since 365d --csv\n",
     command_faults,
     "It covers 30d unless you give --since. -w also takes the faults that the nodes'\n"
     "cards had in other nodes.\n"},
    {MONITORING, "silences", NULL, "list the findings that admins have silenced", FORMATS,
     "  gpuroll silences\n", command_silences, NULL},
    {MONITORING, "top", NULL, "show a live view of GPUs, jobs, users and problems",
     "nodelist label", "  gpuroll top -w 'g[01-64]'\n", command_top,
     "Press ? for its keys, and q to quit.\n"},
    {MONITORING, "watch", NULL, "print every GPU, and then each change as it happens",
     "json nodelist label load", "  gpuroll watch -w g01 --load --json\n", command_watch, NULL},
    {MONITORING, "events", NULL, "list recent changes", FORMATS "nodelist label since",
     "  gpuroll events --since 1h\n", command_events, "It covers 1h unless you give --since.\n"},
    {MONITORING, "status", NULL, "show the aggregator's counts of nodes, GPUs and reports", FORMATS,
     "  gpuroll status -a head1\n", command_status, NULL},

    {SLURM, "check", NULL, "test gres.conf and slurm.conf against every node's hardware",
     FORMATS "nodelist label gres-conf slurm-conf slurm-version",
     "  gpuroll check --gres-conf gres.conf.new --slurm-conf slurm.conf\n", command_check,
     "For a file that you do not name, it uses the aggregator's. It exits with 1 if\n"
     "it finds an error.\n"},
    {SLURM, "gres list", NULL, "list the nodes' gpu, shard and mps records",
     FORMATS "nodelist label", "  gpuroll gres list\n", command_gres_list, NULL},
    {SLURM, "gres merge", NULL, "work out one node's records from files, with no aggregator",
     FORMATS "node gres-conf slurm-conf slurm-version fake-gpus sysroot",
     "  gpuroll gres merge --node g01 --gres-conf gres.conf\n", command_gres_merge,
     "It needs --node, and at least one of --gres-conf and --slurm-conf.\n"},
    {SLURM, "gres generate", NULL, "print a gres.conf and Gres= values for the cluster",
     "json nodelist label shard mps", "  gpuroll gres generate --shard 4 > gres.conf\n",
     command_gres_generate, NULL},

    {ADMIN, "disable", "WHAT", "take nodes, or one GPU, out of service", FORMATS "reason",
     "  gpuroll disable g07:3 --reason 'fan noise'\n", command_disable,
     "WHAT is a host list, NODE:INDEX or a GPU's id. Current claims are kept, and\n"
     "Slurm is not told.\n"},
    {ADMIN, "enable", "WHAT", "put disabled nodes, or one GPU, back in service", FORMATS,
     "  gpuroll enable g07\n", command_enable, "WHAT is a host list, NODE:INDEX or a GPU's id.\n"},
    {ADMIN, "silence", "CODE", "hide a finding on some nodes for a time",
     FORMATS "nodelist for reason match",
     "  gpuroll silence nic-down -w g07 --for 7d --reason 'cable on order'\n", command_silence,
     "It needs -w, --for and --reason. `gpuroll problems --csv` shows each finding's\n"
     "CODE. A silenced finding raises no alert and drains no node.\n"},
    {ADMIN, "unsilence", "ID", "end a silence before its time", FORMATS,
     "  gpuroll unsilence s5d41402abc4b\n", command_unsilence, NULL},
    {ADMIN, "forget", "[NODES]", "make the aggregator forget retired nodes", FORMATS "stale",
     "  gpuroll forget 'g[07-08]'\n", command_forget,
     "Give NODES, --stale or both. A node whose agent still runs comes back.\n"},
    {ADMIN, "keygen", "[NAME]", "make a cluster's keys, or add or revoke one key",
     "role nodelist public personal revoke",
     "  gpuroll keygen --keys /etc/gpuroll/keys\n  gpuroll keygen rack1 --role agent -w 'g[01-16]'\n",
     command_keygen,
     "Without NAME, it makes all the keys that a new cluster needs. With NAME, give\n"
     "--role, --revoke or --personal. The last gives the user NAME a key and allows\n"
     "it, by default as a controller. -w limits an agent's key to those nodes.\n"},
};

static const struct flag command_flags[] = {
    {"gres", 0, "SPEC", "what each node must give, by default gpu:1"},
    {"mem", 0, "SIZE", "memory to book; with --gres, each GPU's least size"},
    {"nodes", 'N', "N", "how many nodes must give it, by default 1"},
    {"nodelist", 'w', "HOSTLIST", "only these nodes, as in 'g[01-04],dev1'"},
    {"label", 'l', "LABELS", "only nodes with these labels, as in rack=r1,!ib"},
    {"same", 0, "LABEL", "all the nodes must have one value of it, as in rack"},
    {"partition", 'p', "NAMES", "only these Slurm partitions"},
    {"user", 'u', "NAMES", "only what concerns these users"},
    {"jobs", 'j', "IDS", "only what concerns these jobs"},
    {"for", 0, "TIME", "for how long, as in 2h or 7d"},
    {"below", 0, "PERCENT", "a GPU whose mean load is under this counts as idle"},
    {"partly", 0, NULL, "also jobs of which only some GPUs are idle"},
    {"stale", 0, NULL, "only the nodes that are stale and have no claim"},
    {"unclaimed", 0, NULL, "only use that has no job or claim"},
    {"type", 0, "TYPES", "only GPUs of these types, as in a100,l40s"},
    {"state", 0, "STATES", "only GPUs in these states, as in free,occupied,lost"},
    {"min-free-mem", 0, "SIZE", "only GPUs with this much memory free, as in 40G"},
    {"max-busy", 0, "PERCENT", "only GPUs that are at most this busy"},
    {"max-age", 0, "TIME", "only GPUs whose report is at most this old"},
    {"least-loaded", 0, NULL, "prefer GPUs with the largest part of the shares free"},
    {"first-fit", 0, NULL, "take the first GPU that fits"},
    {"span", 0, NULL, "take shares from several GPUs if none has enough"},
    {"no-span", 0, NULL, "take shares from one GPU only"},
    {"near", 0, NULL, "prefer GPUs close together, and name an RDMA adapter"},
    {"wait", 0, "TIME", "wait for up to this long if the GPUs are busy"},
    {"limit", 0, "N", "list at most this many"},
    {"time", 0, "TIME", "the Slurm job's time limit, as in 90m or 2d"},
    {"cpus", 0, "N", "how many CPUs the Slurm job needs on each node"},
    {"host-mem", 0, "SIZE", "how much memory it needs on each node, as in 64G"},
    {"reservation", 0, "NAME", "the Slurm reservation that it would run in"},
    {"ttl", 0, "TIME", "length of the lease; a new claim gets 1m without it"},
    {"key", 0, "TEXT", "a repeated request with this key gets the same claim"},
    {"note", 0, "TEXT", "what the claim is for"},
    {"tag", 0, "NAME=VALUE", "data of your own for the claim to keep; repeatable"},
    {"for-user", 0, "USER", "claim for this user, if you have that right"},
    {"claim", 0, "ID", "run under this claim of yours instead of a new one"},
    {"gpu", 0, "LIST", "these GPUs: each an index, NODE:INDEX, id or UUID"},
    {"gpu-freq", 0, "SPEC", "set clocks while it runs, as in high,memory=high"},
    {"cuda-ordinals", 0, NULL, "put numbers in CUDA_VISIBLE_DEVICES, not UUIDs"},
    {"cuda-uuids", 0, NULL, "put UUIDs there, despite client.conf"},
    {"keep-going", 0, NULL, "let the command run on even if others get its GPUs"},
    {"state-dir", 0, "DIR", "the state folder of this node's agent"},
    {"role", 0, "ROLE", "the key's role: agent, reader, controller or admin"},
    {"public", 0, "FILE", "allow this public key instead of making a new one"},
    {"personal", 0, NULL, "put a key in your or NAME's ~/.config/gpuroll"},
    {"revoke", 0, NULL, "stop allowing the key NAME"},
    {"reason", 0, "TEXT", "the reason, for other admins and users"},
    {"card", 0, "NAMES", "only the cards with these serial numbers or UUIDs"},
    {"code", 0, "CODES", "only these findings, or xid"},
    {"match", 0, "WORDS", "only findings whose message has these, as in mlx5_4"},
    {"load", 0, NULL, "also print each node's load whenever it reports"},
    {"since", 0, "TIME", "how far back to go, as in 7d"},
    {"until", 0, "TIME", "where to stop, as in 1d or 2026-04-01"},
    {"account", 'A', "NAMES", "only the jobs of these accounts"},
    {"sort", 0, "FIELD", "put the largest of this first, as in idle_hours"},
    {"mean", 0, NULL, "one series for all the GPUs together"},
    {"by", 0, "FIELDS", "what to group by, with commas"},
    {"gres-conf", 0, "FILE", "the gres.conf to test"},
    {"slurm-conf", 0, "FILE", "the slurm.conf to test"},
    {"slurm-version", 0, "VERSION", "judge as this version of Slurm does, such as 24.11"},
    {"node", 0, "NAME", "the name of the node"},
    {"fake-gpus", 0, "FILE", "take the node's GPUs from this fake_gpus.conf"},
    {"sysroot", 0, "DIR", "check that the device files exist under DIR"},
    {"shard", 0, "N", "give each GPU this many shards"},
    {"mps", 0, "N", "give each GPU this many MPS shares"},
    {"json", 0, NULL, "print JSON"},
    {"csv", 0, NULL, "print CSV"},
};

static const struct flag common_flags[] = {
    FLAG_AGGREGATOR,
    {"config", 'c', "FILE", "settings file to read instead of client.conf"},
    {"timeout", 0, "TIME", "how long to wait for an answer, by default 2s"},
    FLAG_KEYS,
    FLAG_IDENTITY,
    FLAG_INSECURE,
    FLAG_HELP,
    FLAG_VERSION,
    {0},
};

/* The flags of `command`, or with NULL those of all commands. Every command parses --json and
 * --csv, so that one without that format can say what to use instead, but --help lists only the
 * command's own flags and the common ones. */
static const struct flag *flags_of(struct arena *arena, const struct command *command)
{
    struct strings own = strings_split(arena, command ? command->flags : NULL, " ");
    struct strings formats = strings_split(arena, FORMATS, " ");
    struct flag *table = NULL;
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(command_flags); i++) {
        struct flag flag = command_flags[i];
        if (!strings_contain(own, flag.name))
            flag.help = NULL;
        if (flag.help || !command || strings_contain(formats, flag.name))
            ARENA_APPEND(arena, table, count, flag);
    }
    for (size_t i = 0; i < ARRAY_LEN(common_flags); i++)
        ARENA_APPEND(arena, table, count, common_flags[i]);
    return table;
}

/* The command that `words` start with, and the words after its name. */
static const struct command *find_command(struct arena *arena, struct strings words,
                                          struct strings *arguments)
{
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        struct strings name = strings_split(arena, commands[i].name, " ");
        if (words.count >= name.count &&
            strings_equal(name, (struct strings){words.items, name.count})) {
            *arguments = (struct strings){words.items + name.count, words.count - name.count};
            return &commands[i];
        }
    }
    return NULL;
}

static bool unknown_command(const struct flags *flags, struct error *err)
{
    struct strings names = {0};
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        strings_add(flags->arena, &names, commands[i].name);
    if (!flags->words.count)
        return FAIL(err, ERR_INVALID, "name a command, or see --help: %s",
                    strings_join(flags->arena, names, ", "));
    struct strings family = {0};
    for (size_t i = 0; i < names.count; i++)
        if (text_after(text_after(names.items[i], flags->words.items[0]), " "))
            strings_add(flags->arena, &family, names.items[i]);
    const char *given = strings_join(flags->arena, flags->words, " ");
    return FAIL(err, ERR_INVALID, "unknown command '%s'; %s", given,
                family.count
                    ? arena_printf(flags->arena, "try %s", strings_join(flags->arena, family, ", "))
                    : text_suggest(flags->arena, given, names));
}

static int passed_on; /* The exit status of the command that `run` ran. */

static bool run(const struct flags *flags, struct error *err)
{
    struct strings arguments;
    const struct command *command = find_command(flags->arena, flags->words, &arguments);
    if (!command)
        return unknown_command(flags, err);
    if (command->argument && *command->argument != '[' && !arguments.count)
        return FAIL(err, ERR_INVALID, "usage: gpuroll %s %s", command->name, command->argument);
    size_t n_words = flags->words.count - arguments.count + (command->argument != NULL);
    if (command->argument && strstr(command->argument, "...")) {
        if (flags->words_before_last_flag >= n_words)
            return FAIL(err, ERR_INVALID,
                        "put our options before -- and '%s' after it, so that it keeps its own",
                        arguments.items[0]);
        n_words = flags->words.count;
    }

    /* Its connection is left for the exit to close, which saves a twentieth of a command's time. */
    static struct invocation call;
    if (!flags_check_words(flags, n_words, err) || !invocation_start(&call, flags, err))
        return false;
    call.arguments = arguments;
    bool done = command->run(&call);
    progress_erase(&call.progress);
    passed_on = call.exit_status;
    return output_finish(err) && done;
}

static const char *synopsis(struct arena *arena, const struct command *command)
{
    return arena_printf(arena, "%s%s%s", command->name, command->argument ? " " : "",
                        text_or(command->argument, ""));
}

static struct program whole_program(struct arena *arena)
{
    struct strings usage = {0};
    strings_add(arena, &usage,
                "Usage: gpuroll COMMAND [OPTION]...\n"
                "Asks a gpuroll aggregator about the cluster's GPUs.\n"
                "Run `gpuroll COMMAND --help` for a command's own options and examples.\n");
    for (size_t group = 0; group < ARRAY_LEN(group_headings); group++) {
        strings_add(arena, &usage, arena_printf(arena, "\n%s:\n", group_headings[group]));
        for (size_t i = 0; i < ARRAY_LEN(commands); i++)
            if (commands[i].group == group)
                strings_add(arena, &usage,
                            arena_printf(arena, "  %-18s %s\n", synopsis(arena, &commands[i]),
                                         commands[i].summary));
    }
    strings_add(arena, &usage,
                "\nThe exit status is 0 on success, 1 if the answer is no, 2 for bad usage or\n"
                "input, and 3 if there is no answer or the request is refused.\n");
    return (struct program){flags_of(arena, NULL), strings_join(arena, usage, ""),
                            "  gpuroll free\n  gpuroll gpus -w 'g[01-04]' --json\n"
                            "  gpuroll problems -a head1\n",
                            run};
}

static struct program one_command(struct arena *arena, const struct command *command)
{
    const char *usage =
        arena_printf(arena, "Usage: gpuroll %s [OPTION]...%s\n%c%s.\n%s", command->name,
                     synopsis(arena, command) + strlen(command->name), toupper(*command->summary),
                     command->summary + 1, text_or(command->details, ""));
    return (struct program){flags_of(arena, command), usage, command->examples, run};
}

int main(int argc, char **argv)
{
    AUTO(arena) arena = arena_new();
    struct program program = whole_program(arena);

    /* A first pass finds the command, which decides what flags and help there are. */
    struct flags flags;
    struct error err;
    struct strings arguments;
    const struct command *command = NULL;
    if (flags_parse(arena, program.flags, argc, argv, &flags, &err))
        command = find_command(arena, flags.words, &arguments);
    if (command)
        program = one_command(arena, command);
    int status = flags_main(argc, argv, &program);
    return status ? status : passed_on;
}

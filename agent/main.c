#include "service.h"
#include "show.h"

#include <string.h>

static const char usage[] =
    "Usage: gpuroll-agent [COMMAND] [OPTION]...\n"
    "Collects this node's GPU inventory and load, and publishes them to aggregators.\n"
    "SIGHUP reloads the settings.\n"
    "\n"
    "Commands:\n"
    "  show  print what the agent sees, with no aggregator\n";

static const char examples[] = "  gpuroll-agent show\n"
                               "  gpuroll-agent -a head1 -a head2 --insecure\n"
                               "  gpuroll-agent -c agent.conf --check-config\n";

static bool check_config(const struct settings *settings, struct error *err)
{
    AUTO(collector) collector = collector_open(&settings->collector, err);
    if (collector)
        printf("%s: ok\n", settings->path ? settings->path : "no settings file");
    return collector != NULL;
}

static bool run(const struct flags *flags, struct error *err)
{
    const char *command = flags->words.count ? flags->words.items[0] : NULL;
    if (command && strcmp(command, "show") != 0)
        return FAIL(err, ERR_INVALID, "unknown command '%s'; see --help", command);
    if (!flags_check_words(flags, 1, err))
        return false;

    AUTO(settings) settings = settings_load(flags, !command, err);
    if (!settings)
        return false;
    if (flags_has(flags, "check-config"))
        return check_config(settings, err);
    return command ? show_run(flags, settings, err) : service_run(flags, TAKE(settings), err);
}

int main(int argc, char **argv)
{
    return flags_main(argc, argv, &(struct program){agent_flags, usage, examples, run});
}

#include "agent_ipc/socket.h"
#include "backends/nvml/helper.h"
#include "base/reload.h"
#include "capture.h"
#include "device_params.h"
#include "freq/command.h"
#include "freq/job.h"
#include "health_command.h"
#include "service.h"
#include "show.h"

static const char usage[] =
    "Usage: gpuroll-agent [COMMAND] [OPTION]...\n"
    "With no command, runs as a daemon that reports this node's GPUs and their load\n"
    "to the aggregators. SIGHUP reloads the settings.\n"
    "\n"
    "Inspecting the node:\n"
    "  show               list the GPUs and who runs what, with no daemon\n"
    "  health             say in one line whether the node is fit for work\n"
    "  capture FILE       save the files that it reads, for a bug report\n"
    "\n"
    "Controlling the running agent:\n"
    "  pause              close the GPU drivers, so that a GPU can be reset\n"
    "  resume             end the pause, and clear this node's stored faults\n"
    "  clear              clear this node's stored faults\n"
    "  reload PID         send it SIGHUP, and fail if it refuses the settings\n"
    "\n"
    "GPU clocks:\n"
    "  freq check SPEC    check a frequency spec, such as gpu:medium,memory=high\n"
    "  freq resolve SPEC  show the clocks that a spec means on each GPU\n"
    "  freq set [SPEC]    set the clocks of the GPUs that --gpus names\n"
    "  freq reset         restore the clocks of the GPUs that --gpus names\n";

static const char examples[] = "  gpuroll-agent show\n"
                               "  gpuroll-agent show --detail\n"
                               "  gpuroll-agent -a head1 -a head2 --keys /etc/gpuroll/keys\n"
                               "  gpuroll-agent -c agent.conf --check-config\n"
                               "  gpuroll-agent pause --for 10m\n"
                               "  gpuroll-agent freq set high,memory=high --gpus 0,1\n"
                               "  gpuroll-agent capture g01.tar.gz\n";

static bool check_config(const struct settings *settings, struct error *err)
{
    AUTO(collector) collector = collector_open(&settings->collector, err);
    if (!collector)
        return false;
    printf("%s: ok\n", text_or(settings->path, "no settings file"));
    const struct device_params *params = settings->collector.device_params;
    if (params)
        printf("device parameters: %zu sections, %zu id pairs\n", params->n_sections,
               device_params_count_pairs(params));
    return true;
}

static bool run_capture(const struct flags *flags, const struct settings *settings,
                        struct error *err)
{
    if (flags->words.count < 2)
        return FAIL(err, ERR_INVALID, "usage: gpuroll-agent capture FILE");
    return capture_run(&settings->collector, flags->words.items[1], err);
}

static bool run_pause_or_resume(const struct flags *flags, const struct settings *settings,
                                struct error *err)
{
    Pb__ControlRequest request = PB__CONTROL_REQUEST__INIT;
    PB_SET(&request, pause, text_equal(flags->words.items[0], "pause"));
    mono_ns duration = 0;
    if (!flags_duration(flags, "for", MILLISECOND, LONGEST_PAUSE, &duration, err))
        return false;
    if (duration)
        PB_SET(&request, duration_ms, (uint64_t)(duration / MILLISECOND));

    bool done = agent_call(flags->arena, settings->state_dir, &request, err);
    if (done)
        puts(request.pause ? "paused: the agent has released the drivers" : "resumed");
    err->code = ERR_REFUSED;
    return done;
}

static bool run_clear(const struct flags *flags, const struct settings *settings, struct error *err)
{
    Pb__ControlRequest request = PB__CONTROL_REQUEST__INIT;
    PB_SET(&request, clear, true);
    const Pb__ControlReply *reply = agent_call(flags->arena, settings->state_dir, &request, err);
    err->code = ERR_REFUSED;
    if (!reply)
        return false;
    for (size_t i = 0; i < reply->n_cleared; i++)
        printf("cleared: %s\n", reply->cleared[i]);
    puts(reply->n_cleared ? "a fault that the driver still reports will come back"
                          : "no fault was stored");
    return true;
}

static const struct command {
    const char *name;
    size_t n_words;
    bool (*run)(const struct flags *flags, const struct settings *settings, struct error *err);
} commands[] = {
    {"show", 1, show_run},
    {"health", 1, health_run},
    {"capture", 2, run_capture},
    {"pause", 1, run_pause_or_resume},
    {"resume", 1, run_pause_or_resume},
    {"clear", 1, run_clear},
    {"freq", 3, freq_run},
};

static const struct command *find_command(const struct flags *flags, struct error *err)
{
    const char *word = flags->words.items[0];
    struct strings names = {0};
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (text_equal(word, commands[i].name))
            return flags_check_words(flags, commands[i].n_words, err) ? &commands[i] : NULL;
        strings_add(flags->arena, &names, commands[i].name);
    }
    error_set(err, ERR_INVALID, "unknown command '%s'; %s", word,
              text_suggest(flags->arena, word, names));
    return NULL;
}

static bool run(const struct flags *flags, struct error *err)
{
    /* It reads no settings, since a bad file must not hold up the revoking of a key. */
    if (flags->words.count && text_equal(flags->words.items[0], "reload"))
        return reload_request(flags, err);
    const struct command *command = flags->words.count ? find_command(flags, err) : NULL;
    if (flags->words.count && !command)
        return false;
    if (flags_has(flags, "for") && !(command && text_equal(command->name, "pause")))
        return FAIL(err, ERR_INVALID, "--for goes with pause");
    if (flags_has(flags, "detail") && !(command && text_equal(command->name, "show")))
        return FAIL(err, ERR_INVALID, "--detail goes with show");
    if (flags_has(flags, "strict") && !(command && text_equal(command->name, "health")))
        return FAIL(err, ERR_INVALID, "--strict goes with health");
    if ((flags_has(flags, "gpus") || flags_has(flags, "dry-run")) &&
        !(command && text_equal(command->name, "freq")))
        return FAIL(err, ERR_INVALID, "--gpus and --dry-run go with freq");

    AUTO(settings) settings = settings_load(flags, !command, err);
    if (!settings)
        return false;
    if (flags_has(flags, "check-config"))
        return check_config(settings, err);
    return command ? command->run(flags, settings, err) : service_run(flags, TAKE(settings), err);
}

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], NVML_HELPER_COMMAND))
        return nvml_helper_main(argv[2]);
    if (argc == 2 && text_equal(argv[1], FREQ_WORKER_COMMAND))
        return freq_worker_main();
    return flags_main(argc, argv, &(struct program){agent_flags, usage, examples, run});
}

#include "auth/keyring.h"
#include "server.h"

#include <malloc.h>

static const char usage[] =
    "Usage: gpuroll-aggregator [OPTION]...\n"
    "Collects the agents' reports, answers queries about them, and grants claims.\n"
    "It listens for agents on PORT, for queries on PORT+1 and for subscribers on\n"
    "PORT+2. It serves HTTP on PORT+3, by default on loopback only.\n"
    "SIGHUP reloads the settings and the keys.\n";

static const char examples[] = "  gpuroll-aggregator\n"
                               "  gpuroll-aggregator --listen 0.0.0.0 --keys /etc/gpuroll/keys\n"
                               "  gpuroll-aggregator -c aggregator.conf --check-config\n";

/* This must happen before there are threads. */
static void put_first_on_path(const char *folder)
{
    AUTO(arena) arena = arena_new();
    setenv("PATH", arena_concat(arena, folder, ":", text_or(getenv("PATH"), "/usr/bin:/bin")), 1);
}

static bool run(const struct flags *flags, struct error *err)
{
    if (!flags_check_words(flags, 0, err))
        return false;
    AUTO(settings) settings = settings_load(flags, err);
    if (!settings)
        return false;
    if (settings->slurm.bin_dir)
        put_first_on_path(settings->slurm.bin_dir);
    if (!flags_has(flags, "check-config"))
        return server_run(flags, TAKE(settings), err);
    struct keyring *keyring = settings->keys ? keyring_load(settings->keys, err) : NULL;
    if (settings->keys && !keyring)
        return false;
    keyring_free(keyring);
    AUTO(slurm_files) files = slurm_files_load(settings->slurm_paths, err);
    if (!files)
        return false;
    const struct gres_note *fault = slurm_files_fault(files);
    if (fault)
        return FAIL(err, ERR_INVALID, "%s:%u: %s", fault->source.file, fault->source.line,
                    fault->message);
    printf("%s: ok\n", text_or(settings->path, "no settings file"));
    return true;
}

int main(int argc, char **argv)
{
    /* With one heap, nodes fill the holes that handshakes leave among libzmq's buffers. */
    mallopt(M_ARENA_MAX, 1);
    return flags_main(argc, argv, &(struct program){aggregator_flags, usage, examples, run});
}

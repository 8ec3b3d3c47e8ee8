#include "auth/keygen.h"
#include "auth/keyring.h"
#include "base/reload.h"
#include "etcd/move.h"
#include "server.h"
#include "wire/targets.h"

#include <malloc.h>

static const char usage[] =
    "Usage: gpuroll-aggregator [COMMAND] [OPTION]...\n"
    "Collects the agents' reports, answers queries about them, and grants claims.\n"
    "It listens for agents on PORT, for queries on PORT+1 and for subscribers on\n"
    "PORT+2. It serves HTTP on PORT+3, by default on loopback only.\n"
    "SIGHUP reloads the settings and the keys.\n"
    "\n"
    "Commands:\n"
    "  keygen            make a cluster's keys, or add or revoke one key\n"
    "  reload PID        send it SIGHUP, and fail if it refuses the settings\n"
    "  move-store WHERE  move the claims to etcd, or back to sqlite\n";

static const char examples[] = "  gpuroll-aggregator\n"
                               "  gpuroll-aggregator --listen 0.0.0.0 --keys /etc/gpuroll/keys\n"
                               "  gpuroll-aggregator -c aggregator.conf --check-config\n";

static const struct flag keygen_flags[] = {
    {"role", 0, "ROLE", "the key's role: agent, reader, controller or admin"},
    {"nodelist", 'w', "HOSTLIST", "limit an agent's key to these nodes"},
    {"public", 0, "FILE", "allow this public key instead of making a new one"},
    {"personal", 0, NULL, "put a key in NAME's ~/.config/gpuroll, and allow it"},
    {"revoke", 0, NULL, "stop allowing the key NAME"},
    FLAG_KEYS,
    FLAG_HELP,
    {0},
};

static bool run_keygen(const struct flags *flags, struct error *err)
{
    return flags_check_words(flags, 1, err) &&
           keygen_run(flags,
                      keys_find_folder(flags->arena, flags_value(flags, "keys"), NULL, false),
                      flags->words.count ? flags->words.items[0] : NULL, err);
}

static const struct program keygen = {
    keygen_flags,
    "Usage: gpuroll-aggregator keygen [NAME] [OPTION]...\n"
    "The same as `gpuroll keygen`. Without NAME, it makes all the keys that a new\n"
    "cluster needs. With NAME, give --role, --revoke or --personal.\n",
    "  gpuroll-aggregator keygen\n"
    "  gpuroll-aggregator keygen rack1 --role agent -w 'g[01-16]'\n",
    run_keygen,
};

/* This must happen before there are threads. */
static void put_first_on_path(const char *folder)
{
    AUTO(arena) arena = arena_new();
    setenv("PATH", arena_concat(arena, folder, ":", text_or(getenv("PATH"), "/usr/bin:/bin")), 1);
}

static bool run(const struct flags *flags, struct error *err)
{
    if (flags->words.count && text_equal(flags->words.items[0], "reload"))
        return reload_request(flags, err);
    bool moves = flags->words.count && text_equal(flags->words.items[0], "move-store");
    if (!flags_check_words(flags, moves ? 2 : 0, err))
        return false;
    AUTO(settings) settings = settings_load(flags, err);
    if (!settings)
        return false;
    if (moves && flags_has(flags, "check-config"))
        return FAIL(err, ERR_INVALID, "--check-config does not go with move-store");
    if (moves)
        return move_store(flags->words.count > 1 ? flags->words.items[1] : NULL, &settings->etcd,
                          settings->state_dir, err);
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
    if (argc > 1 && text_equal(argv[1], "keygen"))
        return flags_main(argc - 1, argv + 1, &keygen);
    /* With one heap, nodes fill the holes that handshakes leave among libzmq's buffers. */
    mallopt(M_ARENA_MAX, 1);
    return flags_main(argc, argv, &(struct program){aggregator_flags, usage, examples, run});
}

#include "health_command.h"

#include "agent_ipc/packet.h"
#include "agent_ipc/socket.h"
#include "base/state_dir.h"
#include "base/units.h"
#include "health_server.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Only an agent that is stopped or starved takes more than a moment. */
#define PATIENCE (2 * SECOND)
#define ENTRIES_SHOWN 3

static const Pb__HealthReply *ask(struct arena *arena, const struct settings *settings,
                                  struct error *err)
{
    const char *folder = settings_state_dir(settings);
    int fd = agent_socket_open_named(folder, HEALTH_SOCKET, false);
    /* If the user runs no agent of their own, try the system's. */
    if (fd < 0 && !settings->state_dir)
        fd = agent_socket_open_named(folder = SYSTEM_STATE_DIR, HEALTH_SOCKET, false);
    if (fd < 0) {
        error_set(err, ERR_TIMEOUT, "no agent answers at %s/" HEALTH_SOCKET ": %s", folder,
                  strerror(errno));
        return NULL;
    }
    packet_wait(fd, clock_now() + PATIENCE);
    const Pb__HealthReply *reply = packet_receive(fd, arena, &pb__health_reply__descriptor);
    close(fd);
    if (!reply)
        error_set(err, ERR_TIMEOUT, "the agent at %s/" HEALTH_SOCKET " did not answer", folder);
    return reply;
}

static void print_entries(struct arena *arena, const char *verdict, struct strings entries)
{
    size_t more = entries.count > ENTRIES_SHOWN ? entries.count - ENTRIES_SHOWN : 0;
    entries.count -= more;
    printf("%s: %s%s\n", verdict, strings_join(arena, entries, "; "),
           more ? arena_printf(arena, "; and %zu more", more) : "");
}

bool health_run(const struct flags *flags, const struct settings *settings, struct error *err)
{
    struct error cause;
    const Pb__HealthReply *reply = ask(flags->arena, settings, &cause);
    if (!reply || (!reply->has_gpus && !reply->n_unfit)) {
        printf("unknown: %s\n", reply ? "the agent is starting" : cause.message);
        *err = (struct error){.code = ERR_TIMEOUT};
        return false;
    }
    if (reply->n_unfit)
        print_entries(flags->arena, "unfit", PB_STRINGS(reply, unfit));
    else if (reply->n_degraded)
        print_entries(flags->arena, "degraded", PB_STRINGS(reply, degraded));
    else
        printf("ok: %s\n", format_count(flags->arena, reply->gpus, "GPU"));
    *err = (struct error){.code = ERR_ABSENT};
    return !reply->n_unfit && !(reply->n_degraded && flags_has(flags, "strict"));
}

#include "health_server.h"

#include "agent_ipc/packet.h"
#include "agent_ipc/socket.h"
#include "base/text.h"
#include "wire/degraded.h"
#include "wire/device.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_ENTRIES 64 /* So that a reply fits in one packet. */
#define RETRY_ACCEPT (100 * MILLISECOND)

struct health_server {
    pthread_t thread;
    int listener, stop_fd;
    pthread_mutex_t lock; /* Guards the rest. */
    struct arena *arena;
    Pb__HealthReply *reply;
    mono_ns expires_at;
};

static void answer(struct health_server *server, int fd)
{
    pthread_mutex_lock(&server->lock);
    Pb__HealthReply reply = *server->reply;
    char *overdue = "the agent's reading of the devices has not returned, so a driver may hang";
    if (clock_now() > server->expires_at && !reply.n_unfit) {
        reply.unfit = &overdue;
        reply.n_unfit = 1;
    }
    packet_send(fd, &reply.base);
    pthread_mutex_unlock(&server->lock);
}

static void *serve(void *context)
{
    struct health_server *server = context;
    for (;;) {
        struct pollfd items[] = {{.fd = server->stop_fd, .events = POLLIN},
                                 {.fd = server->listener, .events = POLLIN}};
        poll(items, ARRAY_LEN(items), -1);
        if (items[0].revents)
            return NULL;
        int fd = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0) {
            answer(server, fd);
            close(fd);
        } else if (errno != EAGAIN) {
            packet_wait(server->stop_fd, clock_now() + RETRY_ACCEPT);
        }
    }
}

static void free_server(struct health_server *server)
{
    if (server->listener >= 0)
        close(server->listener);
    if (server->stop_fd >= 0)
        close(server->stop_fd);
    pthread_mutex_destroy(&server->lock);
    arena_free(server->arena);
    free(server);
}

struct health_server *health_server_start(const char *state_dir, mono_ns patience,
                                          struct error *err)
{
    struct health_server *server = xcalloc(1, sizeof(*server));
    pthread_mutex_init(&server->lock, NULL);
    server->arena = arena_new();
    server->reply = PB_NEW(server->arena, health_reply);
    server->reply->node = ""; /* A packet of no bytes would read as a closed connection. */
    server->expires_at = clock_now() + patience;
    server->stop_fd = eventfd(0, EFD_CLOEXEC);
    server->listener = agent_socket_open_named(state_dir, HEALTH_SOCKET, true);
    if (server->stop_fd >= 0 && server->listener >= 0 &&
        (errno = pthread_create(&server->thread, NULL, serve, server)) == 0)
        return server;
    error_set(err, ERR_REFUSED, "cannot listen at %s/" HEALTH_SOCKET ": %s", state_dir,
              strerror(errno));
    free_server(server);
    return NULL;
}

void health_server_stop(struct health_server *server)
{
    if (!server)
        return;
    eventfd_write(server->stop_fd, 1);
    pthread_join(server->thread, NULL);
    free_server(server);
}

/* A GPU that is built in, or that is kept for virtual machines, may lack a driver on purpose. */
static bool is_unfit(const Pb__Device *device, Pb__Reason condition)
{
    if (condition == PB__REASON__REASON_NO_DRIVER)
        return !device->integrated && !text_equal(device->driver, "vfio-pci");
    return condition == PB__REASON__REASON_HUNG || condition == PB__REASON__REASON_LOST ||
           condition == PB__REASON__REASON_FAULTY || condition == PB__REASON__REASON_UNREADABLE ||
           condition == PB__REASON__REASON_UNUSABLE || condition == PB__REASON__REASON_PAUSED;
}

static void add_degraded(struct arena *arena, Pb__HealthReply *reply, const char *kind,
                         const char *name, struct degradations list)
{
    for (size_t i = 0; i < list.count && reply->n_degraded < MAX_ENTRIES; i++)
        PB_ADD(arena, reply, degraded,
               arena_printf(arena, "%s %s: %s", kind, name, list.items[i].text));
}

static Pb__HealthReply *judge(struct arena *arena, struct collection collection)
{
    Pb__HealthReply *reply = PB_NEW(arena, health_reply);
    PB_SET(reply, gpus, (uint32_t)collection.load->n_gpus);
    const char *named = NULL; /* The last card that was unfit. Its slices are not repeated. */
    for (size_t i = 0; i < collection.load->n_gpus; i++) {
        Pb__Device *const *device = &collection.inventory->devices[i];
        const Pb__GpuLoad *load = collection.load->gpus[i];
        const char *pci = (*device)->pci, *detail = load->condition_detail;
        reply->has_gpus = reply->has_gpus && load->condition != PB__REASON__REASON_STARTING;
        if (is_unfit(*device, load->condition) && !text_equal(named, pci) &&
            reply->n_unfit < MAX_ENTRIES) {
            PB_ADD(arena, reply, unfit,
                   arena_printf(arena, "GPU %s: %s%s%s%s", pci,
                                PB_WORD(arena, reason, load->condition), detail ? " (" : "",
                                text_or(detail, ""), detail ? ")" : ""));
            named = pci;
        }
        if (!i || !text_equal(device[-1]->pci, pci))
            add_degraded(arena, reply, "GPU", pci, degraded_gpu(arena, *device, load));
    }
    for (size_t i = 0; i < collection.load->n_nics; i++)
        add_degraded(arena, reply, "adapter", collection.load->nics[i]->name,
                     degraded_nic(arena, collection.load->nics[i]));
    return reply;
}

void health_server_update(struct health_server *server, const char *node,
                          struct collection collection, mono_ns expires_at)
{
    pthread_mutex_lock(&server->lock);
    arena_reset(server->arena);
    server->reply = judge(server->arena, collection);
    server->reply->node = arena_strdup(server->arena, node);
    server->expires_at = expires_at;
    pthread_mutex_unlock(&server->lock);
}

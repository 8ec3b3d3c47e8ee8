/* What Prometheus scrapes in the benchmark: the simulated fleet's values, as lean text. Node N is
 * at 127.1.(N / 256).(N % 256), so it listens on every address; run it in a network of its own. */
#include "base/daemon.h"
#include "base/flags.h"
#include "base/log.h"
#include "sim/fleet.h"

#include <arpa/inet.h>
#include <microhttpd.h>
#include <poll.h>

static const struct flag exporter_flags[] = {
    {"port", 0, "N", "where to listen"},
    {"nodes", 0, "N", "as for gpuroll-sim"},
    {"busy", 0, "PERCENT", "as for gpuroll-sim"},
    FLAG_HELP,
    {0},
};

struct fleet {
    struct sim_node *nodes;
    uint64_t count;
};

static void print_gpu(FILE *out, size_t index, const Pb__Device *device, const Pb__GpuLoad *load)
{
    fprintf(out, "gpu_memory_bytes{gpu=\"%zu\"} %.15g\n", index, (double)device->memory_bytes);
    for (unsigned f = 0; f < load->base.descriptor->n_fields; f++) {
        const ProtobufCFieldDescriptor *field = &load->base.descriptor->fields[f];
        size_t count;
        const void *value = message_field(&load->base, field, &count);
        double number = !count                                  ? -1
                        : field->type == PROTOBUF_C_TYPE_DOUBLE ? *(const double *)value
                        : field->type == PROTOBUF_C_TYPE_UINT32 ? *(const uint32_t *)value
                        : field->type == PROTOBUF_C_TYPE_UINT64 ? (double)*(const uint64_t *)value
                                                                : -1;
        if (number >= 0)
            fprintf(out, "gpu_%s{gpu=\"%zu\"} %.15g\n", field->name, index, number);
    }
}

static enum MHD_Result serve(void *context, struct MHD_Connection *connection, const char *url,
                             const char *method, const char *version, const char *body,
                             size_t *body_size, void **state)
{
    (void)url, (void)method, (void)version, (void)body, (void)body_size;
    /* An answer to the first call would close the connection. */
    if (!*state) {
        *state = context;
        return MHD_YES;
    }
    const struct fleet *fleet = context;
    struct sockaddr_in address = {0};
    getsockname(MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
    struct sim_node *node =
        &fleet->nodes[((ntohl(address.sin_addr.s_addr) & 0xffff) - 1) % fleet->count];

    AUTO(arena) arena = arena_new();
    const Pb__Inventory *inventory = sim_node_inventory(arena, node);
    const Pb__Load *load = sim_node_step(arena, node, 1000);
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (size_t i = 0; i < load->n_gpus; i++)
        print_gpu(out, i, inventory->devices[i], load->gpus[i]);
    fclose(out);
    struct MHD_Response *response =
        MHD_create_response_from_buffer(size, text, MHD_RESPMEM_MUST_FREE);
    enum MHD_Result result = MHD_queue_response(connection, MHD_HTTP_OK, response);
    MHD_destroy_response(response);
    return result;
}

static bool run(const struct flags *flags, struct error *err)
{
    uint64_t port = 9400, busy = 60;
    struct fleet fleet = {.count = 1};
    int signals = daemon_open_signals(err);
    if (signals < 0 || !flags_count(flags, "port", 1, 65535, &port, err) ||
        !flags_count(flags, "nodes", 1, 60000, &fleet.count, err) ||
        !flags_count(flags, "busy", 0, 100, &busy, err))
        return false;
    fleet.nodes = arena_alloc(flags->arena, fleet.count * sizeof(*fleet.nodes));
    for (size_t i = 0; i < fleet.count; i++)
        fleet.nodes[i] = sim_node_make(flags->arena, 1, i + 1, 8, (uint32_t)busy);

    daemon_raise_descriptor_limit();
    struct MHD_Daemon *daemon = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD, (uint16_t)port, NULL, NULL, serve, &fleet,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(2 * fleet.count + 16), MHD_OPTION_END);
    if (!daemon)
        return FAIL(err, ERR_REFUSED, "cannot listen");
    log_info("serving");
    poll(&(struct pollfd){.fd = signals, .events = POLLIN}, 1, -1);
    MHD_stop_daemon(daemon);
    return true;
}

int main(int argc, char **argv)
{
    return flags_main(
        argc, argv,
        &(struct program){exporter_flags, "Usage: bench_exporter [OPTION]...\n", "", run});
}

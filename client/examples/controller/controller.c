/* A controller in small: it follows the cluster from its own poll() loop, and ends as soon as it
 * has found a place for a request.
 *
 *   cc controller.c $(pkg-config --cflags --libs gpuroll) -o controller
 *   ./controller gpu:2 [ADDRESS] */
#include <gpuroll.h>

#include <poll.h>
#include <stdio.h>
#include <string.h>

static size_t count_free(const struct gpuroll_watch *watch)
{
    size_t count = 0;
    for (size_t n = 0; n < gpuroll_watch_count(watch); n++) {
        const struct gpuroll_message *node = gpuroll_watch_node(watch, n);
        for (size_t i = 0; i < gpuroll_count(node, "gpus"); i++)
            count += strcmp(gpuroll_word(gpuroll_item(node, "gpus", i), "state").text, "free") == 0;
    }
    return count;
}

static bool place(struct gpuroll *client, const char *gres, struct gpuroll_error *error)
{
    const struct gpuroll_message *reply =
        gpuroll_call(client, "fit", GPUROLL_PAIRS("gres", gres), error);
    const struct gpuroll_message *best = gpuroll_item(reply, "fits", 0);
    if (reply)
        printf("%s: %s\n", gres, gpuroll_word(reply, "verdict").text);
    for (size_t i = 0; i < gpuroll_count(best, "ids"); i++)
        printf("  GPU %.0f, %s\n", gpuroll_number_at(best, "indexes", i),
               gpuroll_text_at(best, "ids", i));
    return best != NULL;
}

static bool await_place(struct gpuroll *client, struct gpuroll_watch *watch, const char *gres,
                        struct gpuroll_error *error)
{
    struct pollfd item = {.fd = gpuroll_watch_fd(watch), .events = POLLIN};
    for (; error->code == GPUROLL_OK || error->code == GPUROLL_TIMEOUT; fflush(stdout)) {
        poll(&item, 1, -1);
        bool news = false;
        while (gpuroll_watch_next(watch, 0, error))
            news = true;
        if (!news || !gpuroll_watch_is_live(watch))
            continue;
        printf("free GPUs: %zu\n", count_free(watch));
        if (place(client, gres, error))
            return true;
    }
    return false;
}

int main(int argc, char **argv)
{
    struct gpuroll_error error;
    struct gpuroll *client = gpuroll_open(argc > 2 ? argv[2] : NULL, NULL, &error);
    struct gpuroll_watch *watch = client ? gpuroll_watch_open(client, NULL, &error) : NULL;
    bool placed = watch && await_place(client, watch, argc > 1 ? argv[1] : "gpu:1", &error);
    if (!placed)
        fprintf(stderr, "controller: %s\n", error.message);
    gpuroll_watch_close(watch);
    gpuroll_close(client);
    return placed ? 0 : 1;
}

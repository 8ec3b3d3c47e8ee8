/* The main loop of `top`, which reads updates and keys, and redraws the screen. */
#include "cli/commands.h"

#include "cli/top/draw.h"
#include "cli/top/keys.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

#define HUNG_UP (POLLHUP | POLLERR | POLLNVAL)
#define REFRESH SECOND
#define TURN (50 * MILLISECOND) /* The stream and the keys take turns of at most this long. */

static volatile sig_atomic_t stopping;

static void stop(int signal_number)
{
    (void)signal_number;
    stopping = true;
}

struct session {
    struct invocation *call;
    struct gpuroll_watch *watch;
    struct usage *usage;
    struct terminal terminal;
    struct model model;
    mono_ns refresh_at;
    bool behind; /* More updates were waiting when the last turn ended. */
};

/* Losing the aggregator ends the command only before the first snapshot. */
static bool take_updates(struct session *session)
{
    struct model *model = &session->model;
    session->behind = true;
    for (mono_ns now = clock_now(), end = now + TURN; now < end; now = clock_now()) {
        struct gpuroll_error error;
        const Pb__Update *update = (const void *)gpuroll_watch_next(session->watch, 0, &error);
        if (!update && error.code == GPUROLL_TIMEOUT) {
            session->behind = false;
            return true;
        }
        if (update) {
            model_take(model, update, now);
            if (update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT ||
                update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOST)
                session->refresh_at = now;
            error.code = GPUROLL_TIMEOUT;
            if (!model->started)
                snprintf(error.message, sizeof(error.message), "%s", model->trouble);
        } else {
            snprintf(model->trouble, sizeof(model->trouble), "%s", error.message);
        }
        if (!model->started)
            return invocation_fail(session->call, &error);
    }
    return true;
}

/* Follows a node in full for as long as the page of one of its GPUs is open. Returns whether that
 * page must be drawn now. */
static bool take_details(struct session *session)
{
    struct model *model = &session->model;
    if (model->depth != DEPTH_GPU)
        gpuroll_watch_close(TAKE(model->detail));
    else if (!model->detail)
        model->detail =
            gpuroll_watch_open(session->call->client,
                               GPUROLL_PAIRS("nodes", model->opened_node, "load", "true"), NULL);

    bool arrived = false;
    const Pb__Update *update;
    for (mono_ns end = clock_now() + TURN;
         model->detail && clock_now() < end &&
         (update = (const void *)gpuroll_watch_next(model->detail, 0, NULL));) {
        bool snapshot = update->kind == PB__UPDATE_KIND__UPDATE_KIND_SNAPSHOT;
        const Pb__Gpu *gpu = watched_find_gpu(model->detail, model->opened_node, model->opened_gpu);
        if (snapshot)
            history_forget_parts(model->history);
        if (gpu && (snapshot || update->kind == PB__UPDATE_KIND__UPDATE_KIND_LOAD))
            history_take_parts(model->history, gpu->load);
        arrived = arrived || snapshot;
    }
    return arrived;
}

/* Returns whether any key was pressed. */
static bool take_keys(struct model *model)
{
    bool any = false;
    for (int key; !model->quitting && (key = terminal_key()) != PRESSED_NOTHING; any = true)
        keys_press(model, key);
    return any;
}

/* Returns false once the terminal has been closed. */
static bool wait_for_work(const struct session *session)
{
    const struct gpuroll_watch *detail = session->model.detail;
    struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0},
                           {gpuroll_watch_fd(session->watch), POLLIN, 0},
                           {detail ? gpuroll_watch_fd(detail) : -1, POLLIN, 0}};
    /* Samples are left to gather for a turn, which is far cheaper than waking for each. */
    bool gathers = !session->behind && gpuroll_watch_is_live(session->watch);
    if (gathers && (poll(fds, 1, TURN / MILLISECOND) != 0 || usage_is_waiting(session->usage)))
        return !(fds[0].revents & HUNG_UP);
    poll(fds, ARRAY_LEN(fds), clock_timeout_ms(clock_now(), session->refresh_at));
    return !(fds[0].revents & HUNG_UP);
}

static bool show(struct session *session)
{
    do {
        if (!take_updates(session))
            return false;
        bool changed = take_keys(&session->model);
        changed = take_details(session) || changed;
        mono_ns now = clock_now();
        /* While the watch is not live, the last figures stay on the screen, in grey. */
        if (gpuroll_watch_is_live(session->watch) &&
            usage_update(session->usage, model_question(&session->model), now)) {
            model_relist(&session->model);
            changed = true;
        }
        if (now >= session->refresh_at) {
            model_refresh(&session->model, now);
            session->refresh_at = now + REFRESH;
            changed = true;
        }
        if (changed)
            draw_frame(&session->terminal, &session->model);
    } while (!session->model.quitting && !stopping && wait_for_work(session));
    return true;
}

bool command_top(struct invocation *call)
{
    if (call->format != OUTPUT_TEXT)
        return FAIL(call->err, ERR_INVALID, "top only draws; for --json or --csv, use gpus");
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter || !watched_check_library(call->err) || !invocation_client(call))
        return false;

    struct gpuroll_error error;
    struct session session = {.call = call};
    session.watch =
        gpuroll_watch_open(call->client,
                           GPUROLL_PAIRS("nodes", filter->nodes, "labels", filter->labels, "load",
                                         "true", "lean", "true"),
                           &error);
    if (!session.watch)
        return invocation_fail(call, &error);

    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    for (size_t i = 0; i < ARRAY_LEN(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = stop}, NULL);
    session.usage = usage_new(call, filter);
    model_start(&session.model, session.watch, session.usage);
    bool done = terminal_open(&session.terminal, call->err) && show(&session);
    terminal_close(&session.terminal);
    model_clear(&session.model);
    usage_free(session.usage);
    gpuroll_watch_close(session.watch);
    return done;
}

/* One GPU's page: its figures, holders, engines, processes and faults. */
#include "cli/top/draw.h"

#include "base/text.h"
#include "render/gpus.h"
#include "render/width.h"

#include <inttypes.h>
#include <math.h>

enum {
    LABEL_WIDTH = 20,
    METER_WIDTH = 10,
    WIDEST_ID = 36, /* With it, a row fits 80 columns. */
};

static void put_trail(struct pen *pen, const struct trail *trail)
{
    int room = pen->terminal->width - ++pen->x - 1;
    marks_put_sparkline(pen, trail, room < TRAIL_LENGTH ? room : TRAIL_LENGTH);
}

static void draw_gauge(struct body *body, const char *label, double percent,
                       const struct trail *trail)
{
    struct pen pen = body_next_line(body);
    pen_field(&pen, STYLE_PLAIN, -LABEL_WIDTH, label);
    pen_field(&pen, STYLE_STRONG, 5, marks_figure(body->arena, FORM_PERCENT, percent));
    pen.x++;
    marks_put_meter(&pen, percent, METER_WIDTH);
    put_trail(&pen, trail);
}

static void draw_heading(struct body *body, const char *text)
{
    body->line++;
    struct pen pen = body_next_line(body);
    pen.x = 0;
    pen_printf(&pen, STYLE_HEADING, " %s", text);
    pen_fill(&pen, STYLE_HEADING, " ", body->terminal->width);
}

static void put_fact(struct pen *pen, const char *name, const char *value)
{
    pen_printf(pen, STYLE_FAINT, "%s ", name);
    pen_printf(pen, STYLE_PLAIN, "%s   ", text_or(value, "-"));
}

static void draw_identity(struct body *body, const Pb__Gpu *gpu)
{
    struct arena *arena = body->arena;
    const struct model *model = body->model;
    const char *state = text_or(render_gpu_state(arena, gpu), "-");
    const char *detail = gpu->load ? gpu->load->condition_detail : NULL;
    struct pen pen = body_next_line(body);
    pen_printf(&pen, STYLE_STRONG, "GPU %s  ", marks_figure(arena, FORM_COUNT, FIGURE(gpu, index)));
    pen_put(&pen, marks_word_style(state), state);
    if (gpu->simulated)
        pen_put(&pen, STYLE_NOTICE, "  simulated");
    pen_printf(&pen, STYLE_PLAIN, "  %s %s", text_or(gpu->device->model, ""),
               text_or(gpu->device->profile, ""));
    if (detail || gpu->disabled_reason) {
        pen = body_next_line(body);
        pen_put(&pen, STYLE_BAD, text_or(detail, gpu->disabled_reason));
    }

    pen = body_next_line(body);
    put_fact(&pen, "temp",
             marks_figure(arena, FORM_CELSIUS, FIGURE(gpu->load, temperature_celsius)));
    put_fact(&pen, "power", marks_figure(arena, FORM_WATTS, FIGURE(gpu->load, power_watts)));
    put_fact(&pen, "MHz", marks_figure(arena, FORM_COUNT, FIGURE(gpu->load, graphics_clock_mhz)));
    if (gpu->shares)
        put_fact(&pen, text_or(PB_WORD(arena, share_kind, gpu->shares->kind), "shares"),
                 arena_printf(arena, "%s/%" PRIu64,
                              marks_figure(arena, FORM_COUNT, FIGURE(gpu->shares, used)),
                              gpu->shares->total));
    put_fact(&pen, "source", gpu->load ? PB_WORD(arena, source, gpu->load->source) : NULL);
    put_fact(&pen, "age",
             marks_figure(arena, FORM_AGE, history_age_ms(model->history, gpu->node, model->now)));
}

static void draw_load(struct body *body, const Pb__Gpu *gpu)
{
    struct arena *arena = body->arena;
    const struct gpu_trails *trails = history_of_gpu(body->model->history, gpu);
    Pb__Bound bound = gpu->load ? gpu->load->bound : PB__BOUND__BOUND_UNSPECIFIED;
    body->line++;
    draw_gauge(body,
               !bound_is_ceiling(bound)          ? "busy, at least"
               : bound == PB__BOUND__BOUND_UPPER ? "busy, at most"
                                                 : "busy",
               FIGURE(gpu->load, busy_percent), trails ? &trails->busy : NULL);
    draw_gauge(body,
               arena_printf(arena, "memory %s/%s",
                            marks_figure(arena, FORM_SIZE, FIGURE(gpu->load, memory_used_bytes)),
                            marks_figure(arena, FORM_SIZE, FIGURE(gpu->device, memory_bytes))),
               watched_memory_percent(gpu), trails ? &trails->memory : NULL);
}

static void put_use(struct pen *pen, struct arena *arena, struct use use)
{
    pen_field(pen, STYLE_PLAIN, 5, marks_figure(arena, FORM_PERCENT, use.busy_percent));
    pen_field(pen, STYLE_PLAIN, 6, marks_figure(arena, FORM_SIZE, use.memory_bytes));
}

static void put_name(struct pen *pen, int width, const char *name)
{
    pen_field(pen, STYLE_PLAIN, -width, text_or(name, "-"));
    pen->x++;
}

/* Pods' ids are long, and differ at their ends. */
static int widen_for_id(int width, const char *id)
{
    int needed = width_of_text(text_or(id, ""));
    needed = needed < WIDEST_ID ? needed : WIDEST_ID;
    return needed > width ? needed : width;
}

static void draw_holders(struct body *body, const Pb__Gpu *gpu)
{
    int width = 18;
    for (size_t i = 0; i < gpu->n_holders; i++)
        width = widen_for_id(width, gpu->holders[i]->job);
    if (gpu->n_holders)
        draw_heading(body, arena_printf(body->arena, "%-*s USER           SHARES BUSY   MEM", width,
                                        "HELD BY"));
    for (size_t i = 0; i < gpu->n_holders; i++) {
        const Pb__Holder *holder = gpu->holders[i];
        struct pen pen = body_next_line(body);
        put_name(&pen, width, text_or(holder->array_task, watched_holder_id(gpu, holder)));
        put_name(&pen, 14, watched_holder_user(holder));
        pen_field(&pen, STYLE_PLAIN, 6,
                  holder->has_shares ? arena_printf(body->arena, "%" PRIu64, holder->shares)
                                     : "whole");
        put_use(&pen, body->arena, watched_use(body->model->usage, gpu, holder));
    }
}

static void draw_processes(struct body *body, const Pb__GpuLoad *load)
{
    int width = 8;
    for (size_t i = 0; i < load->n_processes; i++)
        width = widen_for_id(width, load->processes[i]->job);
    draw_heading(body, arena_printf(body->arena, "PID     PROCESS      USER      %-*s  BUSY   MEM",
                                    width, "JOB"));
    for (size_t i = 0; i < load->n_processes; i++) {
        const Pb__Process *process = load->processes[i];
        struct pen pen = body_next_line(body);
        put_name(&pen, 7, marks_figure(body->arena, FORM_COUNT, FIGURE(process, pid)));
        put_name(&pen, 12, process->name);
        put_name(&pen, 9, process->user);
        put_name(&pen, width, process->job);
        put_use(&pen, body->arena,
                (struct use){FIGURE(process, busy_percent), FIGURE(process, memory_bytes)});
        put_trail(&pen, history_of_process(body->model->history, process));
    }
    if (load->n_processes && load->processes_complete)
        return;
    struct pen pen = body_next_line(body);
    pen_put(&pen, STYLE_FAINT, load->processes_complete ? "none" : "not every process can be seen");
}

void draw_gpu(struct body *body)
{
    const struct model *model = body->model;
    const Pb__Gpu *lean = watched_find_gpu(model->watch, model->opened_node, model->opened_gpu);
    if (!lean) {
        struct pen pen = body_next_line(body);
        pen_put(&pen, STYLE_BAD, "this GPU is no longer known");
        return;
    }
    /* While nothing is live, the last details stay on the screen with the rest. */
    bool detailed = model->detail &&
                    (gpuroll_watch_is_live(model->detail) || !gpuroll_watch_is_live(model->watch));
    const Pb__Gpu *full =
        detailed ? watched_find_gpu(model->detail, model->opened_node, model->opened_gpu) : NULL;
    const Pb__Gpu *gpu = full ? full : lean;
    const Pb__GpuLoad *load = gpu->load ? gpu->load : PB_NEW(body->arena, gpu_load);
    draw_identity(body, gpu);
    draw_load(body, gpu);
    draw_holders(body, gpu);
    if (!full) {
        draw_heading(body, "waiting for its engines, processes and faults");
        body->incomplete = true;
        return;
    }
    if (load->n_engines)
        draw_heading(body, "ENGINE               BUSY");
    for (size_t i = 0; i < load->n_engines; i++)
        draw_gauge(body, history_engine_name(body->arena, load->engines[i]),
                   FIGURE(load->engines[i], busy_percent),
                   history_of_engine(model->history, load->engines[i]));
    draw_processes(body, load);
    if (load->n_faults)
        draw_heading(body, "FAULTS");
    for (size_t i = 0; i < load->n_faults; i++) {
        const Pb__Fault *fault = load->faults[i];
        struct pen pen = body_next_line(body);
        pen_printf(&pen, STYLE_BAD, "Xid %s",
                   marks_figure(body->arena, FORM_COUNT, FIGURE(fault, xid)));
        pen_printf(&pen, STYLE_PLAIN, ", %s ago: %s",
                   marks_figure(body->arena, FORM_AGE, FIGURE(fault, age_ms)),
                   text_or(fault->description, "-"));
    }
}

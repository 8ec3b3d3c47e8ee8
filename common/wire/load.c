#include "wire/load.h"

#include "base/text.h"

/* Removes the process that holds the least among those that neither compute nor show load. */
static bool drop_least_process(Pb__GpuLoad *load)
{
    Pb__Process **least = NULL;
    for (Pb__Process **p = load->processes; p < load->processes + load->n_processes; p++)
        if (!(*p)->computes && (*p)->busy_percent == 0 &&
            (!least || (*p)->memory_bytes < (*least)->memory_bytes))
            least = p;
    if (least)
        *least = load->processes[--load->n_processes];
    return least != NULL;
}

Pb__Process *load_find_process(struct arena *arena, Pb__GpuLoad *load, uint32_t pid)
{
    for (size_t i = 0; i < load->n_processes; i++)
        if (load->processes[i]->pid == pid)
            return load->processes[i];
    if (load->n_processes >= MAX_PROCESSES_PER_GPU) {
        PB_SET(load, processes_complete, false);
        if (!drop_least_process(load))
            return NULL;
    }
    Pb__Process *process = PB_NEW(arena, process);
    PB_SET(process, pid, pid);
    PB_ADD(arena, load, processes, process);
    return process;
}

Pb__Engine *load_add_engine(struct arena *arena, Pb__GpuLoad *load, const char *class)
{
    Pb__Engine *engine = PB_NEW(arena, engine);
    engine->class_ = arena_strdup(arena, class);
    PB_ADD(arena, load, engines, engine);
    return engine;
}

static int compare_engines(const void *left, const void *right)
{
    const Pb__Engine *a = *(Pb__Engine *const *)left, *b = *(Pb__Engine *const *)right;
    int order = text_compare(a->class_, b->class_);
    order = order ? order : text_compare(text_or(a->instance, ""), text_or(b->instance, ""));
    order = order ? order : COMPARE(a->tile, b->tile);
    order = order ? order : COMPARE(a->gt, b->gt);
    return order ? order : text_compare(a->name, b->name);
}

void load_summarize_engines(Pb__GpuLoad *load)
{
    sort(load->engines, load->n_engines, sizeof(*load->engines), compare_engines);
    for (size_t i = 0; i < load->n_engines; i++)
        if (load->engines[i]->has_busy_percent &&
            load->engines[i]->busy_percent >= load->busy_percent)
            PB_SET(load, busy_percent, load->engines[i]->busy_percent);
    for (size_t i = 0; i < load->n_engines && load->has_busy_percent; i++)
        if (!load->engines[i]->has_busy_percent)
            PB_SET(load, bound, PB__BOUND__BOUND_LOWER);
}

void load_take_engines(Pb__GpuLoad *load, const Pb__GpuLoad *from)
{
    load->engines = from->engines;
    load->n_engines = from->n_engines;
    if (load->has_busy_percent)
        return;
    PB_COPY(load, from, busy_percent);
    PB_COPY(load, from, source);
    PB_COPY(load, from, bound);
}

void load_drop_idle_process(Pb__GpuLoad *load, uint32_t pid)
{
    for (size_t i = 0; i < load->n_processes; i++)
        if (load->processes[i]->pid == pid && load->processes[i]->busy_percent == 0 &&
            load->processes[i]->memory_bytes <= TOKEN_MEMORY_BYTES)
            load->processes[i] = load->processes[--load->n_processes];
}

void load_set_condition(Pb__GpuLoad *load, Pb__Reason condition, const char *detail)
{
    if (load->condition &&
        (load->condition < condition || (load->condition == condition && load->condition_detail)))
        return;
    PB_SET(load, condition, condition);
    load->condition_detail = (char *)detail;
    load->condition_fix = NULL;
}

void load_set_unusable(Pb__GpuLoad *load, const char *cause, const char *fix)
{
    if (load->condition)
        return;
    load_set_condition(load, PB__REASON__REASON_UNUSABLE, cause);
    load->condition_fix = (char *)fix;
}

Pb__GpuLoad *load_of_slice(struct arena *arena, const Pb__GpuLoad *card)
{
    Pb__GpuLoad *load = PB_NEW(arena, gpu_load);
    load->health = card->health;
    load->condition_detail = card->condition_detail;
    load->condition_fix = card->condition_fix;
    PB_COPY(load, card, condition);
    PB_COPY(load, card, compute_mode);
    if (card->has_temperature_celsius)
        PB_SET(load, card_temperature_celsius, card->temperature_celsius);
    if (card->has_power_watts)
        PB_SET(load, card_power_watts, card->power_watts);
    return load;
}

double load_round_percent(double percent)
{
    return percent >= 100 ? 100 : (double)(uint32_t)(percent * 10 + 0.5) / 10;
}

bool load_is_working(const Pb__GpuLoad *load)
{
    bool working = load->busy_percent >= WORKING_PERCENT;
    for (size_t i = 0; i < load->n_engines; i++)
        working = working || load->engines[i]->busy_percent >= WORKING_PERCENT;
    return working;
}

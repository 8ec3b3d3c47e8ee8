/* Completes each GPU's Card and finds its Symptoms, from what the vendors' backends have read. */
#include "backends/backend.h"

#include "backends/symptoms/pcie.h"
#include "backends/symptoms/trends.h"
#include "base/text.h"
#include "wire/card.h"

enum {
    BUSY_PERCENT = 80,  /* At this load no GPU keeps its link slow to save power. */
    STEADY_SAMPLES = 5, /* Some boards move their power limit all the time. */
    HOT_CELSIUS = 90,
    HOT_MARGIN_CELSIUS = 2,
};

/* What is kept about a card across discoveries. */
struct card_state {
    struct card_state *next;
    pci_address address;
    uint64_t digest; /* Of the Card as it was after the last sample. */

    struct pcie_path pcie;
    uint32_t most_links;
    double power_limit_watts, next_limit_watts;
    unsigned steady_samples;
    Pb__Readings normal;
    bool has_normal;

    struct spell hot, throttled;
    struct rise corrected_errors, pcie_replays, link_errors;
};

/* A card and its slices, which are adjacent. */
struct card {
    struct card_state *state;
    Pb__Device *device; /* These two are those of its first slice. */
    Pb__GpuLoad *load;
    size_t first, end;
    bool busy, readable;
};

static void *open_state(void)
{
    return xcalloc(1, sizeof(struct card_state)); /* The head of the list. */
}

static void close_state(void *head)
{
    for (struct card_state *state = head, *next; state; state = next) {
        next = state->next;
        free(state);
    }
}

static struct card_state *find_state(struct card_state *state, pci_address address)
{
    for (; state->next; state = state->next)
        if (state->next->address == address)
            return state->next;
    state->next = xcalloc(1, sizeof(*state));
    state->next->address = address;
    return state->next;
}

static size_t list_cards(void *head, const struct sample *sample, struct card **cards)
{
    size_t count = 0;
    for (size_t i = 0; i < sample->discovery->n_gpus; i++) {
        const struct gpu *gpu = sample->discovery->gpus[i];
        Pb__GpuLoad *load = sample->loads[i];
        if (!count || (*cards)[count - 1].state->address != gpu->address) {
            bool readable = !gpu->condition && !load->suspended &&
                            load->condition != PB__REASON__REASON_HUNG &&
                            load->condition != PB__REASON__REASON_LOST;
            ARENA_APPEND(sample->arena, *cards, count,
                         (struct card){find_state(head, gpu->address), gpu->device, load, i,
                                       .readable = readable});
            if (!gpu->device->card)
                gpu->device->card = PB_NEW(sample->discovery->arena, card);
        }
        (*cards)[count - 1].end = i + 1;
        (*cards)[count - 1].busy |=
            load->busy_percent >= BUSY_PERCENT && load->bound != PB__BOUND__BOUND_UPPER;
    }
    return count;
}

static void read_pcie(const struct sample *sample, const struct card *card)
{
    struct pcie_path *path = &card->state->pcie;
    if (!card->readable || card->device->integrated || (path->explored && !sample->links_due))
        return;
    if (!pcie_read(path, sample, card->device->pci_path))
        pcie_take(path, card->device->card->pcie, card->load->readings);
}

static bool has_switched_links(const Pb__Device *device)
{
    for (size_t i = 0; i < device->n_links; i++)
        if (device->links[i]->switched)
            return true;
    return false;
}

/* Cards of one model on one board are wired alike, but a card may have no bridge at all. */
static void compare_with_like(const struct card *card, const struct card *like)
{
    pcie_compare(&card->state->pcie, &like->state->pcie);
    const Pb__Card *own = card->device->card, *other = like->device->card;
    if (own->has_links_up && (own->links_up || has_switched_links(like->device)) &&
        other->links_up > card->state->most_links)
        card->state->most_links = other->links_up;
}

static struct linked_part part_of(const struct card *card)
{
    return (struct linked_part){card->device->pci, card->device->pci_id, 0};
}

static void recall_links(const struct lost_links *lost, const struct card *card)
{
    uint32_t expected = lost_links_expected(lost, part_of(card));
    if (lost->forgiven || expected > card->state->most_links)
        card->state->most_links = expected;
}

static void settle_power_limit(const struct card *card)
{
    struct card_state *state = card->state;
    if (card->load->has_power_limit_watts) {
        double watts = card->load->power_limit_watts;
        state->steady_samples = watts == state->next_limit_watts ? state->steady_samples + 1 : 1;
        state->next_limit_watts = watts;
        if (state->steady_samples >= STEADY_SAMPLES || state->power_limit_watts == 0)
            state->power_limit_watts = watts;
    }
    /* A slice has no limit in its load, so its backend sets the card's. */
    if (state->power_limit_watts > 0 && !card->device->instance)
        PB_SET(card->device->card, power_limit_watts, state->power_limit_watts);
}

static void complete_readings(const struct sample *sample, const struct card *card)
{
    const struct pcie_path *path = &card->state->pcie;
    if (!card->readable || !path->links->now.width)
        return;
    Pb__GpuLoad *load = card->load;
    load->readings = load->readings ? load->readings : PB_NEW(sample->arena, readings);
    PB_SET(load->readings, pcie_width, path->links->now.width);
    load->readings->pcie_generation = path->links->now.generation;
    load->readings->has_pcie_generation = path->links->now.generation != 0;
}

static void complete_card(struct sample *sample, const struct card *card)
{
    struct card_state *state = card->state;
    Pb__Card *shown = card->device->card;
    if (state->pcie.n_links)
        shown->pcie = &state->pcie.limits;
    settle_power_limit(card);
    shown->links_expected = shown->has_links_up ? state->most_links : 0;
    shown->has_links_expected = shown->links_expected > 0;
    if (shown->has_links_up)
        lost_links_set(&sample->faults->lost_links, part_of(card),
                       shown->links_up < state->most_links ? state->most_links : 0);

    if (card_normal_applies(card->load)) {
        const Pb__Readings *normal = card_find_normal(sample->arena, shown, card->load->readings);
        state->has_normal = normal != NULL;
        state->normal = normal ? *normal : state->normal;
    }
    shown->normal = state->has_normal ? &state->normal : NULL;
}

static bool is_near(double celsius, uint32_t limit)
{
    return limit && celsius >= (double)limit - HOT_MARGIN_CELSIUS;
}

static bool is_hot(const Pb__Device *device, const Pb__GpuLoad *load)
{
    const Pb__Card *card = device->card;
    double celsius = device->instance ? load->card_temperature_celsius : load->temperature_celsius;
    /* A junction sensor and a CPU's package run above the usual limit by design. */
    bool is_junction =
        card->slowdown_celsius && card->slowdown_celsius == card->hotspot_slowdown_celsius;
    return (celsius >= HOT_CELSIUS && !is_junction && !device->integrated) ||
           (card->max_operating_celsius && celsius >= card->max_operating_celsius) ||
           is_near(celsius, card->slowdown_celsius) ||
           is_near(load->hotspot_temperature_celsius, card->hotspot_slowdown_celsius) ||
           is_near(load->memory_temperature_celsius, card->memory_slowdown_celsius);
}

static bool is_throttled(const Pb__Health *health)
{
    for (size_t i = 0; i < health->n_throttles; i++)
        if (health->throttles[i] == PB__THROTTLE__THROTTLE_HARDWARE_SLOWDOWN ||
            health->throttles[i] == PB__THROTTLE__THROTTLE_SOFTWARE_THERMAL ||
            health->throttles[i] == PB__THROTTLE__THROTTLE_HARDWARE_THERMAL ||
            health->throttles[i] == PB__THROTTLE__THROTTLE_POWER_BRAKE)
            return true;
    return false;
}

static Pb__Symptoms *find_symptoms(const struct sample *sample, const struct card *card)
{
    static const Pb__Health no_health = PB__HEALTH__INIT;
    static const Pb__Readings no_readings = PB__READINGS__INIT;
    const Pb__Health *health = card->load->health ? card->load->health : &no_health;
    const Pb__Readings *readings = card->load->readings ? card->load->readings : &no_readings;
    struct card_state *state = card->state;
    mono_ns now = sample->now;

    Pb__Symptoms found = PB__SYMPTOMS__INIT;
    if (card->readable && sample->links_due)
        pcie_judge(&state->pcie, card->busy);
    found.pcie = card->readable ? pcie_shortfall(&state->pcie, sample->arena) : NULL;
    found.has_hot_ms =
        spell_update(&state->hot, is_hot(card->device, card->load), now, &found.hot_ms);
    found.has_throttled_ms =
        spell_update(&state->throttled, is_throttled(health), now, &found.throttled_ms);
#define NOTE_RISE(message, field)                                                                  \
    found.recent_##field =                                                                         \
        rise_update(&state->field, (message)->has_##field, (message)->field, now);                 \
    found.has_recent_##field = found.recent_##field > 0
    NOTE_RISE(health, corrected_errors);
    NOTE_RISE(readings, pcie_replays);
    NOTE_RISE(readings, link_errors);
    return protobuf_c_message_get_packed_size(&found.base)
               ? arena_copy(sample->arena, &found, sizeof(found))
               : NULL;
}

static void publish(struct sample *sample, const struct card *card)
{
    Pb__Symptoms *symptoms = find_symptoms(sample, card);
    Pb__Card *shown = card->device->card;
    struct bytes packed = message_pack(sample->arena, &shown->base);
    /* AMD's backend fills in the Card that it made, even if that is empty so far. */
    if (!packed.size && card->device->vendor != PB__VENDOR__VENDOR_AMD)
        shown = NULL;
    for (size_t i = card->first; i < card->end; i++) {
        sample->discovery->gpus[i]->device->card = shown;
        sample->loads[i]->readings = card->load->readings;
        sample->loads[i]->symptoms = symptoms;
    }
    uint64_t digest = strtoull(bytes_checksum(sample->arena, packed), NULL, 16);
    sample->inventory_changed |= digest != card->state->digest;
    card->state->digest = digest;
}

static void sample_cards(void *head, struct sample *sample)
{
    struct card *cards = NULL;
    size_t count = list_cards(head, sample, &cards);
    for (size_t i = 0; i < count; i++) {
        read_pcie(sample, &cards[i]);
        recall_links(&sample->faults->lost_links, &cards[i]);
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < count; k++)
            if (text_equal(cards[i].device->pci_id, cards[k].device->pci_id))
                compare_with_like(&cards[i], &cards[k]);
        complete_readings(sample, &cards[i]);
        complete_card(sample, &cards[i]);
    }
    for (size_t i = 0; i < count; i++)
        publish(sample, &cards[i]);
}

const struct backend card_symptoms_backend = {
    .open = open_state, .close = close_state, .sample = sample_cards};

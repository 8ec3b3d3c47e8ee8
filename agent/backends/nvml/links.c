/* Reads a GPU's NVLinks: which are up, where they lead, their errors and their traffic. */
#include "backends/nvml/reader.h"

#include "base/text.h"

enum {
    MAX_LINKS = 36,
    REMOTE_IS_SWITCH = 2,
    FIELD_SENT_KIB = 138,
    FIELD_RECEIVED_KIB = 139,
    MAX_ERROR_FIELDS = 4,
};

#define ALL_LINKS UINT32_MAX

static void count_link(struct arena *arena, Pb__Device *device, char *peer, bool switched)
{
    for (size_t i = 0; i < device->n_links; i++) {
        if (text_equal(device->links[i]->peer, peer) && device->links[i]->switched == switched) {
            device->links[i]->count++;
            return;
        }
    }
    Pb__Link *link = PB_NEW(arena, link);
    link->peer = peer;
    link->has_switched = link->switched = switched;
    PB_SET(link, count, 1);
    PB_ADD(arena, device, links, link);
}

static void find_peers(struct nvml_reading *reading)
{
    struct nvml_card *card = reading->card;
    arena_free(card->links_arena);
    card->links_arena = arena_new();
    card->device->n_links = 0;
    for (uint32_t link = 0; link < MAX_LINKS; link++) {
        if (!(card->links_up >> link & 1))
            continue;
        uint32_t remote = 0;
        bool switched =
            READ(reading, DeviceGetNvLinkRemoteDeviceType, card->handle, link, &remote) &&
            remote == REMOTE_IS_SWITCH;
        struct nvml_pci pci = {0};
        bool named =
            !switched && READ(reading, DeviceGetNvLinkRemotePciInfo_v2, card->handle, link, &pci);
        count_link(card->links_arena, card->device,
                   named ? nvml_format_address(card->links_arena, &pci) : NULL, switched);
    }
}

/* Only a survey asks for every link that a card could have. A call that fails changes nothing. */
static void read_states(struct nvml_reading *reading)
{
    struct nvml_card *card = reading->card;
    uint64_t before = card->links_up;
    for (uint32_t link = 0; link < MAX_LINKS; link++) {
        uint64_t bit = UINT64_C(1) << link;
        uint32_t active = 0;
        if (!reading->survey_due && !(card->links_present & bit))
            continue;
        reading->error = 0;
        if (READ(reading, DeviceGetNvLinkState, card->handle, link, &active))
            card->links_present |= bit;
        if (!reading->error)
            card->links_up = active ? card->links_up | bit : card->links_up & ~bit;
    }
    if (reading->survey_due || card->links_up != before)
        find_peers(reading);
    if (card->links_present)
        PB_SET(card->device->card, links_up, (uint32_t)__builtin_popcountll(card->links_up));
}

static void read_errors(struct nvml_reading *reading)
{
    /* Each generation of NVLink has its own fields, and the first set that is offered counts. */
    static const struct {
        bool of_each_link;
        uint32_t ids[MAX_ERROR_FIELDS];
    } sets[] = {
        {true, {161, 162, 163}}, /* Replays, recoveries and CRC errors. */
        {true, {208, 215}},      /* NVLink 5's packets with errors, and recoveries. */
        {false,
         {38, 45, 52, 59}}, /* The totals of two sorts of CRC error, replays and recoveries. */
    };
    struct nvml_card *card = reading->card;
    reading->error = 0;
    for (size_t s = 0; s < ARRAY_LEN(sets) && !reading->error; s++) {
        struct nvml_field fields[MAX_LINKS * MAX_ERROR_FIELDS];
        size_t count = 0;
        uint64_t links = sets[s].of_each_link ? card->links_present : 1, sum;
        for (uint32_t link = 0; link < MAX_LINKS; link++)
            for (size_t i = 0; links >> link & 1 && i < MAX_ERROR_FIELDS && sets[s].ids[i]; i++)
                fields[count++] = (struct nvml_field){.id = sets[s].ids[i], .scope = link};
        if (nvml_sum_fields(reading, fields, count, &sum)) {
            PB_SET(&card->readings, link_errors, sum);
            return;
        }
    }
}

static void read_traffic(struct nvml_reading *reading, uint32_t id, struct link_traffic *traffic)
{
    struct nvml_field field = {.id = id, .scope = ALL_LINKS};
    uint64_t kib = 0;
    bool known = nvml_sum_fields(reading, &field, 1, &kib);
    double rate =
        (double)(kib - traffic->kib) * KIB * SECOND / (double)(reading->now - traffic->read_at);
    traffic->has_rate = known && traffic->read_at && kib >= traffic->kib && rate < 1e15;
    traffic->per_second = traffic->has_rate ? (uint64_t)rate : 0;
    traffic->kib = kib;
    traffic->read_at = known ? reading->now : 0;
}

void nvml_read_links(struct nvml_reading *reading, Pb__GpuLoad *load)
{
    struct nvml_card *card = reading->card;
    if (reading->links_due || reading->survey_due)
        read_states(reading);
    if (!card->links_present)
        return;
    if (reading->survey_due)
        read_errors(reading);
    /* A rate takes two counts, and `gpuroll-agent show` has only two rounds. */
    if (reading->links_due || (card->sent.read_at && !card->sent.has_rate)) {
        read_traffic(reading, FIELD_SENT_KIB, &card->sent);
        read_traffic(reading, FIELD_RECEIVED_KIB, &card->received);
    }
    if (card->sent.has_rate)
        PB_SET(load, link_sent_bytes_per_second, card->sent.per_second);
    if (card->received.has_rate)
        PB_SET(load, link_received_bytes_per_second, card->received.per_second);
}

void nvml_forget_links(struct nvml_card *card)
{
    card->links_present = card->links_up = 0;
    card->sent = card->received = (struct link_traffic){0};
    card->readings.has_link_errors = card->device->card->has_links_up = false;
    card->device->card->links_up = 0;
    card->device->n_links = 0;
}

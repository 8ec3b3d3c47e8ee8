/* The life of one aggregator: reports, requests, time, Slurm's files and the output of its
 * commands, and Kubernetes's answers, in any order. Whatever it takes in, clients must be able to
 * read all that it sends. */
#include "conf_sections.h"
#include "driver.h"
#include "kubernetes_sections.h"

#include "base/units.h"
#include "slurm/parse.h"
#include "wire/decode.h"
#include "wire/stream.h"

#include <string.h>

struct run {
    struct arena *arena;
    struct driver driver;
    const char *queue, *jobs, *partitions; /* What the next poll is told. */
    struct kube_feed *feeds[KUBE_KINDS];
};

static bool take_report(struct run *run, const ProtobufCMessageDescriptor *type, const char *prefix,
                        struct bytes body)
{
    /* The topic follows the body, which the fuzzer would seldom manage by itself. */
    struct error err = {0};
    const ProtobufCMessage *message = message_decode(run->arena, type, body, &reply_limits, &err);
    const char *node = !message                        ? NULL
                       : type == &pb__load__descriptor ? ((const Pb__Load *)message)->node
                                                       : ((const Pb__Inventory *)message)->node;
    const char *topic = topic_name(run->arena, prefix, text_or(node, "n1"));

    /* Frames are gone once they are handled. */
    AUTO(arena) frames = arena_new();
    body.data = arena_copy(frames, body.data, body.size);
    return driver_report(&run->driver, bytes_of(topic), body, &err) || refused(&err);
}

static void check_gpus(Pb__Gpu *const *gpus, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const Pb__Gpu *gpu = gpus[i];
        CHECK(gpu->id && gpu->state);
        CHECK((gpu->state == PB__STATE__STATE_UNAVAILABLE) == (gpu->reason != 0));
        if (gpu->state == PB__STATE__STATE_FREE)
            CHECK(!gpu->n_holders && !gpu->allocation_unknown &&
                  !(gpu->load && gpu->load->condition));
    }
}

static bool take_request(struct run *run, struct bytes body)
{
    AUTO(arena) arena = arena_new();
    const Pb__Reply *reply = check_sendable(arena, &driver_ask(&run->driver, arena, body)->base);
    CHECK(reply->answer_case);
    if (reply->answer_case == PB__REPLY__ANSWER_GPUS)
        check_gpus(reply->gpus->gpus, reply->gpus->n_gpus);
    if (reply->answer_case == PB__REPLY__ANSWER_NODE)
        check_gpus(reply->node->gpus, reply->node->n_gpus);
    if (reply->answer_case == PB__REPLY__ANSWER_ERROR)
        CHECK(reply->error->code && reply->error->message);
    return reply->answer_case != PB__REPLY__ANSWER_ERROR;
}

static void check_publication(struct arena *arena, struct publication publication)
{
    const ProtobufCMessageDescriptor *type =
        bytes_take_prefix(&publication.topic, TOPIC_CHANGE)   ? &pb__change__descriptor
        : bytes_take_prefix(&publication.topic, TOPIC_SAMPLE) ? &pb__sample__descriptor
                                                              : &pb__heartbeat__descriptor;
    struct error err;
    const void *message = message_decode(arena, type, publication.body, &reply_limits, &err);
    if (!message)
        check_failed(__FILE__, __LINE__, err.message);
    if (type == &pb__change__descriptor) {
        const Pb__Change *change = message;
        CHECK(change->node && change->previous_revision < change->revision);
        check_gpus(change->gpus, change->n_gpus);
    }
}

static bool take_tick(struct run *run, const char *text)
{
    struct error err;
    mono_ns elapsed;
    if (!parse_duration(text, 0, 30 * DAY, &elapsed, &err))
        return false;
    AUTO(pub_batch) batch = driver_tick(&run->driver, elapsed);
    for (size_t i = 0; batch && i < batch->count; i++)
        check_publication(run->arena, batch->items[i]);
    return true;
}

/* As the poller does it. */
static bool take_poll(struct run *run, const char *nodes)
{
    struct slurm_snapshot *poll = slurm_snapshot_new(run->driver.now);
    struct error err = {0};
    bool understood =
        (slurm_parse_nodes(poll, nodes, &err) && slurm_parse_queue(poll, run->queue, &err) &&
         slurm_parse_partitions(poll, run->partitions, &err)) ||
        refused(&err);
    if (understood) {
        slurm_parse_job_details(poll, run->jobs);
        slurm_parse_holdings(poll);
    } else {
        poll->n_nodes = poll->n_jobs = 0;
        poll->failure = text_clean(arena_strdup(poll->arena, err.message));
    }

    /* These go on a command line. */
    struct drain_plan plan = driver_poll(&run->driver, run->arena, poll);
    for (size_t i = 0; i < plan.count; i++) {
        const struct drain_action *action = &plan.actions[i];
        CHECK(understood && node_name_check(action->node, &err));
        CHECK(text_is_clean(action->reason, strlen(action->reason)));
    }
    return understood;
}

static bool take(struct run *run, const struct section *section)
{
    if (section_is(section, "Inventory"))
        return take_report(run, &pb__inventory__descriptor, TOPIC_INVENTORY, section->body);
    if (section_is(section, "Load"))
        return take_report(run, &pb__load__descriptor, TOPIC_LOAD, section->body);
    if (section_is(section, "Request"))
        return take_request(run, section->body);
    if (section_is(section, "tick"))
        return take_tick(run, section->text);
    if (section_is(section, "show node"))
        return take_poll(run, section->text);
    if (section_is(section, "show job"))
        return (run->jobs = section->text);
    if (section_is(section, "show partition"))
        return (run->partitions = section->text);
    if (section_is(section, "squeue"))
        return (run->queue = section->text);
    const char *listed = text_after(section->name, "list "),
               *watched = text_after(section->name, "watch ");
    if (listed || watched)
        return take_kubernetes(&run->driver, run->feeds, listed, text_or(listed, watched),
                               section->body);
    if (section->name[0] == '/')
        return true; /* It waits for "reload". */

    struct error err = {0};
    return driver_report(&run->driver, bytes_of(section->name), section->body, &err) ||
           refused(&err);
}

static bool read_files(struct arena *arena, struct sections input, struct policy *policy)
{
    policy->gres_files = conf_sections(arena, input, "/gres.conf");
    policy->scheduler_files = conf_sections(arena, input, "/slurm.conf");
    policy->gres.gres = conf_files_gres(arena, policy->gres_files);
    policy->gres.slurm = conf_files_slurm(arena, policy->scheduler_files);
    return !(policy->gres.gres && gres_fatal_note(&policy->gres.gres->parse)) &&
           !(policy->gres.slurm && gres_fatal_note(&policy->gres.slurm->parse));
}

size_t fuzz_target(struct arena *arena, struct sections input)
{
    struct sharing_rule rules[] = {{.model = "a100", .kind = GRES_SHARD, .count = 4},
                                   {.model = "t4", .kind = GRES_MPS, .count = 100}};
    struct policy plain = {.stale_intervals = 5, .gres.rules = {rules, ARRAY_LEN(rules)}},
                  with_files = plain;
    bool readable = read_files(arena, input, &with_files);
    struct run run = {.arena = arena, .queue = "", .jobs = "", .partitions = ""};
    driver_start(&run.driver, &plain);

    size_t accepted = 0;
    EACH_SECTION (section, input) {
        if (!section_is(section, "reload")) {
            accepted += take(&run, section);
        } else if (readable) {
            driver_set_policy(&run.driver, &with_files);
            accepted++;
        }
    }
    take_tick(&run, "1s");
    for (size_t kind = 0; kind < KUBE_KINDS; kind++)
        kube_feed_free(run.feeds[kind]);
    driver_stop(&run.driver);
    return accepted;
}

/* What an aggregator sends, into the library's subscriber. A first section "nodes" subscribes to a
 * host list only. */
#include "fuzz.h"

#include "base/text.h"
#include "lib/stream_sync.h"
#include "wire/decode.h"
#include "wire/stream.h"

static void check_mirror(const struct mirror *mirror)
{
    for (size_t i = 0; mirror && i < mirror_count(mirror); i++) {
        const Pb__NodeState *node = mirror_node(mirror, i);
        CHECK(mirror_find(mirror, node->node) == node);
        CHECK(!i || text_compare(mirror_node(mirror, i - 1)->node, node->node) < 0);
    }
}

static void check_update(struct arena *arena, const Pb__Update *update)
{
    CHECK(update->kind);
    for (size_t i = 0; i < update->n_gpus; i++)
        CHECK(update->gpus[i]->id);
    message_pack(arena, &update->base); /* Reads all that it borrows. */
}

static bool take_reply(struct stream_sync *stream_sync, struct arena *arena, struct bytes body,
                       Pb__Update **update)
{
    struct error err = {0};
    const Pb__Reply *reply =
        message_decode(arena, &pb__reply__descriptor, body, &reply_limits, &err);
    if (!reply)
        return refused(&err);
    if (reply->answer_case == PB__REPLY__ANSWER_ERROR) {
        error_from_message(reply->error, &err);
        CHECK(err.code != ERR_NONE);
    }
    if (stream_sync->stage != STREAM_SYNC_FETCHING ||
        reply->answer_case != PB__REPLY__ANSWER_SNAPSHOT)
        return false;
    CHECK(stream_sync_request(stream_sync, arena).size);
    *update = stream_sync_take_page(stream_sync, arena, reply->snapshot);
    return true;
}

static bool take(struct stream_sync *stream_sync, const struct section *section)
{
    /* Each section gets its own arena, so that ASan catches anything that the mirror fails to
     * copy. */
    AUTO(arena) arena = arena_new();
    const char *topic = section_is(section, "Heartbeat") ? TOPIC_HEARTBEAT
                        : section_is(section, "Change")  ? TOPIC_CHANGE "n1/"
                        : section_is(section, "Sample")  ? TOPIC_SAMPLE "n1/"
                                                         : section->name;
    Pb__Update *update = NULL;
    bool taken = true;
    if (section_is(section, "Reply"))
        taken = take_reply(stream_sync, arena, section->body, &update);
    else if (section_is(section, "rejoin"))
        stream_sync_rejoin(stream_sync, "the connection was lost");
    else if (stream_sync->stage != STREAM_SYNC_FETCHING)
        update = stream_sync_take_published(stream_sync, arena, bytes_of(topic), section->body);
    else
        taken = false;

    CHECK(!update || stream_sync->live);
    CHECK(!stream_sync->live || stream_sync->shown);
    if (update)
        check_update(arena, update);
    check_mirror(stream_sync->shown);
    check_mirror(stream_sync->next);
    return taken;
}

size_t fuzz_target(struct arena *arena, struct sections input)
{
    struct stream_sync stream_sync = {0};
    struct error err;
    if (input.count && section_is(&input.items[0], "nodes"))
        stream_sync.wanted = hostlist_parse(arena, input.items[0].text, &err);
    stream_sync.nodes = stream_sync.wanted ? input.items[0].text : NULL;
    struct stream_sync lean = {stream_sync.nodes, stream_sync.wanted, .lean = true};

    size_t accepted = 0;
    EACH_SECTION (section, input) {
        accepted += take(&stream_sync, section);
        take(&lean, section);
    }
    stream_sync_clear(&lean);
    stream_sync_clear(&stream_sync);
    return accepted;
}

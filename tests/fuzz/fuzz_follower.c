/* What an aggregator sends, into the library's subscriber. A first section "nodes" subscribes to a
 * host list only. */
#include "fuzz.h"

#include "base/text.h"
#include "lib/follower.h"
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

static bool take_reply(struct follower *follower, struct arena *arena, struct bytes body,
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
    if (follower->stage != FOLLOWER_FETCHING || reply->answer_case != PB__REPLY__ANSWER_SNAPSHOT)
        return false;
    CHECK(follower_request(follower, arena).size);
    *update = follower_take_page(follower, arena, reply->snapshot);
    return true;
}

static bool take(struct follower *follower, const struct section *section)
{
    /* Of its own, so that whatever the mirror fails to copy is freed under it. */
    AUTO(arena) arena = arena_new();
    const char *topic = section_is(section, "Heartbeat") ? TOPIC_HEARTBEAT
                        : section_is(section, "Change")  ? TOPIC_CHANGE "n1/"
                        : section_is(section, "Sample")  ? TOPIC_SAMPLE "n1/"
                                                         : section->name;
    Pb__Update *update = NULL;
    bool taken = true;
    if (section_is(section, "Reply"))
        taken = take_reply(follower, arena, section->body, &update);
    else if (section_is(section, "rejoin"))
        follower_rejoin(follower, "the connection was lost");
    else if (follower->stage != FOLLOWER_FETCHING)
        update = follower_take_published(follower, arena, bytes_of(topic), section->body);
    else
        taken = false;

    CHECK(!update || follower->live);
    CHECK(!follower->live || follower->shown);
    if (update)
        check_update(arena, update);
    check_mirror(follower->shown);
    check_mirror(follower->next);
    return taken;
}

size_t fuzz_target(struct arena *arena, struct sections input)
{
    struct follower follower = {0};
    struct error err;
    if (input.count && section_is(&input.items[0], "nodes"))
        follower.wanted = hostlist_parse(arena, input.items[0].text, &err);
    follower.nodes = follower.wanted ? input.items[0].text : NULL;

    size_t accepted = 0;
    EACH_SECTION (section, input)
        accepted += take(&follower, section);
    follower_clear(&follower);
    return accepted;
}

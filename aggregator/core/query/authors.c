#include "core/query/authors.h"

#include "wire/decode.h"

static void note_targets(const struct query *query, enum action_kind kind, struct strings targets)
{
    for (size_t i = 0; i < targets.count; i++) {
        const char *target = targets.items[i];
        change_feed_note_action(query->feed,
                                arena_strndup(query->arena, target, strcspn(target, "/")),
                                (struct action){kind, target, .batch = query->wait->batch});
    }
}

static void note_reply(const struct query *query, const Pb__Reply *reply)
{
    if (reply->answer_case == PB__REPLY__ANSWER_DISABLE)
        note_targets(query, ACTION_DISABLE, PB_STRINGS(reply->disable, targets));
    if (reply->answer_case == PB__REPLY__ANSWER_ENABLE)
        note_targets(query, ACTION_ENABLE, PB_STRINGS(reply->enable, targets));
}

bool authors_answer(const struct query *query, const struct query_type *type,
                    const Pb__Request *request, Pb__Reply *reply)
{
    change_feed_set_author(query->feed, peer_name(query->caller));
    bool answered = type->answer(query, request, reply);
    if (answered && query->wait->batch)
        note_reply(query, reply);
    change_feed_set_author(query->feed, NULL);
    return answered;
}

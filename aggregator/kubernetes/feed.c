#include "kubernetes/feed.h"

#include "base/text.h"
#include "kubernetes/sent.h"

#include <stdio.h>
#include <string.h>

#define MAX_OBJECTS 1000000
#define HTTP_GONE 410

struct kube_feed {
    enum kube_kind kind;
    const struct kubernetes_options *options;
    kube_change_sink *sink;
    void *context;
    struct sent_table sent;
    char version[128];
};

struct kube_feed *kube_feed_new(enum kube_kind kind, const struct kubernetes_options *options,
                                kube_change_sink *sink, void *context)
{
    struct kube_feed *feed = xcalloc(1, sizeof(*feed));
    *feed = (struct kube_feed){kind, options, sink, .context = context};
    return feed;
}

void kube_feed_free(struct kube_feed *feed)
{
    if (feed)
        free(feed->sent.slots);
    free(feed);
}

static void emit(const struct kube_feed *feed, enum kube_change_type type, uint64_t key,
                 struct kube_object *object, mono_ns now)
{
    feed->sink(feed->context, &(struct kube_change){type, feed->kind, now, key, .object = object});
}

static void drop(struct kube_feed *feed, struct sent *sent, enum kube_change_type type, mono_ns now)
{
    emit(feed, type, sent->key, NULL, now);
    sent_remove(&feed->sent, sent);
}

enum sighting {
    LISTED,
    CHANGED,
    DELETED,
};

static bool take_object(struct kube_feed *feed, json_t *json, enum sighting sighting,
                        struct kube_moment moment, struct error *err)
{
    const char *uid = TEXT_AT(json, "metadata", "uid");
    if (!uid || !*uid)
        return FAIL(err, ERR_INVALID, "an object's 'uid' is missing or malformed");
    uint64_t key = kube_key_of(uid);
    struct sent *sent = sent_find(&feed->sent, key);
    if (!sent && feed->sent.count >= MAX_OBJECTS)
        return FAIL(err, ERR_INVALID, "there are more than %d", MAX_OBJECTS);
    struct kube_object *object = NULL;
    if (sighting != DELETED &&
        !kube_parse_object(feed->kind, json, feed->options, moment, &object, err))
        return false;
    if (!object) {
        if (sent)
            drop(feed, sent, sighting == LISTED ? KUBE_MISSING : KUBE_END, moment.now);
        return true;
    }

    bool same = sent && sent->hash == object->hash;
    sent = sent ? sent : sent_add(&feed->sent, key);
    sent->hash = object->hash;
    sent->listed = true;
    if (same)
        kube_object_free(object);
    else
        emit(feed, KUBE_PUT, key, object, moment.now);
    return true;
}

static bool take_version(struct kube_feed *feed, json_t *json, struct error *err)
{
    const char *version = TEXT_AT(json, "metadata", "resourceVersion");
    if (!version || !*version || strlen(version) >= sizeof(feed->version))
        return FAIL(err, ERR_INVALID, "the answer's 'resourceVersion' is missing or malformed");
    snprintf(feed->version, sizeof(feed->version), "%s", version);
    return true;
}

void kube_feed_begin_list(struct kube_feed *feed)
{
    for (size_t i = 0; i < feed->sent.capacity; i++)
        feed->sent.slots[i].listed = false;
}

bool kube_feed_take_page(struct kube_feed *feed, struct bytes page, struct kube_moment moment,
                         struct arena *arena, const char **next, struct error *err)
{
    json_t *json = kube_parse_json(arena, (const char *)page.data, page.size, err);
    if (!json || !take_version(feed, json, err))
        return false;
    json_t *items = JSON_AT(json, "items"), *token = JSON_AT(json, "metadata", "continue");
    if (!(json_is_array(items) || json_is_null(items)) || (token && !json_is_string(token)))
        return FAIL(err, ERR_INVALID, "the answer is not a list");
    for (size_t i = 0; i < json_array_size(items); i++)
        if (!take_object(feed, json_array_get(items, i), LISTED, moment, err))
            return false;
    *next = json_string_length(token) ? json_string_value(token) : NULL;
    return true;
}

void kube_feed_end_list(struct kube_feed *feed, mono_ns now)
{
    for (size_t i = 0; i < feed->sent.capacity; i++)
        while (feed->sent.slots[i].key && !feed->sent.slots[i].listed)
            drop(feed, &feed->sent.slots[i], KUBE_MISSING, now);
}

bool kube_feed_take_event(struct kube_feed *feed, struct bytes line, struct kube_moment moment,
                          struct error *err)
{
    AUTO(arena) arena = arena_new();
    json_t *json = kube_parse_json(arena, (const char *)line.data, line.size, err);
    if (!json)
        return false;
    const char *type = TEXT_AT(json, "type");
    json_t *object = JSON_AT(json, "object");
    if (text_equal(type, "ERROR"))
        return FAIL(
            err, json_number_value(JSON_AT(object, "code")) == HTTP_GONE ? ERR_ABSENT : ERR_INVALID,
            "%.200s", text_or(TEXT_AT(object, "message"), "the watch has failed"));
    if (text_equal(type, "BOOKMARK"))
        return take_version(feed, object, err);
    bool deleted = text_equal(type, "DELETED");
    if (!deleted && !text_equal(type, "ADDED") && !text_equal(type, "MODIFIED"))
        return FAIL(err, ERR_INVALID, "an event is of no known type");
    return take_object(feed, object, deleted ? DELETED : CHANGED, moment, err) &&
           take_version(feed, object, err);
}

const char *kube_feed_version(const struct kube_feed *feed)
{
    return feed->version;
}

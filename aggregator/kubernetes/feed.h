/* Turns the API server's lists and watches of one kind of object into changes for the core. It has
 * no socket or clock. An object that is no different in what is kept of it makes no change. */
#pragma once
#include "kubernetes/parse.h"

/* It takes over what the change owns. */
typedef void kube_change_sink(void *context, const struct kube_change *change);

struct kube_feed;

/* `options` is borrowed. */
struct kube_feed *kube_feed_new(enum kube_kind kind, const struct kubernetes_options *options,
                                kube_change_sink *sink, void *context);
void kube_feed_free(struct kube_feed *feed); /* Accepts NULL. */
DEFINE_AUTO(kube_feed)

/* A listing is the first call, its pages, and then the last call, which drops the objects that were
 * in none of them. `*next` becomes the token for the next page, in `arena`, or NULL. */
void kube_feed_begin_list(struct kube_feed *feed);
MUST_USE bool kube_feed_take_page(struct kube_feed *feed, struct bytes page,
                                  struct kube_moment moment, struct arena *arena, const char **next,
                                  struct error *err);
void kube_feed_end_list(struct kube_feed *feed, mono_ns now);

/* Takes one line of a watch. Fails with ERR_ABSENT if the version is too old to go on from, and
 * otherwise with ERR_INVALID. */
MUST_USE bool kube_feed_take_event(struct kube_feed *feed, struct bytes line,
                                   struct kube_moment moment, struct error *err);

/* The resourceVersion from which to watch. */
const char *kube_feed_version(const struct kube_feed *feed);

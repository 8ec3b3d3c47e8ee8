/* libgpuroll: asks a gpuroll aggregator, and keeps a live copy of what it knows.
 *
 * Requests and replies are the messages of the schema, which is installed in share/gpuroll/proto.
 * Fields are named by path, as in "filter.nodes", so a new field or query needs no new function.
 *
 * The library keeps no state outside its handles, installs no signal handler, and never prints or
 * exits, even when memory runs out. Use each handle from one thread at a time, and not after
 * fork(). A function that can fail returns NULL and fills `error`, which may be NULL. */
#ifndef GPUROLL_H
#define GPUROLL_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* "MAJOR.MINOR.PATCH" of the library in use. */
const char *gpuroll_version(void);

enum gpuroll_code {
    GPUROLL_OK = 0,
    GPUROLL_INVALID = 1,   /* The call is wrong; repeating it cannot help. */
    GPUROLL_NOT_FOUND = 2, /* What it names does not exist. */
    GPUROLL_REFUSED = 3,   /* The aggregator or the system will not do it. */
    GPUROLL_TIMEOUT = 4,   /* Nothing came in time. */
    GPUROLL_NO_MEMORY = 5
};

struct gpuroll_error {
    enum gpuroll_code code;
    char message[1024]; /* A sentence for people. */
};

/* Options and fields are lists of a name, its value, a name, its value and so on, ending in NULL.
 * A NULL list is empty, and a name with a NULL value is left out. In C:
 * GPUROLL_PAIRS("gres", "shard:2", "filter.nodes", "g[01-04]") */
#define GPUROLL_PAIRS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Reading messages. These accept a NULL message, which has no fields. What they return lives as
 * long as the message. A path that the schema lacks reads as absent. */

struct gpuroll_message;

/* How many values a field has: a list's length, else 1, or 0 if it is absent. */
size_t gpuroll_count(const struct gpuroll_message *message, const char *path);

/* NULL if absent. */
const char *gpuroll_text(const struct gpuroll_message *message, const char *path);
const char *gpuroll_text_at(const struct gpuroll_message *message, const char *path, size_t index);

/* A number, or 0 or 1 for a boolean. NAN if absent, since unknown is not zero. */
double gpuroll_number(const struct gpuroll_message *message, const char *path);
double gpuroll_number_at(const struct gpuroll_message *message, const char *path, size_t index);

/* An enum as its lower-case word, such as "free". Empty if absent. */
struct gpuroll_spelling {
    char text[48];
};
struct gpuroll_spelling gpuroll_word(const struct gpuroll_message *message, const char *path);

/* A message within a message, with 0 as the index unless it is in a list. NULL if absent. */
const struct gpuroll_message *gpuroll_item(const struct gpuroll_message *message, const char *path,
                                           size_t index);

/* Returns the message's size on the wire, and writes it to `buffer` if it fits in `size` bytes. */
size_t gpuroll_pack(const struct gpuroll_message *message, void *buffer, size_t size);

/* Asking. */

struct gpuroll;

/* `addresses` is HOST[:PORT], or several with commas. NULL means $GPUROLL_AGGREGATOR, or else those
 * in client.conf, or else 127.0.0.1:7610. Nothing is connected until it is needed. An option
 * overrides the setting of the same name in client.conf. The options are:
 *   config    the file of settings, or "" for none; by default the one that `gpuroll` reads
 *   timeout   the deadline of each call, by default "2s"
 *   keys      the folder of keys, by default $GPUROLL_KEYS or else /etc/gpuroll/keys, if it has any
 *   identity  which key to use, by name or path; by default the user's own, or the strongest there
 *   insecure  "true" allows addresses beyond loopback without keys
 *   streams   a ZeroMQ endpoint to subscribe at for each address, where that is not PORT+2 */
struct gpuroll *gpuroll_open(const char *addresses, const char *const *options,
                             struct gpuroll_error *error);
void gpuroll_close(struct gpuroll *client); /* Accepts NULL. */

/* The endpoint of the aggregator that gave the last answer, or NULL if that was the first in
 * `addresses`. A client returns to the first by itself, once that is back. */
const char *gpuroll_fallback(const struct gpuroll *client);

/* Asks the query that is named as a member of Request, such as "free", and returns that member of
 * the Reply. It is valid until the client's next call has returned. Numbers are decimal, booleans
 * "true" or "false", enums words; name a list once for each item.
 *
 * A request whose reply is lost is sent again. The aggregators are tried in turn, each for its part
 * of the timeout, starting with the one that last answered. */
const struct gpuroll_message *gpuroll_call(struct gpuroll *client, const char *query,
                                           const char *const *fields, struct gpuroll_error *error);

/* The same for a program with protobuf code of its own: from a packed Request to a packed Reply,
 * which may hold an `error`. */
const void *gpuroll_call_packed(struct gpuroll *client, const void *request, size_t request_size,
                                size_t *reply_size, struct gpuroll_error *error);

/* Claiming. These are gpuroll_call under other names, but go only to the authority: the elected
 * leader, or else the first address. The owner is this process's user unless a key or the field
 * "owner" says otherwise. */

/* `fields` are those of a ClaimRequest, such as "ttl_ms" and "fit.filter.nodes". The reply has a
 * "claim" if it was granted, and else a "fit" that says why not. After GPUROLL_TIMEOUT it may have
 * been granted all the same; to find out, give a "key" and repeat the call. */
const struct gpuroll_message *gpuroll_claim(struct gpuroll *client, const char *gres,
                                            const char *const *fields, struct gpuroll_error *error);

/* These fail with GPUROLL_NOT_FOUND if the claim has ended. */
const struct gpuroll_message *gpuroll_renew(struct gpuroll *client, const char *id,
                                            struct gpuroll_error *error);
const struct gpuroll_message *gpuroll_release(struct gpuroll *client, const char *id,
                                              struct gpuroll_error *error);

/* One page. `fields` are those of a ClaimsRequest. */
const struct gpuroll_message *gpuroll_claims(struct gpuroll *client, const char *const *fields,
                                             struct gpuroll_error *error);

/* Keeping claims. One thread of the client renews any number of them, until each is released or
 * lost. gpuroll_close stops it, which can take as long as one call, and releases nothing. */

/* Renews a claim as gpuroll_renew does, and if that succeeds goes on doing so in the background. */
const struct gpuroll_message *gpuroll_keep(struct gpuroll *client, const char *id,
                                           struct gpuroll_error *error);

/* Stops renewing it, and leaves the claim as it is. A release through this client does so too. */
void gpuroll_unkeep(struct gpuroll *client, const char *id);

/* Whether a kept claim is known to be held now. False once it is lost, and also while no renewal
 * has succeeded for a whole lease. Renewals go on then, as the claim may outlast an outage. */
bool gpuroll_is_held(const struct gpuroll *client, const char *id);

/* The id of a kept claim that has ended, or has lapsed on some of its nodes. Each is given once,
 * and is valid until the next call of this function. NULL if there is none. It does not block. */
const char *gpuroll_next_lost(struct gpuroll *client);

/* For poll(), select() or epoll: readable when gpuroll_next_lost may have an id. -1 on failure. */
int gpuroll_lost_fd(struct gpuroll *client);

/* Watching. A watch keeps a mirror, which is a copy of every node's state. After a gap, a restart
 * or a silence it takes a new snapshot by itself, from the next aggregator if need be. */

struct gpuroll_watch;

/* `client` must outlive the watch, but another thread may use it meanwhile. The options are:
 *   nodes  a host list, by default all nodes
 *   labels conditions such as "rack=r1". A node enters and leaves the mirror as its labels change
 *   load   "true" also follows load samples
 *   lean   "true" makes the mirror of a large cluster cheap. A GPU's device then has only "pci",
 *          "instance" and "memory_bytes", and its load has no list, text or message */
struct gpuroll_watch *gpuroll_watch_open(const struct gpuroll *client, const char *const *options,
                                         struct gpuroll_error *error);
void gpuroll_watch_close(struct gpuroll_watch *watch); /* Accepts NULL. */

/* For poll(), select() or epoll: readable when gpuroll_watch_next may have something to do. */
int gpuroll_watch_fd(const struct gpuroll_watch *watch);

/* Brings the mirror forward by one Update, whose kind is "snapshot", "change", "findings", "load"
 * or "lost". It and the mirror's parts are valid until the next call. With a timeout of 0 it does
 * not block. Fails with GPUROLL_TIMEOUT if there is none by then, or a signal came. The watch goes
 * on after any failure. */
const struct gpuroll_message *gpuroll_watch_next(struct gpuroll_watch *watch, int timeout_ms,
                                                 struct gpuroll_error *error);

/* False before the first snapshot, and from a gap or a silence until the next. */
bool gpuroll_watch_is_live(const struct gpuroll_watch *watch);

/* How many nodes have come of a snapshot that is being fetched, or 0. */
size_t gpuroll_watch_fetched(const struct gpuroll_watch *watch);

/* The mirror: a NodeState for each node, in order of name. NULL if there is no such node. */
size_t gpuroll_watch_count(const struct gpuroll_watch *watch);
const struct gpuroll_message *gpuroll_watch_node(const struct gpuroll_watch *watch, size_t index);
const struct gpuroll_message *gpuroll_watch_find(const struct gpuroll_watch *watch,
                                                 const char *name);

/* Its list "findings" has those that belong to no node, such as a store that fails. It can be NULL
 * if there are none. */
const struct gpuroll_message *gpuroll_watch_problems(const struct gpuroll_watch *watch);

#ifdef __cplusplus
}
#endif
#endif

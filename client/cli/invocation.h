/* One run of a command: its flags, its settings and its connection to the aggregator. */
#pragma once
#include "cli/progress.h"
#include "render/output.h"
#include "wire/message.h"
#include "wire/targets.h"

#include <gpuroll.h>

struct invocation {
    struct arena *arena;
    const struct flags *flags;
    struct strings arguments; /* The words after the command's name. */
    enum output_format format;
    struct error *err;
    struct progress progress;
    int exit_status; /* The status to exit with if the command succeeds. */

    struct targets targets;
    mono_ns timeout;
    struct strings streams;
    bool cuda_ordinals;     /* The setting, which `run` has flags to override. */
    struct gpuroll *client; /* Opened by the first query. */
};

/* Reads the settings file and the flags that every command takes. */
MUST_USE bool invocation_start(struct invocation *call, const struct flags *flags,
                               struct error *err);

/* Opens the client if needed. Returns NULL after filling the error. */
struct gpuroll *invocation_client(struct invocation *call);

/* Copies a library error into the invocation's error, and returns false. */
bool invocation_fail(struct invocation *call, const struct gpuroll_error *error);

/* Copies one of the library's opaque messages into a protobuf-c message of this type. */
void *invocation_unpack(struct arena *arena, const struct gpuroll_message *message,
                        const ProtobufCMessageDescriptor *type);

/* ASK(call, GPUS, gpus, request) gives the reply's `gpus`, or NULL after filling the error. */
#define ASK(call, CASE, member, message)                                                           \
    __extension__({                                                                                \
        Pb__Request request_ = PB__REQUEST__INIT;                                                  \
        request_.query_case = PB__REQUEST__QUERY_##CASE;                                           \
        request_.member = (message);                                                               \
        const Pb__Reply *reply_ = invocation_ask(call, &request_);                                 \
        reply_ ? reply_->member : NULL;                                                            \
    })
const Pb__Reply *invocation_ask(struct invocation *call, const Pb__Request *request);

/* Ends a loop over pages. If `page` is not NULL and not the last, it sets the request's token,
 * shows that `count` rows have come, and gives true. */
#define NEXT_PAGE(call, request, page, count)                                                      \
    invocation_note_page(call, (page) && ((request)->page_token = (page)->next_page_token), count)
bool invocation_note_page(struct invocation *call, bool more, size_t count);

/* Asks for every page of a listing, and gives one reply with all of their `items`. */
#define ASK_ALL(call, CASE, member, request, items)                                                \
    __extension__({                                                                                \
        __typeof__(((Pb__Reply *)NULL)->member) all_ = PB_NEW((call)->arena, member##_reply),      \
                                                page_;                                             \
        do {                                                                                       \
            page_ = ASK(call, CASE, member, request);                                              \
            for (size_t i_ = 0; page_ && i_ < page_->n_##items; i_++)                              \
                PB_ADD((call)->arena, all_, items, page_->items[i_]);                              \
        } while (NEXT_PAGE(call, request, page_, all_->n_##items));                                \
        page_ ? all_ : NULL;                                                                       \
    })

/* The filter that -w, --type and the like give. NULL on failure. */
Pb__Filter *invocation_filter(struct invocation *call);

/* Prints `message` and returns true if the format is JSON. */
bool invocation_print_json(const struct invocation *call, const ProtobufCMessage *message);

/* Prints nodes and GPU ids: "VERB g[01-02], g03/0000:19:00.0" for people, or a CSV column. */
void invocation_print_done(const struct invocation *call, const char *verb, const char *column,
                           struct strings names);

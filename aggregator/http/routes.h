/* What each HTTP request is answered with. */
#pragma once
#include "auth/token.h"
#include "http/microhttpd_versions.h"
#include "http/request_queue.h"

#include <pthread.h>
#include <stdatomic.h>

/* What the connections' threads share. */
struct routes {
    struct request_queue *queue;
    bool on_loopback;
    atomic_uint scrapes; /* In progress. */

    pthread_mutex_t lock; /* For what follows, which SIGHUP can change. */
    bool needs_token, hide_names;
    char token[TOKEN_LENGTH + 1]; /* Empty if there is none. */
};

/* A MHD_AccessHandlerCallback, whose context is a `struct routes`. */
enum MHD_Result routes_handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state);

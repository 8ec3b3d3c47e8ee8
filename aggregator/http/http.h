/* The read-only HTTP service. Each connection has a thread, which reaches the core through the
 * request queue, so a slow client or a long answer costs the loop nothing. */
#pragma once
#include "http/options.h"
#include "wire/message.h"

struct http;
struct core;

/* If HTTP is off, or its default port is taken, the result serves nothing. */
struct http *http_start(const struct http_options *options, struct http_access access,
                        struct error *err);
void http_stop(struct http *http); /* Accepts NULL. */

/* Reads the token again. If it cannot, it logs why, and no token is accepted. */
void http_set_access(struct http *http, struct http_access access);

/* For the loop: when the descriptor is readable, http_answer answers one query. */
int http_fd(const struct http *http);
void http_answer(struct http *http, struct core *core);
void http_send_held(struct http *http, uint64_t held_for, struct bytes reply);

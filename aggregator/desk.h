/* The query socket: takes requests to the core, and holds back replies that wait for the disk. */
#pragma once
#include "doorway.h"

struct desk;

/* Fails with ERR_REFUSED. */
struct desk *desk_open(const struct listening *how, struct doorway doorway, struct error *err);
void desk_close(struct desk *desk); /* Accepts NULL. */

void *desk_socket(const struct desk *desk); /* For zmq_poll. */

/* Takes one request, if there is one. */
void desk_serve(struct desk *desk);

bool desk_is_holding(const struct desk *desk);

/* Sends the replies that waited for this batch, which the core has been told the end of. */
void desk_release(struct desk *desk, uint64_t batch);

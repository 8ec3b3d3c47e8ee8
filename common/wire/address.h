/* Aggregator addresses. An address is HOST[:PORT], and each service has its own port from PORT up.
 * Functions fail with ERR_INVALID. */
#pragma once
#include "base/arena.h"
#include "base/error.h"

#define DEFAULT_ADDRESS "127.0.0.1:7610"
#define ADDRESS_VARIABLE "GPUROLL_AGGREGATOR"

/* The value is the offset from PORT. */
enum service {
    SERVICE_REPORTS = 0,
    SERVICE_QUERIES = 1,
    SERVICE_STREAM = 2,
    SERVICES,
};

/* The ZeroMQ endpoint of one service. `address` may also be a tcp:// or ipc:// endpoint, which is
 * taken as it is. */
char *address_endpoint(struct arena *arena, const char *address, enum service service,
                       struct error *err);

/* Refuses an endpoint that is not on loopback, unless it is `allowed` by keys or --insecure. Only
 * numeric loopback addresses count, because a host name may later resolve to something else. */
MUST_USE bool endpoint_check_reach(const char *endpoint, bool allowed, struct error *err);

/* Gives one endpoint to connect to for each distinct address, checked by endpoint_check_reach. An
 * empty list is an error. */
MUST_USE bool address_endpoints(struct arena *arena, struct strings addresses, enum service service,
                                bool allowed, struct strings *out, struct error *err);

/* Whether connecting to it takes a look-up, which may hang. */
bool endpoint_has_name(const char *endpoint);

/* Whether it holds an IPv6 address, for which a socket needs ZMQ_IPV6. */
bool endpoint_is_ipv6(const char *endpoint);

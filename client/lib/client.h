/* The library's handle, and the lists of options that its functions take. */
#pragma once
#include "lib/keeper.h"
#include "wire/requester.h"

struct gpuroll {
    struct arena *arena;
    struct route route; /* Never changes. */
    struct requester *requester;
    struct keeper *keeper;       /* NULL until it is needed. */
    struct arena *reply, *spare; /* A call may be given texts from the reply before it. */
};

/* Gives the value of each of `names`, or NULL. Fails with ERR_INVALID on any other option. */
MUST_USE bool client_read_options(struct arena *arena, const char *const *options,
                                  struct strings names, const char **values, struct error *err);

/* What a message passes on its way from a socket. All of it is borrowed. */
#pragma once
#include "bouncer.h"
#include "core/core.h"
#include "site/gate.h"

struct doorway {
    struct bouncer *bouncer;
    struct gate *gate; /* NULL without keys. */
    struct core *core;
};

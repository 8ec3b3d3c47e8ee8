#include "cli/commands.h"

#include "auth/keygen.h"

bool command_keygen(struct invocation *call)
{
    if (call->format != OUTPUT_TEXT)
        return FAIL(call->err, ERR_INVALID, "keygen has no JSON or CSV form");
    return keygen_run(call->flags, call->targets.keys,
                      call->arguments.count ? call->arguments.items[0] : NULL, call->err);
}

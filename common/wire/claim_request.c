#include "wire/claim_request.h"

#include "base/units.h"

char *gres_text_of(struct arena *arena, const Pb__FitRequest *request)
{
    if (request->gres)
        return request->gres;
    size_t each = request->n_gpus / (request->nodes ? request->nodes : 1);
    return request->memory_bytes
               ? arena_printf(arena, "mem:%s", format_size(arena, request->memory_bytes))
               : arena_printf(arena, "gpu:%zu", each ? each : 1);
}

#include "wire/claim_request.h"

#include "base/units.h"

char *gres_text_of(struct arena *arena, const Pb__FitRequest *request)
{
    if (request->gres)
        return request->gres;
    return request->memory_bytes
               ? arena_printf(arena, "mem:%s", format_size(arena, request->memory_bytes))
               : arena_printf(arena, "gpu:%zu", request->n_gpus ? request->n_gpus : 1);
}

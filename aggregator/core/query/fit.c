/* `fit`: where a request could be granted now. */
#include "base/text.h"
#include "core/claims/limits.h"
#include "core/placement/select_nodes.h"
#include "core/query/handlers.h"

Pb__FitReply *answer_fit(const struct query *query, const Pb__FitRequest *request)
{
    struct gres_request gres;
    if (!gres_request_compile(query_context(query), request, &gres, query->err))
        return NULL;
    /* A claim would be under this name. */
    const char *owner =
        query->caller->role >= ROLE_CONTROLLER ? text_or(query->caller->name, request->user) : NULL;
    if (owner)
        gres.allowance = limits_allowance(query->claims, owner);
    Pb__FitReply *reply = select_nodes(query_context(query), &gres,
                                       request->limit < MAX_PLACES ? request->limit : MAX_PLACES);
    limits_explain(query->claims, query->arena, owner, reply);
    return reply;
}

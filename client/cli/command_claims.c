/* The commands about claims: `claim`, `renew`, `release`, `claims` and `queue`. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/fit_request.h"
#include "wire/labels.h"

static void print_claims(struct invocation *call, const Pb__Claim *const *claims, size_t count)
{
    static const struct column columns[] = {
        {"CLAIM", "id", 0},
        {"OWNER", "owner", 0},
        {"NODE", "node", 0},
        {"GPUS", "indexes", 0},
        {"SHARES", "shares", COLUMN_OPTIONAL},
        {NULL, "share_kind", 0},
        {"FENCE", "fence", COLUMN_RIGHT},
        {"EXPIRES", "expires_in_ms", COLUMN_RIGHT},
        {"SIMULATED", "simulated", COLUMN_OPTIONAL},
        {"BOOKED", "booked_bytes", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"NOTE", "note", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"CONTROLLER", "controller", COLUMN_OPTIONAL},
        {"TAGS", "tags", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {NULL, "key", 0},
        {NULL, "uuids", 0},
        {0},
    };
    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t c = 0; c < count; c++) {
        for (size_t p = 0; p < claims[c]->n_places; p++) {
            const Pb__Placement *place = claims[c]->places[p];
            table_text(table, claims[c]->id);
            table_text(table, claims[c]->owner);
            table_text(table, place->node);
            bool booked = claims[c]->kind == PB__SHARE_KIND__SHARE_KIND_MEMORY && place->n_shares;
            fit_request_add_cells(call->arena, table, place, booked);
            table_text(table, PB_WORD(call->arena, share_kind, claims[c]->kind));
            table_count(table, claims[c]->has_fence, claims[c]->fence);
            table_duration(table, claims[c]->has_expires_in_ms, claims[c]->expires_in_ms);
            table_flag(table, place->simulated);
            table_size(table, booked, booked ? place->shares[0] : 0);
            table_text(table, claims[c]->note);
            table_text(table, claims[c]->controller);
            table_text(table, labels_format(call->arena, PB_LABELS(claims[c], tags)));
            table_text(table, claims[c]->key);
            table_text(table, strings_join(call->arena, PB_STRINGS(place, uuids), ","));
        }
    }
    table_print(table, stdout);
}

bool command_claim(struct invocation *call)
{
    Pb__ClaimRequest *request = fit_request_read_claim(call);
    if (!request)
        return false;
    const Pb__FitReply *refusal;
    const Pb__Claim *claim = fit_request_claim(call, request, &refusal);
    if (!claim && !refusal)
        return false;

    Pb__ClaimReply *reply = PB_NEW(call->arena, claim_reply);
    reply->claim = (Pb__Claim *)claim;
    reply->fit = (Pb__FitReply *)refusal;
    if (!invocation_print_json(call, &reply->base))
        print_claims(call, &claim, claim != NULL);
    /* Nobody could release a claim whose id is lost. With a key, it can be asked for again. */
    struct gpuroll_error error;
    if (claim && (fflush(stdout) != 0 || ferror(stdout)) && !flags_has(call->flags, "key") &&
        !gpuroll_release(call->client, claim->id, &error))
        log_warning("claim %s is left to expire: %s", claim->id, error.message);
    return claim != NULL;
}

bool command_renew(struct invocation *call)
{
    Pb__RenewRequest *request = PB_NEW(call->arena, renew_request);
    request->id = (char *)call->arguments.items[0];
    const Pb__RenewReply *reply = fit_request_read_ttl(call, &request->has_ttl_ms, &request->ttl_ms)
                                      ? ASK(call, RENEW, renew, request)
                                      : NULL;
    for (size_t i = 0; reply && reply->claim && i < reply->claim->n_lapsed_nodes; i++)
        log_warning("the claim has lapsed on %s, and no longer has GPUs there",
                    reply->claim->lapsed_nodes[i]);
    if (reply && !invocation_print_json(call, &reply->base))
        print_claims(call, (const Pb__Claim *const *)&reply->claim, reply->claim != NULL);
    return reply != NULL;
}

bool command_release(struct invocation *call)
{
    Pb__ReleaseRequest *request = PB_NEW(call->arena, release_request);
    request->id = (char *)call->arguments.items[0];
    const Pb__ReleaseReply *reply = ASK(call, RELEASE, release, request);
    if (reply && !invocation_print_json(call, &reply->base))
        invocation_print_done(call, "released", "id", (struct strings){call->arguments.items, 1});
    return reply != NULL;
}

bool command_claims(struct invocation *call)
{
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__ClaimsRequest *request = PB_NEW(call->arena, claims_request);
    request->nodes = filter->nodes;
    request->labels = filter->labels;
    request->owners = filter->users;
    const Pb__ClaimsReply *all = ASK_ALL(call, CLAIMS, claims, request, claims);
    if (!all || invocation_print_json(call, &all->base))
        return all != NULL;
    print_claims(call, (const Pb__Claim *const *)all->claims, all->n_claims);
    if (call->format == OUTPUT_TEXT && !all->n_claims)
        puts("no claims");
    return true;
}

bool command_queue(struct invocation *call)
{
    static const struct column columns[] = {
        {"POSITION", "position", COLUMN_RIGHT},
        {NULL, "id", 0},
        {"OWNER", "owner", 0},
        {"WANTS", "gres", 0},
        {"NODES", "node_count", COLUMN_RIGHT | COLUMN_OPTIONAL},
        {"ON", "nodes", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"GPUS", "gpus", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"WAITED", "waited_ms", COLUMN_RIGHT},
        {"OBSTACLE", "obstacle", COLUMN_OPTIONAL},
        {"NOTE", "note", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"LABELS", "labels", COLUMN_OPTIONAL | COLUMN_SHRINKS},
        {"SAME", "same", COLUMN_OPTIONAL},
        {"CONTROLLER", "controller", COLUMN_OPTIONAL},
        {0},
    };
    const Pb__Filter *filter = invocation_filter(call);
    if (!filter)
        return false;
    Pb__QueueRequest *request = PB_NEW(call->arena, queue_request);
    request->owners = filter->users;
    const Pb__QueueReply *all = ASK_ALL(call, QUEUE, queue, request, waiting);
    if (!all || invocation_print_json(call, &all->base))
        return all != NULL;

    struct table *table = table_new(call->arena, call->format, columns);
    for (size_t i = 0; i < all->n_waiting; i++) {
        const Pb__Waiter *waiter = all->waiting[i];
        table_count(table, waiter->has_position, waiter->position);
        table_text(table, waiter->id);
        table_text(table, waiter->owner);
        table_text(table, waiter->gres);
        table_count(table, waiter->node_count > 1 || call->format == OUTPUT_CSV,
                    waiter->node_count);
        table_text(table, waiter->nodes);
        table_text(table, strings_join(call->arena, PB_STRINGS(waiter, gpus), ","));
        table_duration(table, waiter->has_waited_ms, waiter->waited_ms);
        table_text(table, waiter->obstacle);
        table_text(table, waiter->note);
        table_text(table, waiter->labels);
        table_text(table, waiter->same);
        table_text(table, waiter->controller);
    }
    table_print(table, stdout);
    if (call->format == OUTPUT_TEXT && !all->n_waiting)
        puts("nobody is waiting");
    return true;
}

#include "cli/claim_part.h"

#include "base/log.h"
#include "base/random.h"
#include "base/user.h"
#include "cli/gpu_lock.h"
#include "cli/job_env.h"
#include "wire/decode.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define RUN_LOCK "gpuroll-name/"
/* A claim's shares of one GPU are divided into at most this many slots, each of which is a lock. */
#define MAX_SLOTS 120
#define RETRY_AFTER (100 * MILLISECOND)
#define ASK_AGAIN_AFTER (2 * SECOND)

/* One GPU of the claim. */
struct candidate {
    const Pb__Gpu *row;
    uint64_t shares; /* 0 if the claim has the whole GPU. */
};

struct choice {
    const char *scope; /* What is being divided: a claim's id, or the name of a run. */
    struct candidate *candidates;
    size_t n_candidates;
    uint64_t gpus;   /* How many are wanted. */
    uint64_t shares; /* How many are wanted of one GPU, or 0 for all that the claim has of it. */
};

void claim_part_name_run(struct arena *arena, const char *own_claim)
{
    const char *name = text_or(own_claim, arena_printf(arena, "r%" PRIx64, random_id()));
    named_lock_take(arena_concat(arena, RUN_LOCK, name, ""));
    setenv(RUN_VARIABLE, name, true);
}

static const char *lock_of_new_claim(struct arena *arena, const char *run, const char *id)
{
    return arena_printf(arena, RUN_LOCK "%s/%s", run, id);
}

void claim_part_note_new_claim(struct arena *arena, const char *id)
{
    named_lock_take(arena_concat(arena, RUN_LOCK, id, ""));
    named_lock_take(lock_of_new_claim(arena, getenv(RUN_VARIABLE), id));
}

bool claim_part_run_is_alive(const char *name)
{
    AUTO(arena) arena = arena_new();
    return name && named_lock_is_held(arena_concat(arena, RUN_LOCK, name, ""));
}

/* The run under this claim whose command has started us, or NULL. */
static const char *find_enclosing_run(const char *id)
{
    const char *name = getenv(RUN_VARIABLE);
    return text_equal(getenv("GPUROLL_CLAIM"), id) && claim_part_run_is_alive(name) ? name : NULL;
}

/* Leaves the lease as it is. The aggregator refuses a claim that is not the caller's. */
static const Pb__Claim *read_own_claim(struct invocation *call, const char *id)
{
    Pb__RenewRequest *request = PB_NEW(call->arena, renew_request);
    request->id = (char *)id;
    PB_SET(request, at_least_ms, 0);
    const Pb__RenewReply *reply = ASK(call, RENEW, renew, request);
    if (reply && !reply->claim)
        error_set(call->err, ERR_REFUSED, "the aggregator's reply lacks the claim");
    const Pb__Claim *claim = reply ? reply->claim : NULL;

    /* Without keys, an admin has no name that the aggregator could compare. */
    const char *user =
        claim && !call->targets.keys ? user_own_name(call->arena, call->timeout) : NULL;
    if (!user || text_equal(user, claim->owner))
        return claim;
    error_set(call->err, ERR_REFUSED, "claim %s belongs to %s, not to %s", id,
              text_or(claim->owner, "someone else"), user);
    return NULL;
}

static const Pb__ClaimsReply *list_claims(struct invocation *call, const char *node)
{
    Pb__ClaimsRequest *request = PB_NEW(call->arena, claims_request);
    request->nodes = (char *)node;
    return ASK(call, CLAIMS, claims, request);
}

/* The enclosing run may have lost the claim, and taken its GPUs back under another id. */
static const Pb__Claim *read_claim_or_successor(struct invocation *call, const char *id,
                                                const char *enclosing_run, const char *node)
{
    const Pb__Claim *claim = read_own_claim(call, id);
    const Pb__ClaimsReply *all =
        !claim && enclosing_run && call->err->code == ERR_ABSENT ? list_claims(call, node) : NULL;
    for (size_t i = 0; all && i < all->n_claims; i++) {
        const char *other = text_or(all->claims[i]->id, "");
        if (named_lock_is_held(lock_of_new_claim(call->arena, enclosing_run, other)))
            return read_own_claim(call, other);
    }
    return claim;
}

static const Pb__Placement *find_place(struct invocation *call, const Pb__Claim *claim,
                                       const char *node)
{
    struct strings nodes = {0};
    for (size_t i = 0; i < claim->n_places; i++) {
        if (text_equal(claim->places[i]->node, node))
            return claim->places[i];
        strings_add(call->arena, &nodes, text_or(claim->places[i]->node, "another node"));
    }
    error_set(call->err, ERR_INVALID, "claim %s has no GPUs on this node, %s; run this on %s",
              claim->id, node, strings_join(call->arena, nodes, " or "));
    return NULL;
}

static void list_candidates(struct arena *arena, const Pb__Placement *place,
                            const Pb__NodeReply *node, bool nested, struct choice *choice)
{
    struct strings enclosing = strings_split(arena, getenv("GPUROLL_GPUS"), ",");
    for (size_t i = 0; i < place->n_ids; i++) {
        struct candidate gpu = {job_env_find_gpu(node, place->ids[i]),
                                i < place->n_shares ? place->shares[i] : 0};
        if (!gpu.row || (nested && !strings_contain(enclosing, place->ids[i])))
            continue;
        uint64_t shares;
        if (nested && text_to_u64(getenv("GPUROLL_SHARES"), 10, &shares) && shares < gpu.shares)
            gpu.shares = shares;
        ARENA_APPEND(arena, choice->candidates, choice->n_candidates, gpu);
    }
}

static bool is_named(struct arena *arena, const Pb__Gpu *row, const char *name)
{
    return text_equal(name, row->id) || text_equal(name, row->device->uuid) ||
           text_equal(name, arena_printf(arena, "%u", row->index)) ||
           text_equal(name, arena_printf(arena, "%s:%u", text_or(row->node, ""), row->index));
}

/* Keeps the candidates that --gpu names. */
static bool read_gpu_flag(struct invocation *call, struct choice *choice)
{
    struct strings names = flags_list(call->flags, "gpu");
    if (!names.count)
        return !flags_has(call->flags, "gpu") || FAIL(call->err, ERR_INVALID, "--gpu names no GPU");
    struct candidate *gpus = choice->candidates;
    size_t kept = 0;
    for (size_t n = 0; n < names.count; n++) {
        size_t i = kept;
        while (i < choice->n_candidates && !is_named(call->arena, gpus[i].row, names.items[n]))
            i++;
        if (i == choice->n_candidates)
            return FAIL(call->err, ERR_INVALID,
                        "--gpu: '%.100s' is not among the claim's GPUs here, or is named twice",
                        names.items[n]);
        struct candidate named = gpus[i];
        gpus[i] = gpus[kept];
        gpus[kept++] = named;
    }
    choice->gpus = choice->n_candidates = kept;
    return true;
}

/* A broken GPU would fail one command after another, and so take most of a sweep. */
static bool can_serve(const struct candidate *gpu, const char *type, uint64_t shares)
{
    const Pb__Gpu *row = gpu->row;
    bool broken =
        row->load && row->load->condition && row->load->condition != PB__REASON__REASON_USE_UNKNOWN;
    return !broken && gpu->shares >= shares &&
           (!type || (row->type && text_has_words(row->type, type)));
}

/* Keeps the candidates that can serve --gres. */
static bool read_gres_flag(struct invocation *call, const Pb__Claim *claim, struct choice *choice)
{
    struct arena *arena = call->arena;
    if (!flags_has(call->flags, "gres"))
        return true;
    const char *gres = strings_join(arena, flags_values(call->flags, "gres"), ",");
    struct strings words = strings_split(arena, text_or(text_after(gres, "gres/"), gres), ":");
    uint64_t count = 1;
    bool counted = words.count > 1 && text_to_u64(words.items[words.count - 1], 10, &count);
    count = counted ? count : 1;
    if (!words.count || words.count - counted > 2 || !count || strchr(gres, ','))
        return FAIL(call->err, ERR_INVALID,
                    "with --claim, --gres takes one NAME[:TYPE][:COUNT], as in gpu:1");
    bool by_gpu = text_equal(words.items[0], "gpu");
    const char *kind = claim->kind ? PB_WORD(arena, share_kind, claim->kind) : "gpu";
    if (!by_gpu && !text_equal(words.items[0], kind))
        return FAIL(call->err, ERR_INVALID, "claim %s is for %s, not for %.100s", claim->id, kind,
                    words.items[0]);
    choice->gpus = by_gpu ? count : 1;
    choice->shares = by_gpu ? 0 : count;

    const char *type = words.count - counted == 2 ? words.items[1] : NULL;
    size_t kept = 0;
    for (size_t i = 0; i < choice->n_candidates; i++)
        if (can_serve(&choice->candidates[i], type, choice->shares))
            choice->candidates[kept++] = choice->candidates[i];
    choice->n_candidates = kept;
    return kept >= choice->gpus ||
           FAIL(call->err, ERR_ABSENT,
                "%.100s does not fit in the working GPUs that claim %s gives this command", gres,
                claim->id);
}

struct locks {
    int *fds;
    size_t count;
};

static void drop_locks_from(struct locks *locks, size_t first)
{
    while (locks->count > first)
        close(locks->fds[--locks->count]);
}

/* Takes as many of the GPU's slots as the choice needs, or none. */
static bool take_slots(struct arena *arena, const struct choice *choice,
                       const struct candidate *gpu, struct locks *locks)
{
    uint64_t slots = !gpu->shares ? 1 : gpu->shares < MAX_SLOTS ? gpu->shares : MAX_SLOTS;
    uint64_t needed = choice->shares && gpu->shares
                          ? (choice->shares * slots + gpu->shares - 1) / gpu->shares
                          : slots;
    size_t first = locks->count;
    for (uint64_t slot = 0; slot < slots && locks->count - first < needed; slot++) {
        int fd = named_lock_take(arena_printf(arena, "gpuroll-part/%s%s/%" PRIu64, choice->scope,
                                              text_or(strchr(gpu->row->id, '/'), ""), slot));
        if (fd >= 0)
            ARENA_APPEND(arena, locks->fds, locks->count, fd);
    }
    bool enough = locks->count - first == needed;
    if (!enough)
        drop_locks_from(locks, first);
    return enough;
}

/* Runs choose one at a time, or two could each get half of what they need and both give up. Slots
 * are exclusive even without that, so a run that was suspended in its turn is not waited for. */
static int take_turn(struct arena *arena, const char *scope)
{
    const char *name = arena_concat(arena, "gpuroll-turn/", scope, "");
    int fd;
    for (mono_ns deadline = clock_now() + SECOND;
         (fd = named_lock_take(name)) < 0 && clock_now() < deadline;)
        clock_sleep_until(clock_now() + MILLISECOND);
    return fd;
}

/* Returns NULL if other runs have too much. */
static Pb__Placement *take_free_gpus(struct arena *arena, const struct choice *choice)
{
    Pb__Placement *place = PB_NEW(arena, placement);
    struct locks locks = {0};
    int turn = take_turn(arena, choice->scope);
    for (size_t i = 0; i < choice->n_candidates && place->n_ids < choice->gpus; i++) {
        const struct candidate *gpu = &choice->candidates[i];
        if (!take_slots(arena, choice, gpu, &locks))
            continue;
        PB_ADD(arena, place, ids, gpu->row->id);
        PB_ADD(arena, place, uuids, (char *)text_or(gpu->row->device->uuid, ""));
        PB_ADD(arena, place, indexes, gpu->row->index);
        if (gpu->shares)
            PB_ADD(arena, place, shares, choice->shares ? choice->shares : gpu->shares);
    }
    bool enough = place->n_ids == choice->gpus;
    if (!enough)
        drop_locks_from(&locks, 0);
    if (turn >= 0)
        close(turn);
    return enough ? place : NULL;
}

/* Sets `out->claim`, unless other runs keep the GPUs until `deadline`. */
static bool take_before(struct invocation *call, const char *id, const Pb__NodeReply *node,
                        mono_ns deadline, struct claim_part *out)
{
    const Pb__Claim *claim = read_claim_or_successor(call, id, out->enclosing_run, node->node);
    const Pb__Placement *whole = claim ? find_place(call, claim, node->node) : NULL;
    if (!whole)
        return false;
    if (!out->enclosing_run && claim_part_run_is_alive(id))
        return FAIL(call->err, ERR_ABSENT,
                    "claim %s was made by another run, and only that run's command can use it", id);

    struct choice choice = {.scope = text_or(out->enclosing_run, id)};
    list_candidates(call->arena, whole, node, out->enclosing_run, &choice);
    choice.gpus = choice.n_candidates;
    if (!choice.gpus)
        return FAIL(call->err, ERR_REFUSED, "the GPUs of claim %s have gone from this node", id);
    if (!read_gpu_flag(call, &choice) || !read_gres_flag(call, claim, &choice))
        return false;

    Pb__Placement *place;
    while (!(place = take_free_gpus(call->arena, &choice))) {
        if (clock_now() >= deadline)
            return true;
        clock_sleep_until(earliest(clock_now() + RETRY_AFTER, deadline));
    }
    Pb__Claim *part = arena_copy(call->arena, claim, sizeof(*claim));
    part->node = place->node = whole->node;
    place->type = whole->type;
    place->card_scope = whole->card_scope;
    part->places = arena_copy(call->arena, &place, sizeof(place));
    part->n_places = 1;
    PB_BORROW(part, place, indexes);
    PB_BORROW(part, place, shares);
    out->claim = part;
    return true;
}

static bool check_flags(const struct invocation *call)
{
    static const char *const for_new_claims[] = {
        "ttl",          "note",     "tag",     "mem",          "type",
        "min-free-mem", "max-busy", "max-age", "least-loaded", "first-fit",
        "span",         "no-span",  "near",    "label",        "same"};
    for (size_t i = 0; i < ARRAY_LEN(for_new_claims); i++)
        if (flags_has(call->flags, for_new_claims[i]))
            return FAIL(call->err, ERR_INVALID,
                        "--%s is for a new claim; with --claim, choose a part with --gres or --gpu",
                        for_new_claims[i]);
    return true;
}

bool claim_part_take(struct invocation *call, const char *id, const Pb__NodeReply *node,
                     struct claim_part *out)
{
    mono_ns wait = 0;
    if (!check_flags(call) || !flags_duration(call->flags, "wait", 0, 365 * DAY, &wait, call->err))
        return false;
    *out = (struct claim_part){.enclosing_run = arena_strdup(call->arena, find_enclosing_run(id))};

    AUTO(arena) arena = arena_new();
    struct invocation attempt = *call;
    attempt.arena = arena;
    const mono_ns deadline = clock_now() + wait;
    for (mono_ns until = 0;; until = earliest(clock_now() + ASK_AGAIN_AFTER, deadline)) {
        arena_reset(arena);
        bool answered = take_before(&attempt, id, node, until, out);
        if (out->claim) {
            out->claim = message_copy(call->arena, &out->claim->base);
            return true;
        }
        bool late = clock_now() >= deadline;
        if (!answered && (late || call->err->code != ERR_TIMEOUT))
            return false;
        if (late)
            return FAIL(call->err, ERR_ABSENT, "other runs are using the GPUs of claim %s%s", id,
                        wait ? "" : "; add --wait to start when they have ended");
        if (answered && !until)
            log_info("waiting for other runs to leave the GPUs of claim %s", id);
    }
}

const char *claim_part_suggest(const struct invocation *call, const char *node)
{
    struct error ignored;
    struct invocation quiet = *call;
    quiet.err = &ignored;
    const Pb__ClaimsReply *reply = list_claims(&quiet, node);
    for (size_t i = 0; reply && i < reply->n_claims; i++) {
        const char *id = reply->claims[i]->id;
        if (id && (find_enclosing_run(id) || !claim_part_run_is_alive(id)) &&
            read_own_claim(&quiet, id))
            return arena_printf(call->arena,
                                "your own claim %s has GPUs here, so to use them add --claim %s",
                                id, id);
    }
    return NULL;
}

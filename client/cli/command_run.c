/* `run`: a command under a claim on this node. */
#include "cli/commands.h"

#include "agent_ipc/agent.h"
#include "base/log.h"
#include "base/random.h"
#include "cli/child.h"
#include "cli/claim_keeper.h"
#include "cli/claim_part.h"
#include "cli/fit_request.h"
#include "cli/job_env.h"
#include "gres/freq.h"
#include "wire/device.h"
#include "wire/report.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* How long to wait for an aggregator that is restarting. */
#define RESTART_WAIT (10 * SECOND)
#define EXIT_WAIT (300 * MILLISECOND) /* A run that has released its claim exits within this. */
#define LOOK_AGAIN_AFTER (50 * MILLISECOND)

struct job {
    struct invocation *call;
    const char *state_dir, *node, *freq; /* `state_dir` and `freq` may be NULL. */
    bool verbose, cuda_ordinals;
    const Pb__NodeReply *after_grant; /* The node, if it has been asked for since the grant. */
    struct claim_keeper keeper;
};

static const Pb__NodeReply *ask_node(const struct job *job)
{
    Pb__NodeRequest *request = PB_NEW(job->call->arena, node_request);
    request->name = (char *)job->node;
    for (mono_ns deadline = clock_now() + RESTART_WAIT;;) {
        const Pb__NodeReply *node = ASK(job->call, NODE, node, request);
        if (node || job->call->err->code != ERR_TIMEOUT || clock_now() > deadline)
            return node;
    }
}

/* --node may repeat the agent's name, or give the NodeName that slurm.conf has for it. */
static bool check_node_flag(const struct job *job, const char *given)
{
    if (!given || text_equal(given, job->node))
        return true;
    const Pb__NodeReply *node = ask_node(job);
    if (!node && job->call->err->code != ERR_ABSENT)
        return false;
    return (node && text_equal(node->node, given)) ||
           FAIL(job->call->err, ERR_INVALID,
                "--node %s: this node is %s, and run starts its command here; run it on %s instead",
                given, job->node, given);
}

/* Asks the agent for this node's name. If no agent answers, uses --node, or else the short host
 * name, which is the agent's default. */
static bool find_node(struct job *job)
{
    struct invocation *call = job->call;
    const char *given = flags_value(call->flags, "node");
    if (given && !node_name_check(given, call->err))
        return false;
    job->node = agent_node_name(call->arena, job->state_dir, call->err);
    if (job->node)
        return node_name_check(job->node, call->err) && check_node_flag(job, given);
    if (!given && (job->state_dir || call->err->code != ERR_ABSENT)) {
        call->err->code = ERR_REFUSED;
        return false;
    }
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host) - 1);
    job->node = text_or(given, arena_strndup(call->arena, host, strcspn(host, ".")));
    return node_name_check(job->node, call->err);
}

static bool read_freq(struct job *job, bool on_shares)
{
    struct error *err = job->call->err;
    struct freq_spec spec;
    job->freq = flags_value(job->call->flags, "gpu-freq");
    if (!job->freq)
        return true;
    if (!freq_parse_option(job->freq, &spec, err))
        return FAIL_WITHIN(err, "--gpu-freq%s",
                           text_after(job->freq, "gpu:") ? " takes what follows gpu" : "");
    job->verbose = spec.verbose;
    return !on_shares ||
           FAIL(err, ERR_INVALID,
                "--gpu-freq needs whole GPUs, because clocks affect everyone who shares a GPU");
}

static bool asks_for_shares(const Pb__FitRequest *request)
{
    const char *gres = request->gres;
    if (!gres)
        return request->has_memory_bytes;
    const char *name = text_or(text_after(gres, "gres/"), text_or(text_after(gres, "gres:"), gres));
    return text_after(name, "shard") || text_after(name, "mps");
}

static bool read_cuda_naming(struct job *job)
{
    struct invocation *call = job->call;
    bool ordinals = flags_has(call->flags, "cuda-ordinals");
    bool uuids = flags_has(call->flags, "cuda-uuids");
    job->cuda_ordinals = ordinals || (call->cuda_ordinals && !uuids);
    return !(ordinals && uuids) ||
           FAIL(call->err, ERR_INVALID, "choose either --cuda-ordinals or --cuda-uuids");
}

static bool hold_clocks(const struct job *job, const Pb__NodeReply *node)
{
    struct invocation *call = job->call;
    const Pb__Placement *place = job->keeper.claim->places[0];
    struct strings addresses = {0};
    for (size_t i = 0; i < place->n_ids; i++) {
        const Pb__Device *device = job_env_find_gpu(node, place->ids[i])->device;
        if (device->instance)
            return FAIL(call->err, ERR_INVALID, "--gpu-freq: %s shares its card's clocks",
                        place->ids[i]);
        strings_add(call->arena, &addresses, device->pci);
    }
    const char *clocks =
        agent_hold_clocks(call->arena, job->state_dir, job->freq, addresses, call->err);
    if (!clocks) {
        call->err->code = call->err->code == ERR_ABSENT ? ERR_REFUSED : call->err->code;
        return FAIL_WITHIN(call->err, "--gpu-freq");
    }
    setenv("GPUROLL_GPU_FREQ", clocks, true);
    if (job->verbose)
        log_info("GPU clocks: %s", clocks);
    return true;
}

static bool check_granted_here(const struct job *job, const Pb__NodeReply *node)
{
    const Pb__Claim *claim = job->keeper.claim;
    return (claim->n_places == 1 && text_equal(claim->places[0]->node, node->node)) ||
           FAIL(job->call->err, ERR_REFUSED, "the aggregator granted GPUs on %s, but this is %s",
                text_or(claim->places[claim->n_places - 1]->node, "another node"), job->node);
}

static bool is_unlocked_within(struct gpu_lock *lock, mono_ns patience)
{
    for (mono_ns deadline = clock_now() + patience; !gpu_lock_take(lock);) {
        if (clock_now() >= deadline)
            return false;
        clock_sleep_until(clock_now() + 50 * MILLISECOND);
    }
    gpu_lock_drop(lock);
    return true;
}

/* With `trailing`, it must be use that no program accounts for. */
static bool has_use_that_may_be_over(const Pb__NodeReply *node, bool trailing)
{
    for (size_t i = 0; i < node->n_gpus; i++) {
        const Pb__Gpu *gpu = node->gpus[i];
        if (gpu->n_programs ? !trailing && gpu->state != PB__STATE__STATE_ALLOCATED
                            : gpu->state == PB__STATE__STATE_OCCUPIED)
            return true;
    }
    return false;
}

/* Waits for a report from after this call, if one is due within the timeout and could show a GPU to
 * be free. Returns whether it came. */
static bool await_next_report(const struct job *job, bool trailing)
{
    struct invocation quiet = *job->call;
    quiet.err = &(struct error){0};
    Pb__NodeRequest *request = PB_NEW(quiet.arena, node_request);
    request->name = (char *)job->node;
    for (const mono_ns began_at = clock_now();; clock_sleep_until(clock_now() + LOOK_AGAIN_AFTER)) {
        mono_ns waited = clock_now() - began_at;
        const Pb__NodeReply *node = ASK(&quiet, NODE, node, request);
        if (node && node->has_age_ms && (mono_ns)node->age_ms < waited / MILLISECOND)
            return true;
        if (!node || waited > quiet.timeout || node->interval_ms > quiet.timeout / MILLISECOND ||
            !has_use_that_may_be_over(node, trailing))
            return false;
    }
}

/* A command that has just ended is still in the node's latest report, and its load can trail by one
 * more. That must not refuse the second run of `gpuroll run train; gpuroll run eval`. */
static const Pb__Claim *claim_on_fresh_report(const struct job *job, Pb__ClaimRequest *request,
                                              const Pb__FitReply **refusal)
{
    bool last_try = flags_has(job->call->flags, "wait");
    for (bool trailing = false;; trailing = true) {
        const Pb__Claim *claim = fit_request_claim(job->call, request, refusal);
        if (last_try || !*refusal || (*refusal)->verdict != PB__VERDICT__VERDICT_BUSY)
            return claim;
        /* Even with nothing to wait for, a report may have come since the refusal. */
        last_try = !await_next_report(job, trailing) || trailing;
    }
}

/* If the command of an earlier run still works on the granted GPUs, that run has lost its claim and
 * not noticed yet, as after a restore of the store. It gets one chance to take them back. */
static const Pb__Claim *claim_after_earlier_run(struct job *job, Pb__ClaimRequest *request,
                                                const Pb__FitReply **refusal)
{
    const Pb__Claim *claim = claim_on_fresh_report(job, request, refusal);
    if (!claim || !claim->n_places || !(job->after_grant = ask_node(job)))
        return claim;
    struct gpu_lock lock = gpu_lock_new(job->call->arena, job->after_grant, claim);
    struct gpuroll_error ignored;
    if (is_unlocked_within(&lock, EXIT_WAIT) ||
        !gpuroll_release(job->call->client, claim->id, &ignored))
        return claim;
    log_info("the command of an earlier run is still on the GPUs; letting it claim them again");
    is_unlocked_within(&lock, CLAIM_KEEPER_LONGEST_PERIOD + SECOND);
    job->after_grant = NULL;
    return fit_request_claim(job->call, request, refusal);
}

static bool run_claimed(struct job *job)
{
    struct invocation *call = job->call;
    struct claim_keeper *keeper = &job->keeper;
    const Pb__NodeReply *node = job->after_grant ? job->after_grant : ask_node(job);
    if (!node || !check_granted_here(job, node) ||
        !job_env_set(call->arena, keeper->claim, node, job->cuda_ordinals, call->err) ||
        (job->freq && !hold_clocks(job, node)))
        return false;
    /* An enclosing run holds the lock for all that its command starts. */
    struct gpu_lock lock = keeper->enclosing_run ? (struct gpu_lock){0}
                                                 : gpu_lock_new(call->arena, node, keeper->claim);
    bool ran = claim_keeper_confirm(keeper, &lock) &&
               child_start(call->arena, call->arguments, keeper->lease_end, &lock, call->err) &&
               claim_keeper_run(keeper);

    struct error err;
    if (job->freq && !agent_release_clocks(job->state_dir, &err))
        log_warning("the clocks are left for the agent to restore: %s", err.message);
    return ran;
}

/* Before a wait that the caller's own reservation may make endless. */
static void suggest_before_waiting(const struct job *job, Pb__FitRequest *request)
{
    const char *advice = claim_part_suggest(job->call, job->node);
    const Pb__FitReply *fit = advice ? ASK(job->call, FIT, fit, request) : NULL;
    if (fit && fit->verdict == PB__VERDICT__VERDICT_BUSY)
        log_info("%s", advice);
}

static bool explain_refusal(const struct job *job, const Pb__FitReply *refusal)
{
    struct error *err = job->call->err, cause = *err;
    const char *advice = refusal->verdict == PB__VERDICT__VERDICT_BUSY
                             ? claim_part_suggest(job->call, job->node)
                             : NULL;
    return FAIL(err, cause.code, "on %s: %s%s%s", job->node, cause.message, advice ? "; " : "",
                text_or(advice, ""));
}

static bool make_claim(struct job *job)
{
    struct invocation *call = job->call;
    Pb__ClaimRequest *request = job->keeper.request = fit_request_read_claim(call);
    if (!request || !read_freq(job, asks_for_shares(request->fit)) || !find_node(job) ||
        !invocation_client(call))
        return false;

    request->fit->filter->nodes = (char *)job->node;
    if (flags_has(call->flags, "wait"))
        suggest_before_waiting(job, request->fit);
    const Pb__FitReply *refusal;
    job->keeper.claim = claim_after_earlier_run(job, request, &refusal);
    return job->keeper.claim || (refusal && explain_refusal(job, refusal));
}

static bool borrow_claim(struct job *job, const char *id)
{
    struct invocation *call = job->call;
    struct claim_keeper *keeper = &job->keeper;
    const Pb__NodeReply *node = read_freq(job, false) && find_node(job) ? ask_node(job) : NULL;
    struct claim_part part;
    if (!node || !claim_part_take(call, id, node, &part))
        return false;
    keeper->claim = part.claim;
    keeper->borrowed = true;
    keeper->enclosing_run = part.enclosing_run;
    /* This is only sent to take the GPUs back. */
    keeper->request = PB_NEW(call->arena, claim_request);
    keeper->request->key = arena_printf(call->arena, "%" PRIx64, random_id());
    return read_freq(job, part.claim->kind);
}

bool command_run(struct invocation *call)
{
    if (call->format != OUTPUT_TEXT)
        return FAIL(call->err, ERR_INVALID,
                    "run has no JSON or CSV form, because the output is the command's own; use "
                    "`gpuroll claims --json` to see its claim");
    struct job job = {call, .state_dir = flags_value(call->flags, "state-dir")};
    struct claim_keeper *keeper = &job.keeper;
    AUTO(arena) whole_arena = arena_new();
    *keeper = (struct claim_keeper){call, job.state_dir, .whole_arena = whole_arena,
                                    .keep_going = flags_has(call->flags, "keep-going")};
    const char *existing = flags_value(call->flags, "claim");
    if (!read_cuda_naming(&job) || !(existing ? borrow_claim(&job, existing) : make_claim(&job)))
        return false;

    claim_part_name_run(call->arena, existing ? NULL : keeper->claim->id);
    child_catch_signals();
    bool ran = run_claimed(&job);
    claim_keeper_release(keeper);
    child_pass_on_interrupt(call->exit_status);
    return ran;
}

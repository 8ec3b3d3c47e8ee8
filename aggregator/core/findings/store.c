#include "core/findings/store.h"

#include "core/findings/list.h"

static const struct {
    const char *code, *message, *fix;
} troubles[STORE_TROUBLES] = {
    [STORE_NOT_COMPACTED] = {"etcd-not-compacted", "etcd will fill up",
                             "start each member with --auto-compaction-retention=1h"},
    [STORE_SPLIT] = {"etcd-split", "the endpoints are not of one etcd, so claims can be lost",
                     "list only members that `etcdctl member list` shows together"},
    [STORE_UNREACHABLE] =
        {"etcd-unreachable", "etcd has no quorum, or cannot be reached",
         "bring back a majority of its members, or lengthen etcd.lease if they are only slow; "
         "claims are refused until then, and none ends"},
    [STORE_REFUSES] = {"etcd-refuses", "etcd refuses a request",
                       "see that its --max-txn-ops and --max-request-bytes are no lower than "
                       "their defaults, and read its log"},
    [STORE_FULL] = {"etcd-full", "etcd's quota is full, so no claim can be made or ended",
                    "run `etcdctl compact REVISION`, `etcdctl defrag --cluster` and `etcdctl "
                    "alarm disarm`, and turn on --auto-compaction-retention"},
    [STORE_DENIED] = {"etcd-denied", "etcd denies access",
                      "check etcd.user and etcd.password_file, and give that user readwrite on "
                      "the prefix"},
    [STORE_CERTIFICATE] =
        {"etcd-certificate", "a certificate for etcd is not accepted",
         "check etcd.ca_file, certificate_file and key_file, and the names and dates in the "
         "certificates; with etcd's own authentication, ours must have no common name"},
    [STORE_UNREADABLE] = {"etcd-unreadable", "the store in etcd cannot be used",
                          "run the gpuroll that wrote it, finish move-store, or restore etcd"},
};

static void add(struct arena *arena, Pb__ProblemsReply *out, Pb__Finding *finding, const char *fix)
{
    finding->fix = (char *)fix;
    PB_ADD(arena, out, findings, finding);
}

void findings_check_store(const struct claim_service *claims, struct arena *arena,
                          Pb__ProblemsReply *out)
{
    const struct replica *replica = &claims->replica;
    const char *failure = replica->shared ? replica->local_failure : claims->store_failure;
    if (failure)
        add(arena, out,
            finding_new(arena, FINDING_ERROR, "store-failing", "%s cannot be stored: %s",
                        replica->shared ? "the known nodes" : "claims", failure),
            "make room in the aggregator's state folder, or mend its disk");
    if (claims->alloc->recovering)
        add(arena, out,
            finding_new(arena, FINDING_WARNING, "store-went-back",
                        "the store was restored or lost, so new claims wait while running commands "
                        "take their GPUs back"),
            "wait for up to 30 seconds; make the lost claims that were made by hand again, and "
            "disable again what was disabled");
    for (size_t i = STORE_TROUBLES - 1; i > STORE_FINE; i--)
        if (replica->leadership.faults[i].trouble)
            add(arena, out,
                finding_new(arena, i == STORE_NOT_COMPACTED ? FINDING_WARNING : FINDING_ERROR,
                            troubles[i].code, "%s: %s", troubles[i].message,
                            replica->leadership.faults[i].cause),
                troubles[i].fix);
}

const char *findings_store_obstacle(const struct claim_service *claims, struct arena *arena)
{
    const struct store_fault *faults = claims->replica.leadership.faults;
    for (size_t i = STORE_TROUBLES - 1; i > STORE_SPLIT; i--)
        if (faults[i].trouble)
            return arena_printf(arena, "%s: %s", troubles[i].message, faults[i].cause);
    return NULL;
}

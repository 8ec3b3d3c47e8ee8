#include "cgroup.h"

#include "base/text.h"

#include <string.h>

#define MAX_JOB_DIGITS 20 /* Leading zeros would allow any length. */
enum {
    SLUID_DIGITS = 13,
    CONTAINER_ID_DIGITS = 64,
    SHORT_ID_DIGITS = 12,
    UID_DIGITS = 32,
    UID_DASHES = 4, /* A static pod's has none. */
};

/* Below this, users can make cgroups with any name. */
static bool is_users_own(const char *part)
{
    return text_equal(part, "user.slice");
}

/* "slurm" or "slurm_NODE" in cgroup v1; "slurmstepd.scope" or "NODE_slurmstepd.scope" in v2. */
static bool is_slurm_root(const char *part)
{
    return text_equal(part, "slurm") || text_after(part, "slurm_") ||
           text_equal(strstr(part, "slurmstepd.scope"), "slurmstepd.scope");
}

static const char *job_in(const char *part)
{
    uint64_t id;
    const char *digits = text_after(part, "job_");
    if (text_to_u64(digits, 10, &id) && strlen(digits) <= MAX_JOB_DIGITS)
        return digits;
    bool sluid = part[0] == 's' && strlen(part) == 1 + SLUID_DIGITS &&
                 strspn(part + 1, "0123456789ABCDEFGHJKMNPQRSTVWXYZ") == SLUID_DIGITS;
    return sluid ? part : NULL;
}

static const char *find_job(struct strings parts)
{
    for (size_t i = 0; i + 1 < parts.count; i++) {
        if (is_users_own(parts.items[i]))
            return NULL;
        if (!is_slurm_root(parts.items[i]))
            continue;
        bool by_user = text_after(parts.items[i + 1], "uid_") && i + 2 < parts.count;
        return job_in(parts.items[i + 1 + by_user]);
    }
    return NULL;
}

/* Docker, Podman, containerd and CRI-O all put the id in a name: "ID" or "RUNTIME-ID.scope". */
static char *find_container(struct arena *arena, struct strings parts)
{
    for (size_t i = parts.count; i-- > 0;) {
        struct strings words = strings_split(arena, parts.items[i], "-.:");
        for (size_t w = 0; w < words.count; w++)
            if (strlen(words.items[w]) == CONTAINER_ID_DIGITS &&
                strspn(words.items[w], "0123456789abcdef") == CONTAINER_ID_DIGITS)
                return arena_strndup(arena, words.items[w], SHORT_ID_DIGITS);
    }
    return NULL;
}

/* Kubernetes' cgroupfs driver names a pod "podUID". From within a container's cgroup namespace, the
 * levels that it has in common with the pod are "..". */
static const char *after_cgroupfs_prefix(const char *parent, const char *part)
{
    bool below_pods = text_equal(parent, "kubepods") || text_equal(parent, "burstable") ||
                      text_equal(parent, "besteffort") || text_equal(parent, "..");
    return below_pods ? text_after(part, "pod") : NULL;
}

/* Its systemd driver names one "kubepods-burstable-podUID.slice", with "_" for each "-". */
static const char *after_systemd_prefix(const char *part)
{
    const char *pods = strstr(part, "kubepods-");
    return text_after(pods ? strstr(pods, "-pod") : NULL, "-pod");
}

static char *take_uid(struct arena *arena, const char *text)
{
    size_t length = text ? strspn(text, "0123456789abcdef-_") : 0;
    if ((length != UID_DIGITS && length != UID_DIGITS + UID_DASHES) ||
        (text[length] && !text_after(text + length, ".slice")))
        return NULL;
    char *uid = arena_strndup(arena, text, length);
    for (char *dash = uid; (dash = strchr(dash, '_'));)
        *dash = '-';
    return uid;
}

/* The outermost counts, since a pod may run a cluster of its own. */
static char *find_pod(struct arena *arena, struct strings parts)
{
    char *uid = NULL;
    for (size_t i = 0; i < parts.count && !uid && !is_users_own(parts.items[i]); i++) {
        const char *part = parts.items[i], *parent = i ? parts.items[i - 1] : NULL;
        uid = take_uid(arena,
                       text_or(after_cgroupfs_prefix(parent, part), after_systemd_prefix(part)));
    }
    return uid;
}

struct cgroup_owner cgroup_owner(struct arena *arena, const char *text)
{
    struct cgroup_owner owner = {0};
    struct strings lines = strings_split(arena, text, "\n");
    for (size_t i = 0; i < lines.count; i++) {
        struct strings parts = strings_split(arena, strchr(lines.items[i], '/'), "/");
        if (!owner.job)
            owner.job = arena_strdup(arena, find_job(parts));
        if (!owner.container)
            owner.container = find_container(arena, parts);
        if (!owner.pod_uid)
            owner.pod_uid = find_pod(arena, parts);
    }
    return owner;
}

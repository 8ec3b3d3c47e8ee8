#include "etcd/upkeep.h"

#include "base/text.h"

#include <stdio.h>

#define PAUSE (5 * SECOND)
#define CHECKS 4

static void note(struct store_fault *fault, enum store_trouble trouble, const char *cause)
{
    fault->trouble = cause ? trouble : STORE_FINE;
    snprintf(fault->cause, sizeof(fault->cause), "%s", text_or(cause, ""));
}

static void check_alarms(struct upkeep *upkeep, struct gateway *gateway, mono_ns timeout)
{
    const json_t *alarms = json_object_get(
        gateway_call(gateway, "maintenance/alarm", json_object(), timeout), "alarms");
    bool full = false;
    for (size_t i = 0; i < json_array_size(alarms); i++)
        full |= text_equal(json_string_value(json_object_get(json_array_get(alarms, i), "alarm")),
                           "NOSPACE");
    note(&upkeep->full, STORE_FULL, full ? "it has raised the alarm NOSPACE" : NULL);
}

/* etcd shows its command line, but not the settings in its environment or in a file. */
static void read_flags(struct upkeep *upkeep, struct gateway *gateway, mono_ns timeout)
{
    const json_t *words = json_object_get(gateway_get(gateway, "/debug/vars", timeout), "cmdline");
    upkeep->lacks_flag = json_array_size(words) > 1;
    for (size_t i = 1; i < json_array_size(words); i++) {
        const char *word = text_or(json_string_value(json_array_get(words, i)), "");
        if (strstr(word, "-config-file") ||
            (strstr(word, "-auto-compaction-retention") && !text_equal(strchr(word, '='), "=0")))
            upkeep->lacks_flag = false;
    }
}

static bool still_has(struct gateway *gateway, uint64_t revision, mono_ns timeout)
{
    return gateway_call(gateway, "kv/range",
                        json_pack("{so so}", "key",
                                  gateway_encode_bytes(bytes_of(gateway->options->prefix)),
                                  "revision", gateway_encode_number(revision)),
                        timeout) != NULL;
}

/* Something else may compact it, as Kubernetes does, so the flags alone prove nothing. */
static void check_compaction(struct upkeep *upkeep, struct gateway *gateway, uint64_t revision,
                             mono_ns timeout)
{
    mono_ns now = clock_now();
    if (!upkeep->seen[1].revision || now - upkeep->seen[1].at > DAY) {
        upkeep->seen[0] = upkeep->seen[1];
        upkeep->seen[1].revision = revision;
        upkeep->seen[1].at = now;
    }
    const char *cause = NULL;
    if (upkeep->seen[0].revision > 1)
        cause = still_has(gateway, upkeep->seen[0].revision - 1, timeout)
                    ? "it keeps revisions that are over a day old"
                    : NULL;
    else if (upkeep->lacks_flag && still_has(gateway, 1, timeout))
        cause = "it has never been compacted, and its command line does not turn that on";
    note(&upkeep->not_compacted, STORE_NOT_COMPACTED, cause);
}

/* Members that were never joined each answer as a quorum, and a change to another loses every
 * claim. */
static void check_other_member(struct upkeep *upkeep, struct gateway *gateway, uint64_t store_id,
                               mono_ns timeout)
{
    const struct strings members = gateway->options->members;
    if (members.count == 1)
        return;
    size_t own = gateway->member,
           other = (own + 1 + upkeep->turn / CHECKS % (members.count - 1)) % members.count;
    struct roll_call roll;
    gateway->member = other;
    if (!layout_call_roll(gateway, 0, timeout, &roll))
        return;
    AUTO(arena) arena = arena_new();
    if (roll.store_id != store_id && !upkeep->split.trouble) {
        upkeep->stranger = other;
        note(&upkeep->split, STORE_SPLIT,
             arena_printf(arena, "%s does not have the store that %s has", members.items[other],
                          members.items[own]));
    } else if (roll.store_id == store_id &&
               (other == upkeep->stranger || own == upkeep->stranger)) {
        note(&upkeep->split, STORE_SPLIT, NULL);
    }
}

void upkeep_step(struct upkeep *upkeep, struct gateway *gateway, const struct roll_call *roll,
                 mono_ns timeout)
{
    if (clock_now() < upkeep->due_at)
        return;
    /* A member that hides these answers is as good as any for the election. */
    size_t member = gateway->member;
    switch (upkeep->turn++ % CHECKS) {
    case 0:
        check_other_member(upkeep, gateway, roll->store_id, timeout);
        break;
    case 1:
        read_flags(upkeep, gateway, timeout);
        break;
    case 2:
        check_compaction(upkeep, gateway, roll->revision, timeout);
        break;
    default:
        check_alarms(upkeep, gateway, timeout);
        upkeep->due_at = clock_now() + PAUSE;
    }
    gateway->member = member;
}

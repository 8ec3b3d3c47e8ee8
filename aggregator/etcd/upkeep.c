#include "etcd/upkeep.h"

#include "base/text.h"

#include <stdio.h>

#define PAUSE (5 * SECOND)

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

void upkeep_step(struct upkeep *upkeep, struct gateway *gateway, uint64_t revision, mono_ns timeout)
{
    if (clock_now() < upkeep->due_at)
        return;
    /* A member that hides these answers is as good as any for the election. */
    size_t member = gateway->member;
    switch (upkeep->turn++ % 3) {
    case 0:
        read_flags(upkeep, gateway, timeout);
        break;
    case 1:
        check_compaction(upkeep, gateway, revision, timeout);
        break;
    default:
        check_alarms(upkeep, gateway, timeout);
        upkeep->due_at = clock_now() + PAUSE;
    }
    gateway->member = member;
}

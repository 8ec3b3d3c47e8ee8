#include "drain_options.h"

#include "base/text.h"
#include "wire/degraded.h"

static void read_findings(struct arena *arena, struct config_group *group, const char *key,
                          struct strings *codes)
{
    config_strings(group, key, codes);
    for (size_t i = 0; i < codes->count; i++)
        if (!strings_contain(degraded_finding_codes(), codes->items[i]))
            config_reject(group, key, "'%.100s' is no finding about hardware; %s", codes->items[i],
                          text_suggest(arena, codes->items[i], degraded_finding_codes()));
}

enum drain_mode drain_options_read(struct arena *arena, struct config_group *group, bool cordon,
                                   struct drain_rules *rules)
{
    static const char *const modes[] = {
        [DRAIN_OFF] = "off", [DRAIN_DRY_RUN] = "dry-run", [DRAIN_ON] = "on"};
    *rules = (struct drain_rules){10 * SECOND, 30 * SECOND, 5, .resume = true, .cordon = cordon};
    struct drain_words words = drain_words_of(cordon);
    config_duration(group, arena_concat(arena, words.drain, "_after", ""), 0, DAY,
                    &rules->confirm_after);
    config_duration(group, arena_concat(arena, words.resume, "_after", ""), 0, 365 * DAY,
                    &rules->resume_after);
    config_bool(group, arena_concat(arena, words.drain, "_hung", ""), &rules->drain_hung);
    read_findings(arena, group, arena_concat(arena, words.drain, "_findings", ""),
                  &rules->findings);
    config_bool(group, words.resume, &rules->resume);
    config_count(group, arena_concat(arena, words.drain, "s_per_hour", ""), 1, MAX_DRAINS_PER_HOUR,
                 &rules->per_hour);

    const char *word = modes[DRAIN_OFF];
    config_string(group, words.drain, &word);
    for (enum drain_mode mode = DRAIN_OFF; mode <= DRAIN_ON; mode++)
        if (text_equal(word, modes[mode]))
            return mode;
    config_reject(group, words.drain, "expected \"off\", \"dry-run\" or \"on\"");
    return DRAIN_OFF;
}

#include "core/findings/parts.h"

#include "base/text.h"
#include "core/cluster/hash.h"

#define ALL_CARDS "all GPUs"

static const char *const prefixes[] = {[PART_CARD] = "GPU ", [PART_ADAPTER] = "adapter "};

struct part_group {
    enum part_kind kind;
    Pb__Finding *finding;
    struct strings names;
};

void part_findings_add(struct part_findings *found, enum part_kind kind, const char *name,
                       Pb__Finding *finding)
{
    uint64_t hash = hash_finding(kind, finding);
    struct part_group *group = hash_map_get(&found->by_finding, hash);
    if (!group) {
        group = ARENA_NEW(found->arena, struct part_group);
        *group = (struct part_group){.kind = kind, .finding = finding};
        hash_map_put(found->arena, &found->by_finding, hash, group);
        ARENA_APPEND(found->arena, found->groups, found->count, group);
    }
    strings_add(found->arena, &group->names, name);
}

static const char *name_parts(const struct part_findings *found, const struct part_group *group)
{
    if (group->kind == PART_CARD && group->names.count == found->n_cards && found->n_cards > 1)
        return ALL_CARDS;
    return arena_concat(found->arena, prefixes[group->kind],
                        strings_join(found->arena, group->names, ", "), "");
}

struct bytes part_findings_pack(const struct part_findings *found)
{
    Pb__ProblemsReply all = PB__PROBLEMS_REPLY__INIT;
    for (size_t i = 0; i < found->count; i++) {
        Pb__Finding *finding = found->groups[i]->finding;
        if (found->groups[i]->kind != PART_NODE)
            finding->message = arena_concat(found->arena, name_parts(found, found->groups[i]), ": ",
                                            finding->message);
        PB_ADD(found->arena, &all, findings, finding);
    }
    return message_pack(found->arena, &all.base);
}

const char *part_finding_text(const Pb__Finding *finding, enum part_kind kind, const char *name)
{
    const char *message = text_or(finding->message, ""), *end = strstr(message, ": ");
    if (!end || !name)
        return NULL;
    if (kind == PART_CARD && text_after(message, ALL_CARDS) == end)
        return end + strlen(": ");
    /* A slice is named by its card's address, a slash and more. */
    for (const char *item = text_after(message, prefixes[kind]); item && item < end;
         item += strcspn(item, " ") + 1) {
        const char *rest = text_after(item, name);
        if (rest && (rest == end || *rest == ',' || *rest == '/'))
            return end + strlen(": ");
    }
    return NULL;
}

bool part_finding_is_fault(const Pb__Finding *finding, const char *text)
{
    return !text_equal(finding->code, "odd-one-out") ||
           !(text_after(text, "driver ") || text_after(text, "firmware "));
}

#include "gres/rules.h"

#include "gres/share.h"

#include <string.h>

static const struct sharing_rule *find_rule(struct arena *arena, const struct sharing_rules *rules,
                                            const char *node, const char *type,
                                            bool must_name_model)
{
    for (size_t i = 0; i < rules->count; i++) {
        const struct sharing_rule *rule = &rules->items[i];
        bool model_fits = rule->model ? type && strstr(type, gres_type_of_model(arena, rule->model))
                                      : !must_name_model;
        if (model_fits && (!rule->nodes || hostlist_contains(rule->nodes, node)))
            return rule;
    }
    return NULL;
}

static const struct sharing_rule *rule_for(struct arena *arena, const struct gres_node *node,
                                           const struct gres_gpu *gpu,
                                           const struct sharing_rules *rules)
{
    return find_rule(arena, rules, node->name, gres_gpu_type(arena, gpu),
                     gres_is_secondary(node, gpu));
}

struct gres_list gres_gpus_as_detected(struct gres_work *work, const struct gres_node *node,
                                       const struct sharing_rules *rules)
{
    struct gres_list records = {0};
    for (size_t i = 0; i < node->n_gpus; i++)
        if (!gres_is_secondary(node, &node->gpus[i]) ||
            rule_for(work->arena, node, &node->gpus[i], rules))
            gres_add(work, &records, gres_gpu_record(work->arena, node, i));
    return records;
}

bool gres_merge_rules(struct gres_work *work, const struct gres_node *node,
                      const struct sharing_rules *rules, struct gres_list *out)
{
    struct strings kinds = {0};
    struct gres_list gpus = gres_gpus_as_detected(work, node, rules);
    *out = (struct gres_list){0};
    GRES_EACH (gpu, gpus) {
        gres_add(work, out, *gpu);
        const struct sharing_rule *rule =
            rule_for(work->arena, node, &node->gpus[gpu->gpu - 1], rules);
        if (!rule || !rule->kind)
            continue;
        gres_add(
            work, out,
            (struct gres_record){
                .name = rule->kind, .count = rule->count, .gpu = gpu->gpu, .source = rule->source});
        if (!strings_contain(kinds, rule->kind))
            strings_add(work->arena, &kinds, rule->kind);
    }
    return gres_share(work, kinds, out);
}

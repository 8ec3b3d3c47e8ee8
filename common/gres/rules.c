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

static bool has_discrete_gpu(const struct gres_node *node)
{
    for (size_t i = 0; i < node->n_gpus; i++)
        if (!node->gpus[i].integrated)
            return true;
    return false;
}

bool gres_merge_rules(struct gres_work *work, const struct gres_node *node,
                      const struct sharing_rules *rules, struct gres_list *out)
{
    struct strings kinds = {0};
    bool discrete = has_discrete_gpu(node);
    *out = (struct gres_list){0};

    for (size_t i = 0; i < node->n_gpus; i++) {
        const struct gres_gpu *gpu = &node->gpus[i];
        bool only_on_request = gpu->integrated && discrete;
        const char *type = gres_type_of_model(work->arena, gpu->model);
        const struct sharing_rule *rule =
            find_rule(work->arena, rules, node->name, type, only_on_request);
        if (only_on_request && !rule)
            continue;

        gres_add(work, out,
                 (struct gres_record){.name = GRES_GPU,
                                      .count = 1,
                                      .type = type,
                                      .files = gpu->files,
                                      .cores = gpu->cores,
                                      .gpu = i + 1});
        if (!rule || !rule->kind)
            continue;
        gres_add(
            work, out,
            (struct gres_record){
                .name = rule->kind, .count = rule->count, .gpu = i + 1, .source = rule->source});
        if (!strings_contain(kinds, rule->kind))
            strings_add(work->arena, &kinds, rule->kind);
    }
    return gres_share(work, kinds, out);
}

#include "unit.h"

#include "base/text.h"
#include "gres/hostlist.h"

#include <jansson.h>

static struct strings expand(const char *text)
{
    struct error err;
    const struct hostlist *list = hostlist_parse(arena, text, &err);
    assert_non_null(list);
    struct strings names = hostlist_expand(arena, list);
    assert_int_equal(names.count, hostlist_count(list));
    for (size_t i = 0; i < names.count; i++)
        assert_true(hostlist_contains(list, names.items[i]));
    return names;
}

static void check_expansion(const char *input, json_t *hosts)
{
    /* Slurm takes these by accident, and we refuse them. */
    static const char *accidents[] = {"n1-3]", "n[1-]", "n[1- 2]", "n[[1-2]]"};
    struct error err;
    if (!hosts || strings_contain((struct strings){accidents, ARRAY_LEN(accidents)}, input)) {
        assert_null(hostlist_parse(arena, input, &err));
        assert_contains(err.message, input);
        return;
    }

    struct strings names = expand(input), expected = {0};
    for (size_t i = 0; i < json_array_size(hosts); i++)
        strings_add(arena, &expected, json_string_value(json_array_get(hosts, i)));
    if (strcmp(input, "r[1-2]c[0-1]n[8-9]") == 0) /* Its order with three brackets is one too. */
        sort(expected.items, expected.count, sizeof(*expected.items), text_compare_items);
    assert_string_equal(strings_join(arena, names, " "), strings_join(arena, expected, " "));
}

TEST(agrees_with_slurm)
{
    json_t *cases = json_load_file(FIXTURES "/slurm/hostlist_cases.json", 0, NULL);
    assert_true(json_array_size(cases) > 50);
    for (size_t i = 0; i < json_array_size(cases); i++) {
        json_t *item = json_array_get(cases, i), *expect = json_object_get(item, "expect_current");
        expect = expect ? expect : json_object_get(item, "expect");
        const char *op = json_string_value(json_object_get(item, "op"));
        const char *input = json_string_value(json_object_get(item, "input"));
        const char *text = json_string_value(json_object_get(expect, "text"));

        if (strcmp(op, "expand") == 0)
            check_expansion(input, json_object_get(expect, "hosts"));
        else if (strcmp(op, "fold") == 0)
            assert_string_equal(hostlist_fold(arena, expand(input)), text);
        else
            assert_string_equal(hostlist_fold_sorted(arena, expand(input)), text);
    }
    json_decref(cases);
}

TEST(padding_tells_names_apart)
{
    struct error err;
    const struct hostlist *list = hostlist_parse(arena, "n[08-11],m[1-10]x", &err);
    static const char *const others[] = {"n8",   "n008", "n010", "n12",  "n",
                                         "n08x", "m01x", "m1",   "m100x"};
    for (size_t i = 0; i < ARRAY_LEN(others); i++)
        assert_false(hostlist_contains(list, others[i]));
}

TEST(a_long_list_contains_just_what_it_expands_to)
{
    static const char *const texts[] = {"", "n", "n1", "r", "-ib", "0"};
    static const char *const brackets[] = {"",        "[1-3]",    "[8-11]", "[08-11]",
                                           "[9,2,1]", "[98-101]", "[0,00]", "[5-9,1-7,010]"};
    struct strings all = {0};
    struct strings expanded[40];
    const struct hostlist *lists[ARRAY_LEN(expanded)];
    for (uint64_t i = 0, seed = 1; i < ARRAY_LEN(lists); i++) {
        const char *text = "";
        for (uint64_t part = 0; part < 3 * (1 + i % 12); part++)
            text = arena_printf(arena, "%s%s%s%s", text, part % 3 ? "" : ",",
                                texts[random_below(&seed, ARRAY_LEN(texts))],
                                brackets[random_below(&seed, 2) * random_below(&seed, 8)]);
        struct error err;
        lists[i] = hostlist_parse(arena, text, &err);
        expanded[i] = expand(text);
        for (size_t n = 0; n < expanded[i].count; n += 1 + n / 20)
            strings_add(arena, &all, expanded[i].items[n]);
    }
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        for (size_t n = 0; n < all.count; n++)
            assert_int_equal(hostlist_contains(lists[i], all.items[n]),
                             strings_contain(expanded[i], all.items[n]));
}

TEST(huge_lists_are_refused_unexpanded)
{
    static const char *const huge[] = {"n[0-999999999]", "a[0-9999]b[0-9999]",
                                       "a[1-600000],b[1-600000]", "n[0-99999999999999999999999]"};
    struct error err;
    for (size_t i = 0; i < ARRAY_LEN(huge); i++) {
        assert_null(hostlist_parse(arena, huge[i], &err));
        assert_contains(err.message, "more than");
    }
}

TEST(folding_then_expanding_is_the_identity)
{
    static const char *const prefixes[] = {"n", "gpu", "r2-", "r1n", ""};
    uint64_t seed = 1;
    for (int round = 0; round < 2000; round++) {
        struct strings names = {0};
        for (uint32_t runs = random_below(&seed, 6); runs-- > 0;) {
            const char *prefix = prefixes[random_below(&seed, ARRAY_LEN(prefixes))];
            const char *suffix = random_below(&seed, 8) ? "" : "-ib";
            uint32_t number = random_below(&seed, 110);
            int width = (int)random_below(&seed, 4);
            for (uint32_t length = random_below(&seed, 12); length-- > 0; number++)
                strings_add(arena, &names,
                            arena_printf(arena, "%s%0*u%s", prefix, width, number, suffix));
        }
        assert_true(strings_equal(expand(hostlist_fold(arena, names)), names));
        assert_true(strings_equal(expand(hostlist_fold_sorted(arena, names)), names));
        arena_reset(arena);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(agrees_with_slurm),
        CASE(padding_tells_names_apart),
        CASE(a_long_list_contains_just_what_it_expands_to),
        CASE(huge_lists_are_refused_unexpanded),
        CASE(folding_then_expanding_is_the_identity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "unit.h"

#include "backends/symptoms/trends.h"

TEST(a_rise_is_counted_for_an_hour_and_a_reset_adds_nothing)
{
    struct rise rise = {0};
    assert_int_equal(rise_update(&rise, true, 250000, DAY), 0);
    assert_int_equal(rise_update(&rise, false, 0, DAY + MINUTE), 0);
    assert_int_equal(rise_update(&rise, true, 250007, DAY + 2 * MINUTE), 7);
    assert_int_equal(rise_update(&rise, true, 1, DAY + 20 * MINUTE), 7);
    assert_int_equal(rise_update(&rise, true, 4, DAY + 59 * MINUTE), 10);
    assert_int_equal(rise_update(&rise, true, 4, DAY + 61 * MINUTE), 3);
    assert_int_equal(rise_update(&rise, true, 4, 9 * DAY), 0);
}

TEST(a_spell_outlasts_a_short_break_but_does_not_grow_in_it)
{
    struct spell spell = {0};
    uint64_t ms = 0;
    assert_false(spell_update(&spell, false, DAY, &ms));
    assert_true(spell_update(&spell, true, DAY + SECOND, &ms));
    assert_true(spell_update(&spell, false, DAY + 20 * SECOND, &ms));
    assert_int_equal(ms, 0);
    assert_true(spell_update(&spell, true, DAY + 21 * SECOND, &ms));
    assert_int_equal(ms, 20000);
    assert_false(spell_update(&spell, false, DAY + MINUTE, &ms));
    assert_true(spell_update(&spell, true, DAY + 2 * MINUTE, &ms));
    assert_int_equal(ms, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(a_rise_is_counted_for_an_hour_and_a_reset_adds_nothing),
        CASE(a_spell_outlasts_a_short_break_but_does_not_grow_in_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "backends/symptoms/trends.h"

#define SLOT_LENGTH (10 * MINUTE)
#define LONGEST_BREAK (30 * SECOND)      /* A card at its limit throttles on and off. */
#define MAX_SLOT_SUM ((uint64_t)1 << 48) /* So that no sum is too large for a report. */

uint64_t rise_update(struct rise *rise, bool known, uint64_t value, mono_ns now)
{
    int64_t slot = now / SLOT_LENGTH;
    for (int64_t i = 1; i <= RISE_SLOTS && rise->slot + i <= slot; i++)
        rise->sums[(rise->slot + i) % RISE_SLOTS] = 0;
    rise->slot = slot;

    uint64_t *latest = &rise->sums[slot % RISE_SLOTS];
    if (known && rise->known && value > rise->last)
        *latest += value - rise->last < MAX_SLOT_SUM - *latest ? value - rise->last
                                                               : MAX_SLOT_SUM - *latest;
    rise->last = known ? value : rise->last;
    rise->known = rise->known || known;

    uint64_t sum = 0;
    for (size_t i = 0; i < RISE_SLOTS; i++)
        sum += rise->sums[i];
    return sum;
}

bool spell_update(struct spell *spell, bool is_true, mono_ns now, uint64_t *length_ms)
{
    if (is_true) {
        spell->began_at = spell->began_at ? spell->began_at : now;
        spell->seen_at = now;
    } else if (now - spell->seen_at >= LONGEST_BREAK) {
        spell->began_at = 0;
    }
    if (spell->began_at)
        *length_ms = (uint64_t)((spell->seen_at - spell->began_at) / MILLISECOND);
    return spell->began_at != 0;
}

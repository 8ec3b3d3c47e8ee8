#include "base/idset.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

void idset_add(struct idset *set, size_t id)
{
    if (id < IDSET_SIZE)
        set->words[id / 64] |= (uint64_t)1 << (id % 64);
}

bool idset_has(const struct idset *set, size_t id)
{
    return id < IDSET_SIZE && (set->words[id / 64] >> (id % 64) & 1);
}

size_t idset_count(const struct idset *set)
{
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LEN(set->words); i++)
        count += set->words[i] ? (size_t)__builtin_popcountll(set->words[i]) : 0;
    return count;
}

bool idset_parse(const char *text, struct idset *out)
{
    struct idset set = {0};
    *out = set;
    if (!text)
        return false;

    for (const char *at = text; *at;) {
        uint64_t low;
        if ((at != text && *at++ != ',') || !text_take_u64(&at, &low))
            return false;
        uint64_t high = low;
        if (*at == '-') {
            at++;
            if (!text_take_u64(&at, &high) || high < low)
                return false;
        }
        for (uint64_t id = low; id <= high && id < IDSET_SIZE; id++)
            idset_add(&set, id);
    }
    *out = set;
    return true;
}

bool idset_parse_mask(const char *text, struct idset *out)
{
    struct idset set = {0};
    *out = set;
    if (!text)
        return false;

    size_t bit = 0;
    for (size_t at = strlen(text); at-- > 0;) {
        if (text[at] == ',') {
            bit = (bit + 31) / 32 * 32;
            continue;
        }
        int digit = tolower((unsigned char)text[at]);
        if (!isxdigit(digit))
            return false;
        int value = isdigit(digit) ? digit - '0' : digit - 'a' + 10;
        for (int i = 0; i < 4; i++, bit++)
            if (value >> i & 1)
                idset_add(&set, bit);
    }
    *out = set;
    return true;
}

char *idset_format(struct arena *arena, const struct idset *set)
{
    struct strings ranges = {0};
    for (size_t id = 0; id < IDSET_SIZE; id++) {
        if (!set->words[id / 64])
            id |= 63;
        if (!idset_has(set, id))
            continue;
        size_t low = id;
        while (idset_has(set, id + 1))
            id++;
        strings_add(arena, &ranges,
                    low == id ? arena_printf(arena, "%zu", id)
                              : arena_printf(arena, "%zu-%zu", low, id));
    }
    return ranges.count ? strings_join(arena, ranges, ",") : NULL;
}

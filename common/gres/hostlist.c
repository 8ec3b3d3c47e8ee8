/* A list's hash table is freed with its arena. */
#define uthash_malloc(size) arena_alloc(arena, size)
#define uthash_fatal(message) __builtin_unreachable()
#define uthash_free(pointer, size) ((void)0)

#include "gres/hostlist.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>
#include <uthash.h>

#define SEPARATORS ", \t\r\n"

enum {
    MAX_DIGITS = 18, /* Any such number fits 64 bits. */
    MAX_BRACKETS = 8,
    MAX_UNINDEXED = 4, /* Patterns that are tried one by one. */
};

struct range {
    uint64_t low, high;
    int width; /* Zero padding, set by how `low` was written. */
};

/* Literal text and the bracket after it. The last part of a pattern has no bracket. */
struct part {
    const char *text;
    struct range *ranges;
    size_t n_ranges;
};

struct pattern {
    struct part *parts;
    size_t n_parts;
    bool unordered; /* Some range does not start above the one before it. */
};

/* The names that have the same text before and after a number, or one name as it is. */
struct series {
    /* In order and apart. A 1 goes before each number's digits, so that "07" differs from "7". */
    struct range *ranges;
    size_t n_ranges;
    UT_hash_handle hh; /* The key is the name, or both texts with a NUL between them. */
};

struct hostlist {
    struct pattern *patterns;
    size_t n_patterns;
    size_t count;

    /* Each pattern is in one of these two, so that a look-up does not grow with the list. */
    const struct part *unindexed[MAX_UNINDEXED];
    size_t n_unindexed;
    struct series *series;
    uint64_t prefix_lengths, suffix_lengths; /* Those that occur in `series`, by length_bit. */
};

static bool take_bound(const char **cursor, uint64_t *out, struct error *err)
{
    size_t digits = strspn(*cursor, "0123456789");
    if (digits > MAX_DIGITS)
        return FAIL(err, ERR_INVALID, "a number has more than %d digits", MAX_DIGITS);
    if (text_take_u64(cursor, out))
        return true;
    if (!strchr(*cursor, ']'))
        return FAIL(err, ERR_INVALID, "a bracket is never closed");
    return FAIL(err, ERR_INVALID, "a bracket holds only numbers and ranges, as in [1-4,7]");
}

static bool too_many(struct error *err)
{
    return FAIL(err, ERR_INVALID, "it expands to more than %d names", HOSTLIST_MAX_NAMES);
}

/* Parses a bracket and moves past it. Multiplies `*names` by the count of numbers in it. */
static bool parse_bracket(struct arena *arena, const char **cursor, struct part *part,
                          uint64_t *names, struct error *err)
{
    uint64_t size = 0;
    do {
        const char *start = ++*cursor;
        struct range range;
        if (!take_bound(cursor, &range.low, err))
            return false;
        range.width = (int)(*cursor - start);
        range.high = range.low;
        if (**cursor == '-') {
            ++*cursor;
            if (!take_bound(cursor, &range.high, err))
                return false;
        }
        if (range.high < range.low)
            return FAIL(err, ERR_INVALID, "the range %.*s runs backwards", (int)(*cursor - start),
                        start);
        size += range.high - range.low + 1;
        if (size > HOSTLIST_MAX_NAMES / *names)
            return too_many(err);
        ARENA_APPEND(arena, part->ranges, part->n_ranges, range);
    } while (**cursor == ',');

    if (**cursor != ']')
        return FAIL(err, ERR_INVALID, "%s",
                    **cursor ? "a bracket holds only numbers and ranges, as in [1-4,7]"
                             : "a bracket is never closed");
    ++*cursor;
    *names *= size;
    return true;
}

static bool parse_pattern(struct arena *arena, const char **cursor, struct hostlist *list,
                          struct error *err)
{
    struct pattern pattern = {0};
    uint64_t names = 1;
    for (bool more = true; more;) {
        size_t length = strcspn(*cursor, SEPARATORS "[]");
        struct part part = {.text = arena_strndup(arena, *cursor, length)};
        *cursor += length;
        if (**cursor == ']')
            return FAIL(err, ERR_INVALID, "a bracket is closed but was never opened");
        more = **cursor == '[';
        if (more && pattern.n_parts == MAX_BRACKETS)
            return FAIL(err, ERR_INVALID, "a name has more than %d brackets", MAX_BRACKETS);
        if (more && !parse_bracket(arena, cursor, &part, &names, err))
            return false;
        for (size_t i = 1; i < part.n_ranges; i++)
            pattern.unordered |= part.ranges[i].low <= part.ranges[i - 1].high;
        ARENA_APPEND(arena, pattern.parts, pattern.n_parts, part);
    }
    ARENA_APPEND(arena, list->patterns, list->n_patterns, pattern);
    list->count += names;
    return list->count <= HOSTLIST_MAX_NAMES || too_many(err);
}

/* Adds each text that `start` and the parts from `part` to `last` make, without the last's bracket.
 */
static void expand(struct arena *arena, const char *start, const struct part *part,
                   const struct part *last, struct strings *out)
{
    if (part == last) {
        strings_add(arena, out, *start ? arena_concat(arena, start, part->text, "") : part->text);
        return;
    }
    for (size_t i = 0; i < part->n_ranges; i++) {
        const struct range *range = &part->ranges[i];
        for (uint64_t n = range->low; n <= range->high; n++)
            expand(arena, arena_printf(arena, "%s%s%0*" PRIu64, start, part->text, range->width, n),
                   part + 1, last, out);
    }
}

static uint64_t length_bit(size_t length)
{
    return UINT64_C(1) << length % 64;
}

static struct series *add_series(struct arena *arena, struct hostlist *list, const char *key,
                                 size_t size)
{
    struct series *series;
    HASH_FIND(hh, list->series, key, size, series);
    if (!series) {
        series = ARENA_NEW(arena, struct series);
        HASH_ADD_KEYPTR(hh, list->series, key, size, series);
    }
    return series;
}

static void index_bracket(struct arena *arena, struct hostlist *list, const char *prefix,
                          const struct part *bracket, const char *suffix)
{
    size_t before = strlen(prefix), after = strlen(suffix);
    char *key = arena_concat(arena, prefix, " ", suffix);
    key[before] = '\0';
    list->prefix_lengths |= length_bit(before);
    list->suffix_lengths |= length_bit(after);
    struct series *series = add_series(arena, list, key, before + 1 + after);
    for (size_t i = 0; i < bracket->n_ranges; i++) {
        struct range range = bracket->ranges[i];
        uint64_t mark = 1;
        for (int digits = 0; digits < range.width; digits++)
            mark *= 10;
        /* One range for each count of digits. */
        for (; range.low <= range.high; range.low = mark, mark *= 10)
            ARENA_APPEND(
                arena, series->ranges, series->n_ranges,
                (struct range){.low = mark + range.low,
                               .high = mark + (range.high < mark ? range.high : mark - 1)});
    }
}

static uint64_t bracket_size(const struct part *part)
{
    uint64_t size = 0;
    for (size_t i = 0; i < part->n_ranges; i++)
        size += part->ranges[i].high - part->ranges[i].low + 1;
    return size;
}

/* All brackets but the largest are expanded. */
static void index_pattern(struct arena *arena, struct hostlist *list, const struct pattern *pattern)
{
    const struct part *first = pattern->parts, *last = first + pattern->n_parts - 1,
                      *largest = first;
    if (first == last) {
        add_series(arena, list, first->text, strlen(first->text));
        return;
    }
    for (const struct part *part = first + 1; part < last; part++)
        largest = bracket_size(part) > bracket_size(largest) ? part : largest;
    struct strings prefixes = {0}, suffixes = {0};
    expand(arena, "", first, largest, &prefixes);
    expand(arena, "", largest + 1, last, &suffixes);
    for (size_t p = 0; p < prefixes.count; p++)
        for (size_t s = 0; s < suffixes.count; s++)
            index_bracket(arena, list, prefixes.items[p], largest, suffixes.items[s]);
}

static int compare_ranges(const void *a, const void *b)
{
    return COMPARE(((const struct range *)a)->low, ((const struct range *)b)->low);
}

static void merge_ranges(struct series *series)
{
    sort(series->ranges, series->n_ranges, sizeof(*series->ranges), compare_ranges);
    size_t kept = 0;
    for (size_t i = 0; i < series->n_ranges; i++) {
        struct range range = series->ranges[i];
        if (!kept || range.low > series->ranges[kept - 1].high + 1)
            series->ranges[kept++] = range;
        else if (range.high > series->ranges[kept - 1].high)
            series->ranges[kept - 1].high = range.high;
    }
    series->n_ranges = kept;
}

static void build_index(struct arena *arena, struct hostlist *list)
{
    for (size_t i = 0; i < list->n_patterns; i++) {
        if (list->n_unindexed < MAX_UNINDEXED && !list->patterns[i].unordered)
            list->unindexed[list->n_unindexed++] = list->patterns[i].parts;
        else
            index_pattern(arena, list, &list->patterns[i]);
    }
    for (struct series *series = list->series; series; series = series->hh.next)
        merge_ranges(series);
}

struct hostlist *hostlist_parse(struct arena *arena, const char *text, struct error *err)
{
    struct hostlist *list = ARENA_NEW(arena, struct hostlist);
    for (const char *at = text; *(at += strspn(at, SEPARATORS));) {
        if (!parse_pattern(arena, &at, list, err)) {
            error_prefix(err, "bad list '%.200s'", text);
            return NULL;
        }
    }
    build_index(arena, list);
    return list;
}

size_t hostlist_count(const struct hostlist *list)
{
    return list->count;
}

/* Whether a number padded to `width` is written as these `length` digits. */
static bool written_as(int width, const char *digits, int length)
{
    return length == width || (length > width && digits[0] != '0');
}

static int compare_with_range(const void *value, const void *item)
{
    const struct range *range = item;
    return (*(const uint64_t *)value > range->high) - (*(const uint64_t *)value < range->low);
}

static const struct range *find_range(const struct range *ranges, size_t count, uint64_t value)
{
    return bsearch(&value, ranges, count, sizeof(*ranges), compare_with_range);
}

static bool matches(const struct part *part, const char *name)
{
    name = text_after(name, part->text);
    if (!name || !part->n_ranges)
        return name && !*name;

    uint64_t value = 0;
    for (int length = 1; length <= MAX_DIGITS && isdigit((unsigned char)name[length - 1]);
         length++) {
        value = value * 10 + (uint64_t)(name[length - 1] - '0');
        const struct range *range = find_range(part->ranges, part->n_ranges, value);
        if (range && written_as(range->width, name, length) && matches(part + 1, name + length))
            return true;
    }
    return false;
}

/* Whether a series has the name, with its number starting at `start`. */
static bool series_have(const struct hostlist *list, const char *name, size_t length, size_t start)
{
    uint64_t marked = 1;
    for (size_t end = start; end - start < MAX_DIGITS && isdigit((unsigned char)name[end]);) {
        marked = marked * 10 + (uint64_t)(name[end++] - '0');
        if (!(list->suffix_lengths & length_bit(length - end)))
            continue;
        char small[128], *key = length < sizeof(small) ? small : xrealloc(NULL, length);
        memcpy(key, name, start);
        key[start] = '\0';
        memcpy(key + start + 1, name + end, length - end);
        const struct series *series;
        HASH_FIND(hh, list->series, key, start + 1 + length - end, series);
        if (key != small)
            free(key);
        if (series && find_range(series->ranges, series->n_ranges, marked))
            return true;
    }
    return false;
}

bool hostlist_contains(const struct hostlist *list, const char *name)
{
    size_t length = list->series ? strlen(name) : 0;
    const struct series *itself;
    HASH_FIND(hh, list->series, name, length, itself);
    if (itself)
        return true;
    for (size_t i = 0; i < list->n_unindexed; i++)
        if (matches(list->unindexed[i], name))
            return true;
    for (size_t start = 0; list->prefix_lengths && start < length; start++)
        if ((list->prefix_lengths & length_bit(start)) && series_have(list, name, length, start))
            return true;
    return false;
}

struct strings hostlist_expand(struct arena *arena, const struct hostlist *list)
{
    struct strings names = {0};
    for (size_t i = 0; i < list->n_patterns; i++)
        expand(arena, "", list->patterns[i].parts,
               list->patterns[i].parts + list->patterns[i].n_parts - 1, &names);
    return names;
}

/* A name, split before the number that it ends in. */
struct numbered {
    const char *name, *digits;
    int prefix_length, n_digits; /* No digits if there is no number to fold. */
    uint64_t value;
};

static struct numbered split(const char *name)
{
    const char *end = name + strlen(name), *digits = end;
    while (digits > name && digits[-1] >= '0' && digits[-1] <= '9')
        digits--;
    digits = end - digits > MAX_DIGITS ? end : digits;
    uint64_t value = 0;
    for (const char *at = digits; at < end; at++)
        value = value * 10 + (uint64_t)(*at - '0');
    return (struct numbered){name, digits, (int)(digits - name), (int)(end - digits), value};
}

static bool same_series(struct numbered a, struct numbered b)
{
    return a.n_digits && b.n_digits && a.prefix_length == b.prefix_length &&
           strncmp(a.name, b.name, (size_t)a.prefix_length) == 0;
}

/* Writes at `end`, and returns the new end. */
static char *fold_series(char *end, const struct numbered *names, size_t count)
{
    end = mempcpy(end, names->name, (size_t)names->prefix_length);
    for (size_t i = 0; i < count;) {
        *end++ = i ? ',' : '[';
        const struct numbered *low = &names[i++], *high = low;
        while (i < count && names[i].value == high->value + 1 &&
               written_as(low->n_digits, names[i].digits, names[i].n_digits))
            high = &names[i++];
        end = stpcpy(end, low->digits);
        if (high != low)
            end = stpcpy(stpcpy(end, "-"), high->digits);
    }
    return stpcpy(end, "]");
}

static char *fold(struct arena *arena, const struct numbered *names, size_t count)
{
    size_t size = 1;
    for (size_t i = 0; i < count; i++)
        size += (size_t)(names[i].prefix_length + names[i].n_digits) + strlen("[],");
    char *text = arena_alloc(arena, size), *end = text;
    for (size_t i = 0, length; i < count; i += length) {
        for (length = 1; i + length < count && same_series(names[i], names[i + length]);)
            length++;
        end = stpcpy(end, i ? "," : "");
        end = length == 1 ? stpcpy(end, names[i].name) : fold_series(end, names + i, length);
    }
    return text;
}

static struct numbered *split_all(struct arena *arena, struct strings names)
{
    struct numbered *all = arena_alloc_raw(arena, names.count * sizeof(*all));
    for (size_t i = 0; i < names.count; i++)
        all[i] = split(names.items[i]);
    return all;
}

char *hostlist_fold(struct arena *arena, struct strings names)
{
    return fold(arena, split_all(arena, names), names.count);
}

static int compare_names(const void *left, const void *right)
{
    const struct numbered *a = left, *b = right;
    int shorter = a->prefix_length < b->prefix_length ? a->prefix_length : b->prefix_length;
    int order = memcmp(a->name, b->name, (size_t)shorter);
    if (!order)
        order = COMPARE(a->prefix_length, b->prefix_length);
    if (!order)
        order = COMPARE(a->n_digits, b->n_digits);
    return order ? order : COMPARE(a->value, b->value);
}

char *hostlist_fold_sorted(struct arena *arena, struct strings names)
{
    struct numbered *all = split_all(arena, names);
    size_t in_order = 1;
    while (in_order < names.count && compare_names(&all[in_order - 1], &all[in_order]) <= 0)
        in_order++;
    if (in_order < names.count)
        sort(all, names.count, sizeof(*all), compare_names);
    for (size_t i = 0; i < names.count; i++)
        names.items[i] = all[i].name;
    return fold(arena, all, names.count);
}

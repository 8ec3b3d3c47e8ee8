#include "wire/labels.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define MAX_SELECTOR_CONDITIONS 256

Pb__Label *label_new(struct arena *arena, const char *name, const char *value)
{
    Pb__Label *label = PB_NEW(arena, label);
    label->name = (char *)name;
    label->value = (char *)value;
    return label;
}

Pb__Label *label_split(struct arena *arena, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');
    if (equals)
        return label_new(arena, arena_strndup(arena, text, (size_t)(equals - text)),
                         arena_strdup(arena, equals + 1));
    error_set(err, ERR_INVALID, "'%.100s' is not NAME=VALUE", text);
    return NULL;
}

bool label_check_name(const char *name, struct error *err)
{
    size_t length = 0;
    name = text_or(name, "");
    while (isalnum((unsigned char)name[length]) ||
           (length && name[length] && strchr("._-/", name[length])))
        length++;
    return (length && !name[length] && length <= MAX_LABEL_NAME_BYTES) ||
           FAIL(err, ERR_INVALID,
                "'%.100s' is not a name: use up to %d letters, digits, '.', '_', '-' and '/', "
                "starting with a letter or digit",
                name, MAX_LABEL_NAME_BYTES);
}

/* A selector could not name a value with a comma in it, or with a space at either end. */
bool label_check(const Pb__Label *label, struct error *err)
{
    const char *value = text_or(label->value, "");
    size_t length = strlen(value);
    return label_check_name(label->name, err) &&
           ((length && length <= MAX_LABEL_VALUE_BYTES && text_is_clean(value, length) &&
             !strchr(value, ',') && value[0] != ' ' && value[length - 1] != ' ') ||
            FAIL(err, ERR_INVALID,
                 "the value of %s must be 1 to %d bytes of text, with no comma, and no space at "
                 "either end",
                 label->name, MAX_LABEL_VALUE_BYTES));
}

static bool check_is_first(struct labels labels, size_t index, struct error *err)
{
    const char *name = labels.items[index]->name;
    return !labels_find((struct labels){labels.items, index}, name) ||
           FAIL(err, ERR_INVALID, "%s is given twice", name);
}

bool labels_check(struct labels labels, struct error *err)
{
    if (labels.count > MAX_LABELS)
        return FAIL(err, ERR_INVALID, "there are more than %d labels", MAX_LABELS);
    for (size_t i = 0; i < labels.count; i++)
        if (!label_check(labels.items[i], err) || !check_is_first(labels, i, err))
            return false;
    return true;
}

bool labels_check_tags(struct labels tags, struct error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < tags.count && i < MAX_TAGS; i++) {
        const Pb__Label *tag = tags.items[i];
        if (!label_check_name(tag->name, err) || !check_is_first(tags, i, err))
            return false;
        if (!tag->value || !text_is_clean(tag->value, strlen(tag->value)))
            return FAIL(err, ERR_INVALID, "the value of %s must be one line of text", tag->name);
        bytes += strlen(tag->name) + strlen(tag->value);
    }
    return (tags.count <= MAX_TAGS && bytes <= MAX_TAGS_BYTES) ||
           FAIL(err, ERR_INVALID, "a claim has at most %d tags, of %d bytes in all", MAX_TAGS,
                MAX_TAGS_BYTES);
}

bool labels_split(struct arena *arena, struct strings texts, struct labels *out, struct error *err)
{
    *out = (struct labels){0};
    for (size_t i = 0; i < texts.count; i++) {
        Pb__Label *label = label_split(arena, texts.items[i], err);
        if (!label)
            return false;
        ARENA_APPEND(arena, out->items, out->count, label);
    }
    return true;
}

const char *labels_find(struct labels labels, const char *name)
{
    for (size_t i = 0; i < labels.count; i++)
        if (text_equal(labels.items[i]->name, name))
            return labels.items[i]->value;
    return NULL;
}

void labels_add_missing(struct arena *arena, struct labels *labels, struct labels more)
{
    for (size_t i = 0; i < more.count; i++)
        if (!labels_find(*labels, more.items[i]->name))
            ARENA_APPEND(arena, labels->items, labels->count, more.items[i]);
}

char *labels_format(struct arena *arena, struct labels labels)
{
    struct strings texts = {0};
    for (size_t i = 0; i < labels.count; i++)
        strings_add(arena, &texts,
                    arena_concat(arena, text_or(labels.items[i]->name, ""), "=",
                                 text_or(labels.items[i]->value, "")));
    return texts.count ? strings_join(arena, texts, ",") : NULL;
}

/* All that a selector asks of one label. */
struct term {
    const char *name;
    bool present, absent;
    struct strings any_of, none_of;
};

struct label_selector {
    struct term *terms;
    size_t count;
};

static struct term *find_term(struct arena *arena, struct label_selector *selector,
                              const char *name)
{
    for (size_t i = 0; i < selector->count; i++)
        if (text_equal(selector->terms[i].name, name))
            return &selector->terms[i];
    ARENA_APPEND(arena, selector->terms, selector->count, (struct term){.name = name});
    return &selector->terms[selector->count - 1];
}

static bool add_condition(struct arena *arena, struct label_selector *selector, char *text,
                          struct error *err)
{
    char *equals = strchr(text, '=');
    if (!equals) {
        bool negated = *text == '!';
        struct term *term = find_term(arena, selector, text + negated);
        *(negated ? &term->absent : &term->present) = true;
        return label_check_name(term->name, err);
    }
    bool negated = equals > text && equals[-1] == '!';
    *(equals - negated) = '\0';
    const Pb__Label *label = label_new(arena, text_trim(text), text_trim(equals + 1));
    struct term *term = find_term(arena, selector, label->name);
    strings_add(arena, negated ? &term->none_of : &term->any_of, label->value);
    return label_check(label, err);
}

static bool add_conditions(struct arena *arena, struct label_selector *selector,
                           struct strings conditions, struct error *err)
{
    if (!conditions.count)
        return FAIL(err, ERR_INVALID, "there is no condition, such as rack=r1");
    for (size_t i = 0; i < conditions.count; i++) {
        if (!add_condition(arena, selector, text_trim((char *)conditions.items[i]), err))
            return false;
        if (i == MAX_SELECTOR_CONDITIONS || selector->count > MAX_LABELS_IN_QUERY)
            return FAIL(err, ERR_INVALID, "give at most %d conditions, on at most %d labels",
                        MAX_SELECTOR_CONDITIONS, MAX_LABELS_IN_QUERY);
    }
    return true;
}

struct label_selector *label_selector_parse(struct arena *arena, const char *text,
                                            struct error *err)
{
    struct label_selector *selector = ARENA_NEW(arena, struct label_selector);
    return add_conditions(arena, selector, strings_split(arena, text, ","), err) ? selector : NULL;
}

bool label_selector_matches(const struct label_selector *selector, struct labels labels)
{
    for (size_t i = 0; i < selector->count; i++) {
        const struct term *term = &selector->terms[i];
        const char *value = labels_find(labels, term->name);
        if (value ? term->absent || strings_contain(term->none_of, value) ||
                        (term->any_of.count && !strings_contain(term->any_of, value))
                  : term->present || term->any_of.count)
            return false;
    }
    return true;
}

/* A node's labels and a claim's tags, which are both lists of names with values, and the selectors
 * that choose nodes by label. Every check fails with ERR_INVALID. */
#pragma once
#include "wire/message.h"

#define MAX_LABELS 64 /* From each source. */
#define MAX_LABEL_NAME_BYTES 63
#define MAX_LABEL_VALUE_BYTES 128
#define MAX_LABELS_IN_QUERY 16 /* To select by, and to group by. */
#define MAX_TAGS 16
#define MAX_TAGS_BYTES 1024

#define BY_LABEL "label:" /* Goes before a label's name in what to group by. */
#define BY_ALL_LABELS "labels"
#define LABEL_TRUE "true" /* The value of a label that is only present or absent. */

struct labels {
    Pb__Label **items;
    size_t count;
};

/* A repeated Label field, borrowed. */
#define PB_LABELS(message, field) ((struct labels){(message)->field, (message)->n_##field})
#define PB_SET_LABELS(message, field, list)                                                        \
    ((message)->field = (list).items, (message)->n_##field = (list).count)

Pb__Label *label_new(struct arena *arena, const char *name, const char *value); /* Borrows both. */

/* Splits "NAME=VALUE", and checks no more than that. */
Pb__Label *label_split(struct arena *arena, const char *text, struct error *err);

MUST_USE bool label_check_name(const char *name, struct error *err);
MUST_USE bool label_check(const Pb__Label *label, struct error *err);
MUST_USE bool labels_check(struct labels labels, struct error *err);
MUST_USE bool labels_check_tags(struct labels tags, struct error *err);

/* Splits each of `texts`. It is for the caller to check them as labels or as tags. */
MUST_USE bool labels_split(struct arena *arena, struct strings texts, struct labels *out,
                           struct error *err);

const char *labels_find(struct labels labels, const char *name); /* The value, or NULL. */

/* Borrows those of `more` whose names are new. */
void labels_add_missing(struct arena *arena, struct labels *labels, struct labels more);

char *labels_format(struct arena *arena, struct labels labels); /* "a=1,b=2", or NULL for none. */

struct label_selector;

/* See Filter.labels in the schema. */
struct label_selector *label_selector_parse(struct arena *arena, const char *text,
                                            struct error *err);
bool label_selector_matches(const struct label_selector *selector, struct labels labels);

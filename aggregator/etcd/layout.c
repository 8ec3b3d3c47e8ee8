#include "etcd/layout.h"

#include "base/random.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

#define FORMAT_VERSION 1

/* In the order of their names, so that one range takes the first three, and one the last three. */
#define CANDIDATES "candidates/"
#define COMMITS "commits/"
#define FORMAT "format"
#define RECORDS "records/"
#define AFTER_FORMAT FORMAT "0"
#define AFTER_RECORDS "records0"

/* By default, etcd takes 128 operations and 1.5 MiB. */
#define RECORDS_PER_COMMIT 126
#define BYTES_PER_COMMIT MIB
#define RECORDS_PER_PAGE 2000
#define PAGE_TIMEOUT (30 * SECOND)

static json_t *key_of(const struct gateway *gateway, const char *kind, const char *name)
{
    AUTO(arena) arena = arena_new();
    return gateway_encode_bytes(
        bytes_of(arena_concat(arena, gateway->options->prefix, kind, name)));
}

static json_t *numbered_key(const struct gateway *gateway, const char *kind, uint64_t number)
{
    char name[24];
    snprintf(name, sizeof(name), "%020" PRIu64, number);
    return key_of(gateway, kind, name);
}

/* The key without the prefix. */
static const char *name_of(const struct gateway *gateway, struct arena *arena, const json_t *pair)
{
    return text_after(gateway_text(arena, pair, "key"), gateway->options->prefix);
}

static json_t *put(json_t *key, struct bytes value)
{
    return json_pack("{s{so so}}", "request_put", "key", key, "value", gateway_encode_bytes(value));
}

static json_t *put_format(const struct gateway *gateway, uint64_t store_id, bool closed)
{
    char text[64];
    snprintf(text, sizeof(text), "%d %" PRIu64 " %s", FORMAT_VERSION, store_id,
             closed ? "closed" : "open");
    return put(key_of(gateway, FORMAT, ""), bytes_of(text));
}

static bool read_format(struct gateway *gateway, struct strings words, struct roll_call *out)
{
    const char *prefix = gateway->options->prefix;
    uint64_t version = 0;
    if (words.count && text_to_u64(words.items[0], 10, &version) && version > FORMAT_VERSION)
        return gateway_fail(gateway, STORE_UNREADABLE,
                            "%s has format %" PRIu64 ", from a newer gpuroll; this one reads %d",
                            prefix, version, FORMAT_VERSION);
    if (!version || words.count != 3 || !text_to_u64(words.items[1], 10, &out->store_id))
        return gateway_fail(gateway, STORE_UNREADABLE, "%s" FORMAT " is not gpuroll's", prefix);
    out->closed = !text_equal(words.items[2], "open");
    return true;
}

static void read_candidate(struct arena *arena, const json_t *pair, struct roll_call *out)
{
    uint64_t term = gateway_number(pair, "create_revision");
    if (out->n_candidates++ && term > out->first.term)
        return;
    struct strings lines = strings_split(arena, gateway_text(arena, pair, "value"), "\n");
    struct candidate *first = &out->first;
    first->term = term;
    out->first_lease = gateway_number(pair, "lease");
    snprintf(first->name, sizeof(first->name), "%s", lines.count ? lines.items[0] : "");
    snprintf(first->endpoint, sizeof(first->endpoint), "%s", lines.count > 1 ? lines.items[1] : "");
    text_clean(first->name);
    text_clean(first->endpoint);
}

bool layout_call_roll(struct gateway *gateway, uint64_t lease, mono_ns timeout,
                      struct roll_call *out)
{
    AUTO(arena) arena = arena_new();
    const json_t *answer = gateway_call(gateway, "kv/range",
                                        json_pack("{so so}", "key", key_of(gateway, CANDIDATES, ""),
                                                  "range_end", key_of(gateway, AFTER_FORMAT, "")),
                                        timeout);
    const json_t *pairs = json_object_get(answer, "kvs");
    *out = (struct roll_call){.revision = gateway_revision(answer)};
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        const char *name = name_of(gateway, arena, pair);
        out->lists_us |= lease && gateway_number(pair, "lease") == lease;
        if (text_after(name, CANDIDATES) && gateway_number(pair, "lease"))
            read_candidate(arena, pair, out);
        else if (text_after(name, COMMITS) && gateway_number(pair, "mod_revision") > out->head)
            out->head = gateway_number(pair, "mod_revision");
        else if (text_equal(name, FORMAT) &&
                 !read_format(gateway,
                              strings_split(arena, gateway_text(arena, pair, "value"), " \n"), out))
            return false;
    }
    return answer != NULL;
}

static json_t *compare_creation(json_t *key, uint64_t revision)
{
    return json_pack("{so ss so}", "key", key, "target", "CREATE", "create_revision",
                     gateway_encode_number(revision));
}

bool layout_create(struct gateway *gateway, mono_ns timeout)
{
    return gateway_call(gateway, "kv/txn",
                        json_pack("{s[o] s[o]}", "compare",
                                  compare_creation(key_of(gateway, FORMAT, ""), 0), "success",
                                  put_format(gateway, random_id() | 1, false)),
                        timeout) != NULL;
}

bool layout_stand(struct gateway *gateway, uint64_t lease, const char *name, mono_ns timeout)
{
    AUTO(arena) arena = arena_new();
    const char *value = arena_concat(arena, name, "\n", gateway->options->advertise);
    return gateway_call(gateway, "kv/put",
                        json_pack("{so so so}", "key", numbered_key(gateway, CANDIDATES, lease),
                                  "value", gateway_encode_bytes(bytes_of(value)), "lease",
                                  gateway_encode_number(lease)),
                        timeout) != NULL;
}

static void add_record(const struct gateway *gateway, const json_t *pair, bool deleted,
                       struct store_records *out)
{
    struct store_record record = {.key = text_after(name_of(gateway, out->arena, pair), RECORDS)};
    if (!record.key)
        return;
    if (!deleted)
        record.value = gateway_bytes(out->arena, pair, "value");
    ARENA_APPEND(out->arena, out->items, out->count, record);
}

uint64_t layout_list(struct gateway *gateway, struct store_records *out)
{
    AUTO(arena) arena = arena_new();
    struct bytes start = bytes_of(arena_concat(arena, gateway->options->prefix, RECORDS, ""));
    for (uint64_t revision = 0;;) {
        const json_t *page =
            gateway_call(gateway, "kv/range",
                         json_pack("{so so so si}", "key", gateway_encode_bytes(start), "range_end",
                                   key_of(gateway, AFTER_RECORDS, ""), "revision",
                                   gateway_encode_number(revision), "limit", RECORDS_PER_PAGE),
                         PAGE_TIMEOUT);
        if (!page)
            return 0;
        revision = revision ? revision : gateway_revision(page);
        const json_t *pairs = json_object_get(page, "kvs");
        for (size_t i = 0; i < json_array_size(pairs); i++)
            add_record(gateway, json_array_get(pairs, i), false, out);
        if (!json_is_true(json_object_get(page, "more")) || !json_array_size(pairs))
            return revision;
        start = gateway_bytes(arena, json_array_get(pairs, json_array_size(pairs) - 1), "key");
        start.size++; /* With its NUL, it is the first key after the last. */
    }
}

json_t *layout_watch_request(const struct gateway *gateway, uint64_t revision)
{
    return json_pack("{s{so so so}}", "create_request", "key", key_of(gateway, COMMITS, ""),
                     "range_end", key_of(gateway, AFTER_RECORDS, ""), "start_revision",
                     gateway_encode_number(revision + 1));
}

uint64_t layout_read_changes(const struct gateway *gateway, const json_t *result,
                             struct store_records *out)
{
    const json_t *events = json_object_get(result, "events"), *pair = NULL;
    for (size_t i = 0; i < json_array_size(events); i++) {
        const json_t *event = json_array_get(events, i);
        pair = json_object_get(event, "kv");
        add_record(gateway, pair,
                   text_equal(json_string_value(json_object_get(event, "type")), "DELETE"), out);
    }
    return gateway_number(pair, "mod_revision");
}

size_t layout_count_fitting(const struct store_record *records, size_t count)
{
    size_t fitting = 0, bytes = 0;
    for (; fitting < count && fitting < RECORDS_PER_COMMIT; fitting++) {
        bytes += records[fitting].value.size;
        if (fitting && bytes > BYTES_PER_COMMIT)
            break;
    }
    return fitting;
}

static json_t *range_of(json_t *key)
{
    return json_pack("{s{so}}", "request_range", "key", key);
}

static const json_t *response_of(const json_t *answer, size_t index, const char *kind)
{
    return json_object_get(json_array_get(json_object_get(answer, "responses"), index), kind);
}

static const json_t *pair_found(const json_t *answer, size_t index)
{
    return json_array_get(json_object_get(response_of(answer, index, "response_range"), "kvs"), 0);
}

/* The operations that show whether a transaction has taken effect, and whether one still can. */
static json_t *settling_reads(const struct gateway *gateway, const struct term_log *log)
{
    return json_pack("[o o]", range_of(numbered_key(gateway, COMMITS, log->term)),
                     range_of(numbered_key(gateway, CANDIDATES, log->lease)));
}

static enum commit_outcome settle(struct term_log *log, const json_t *answer,
                                  enum commit_outcome if_not_done)
{
    AUTO(arena) arena = arena_new();
    const json_t *commit = pair_found(answer, 0);
    if (gateway_number(pair_found(answer, 1), "create_revision") != log->term ||
        gateway_number(commit, "version") < log->commits)
        return COMMIT_TERM_OVER;
    log->commits = gateway_number(commit, "version");
    log->revision = gateway_number(commit, "mod_revision");
    uint64_t serial;
    return text_to_u64(gateway_text(arena, commit, "value"), 10, &serial) && serial == log->serial
               ? COMMIT_DONE
               : if_not_done;
}

/* The first compare keeps out every earlier leader. The second keeps out a copy of a transaction
 * that was sent twice, which could otherwise arrive late and undo those after it. */
static json_t *fenced(const struct gateway *gateway, const struct term_log *log, json_t *operations)
{
    char serial[24];
    snprintf(serial, sizeof(serial), "%" PRIu64, log->serial);
    json_t *count = put(numbered_key(gateway, COMMITS, log->term), bytes_of(serial));
    json_object_set_new(json_object_get(count, "request_put"), "prev_kv", json_true());
    json_array_insert_new(operations, 0, count);
    if (!log->commits)
        json_array_append_new(operations, json_pack("{s{so so}}", "request_delete_range", "key",
                                                    key_of(gateway, COMMITS, ""), "range_end",
                                                    numbered_key(gateway, COMMITS, log->term)));
    return json_pack("{s[o {so ss ss so}] so so}", "compare",
                     compare_creation(numbered_key(gateway, CANDIDATES, log->lease), log->term),
                     "key", numbered_key(gateway, COMMITS, log->term), "target", "VERSION",
                     "result", "LESS", "version", gateway_encode_number(log->commits + 1),
                     "success", operations, "failure", settling_reads(gateway, log));
}

static enum commit_outcome transact(struct gateway *gateway, struct term_log *log,
                                    json_t *operations, mono_ns timeout)
{
    const json_t *answer =
        gateway_call(gateway, "kv/txn", fenced(gateway, log, operations), timeout);
    if (json_is_true(json_object_get(answer, "succeeded"))) {
        const json_t *before = json_object_get(response_of(answer, 0, "response_put"), "prev_kv");
        log->revision = gateway_revision(answer);
        /* If commits are missing, etcd has been restored. */
        return gateway_number(before, "version") == log->commits++ ? COMMIT_DONE : COMMIT_TERM_OVER;
    }
    if (answer)
        return settle(log, answer, COMMIT_UNKNOWN);
    struct store_fault refusal = gateway->fault;
    if (refusal.trouble == STORE_UNREACHABLE)
        return COMMIT_UNKNOWN;
    /* The write that fills the quota is refused, and takes effect all the same. */
    answer = gateway_call(gateway, "kv/txn",
                          json_pack("{so}", "success", settling_reads(gateway, log)), timeout);
    gateway->fault = refusal;
    return answer ? settle(log, answer, COMMIT_REFUSED) : COMMIT_UNKNOWN;
}

enum commit_outcome layout_commit(struct gateway *gateway, struct term_log *log,
                                  const struct store_record *records, size_t count, mono_ns timeout)
{
    json_t *operations = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *key = key_of(gateway, RECORDS, records[i].key);
        json_array_append_new(operations,
                              records[i].value.data
                                  ? put(key, records[i].value)
                                  : json_pack("{s{so}}", "request_delete_range", "key", key));
    }
    return transact(gateway, log, operations, timeout);
}

enum commit_outcome layout_set_closed(struct gateway *gateway, struct term_log *log,
                                      uint64_t store_id, bool closed, mono_ns timeout)
{
    return transact(gateway, log, json_pack("[o]", put_format(gateway, store_id, closed)), timeout);
}

#include "core/claims/queue.h"

#include "base/units.h"
#include "core/cluster/hash.h"
#include "wire/claim_request.h"
#include "wire/decode.h"

#include <inttypes.h>
#include <stdio.h>

#define RETURN_WITHIN (3 * SECOND) /* A client that has had its reply asks again at once. */
#define PLACE_KEPT_FOR (5 * MINUTE)
#define TOLD_AT_ONCE 5 /* The others learn their position when their reply is due anyway. */

static void set_state(struct queue *queue, struct waiter *waiter, enum waiter_state state,
                      mono_ns due_at)
{
    waiter->state = state;
    waiter->due_at = due_at;
    queue->next_due_at = earliest(queue->next_due_at, due_at);
}

static uint64_t store(struct claim_service *service, const struct waiter *waiter, bool present)
{
    char name[24];
    snprintf(name, sizeof(name), "%" PRIu64, waiter->number);
    return present
               ? write_queue_put(&service->writes, name, &STORED(WAITER, waiter, waiter->record))
               : write_queue_delete(&service->writes, PB__STORED__VALUE_WAITER, name);
}

static void store_owner(struct claim_service *service, const struct owner *owner)
{
    write_queue_put(&service->writes, owner->name, &STORED(OWNER, owner, owner->changed_at));
}

/* Makes room by forgetting an absent waiter, of this owner if there is one. */
static bool has_room(struct claim_service *service, const char *name, struct error *err)
{
    const struct owner *owner = owners_find(service->owners, name);
    bool owner_full = owner && owner->n_waiters >= MAX_WAITERS_OF_OWNER;
    if (!owner_full && HASH_COUNT(service->queue.waiters) < MAX_WAITERS &&
        service->queue.bytes < MAX_QUEUE_MIB * MIB)
        return true;
    for (struct waiter *waiter = service->queue.waiters; waiter; waiter = waiter->hh.next) {
        if (waiter->state == WAITER_ABSENT && (!owner_full || waiter->owner == owner)) {
            queue_remove(service, waiter);
            return true;
        }
    }
    return FAIL(err, ERR_REFUSED, "the queue's limit is %d requests or %d MiB, and %d of one owner",
                MAX_WAITERS, MAX_QUEUE_MIB, MAX_WAITERS_OF_OWNER);
}

struct waiter *queue_add(struct claim_service *service, const Pb__StoredWaiter *record, mono_ns now,
                         struct error *err)
{
    struct queue *queue = &service->queue;
    AUTO(arena) arena = arena_new();
    struct waiter *waiter = ARENA_NEW(arena, struct waiter);
    waiter->record = message_copy(arena, &record->base);
    struct read_context context = {service->cluster, service->alloc, arena, .now = now};
    if (!gres_request_compile(context, waiter->record->request, &waiter->gres, err) ||
        !has_room(service, record->owner, err))
        return NULL;
    if (!record->has_number) {
        PB_SET(waiter->record, number, ++queue->events);
        PB_SET(waiter->record, arrived_unix_ms,
               (uint64_t)((now + service->unix_offset) / MILLISECOND));
    }
    waiter->number = waiter->record->number;
    gres_request_for_claim(&waiter->gres, waiter->number);
    struct bytes packed = message_pack(arena, &record->request->base);
    waiter->request_hash = hash_bytes(hash_text(0, record->owner), packed.data, packed.size);
    waiter->arrived_at = now;
    waiter->retry_key = claim_retry_key(arena, MAKER_OF(record), record->key);
    waiter->owner = owners_find_or_add(&service->owners, record->owner);
    waiter->owner->n_waiters++;
    queue->bytes += waiter->bytes = arena_used(arena);
    waiter->arena = TAKE(arena);
    HASH_ADD(hh, queue->waiters, number, sizeof(waiter->number), waiter);
    HASH_ADD_KEYPTR(hh_key, queue->by_key, waiter->retry_key, strlen(waiter->retry_key), waiter);
    set_state(queue, waiter, WAITER_ABSENT, now + PLACE_KEPT_FOR);
    return waiter;
}

static void note_moved(struct queue *queue, size_t index)
{
    queue->first_moved = index < queue->first_moved ? index : queue->first_moved;
    queue->unsorted = queue->review_due = true;
}

static void enter_order(struct queue *queue, struct waiter *waiter)
{
    if (queue->count == queue->capacity) {
        queue->capacity = 2 * queue->count + 16;
        queue->order = xrealloc(queue->order, queue->capacity * sizeof(*queue->order));
    }
    note_moved(queue, queue->count);
    queue->order[queue->count++] = waiter;
    waiter->position = queue->count;
    waiter->looked_for = false;
}

static void leave_order(struct claim_service *service, struct waiter *waiter)
{
    struct queue *queue = &service->queue;
    if (waiter->state == WAITER_ABSENT)
        return;
    if (waiter->owner->stuck_waiter == waiter->number)
        waiter->owner->stuck_waiter = 0;
    note_moved(queue, waiter->position - 1);
    for (size_t i = waiter->position; i < queue->count; i++) {
        queue->order[i - 1] = queue->order[i];
        queue->order[i - 1]->position = i;
    }
    queue->count--;
    store(service, waiter, false);
}

void queue_remove(struct claim_service *service, struct waiter *waiter)
{
    struct queue *queue = &service->queue;
    struct owner *owner = waiter->owner;
    leave_order(service, waiter);
    HASH_DELETE(hh_key, queue->by_key, waiter);
    HASH_DEL(queue->waiters, waiter);
    queue->bytes -= waiter->bytes;
    free(waiter->values);
    arena_free(waiter->arena);
    if (!--owner->n_waiters && owner->changed_at) {
        owner->changed_at = 0;
        write_queue_delete(&service->writes, PB__STORED__VALUE_OWNER, owner->name);
    }
    owners_drop_if_unused(&service->owners, owner);
}

uint64_t queue_expect(struct claim_service *service, struct waiter *waiter, mono_ns now)
{
    bool enters = waiter->state == WAITER_ABSENT;
    if (enters)
        enter_order(&service->queue, waiter);
    set_state(&service->queue, waiter, WAITER_EXPECTED, now + RETURN_WITHIN);
    return enters ? store(service, waiter, true) : 0;
}

void queue_hold(struct queue *queue, struct waiter *waiter, mono_ns until)
{
    set_state(queue, waiter, WAITER_HELD, until);
}

void queue_wake(struct queue *queue, struct waiter *waiter, mono_ns now)
{
    if (waiter->state != WAITER_HELD)
        return;
    set_state(queue, waiter, WAITER_EXPECTED, now + RETURN_WITHIN);
    if (queue->n_woken == queue->woken_capacity) {
        queue->woken_capacity = 2 * queue->n_woken + 16;
        queue->woken = xrealloc(queue->woken, queue->woken_capacity * sizeof(*queue->woken));
    }
    queue->woken[queue->n_woken++] = waiter->number;
}

struct waiter *queue_take_woken(struct queue *queue)
{
    while (queue->n_woken) {
        struct waiter *waiter = queue_find(queue, queue->woken[--queue->n_woken]);
        if (waiter && waiter->state == WAITER_EXPECTED)
            return waiter;
    }
    return NULL;
}

void queue_note_gone(struct claim_service *service, struct waiter *waiter, mono_ns now)
{
    leave_order(service, waiter);
    set_state(&service->queue, waiter, WAITER_ABSENT, now + PLACE_KEPT_FOR);
}

void queue_note_holding(struct claim_service *service, struct owner *owner)
{
    struct queue *queue = &service->queue;
    queue->review_due = true;
    if (!owner->n_waiters)
        return;
    if (!claim_service_follows(service)) {
        owner->changed_at = ++queue->events;
        store_owner(service, owner);
    }
    /* What its waiters may take has changed, if it has a limit. */
    for (size_t i = 0; i < queue->count; i++) {
        if (queue->order[i]->owner != owner)
            continue;
        note_moved(queue, i);
        queue->order[i]->looked_for &= !queue->order[i]->gres.allowance.limited;
    }
}

static bool is_overdue(const struct waiter *waiter)
{
    return waiter->record->passes >= MOST_PASSES;
}

void queue_note_passed(struct claim_service *service, struct waiter *waiter)
{
    if (is_overdue(waiter))
        return;
    PB_SET(waiter->record, passes, waiter->record->passes + 1);
    store(service, waiter, true);
    if (is_overdue(waiter))
        note_moved(&service->queue, waiter->position - 1);
}

/* Without this, the rest of a sweep would go ahead of a large request each time that the sweep's
 * last run ended, and its owner held nothing again. */
static uint64_t waiting_since(const struct waiter *waiter)
{
    return waiter->owner->changed_at > waiter->number ? waiter->owner->changed_at : waiter->number;
}

static int compare_waiters(const void *left, const void *right)
{
    const struct waiter *a = *(struct waiter *const *)left, *b = *(struct waiter *const *)right;
    if (is_overdue(a) || is_overdue(b))
        return is_overdue(a) == is_overdue(b) ? COMPARE(a->number, b->number)
               : is_overdue(a)                ? -1
                                              : 1;
    int order = COMPARE(a->owner->held, b->owner->held);
    order = order ? order : COMPARE(waiting_since(a), waiting_since(b));
    return order ? order : COMPARE(a->number, b->number);
}

void queue_start_over(struct queue *queue)
{
    note_moved(queue, 0);
}

void queue_sort(struct queue *queue, mono_ns now)
{
    if (!queue->unsorted)
        return;
    sort(queue->order, queue->count, sizeof(*queue->order), compare_waiters);
    for (size_t i = 0; i < queue->count; i++) {
        struct waiter *waiter = queue->order[i];
        if (waiter->position != i + 1)
            note_moved(queue, i);
        waiter->position = i + 1;
        if (i < TOLD_AT_ONCE && waiter->position != waiter->told_position)
            queue_wake(queue, waiter, now);
    }
    queue->unsorted = false;
}

void queue_tick(struct claim_service *service, mono_ns stalled, mono_ns now)
{
    struct queue *queue = &service->queue;
    if (now < queue->next_due_at && !stalled)
        return;
    queue->next_due_at = INT64_MAX;
    for (struct waiter *waiter = queue->waiters, *next; waiter; waiter = next) {
        next = waiter->hh.next;
        waiter->due_at += waiter->state == WAITER_HELD ? 0 : stalled;
        if (now < waiter->due_at)
            queue->next_due_at = earliest(queue->next_due_at, waiter->due_at);
        else if (waiter->state == WAITER_HELD)
            queue_wake(queue, waiter, now);
        else if (waiter->state == WAITER_EXPECTED)
            queue_note_gone(service, waiter, now);
        else
            queue_remove(service, waiter);
    }
}

static void set_arrival(const struct claim_service *service, struct waiter *waiter, mono_ns now)
{
    uint64_t unix_ms = (uint64_t)((now + service->unix_offset) / MILLISECOND),
             arrived_ms = waiter->record->arrived_unix_ms;
    waiter->arrived_at =
        unix_ms > arrived_ms ? now - (mono_ns)(unix_ms - arrived_ms) * MILLISECOND : now;
}

bool queue_restore(struct claim_service *service, const Pb__StoredWaiter *record, mono_ns now,
                   struct error *err)
{
    struct queue *queue = &service->queue;
    if (!record->number || !record->owner || !record->key || !record->request ||
        queue_find(queue, record->number) ||
        queue_find_by_key(queue, MAKER_OF(record), record->key))
        return FAIL(err, ERR_INVALID, "the waiter lacks a part, or is there twice");
    queue->events = record->number > queue->events ? record->number : queue->events;
    struct waiter *waiter = queue_add(service, record, now, err);
    /* If the request is no longer valid, its client is told why when it asks again. */
    if (!waiter)
        return store(service, &(struct waiter){.number = record->number}, false);
    enter_order(queue, waiter);
    waiter->state = WAITER_EXPECTED;
    set_arrival(service, waiter, now);
    return true;
}

void queue_restore_owner(struct claim_service *service, const char *name, uint64_t changed_at)
{
    owners_find_or_add(&service->owners, name)->changed_at = changed_at;
    service->queue.events = changed_at > service->queue.events ? changed_at : service->queue.events;
}

void queue_resume(struct claim_service *service, mono_ns now)
{
    struct queue *queue = &service->queue;
    mono_ns grace = cluster_policy(service->cluster)->claim_grace;
    for (size_t i = 0; i < queue->count; i++) {
        struct waiter *waiter = queue->order[i];
        set_arrival(service, waiter, now);
        set_state(queue, waiter, WAITER_EXPECTED, now + RETURN_WITHIN + grace);
    }
    for (struct owner *owner = service->owners, *next; owner; owner = next) {
        next = owner->hh.next;
        if (!owner->n_waiters && owner->changed_at) {
            owner->changed_at = 0;
            write_queue_delete(&service->writes, PB__STORED__VALUE_OWNER, owner->name);
        }
        owners_drop_if_unused(&service->owners, owner);
    }
}

void queue_save_all(struct claim_service *service)
{
    for (size_t i = 0; i < service->queue.count; i++)
        store(service, service->queue.order[i], true);
    for (const struct owner *owner = service->owners; owner; owner = owner->hh.next)
        if (owner->changed_at)
            store_owner(service, owner);
}

Pb__Waiter *queue_describe(const struct waiter *waiter, struct arena *arena, mono_ns now)
{
    const Pb__StoredWaiter *record = waiter->record;
    Pb__Waiter *out = PB_NEW(arena, waiter);
    out->id = arena_printf(arena, "w%" PRIu64, waiter->number);
    PB_SET(out, position, (uint32_t)waiter->position);
    out->owner = record->owner;
    out->controller = record->controller;
    out->gres = gres_text_of(arena, record->request);
    PB_SET(out, waited_ms, (uint64_t)((now - waiter->arrived_at) / MILLISECOND));
    PB_SET(out, node_count, waiter->gres.nodes);
    out->nodes = waiter->gres.filter.given->nodes;
    out->labels = waiter->gres.filter.given->labels;
    out->same = record->request->same;
    PB_BORROW(out, record->request, gpus);
    out->note = record->note;
    out->obstacle = (char *)waiter->obstacle;
    return out;
}

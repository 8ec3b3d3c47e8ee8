#include "core/ledger.h"

#include "base/text.h"
#include "wire/decode.h"

static void account_free(struct account *account)
{
    for (size_t i = 0; i < account->n_disabled; i++) {
        free(account->disabled[i].target);
        free(account->disabled[i].reason);
    }
    free(account->disabled);
    free(account->claims);
    free(account);
}

void ledger_clear(struct ledger *ledger)
{
    struct claim *claim = ledger->claims;
    struct account *account = ledger->accounts;
    HASH_CLEAR(hh_key, ledger->by_key);
    HASH_CLEAR(hh, ledger->claims);
    HASH_CLEAR(hh, ledger->accounts);
    for (struct claim *next; claim; claim = next) {
        next = claim->hh.next;
        arena_free(claim->arena);
    }
    for (struct account *next; account; account = next) {
        next = account->hh.next;
        account_free(account);
    }
}

const struct account *ledger_account(const struct ledger *ledger, const char *node)
{
    struct account *account;
    HASH_FIND_STR(ledger->accounts, node, account);
    return account;
}

/* `name` may go on with '/' and a device. */
static struct account *open_account(struct ledger *ledger, const char *name)
{
    size_t length = strcspn(name, "/");
    struct account *account;
    HASH_FIND(hh, ledger->accounts, name, length, account);
    if (!account) {
        account = xcalloc(1, sizeof(*account) + length + 1);
        memcpy(account->node, name, length);
        HASH_ADD_KEYPTR(hh, ledger->accounts, account->node, length, account);
    }
    return account;
}

static void close_if_empty(struct ledger *ledger, struct account *account)
{
    if (account->n_claims || account->n_disabled || !ledger->accounts)
        return;
    HASH_DEL(ledger->accounts, account);
    account_free(account);
}

struct claim *ledger_find(const struct ledger *ledger, const char *id)
{
    struct claim *claim;
    HASH_FIND_STR(ledger->claims, id, claim);
    return claim;
}

static char *retry_key(struct arena *arena, const char *owner, const char *key)
{
    return arena_printf(arena, "%s\n%s", owner, key); /* Neither holds a control character. */
}

struct claim *ledger_find_by_key(const struct ledger *ledger, const char *owner, const char *key)
{
    AUTO(arena) arena = arena_new();
    const char *text = retry_key(arena, owner, key);
    struct claim *claim;
    HASH_FIND(hh_key, ledger->by_key, text, strlen(text), claim);
    return claim;
}

struct claim *ledger_add(struct ledger *ledger, const Pb__StoredClaim *record)
{
    struct arena *arena = arena_new();
    struct claim *claim = ARENA_NEW(arena, struct claim);
    claim->arena = arena;
    claim->record = message_copy(arena, &record->base);
    const Pb__Claim *terms = claim->record->claim;
    HASH_ADD_KEYPTR(hh, ledger->claims, terms->id, strlen(terms->id), claim);
    if (record->key) {
        claim->retry_key = retry_key(arena, terms->owner, record->key);
        HASH_ADD_KEYPTR(hh_key, ledger->by_key, claim->retry_key, strlen(claim->retry_key), claim);
    }
    ledger->fence = terms->fence > ledger->fence ? terms->fence : ledger->fence;

    for (size_t i = 0; i < terms->n_places; i++) {
        struct account *account = open_account(ledger, terms->places[i]->node);
        account->claims = xrealloc(account->claims, (account->n_claims + 1) * sizeof(claim));
        account->claims[account->n_claims++] = claim;
    }
    return claim;
}

void ledger_remove(struct ledger *ledger, struct claim *claim)
{
    const Pb__Claim *terms = claim->record->claim;
    for (size_t i = 0; i < terms->n_places; i++) {
        struct account *account = open_account(ledger, terms->places[i]->node);
        size_t kept = 0;
        for (size_t c = 0; c < account->n_claims; c++)
            if (account->claims[c] != claim)
                account->claims[kept++] = account->claims[c];
        account->n_claims = kept;
        close_if_empty(ledger, account);
    }
    if (claim->retry_key)
        HASH_DELETE(hh_key, ledger->by_key, claim);
    HASH_DEL(ledger->claims, claim);
}

static int compare_claims(const struct claim *a, const struct claim *b)
{
    return COMPARE(a->record->claim->fence, b->record->claim->fence);
}

void ledger_sort(struct ledger *ledger)
{
    HASH_SORT(ledger->claims, compare_claims);
}

void ledger_disable(struct ledger *ledger, const char *target, const char *reason)
{
    struct account *account = open_account(ledger, target);
    struct disabling next = {reason ? xstrdup(target) : NULL, reason ? xstrdup(reason) : NULL};
    for (size_t i = 0; i < account->n_disabled; i++) {
        if (text_equal(account->disabled[i].target, target)) {
            free(account->disabled[i].target);
            free(account->disabled[i].reason);
            account->disabled[i] = account->disabled[--account->n_disabled];
            break;
        }
    }
    if (reason) {
        account->disabled = xrealloc(account->disabled, (account->n_disabled + 1) * sizeof(next));
        account->disabled[account->n_disabled++] = next;
    }
    close_if_empty(ledger, account);
}

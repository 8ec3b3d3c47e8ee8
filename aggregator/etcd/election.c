#include "etcd/election.h"

void election_init(struct election *election, const struct etcd_options *options, const char *name)
{
    *election = (struct election){.name = name};
    gateway_init(&election->gateway, options, -1);
}

void election_clear(struct election *election)
{
    election_withdraw(election);
    gateway_clear(&election->gateway);
}

static const json_t *call(struct election *election, const char *method, const char *name,
                          uint64_t number)
{
    struct gateway *gateway = &election->gateway;
    return gateway_call(gateway, method, json_pack("{so}", name, gateway_encode_number(number)),
                        election_timeout(gateway->options));
}

/* If etcd does not hear of it, the lease runs out by itself. */
void election_withdraw(struct election *election)
{
    if (election->lease)
        call(election, "lease/revoke", "ID", election->lease);
    election->lease = 0;
    election->leads_until = 0;
}

static bool keep_standing(struct election *election)
{
    struct gateway *gateway = &election->gateway;
    if (election->lease) {
        const json_t *answer = call(election, "lease/keepalive", "ID", election->lease);
        if (!answer)
            return false;
        if (!gateway_number(json_object_get(answer, "result"), "TTL"))
            election->lease = 0;
    }
    if (!election->lease) {
        uint64_t seconds = (uint64_t)(gateway->options->lease / SECOND);
        election->lease = gateway_number(call(election, "lease/grant", "TTL", seconds), "ID");
        election->standing = false;
    }
    election->standing = election->lease && (election->standing ||
                                             layout_stand(gateway, election->lease, election->name,
                                                          election_timeout(gateway->options)));
    return election->standing;
}

bool election_round(struct election *election, bool stand)
{
    struct gateway *gateway = &election->gateway;
    mono_ns asked_at = clock_now(), timeout = election_timeout(gateway->options);
    if (!stand)
        election_withdraw(election);
    bool stands = stand && keep_standing(election);
    struct store_fault obstacle = stand && !stands ? gateway->fault : (struct store_fault){0};
    if (obstacle.trouble == STORE_UNREACHABLE || obstacle.trouble == STORE_CERTIFICATE)
        return false;

    /* A member that is cut off may still renew the lease, but it cannot answer this. */
    struct roll_call roll;
    if (!layout_call_roll(gateway, election->lease, timeout, &roll) ||
        (!roll.store_id && !(layout_create(gateway, timeout) &&
                             layout_call_roll(gateway, election->lease, timeout, &roll))))
        return false;
    /* Somebody has deleted its key, or a restore has. */
    election->standing = roll.lists_us;
    election->roll = roll;
    election->asked_at = asked_at;
    election->not_standing = obstacle;
    /* The margin is for clocks that run at different speeds, and for what is already under way. */
    election->leads_until =
        stands && roll.first_lease == election->lease
            ? asked_at + gateway->options->lease - election_step(gateway->options)
            : 0;
    return true;
}

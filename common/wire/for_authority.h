/* Which queries a client must take to the authority. */
#pragma once
#include "wire/message.h"

/* Any other aggregator would refuse these, or give a wrong or older answer. */
static inline bool is_for_authority(Pb__Request__QueryCase query)
{
    switch (query) {
    case PB__REQUEST__QUERY_CLAIM:
    case PB__REQUEST__QUERY_RENEW:
    case PB__REQUEST__QUERY_RELEASE:
    case PB__REQUEST__QUERY_CLAIMS:
    case PB__REQUEST__QUERY_QUEUE:
    case PB__REQUEST__QUERY_DISABLE:
    case PB__REQUEST__QUERY_ENABLE:
    case PB__REQUEST__QUERY_SILENCE:
    case PB__REQUEST__QUERY_UNSILENCE:
        return true;
    default:
        return false;
    }
}

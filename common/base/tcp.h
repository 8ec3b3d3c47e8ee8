/* TCP statistics. They have their own file because <linux/tcp.h> clashes with libc's headers. */
#pragma once
#include "base/base.h"

struct tcp_stats {
    uint64_t received_bytes;
    uint32_t unsent_bytes; /* Written, but held back, as when the peer does not read. */
    uint32_t since_received_ms, since_sent_ms;
};

/* False if `fd` is not a TCP connection. */
MUST_USE bool tcp_get_stats(int fd, struct tcp_stats *out);

/* How many of the received bytes are still in the kernel. */
uint64_t tcp_unread_bytes(int fd);

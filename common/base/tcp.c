#include "base/tcp.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

#define STATE_LISTEN 10 /* Only libc's header has a name for it. */

bool tcp_get_stats(int fd, struct tcp_stats *out)
{
    struct tcp_info info = {0};
    bool known = getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) == 0;
    *out = (struct tcp_stats){info.tcpi_bytes_received, info.tcpi_notsent_bytes,
                              info.tcpi_last_data_recv, info.tcpi_last_data_sent};
    return known && info.tcpi_state != STATE_LISTEN;
}

uint64_t tcp_unread_bytes(int fd)
{
    int bytes = 0;
    ioctl(fd, FIONREAD, &bytes);
    return (uint64_t)bytes;
}

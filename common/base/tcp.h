/* What the kernel knows of a TCP connection. Its header for that clashes with libc's. */
#pragma once
#include <stdint.h>

/* 0 if `fd` is no such connection. */
uint64_t tcp_bytes_received(int fd);

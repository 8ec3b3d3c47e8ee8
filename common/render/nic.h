/* One RDMA adapter in full, as text for people. */
#pragma once
#include "wire/message.h"

#include <stdio.h>

void render_nic(FILE *out, const Pb__Nic *nic);

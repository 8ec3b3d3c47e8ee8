/* The Xid errors that NVIDIA's driver has raised, and what they mean for each GPU. */
#pragma once
#include "base/clock.h"
#include "wire/message.h"

#include <gpuroll_local.pb-c.h>

struct xid_log;

struct xid_log *xid_log_new(void);
void xid_log_free(struct xid_log *log);

void xid_log_add(struct xid_log *log, const Pb__NvmlEvent *event, mono_ns now);

/* After a reset. The events stay listed, but no longer make a GPU unusable. */
void xid_log_forgive(struct xid_log *log);

/* Gives `load` the device's recent faults and their count, and a condition if one was fatal. */
void xid_log_report(const struct xid_log *log, struct arena *arena, const Pb__Device *device,
                    mono_ns now, Pb__GpuLoad *load);

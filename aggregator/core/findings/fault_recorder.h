/* Turns a node's Xids, and its findings about cards and adapters, into records for the log of
 * faults. A silence does not keep a finding out of the log. */
#pragma once
#include "core/placement/read_context.h"
#include "core/usage/recorder.h"

/* Call it for each load, once the node's findings are up to date. */
void fault_recorder_take_load(struct recorder *recorder, struct read_context context,
                              struct node *node, const Pb__Load *load);

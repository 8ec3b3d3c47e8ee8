/* Finds the findings that drain a node among those that were last published, which costs nothing
 * for a healthy node and leaves out what is silenced. */
#pragma once
#include "core/alloc/drain.h"

drain_finder drain_findings_find;

/* Keeps each holder's mean load over the last ten minutes, from the holder records. */
#pragma once
#include "core/cluster/holder.h"

void recent_load_take_record(const struct holder_record *record);

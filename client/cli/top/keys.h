/* What each key does. */
#pragma once
#include "cli/top/model.h"

/* `key` is from terminal_key. */
void keys_press(struct model *model, int key);

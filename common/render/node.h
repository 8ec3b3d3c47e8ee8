/* One node in full, as text for people. */
#pragma once
#include "render/table.h"
#include "wire/message.h"

void render_node(FILE *out, const Pb__NodeReply *node);

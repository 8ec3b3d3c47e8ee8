/* Any message as JSON, from its descriptor. Numbers are numbers, enums are lower-case words, an
 * absent value is left out, and an empty list is []. */
#pragma once
#include "wire/message.h"

#include <stdio.h>

/* One line, or indented if `out` is a terminal. */
void json_print(FILE *out, const ProtobufCMessage *message);
void json_print_line(FILE *out, const ProtobufCMessage *message);

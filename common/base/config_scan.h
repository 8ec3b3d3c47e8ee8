/* Finds what libconfig would misread without a word, or refuse with only "syntax error". */
#pragma once
#include "base/error.h"

/* `text` ends in a newline. On failure `err` has the cause and `line` says where. */
MUST_USE bool config_scan(const char *text, unsigned *line, struct error *err);

/* Who runs what on a GPU, in few words. */
#pragma once
#include "wire/message.h"

/* Phrases such as "user1:python(61G)", "job 17" and "idle 9h", in the order to print them. */
struct strings used_by_describe(struct arena *arena, const Pb__Gpu *gpu);

/* Only the first of those. */
const char *used_by_program(struct arena *arena, const Pb__Program *program);

/* The files of the folder `page`, which the build puts into the program. */
#pragma once
#include "wire/message.h"

struct page_file {
    const char *type; /* For the Content-Type header. */
    struct bytes content;
};

/* `path` is "/", or a slash and a file's name. */
bool page_files_find(const char *path, struct page_file *out);

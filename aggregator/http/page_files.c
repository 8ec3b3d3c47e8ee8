#include "http/page_files.h"

#include "base/text.h"

#include <string.h>

static const struct {
    const char *path;
    struct bytes content;
} files[] = {
#include "page_files.inc"
};

static const char *type_of(const char *path)
{
    const char *ending = strrchr(path, '.');
    return text_equal(ending, ".js")    ? "text/javascript; charset=utf-8"
           : text_equal(ending, ".css") ? "text/css; charset=utf-8"
                                        : "text/html; charset=utf-8";
}

bool page_files_find(const char *path, struct page_file *out)
{
    const char *wanted = text_equal(path, "/") ? "/index.html" : path;
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (text_equal(wanted, files[i].path)) {
            *out = (struct page_file){type_of(wanted), files[i].content};
            return true;
        }
    }
    return false;
}

#include "backends/nvml/api.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
#define SYMBOL(name, ...) {"nvml" #name, offsetof(struct nvml, name)},
    NVML_FUNCTIONS(SYMBOL)
#undef SYMBOL
};

static const char *choose_library(struct arena *arena, const char *libraries)
{
    struct strings paths = strings_split(arena, libraries, ":");
    for (size_t i = 0; i < paths.count; i++)
        if (paths.count == 1 || access(paths.items[i], F_OK) == 0)
            return paths.items[i];
    return NULL;
}

bool nvml_load(const char *libraries, struct nvml *out, struct error *err)
{
    AUTO(arena) arena = arena_new();
    const char *library = choose_library(arena, libraries);
    if (!library)
        return FAIL(err, ERR_ABSENT, "none of these files exists: %s", libraries);
    void *handle = dlopen(library, RTLD_LAZY | RTLD_LOCAL);
    if (!handle)
        return FAIL(err, ERR_ABSENT, "%s", dlerror());
    for (size_t i = 0; i < ARRAY_LEN(symbols); i++) {
        void *function = dlsym(handle, symbols[i].name);
        memcpy((char *)out + symbols[i].offset, &function, sizeof(function));
    }
    return (out->Init_v2 && out->DeviceGetCount_v2 && out->DeviceGetHandleByIndex_v2) ||
           FAIL(err, ERR_ABSENT, "%s lacks NVML's basic functions", library);
}

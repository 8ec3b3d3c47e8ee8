#include "backends/nvml/api.h"

#include <dlfcn.h>
#include <string.h>

static const struct {
    const char *name;
    size_t offset;
} symbols[] = {
#define SYMBOL(name, ...) {"nvml" #name, offsetof(struct nvml, name)},
    NVML_FUNCTIONS(SYMBOL)
#undef SYMBOL
};

bool nvml_load(const char *library, struct nvml *out, struct error *err)
{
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

#include "backends/hwmon.h"

#include "base/text.h"

#include <string.h>

struct dir hwmon_find(struct dir device)
{
    struct strings names = dir_list_numbered(device, "hwmon", "hwmon");
    if (names.count)
        return dir_sub(device, "hwmon/%s", names.items[0]);
    device.path = NULL;
    return device;
}

char *hwmon_input(struct dir hwmon, const char *kind, const char *label)
{
    struct strings files = dir_list(hwmon, ".");
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.items[i], *suffix = strrchr(file, '_');
        if (text_after(file, kind) && text_equal(suffix, "_label") &&
            text_equal(dir_text(hwmon, file), label))
            return arena_printf(hwmon.arena, "%.*s_input", (int)(suffix - file), file);
    }
    return NULL;
}

bool hwmon_read(struct dir hwmon, const char *file, double per_unit, double *out)
{
    int64_t raw;
    if (!file || !dir_i64(hwmon, file, &raw))
        return false;
    *out = (double)raw / per_unit;
    return true;
}

bool hwmon_limit(struct dir hwmon, const char *input, const char *limit, uint32_t *celsius)
{
    /* Drivers that know no limit give 0, or one that is absurdly high. */
    enum {
        LOWEST = 50000,
        HIGHEST = 150000
    };
    uint64_t raw;
    if (!input ||
        !dir_u64(hwmon,
                 arena_printf(hwmon.arena, "%.*s_%s", (int)strcspn(input, "_"), input, limit),
                 &raw) ||
        raw < LOWEST || raw > HIGHEST)
        return false;
    *celsius = (uint32_t)(raw / 1000);
    return true;
}

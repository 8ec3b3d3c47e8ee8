#include "history/options.h"

#include "base/units.h"

struct history_options history_options_read(struct config_group *root)
{
    struct history_options options = {true, 5 * MINUTE, 400 * DAY, 90 * DAY, .max_bytes = 20 * GIB};
    struct config_group *group = config_group(root, "history");
    if (!group)
        return options;
    config_bool(group, "enabled", &options.enabled);
    if (config_duration(group, "step", SECOND, HOUR, &options.step) &&
        (options.step % SECOND || HOUR % options.step))
        config_reject(group, "step", "expected whole seconds that divide an hour, such as \"1m\"");
    config_duration(group, "keep", DAY, 3650 * DAY, &options.keep);
    config_duration(group, "keep_series", DAY, 3650 * DAY, &options.keep_series);
    config_duration(group, "simulated_past", 0, 90 * DAY, &options.simulated_past);
    if (options.simulated_past / options.step > 30000)
        config_reject(group, "simulated_past", "that is over 30,000 steps");

    const char *size;
    struct error err;
    if (config_string(group, "max_size", &size) && !parse_size(size, &options.max_bytes, &err))
        config_reject(group, "max_size", "%s", err.message);
    else if (options.max_bytes < MIB)
        config_reject(group, "max_size", "expected at least 1M; enabled = false turns it off");
    return options;
}

bool history_options_equal(const struct history_options *a, const struct history_options *b)
{
    return a->enabled == b->enabled && a->step == b->step && a->keep == b->keep &&
           a->keep_series == b->keep_series && a->max_bytes == b->max_bytes &&
           a->simulated_past == b->simulated_past;
}

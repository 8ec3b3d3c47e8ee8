#include "backends/backend.h"

#include "base/text.h"

struct dir sample_dir(const struct sample *sample, const char *path)
{
    return (struct dir){.root = sample->survey->root, .arena = sample->arena, .path = path};
}

const struct drm_scan *sample_drm_scan(struct sample *sample)
{
    if (!sample->drm) {
        struct drm_scan scan = drm_scan(sample->scanner, sample_dir(sample, "/proc"));
        sample->drm = arena_copy(sample->arena, &scan, sizeof(scan));
    }
    return sample->drm;
}

bool sample_sees_every_process(const struct sample *sample)
{
    /* The kernel gives its first PID namespace this fixed number. */
    struct dir proc = dir_unrecorded(sample_dir(sample, "/proc"));
    const char *namespace = dir_link(proc, "self/ns/pid");
    return !namespace || (text_equal(namespace, "pid:[4026531836]") && dir_has(proc, "1"));
}

void sample_warn(struct sample *sample, const char *code, const char *fix, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *message = arena_vprintf(sample->arena, format, args);
    va_end(args);

    Pb__Finding *finding =
        finding_new(sample->arena, PB__SEVERITY__SEVERITY_WARNING, code, "%s", message);
    finding->fix = arena_strdup(sample->arena, fix);
    for (size_t i = 0; i < sample->load->n_findings; i++)
        if (text_equal(sample->load->findings[i]->message, finding->message))
            return;
    PB_ADD(sample->arena, sample->load, findings, finding);
}

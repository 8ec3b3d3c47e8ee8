#include "render/output.h"

#include <errno.h>
#include <string.h>

bool output_format_read(const struct flags *flags, enum output_format *out, struct error *err)
{
    bool json = flags_has(flags, "json"), csv = flags_has(flags, "csv");
    *out = json ? OUTPUT_JSON : csv ? OUTPUT_CSV : OUTPUT_TEXT;
    return !(json && csv) || FAIL(err, ERR_INVALID, "choose either --json or --csv");
}

bool output_finish(struct error *err)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           FAIL(err, ERR_REFUSED, "cannot write the output: %s", strerror(errno));
}

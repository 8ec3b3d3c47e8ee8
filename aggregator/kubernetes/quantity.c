#include "kubernetes/quantity.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

#define MAX_QUANTITY 1e19

static bool read_suffix(const char *suffix, double *factor)
{
    static const char binary[] = "KMGTPE", decimal[] = "num kMGTPE";
    const char *letter;
    int64_t exponent;
    if (!*suffix)
        *factor = 1;
    else if ((letter = strchr(binary, *suffix)) && text_equal(suffix + 1, "i"))
        *factor = pow(1024, (double)(letter - binary + 1));
    else if ((letter = strchr(decimal, *suffix)) && *suffix != ' ' && !suffix[1])
        *factor = pow(1000, (double)(letter - decimal - 3));
    else if (strchr("eE", *suffix) && text_to_i64(suffix + 1 + (suffix[1] == '+'), &exponent))
        *factor = pow(10, (double)exponent);
    else
        return false;
    return true;
}

bool quantity_parse(const char *text, double *out)
{
    if (!text)
        return false;
    double digits = 0, divisor = 1, factor;
    bool any = false, point = false;
    for (text += *text == '+'; (*text >= '0' && *text <= '9') || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        any = true;
        digits = 10 * digits + (*text - '0');
        divisor *= point ? 10 : 1;
    }
    if (!any || !read_suffix(text, &factor))
        return false;
    *out = digits > 0 ? fmin(digits * factor / divisor, MAX_QUANTITY) : 0;
    return true;
}

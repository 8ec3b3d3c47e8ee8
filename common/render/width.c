#include "render/width.h"

#include <limits.h>
#include <locale.h>
#include <string.h>
#include <threads.h>

static locale_t utf8;

static void load_utf8(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

int width_take_character(const char **text, wchar_t *character)
{
    wchar_t found = (unsigned char)**text;
    int length = 1, width = 1;
    /* Plain ASCII, which is nearly all of the output, does not pay for loading the locale. */
    if (found < ' ' || found > '~') {
        static once_flag once = ONCE_FLAG_INIT;
        call_once(&once, load_utf8);
        locale_t users = uselocale(utf8);
        length = (int)mbrtowc(&found, *text, strnlen(*text, MB_LEN_MAX), &(mbstate_t){0});
        width = length > 0 ? wcwidth(found) : -1;
        uselocale(users);
    }
    *text += length > 0 ? length : 1;
    if (character)
        *character = width < 0 ? L'?' : found;
    return width < 0 ? 1 : width;
}

int width_of_text(const char *text)
{
    int width = 0;
    for (; *text >= ' ' && *text <= '~'; text++)
        width++;
    while (*text)
        width += width_take_character(&text, NULL);
    return width;
}

#include "base/pci.h"

#include <string.h>

static bool take_part(const char **cursor, uint64_t max, char end, uint64_t *out)
{
    size_t length = strspn(*cursor, "0123456789abcdefABCDEF");
    if (length == 0 || length > 8 || (*cursor)[length] != end)
        return false;
    *out = strtoull(*cursor, NULL, 16);
    *cursor += length + 1;
    return *out <= max;
}

bool pci_parse(const char *text, pci_address *out)
{
    uint64_t domain, bus, device, function;
    if (!text || !take_part(&text, UINT32_MAX, ':', &domain) ||
        !take_part(&text, 0xff, ':', &bus) || !take_part(&text, 0x1f, '.', &device) ||
        !take_part(&text, 7, '\0', &function))
        return false;
    *out = domain << 16 | bus << 8 | device << 3 | function;
    return true;
}

char *pci_format(struct arena *arena, pci_address address)
{
    return arena_printf(arena, "%04x:%02x:%02x.%x", (unsigned)(address >> 16),
                        (unsigned)(address >> 8 & 0xff), (unsigned)(address >> 3 & 0x1f),
                        (unsigned)(address & 7));
}

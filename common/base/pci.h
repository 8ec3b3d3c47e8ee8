/* PCI addresses. Sources differ in letter case and in the width of the domain, so addresses are
 * compared as numbers and written in the kernel's spelling. */
#pragma once
#include "base/arena.h"

/* domain << 16 | bus << 8 | device << 3 | function, which sorts in bus order. */
typedef uint64_t pci_address;

/* Takes "0000:af:00.0", "00000000:AF:00.0" and "10000:00:04.0". NULL is no address. */
MUST_USE bool pci_parse(const char *text, pci_address *out);

char *pci_format(struct arena *arena, pci_address address);

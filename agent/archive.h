/* Tarballs and the temporary folders that they pass through. The system's tar does the packing, and
 * picks the compression by the file's name. Functions fail with ERR_INVALID. */
#pragma once
#include "base/error.h"

/* The path of a new, empty folder. Pass it to temp_folder_remove. */
char *temp_folder_make(struct error *err);
void temp_folder_remove(char *path); /* With all that is in it. Accepts NULL. */

MUST_USE bool archive_pack(const char *folder, const char *file, struct error *err);
MUST_USE bool archive_unpack(const char *file, const char *folder, struct error *err);

/* Files that users may edit. Each ends with its own checksum, and only one that still matches that
 * is ever removed, replaced or sent anywhere; any other file of the name is the user's. */
#pragma once

#include "base/file.h"

typedef enum { SEALED_CARD, SEALED_CONFIG } SealedKind;

/* Appends the checksum to `text`. */
MUST_USE Status sealed_write(const char *folder, const char *name, SealedKind kind, Text *text);
MUST_USE Status sealed_check(const char *folder, const char *name, SealedKind kind, bool *intact);

/* What TRL, transformers and OpenRLHF call our flags, for the message about an unknown one, and
 * what they call their values. */
#pragma once

#include "base/text.h"

typedef struct {
    const char *theirs; /* a pattern for fnmatch(), with FNM_EXTMATCH */
    const char *ours;   /* names with spaces between, of which the command's first counts; or "" */
    const char *advice; /* follows that name, or stands alone; or NULL. Its flags have dashes. */
} ForeignName;

/* NULL if the name is not known. */
const ForeignName *foreign_name_find(Str name);

/* Our name for a choice, such as bf16 for bfloat16; or else `word`. */
const char *foreign_choice(const char *word);

/* Finds a model's folder: a local one as it is, or a Hub name through the Hugging Face cache. */
#pragma once

#include "base/file.h"

typedef enum {
    HUB_TOKENIZER, /* configs and tokenizer files */
    HUB_MODEL,     /* those, and the weights of a model or a PEFT adapter if it has any */
} HubNeed;

/* Sets `folder` to `name_or_path` if that is a folder, which takes no network call. Otherwise it is
 * a name such as distilbert/distilgpt2: what the cache lacks is downloaded, and `folder` is the
 * snapshot. ERR_NETWORK means that the Hub could not be reached and the cache does not suffice. */
MUST_USE Status hub_resolve(const char *name_or_path, HubNeed need, Path *folder);
/* The same at a branch, a tag or a commit; NULL is main. A folder has no revisions, and is taken as
 * it is. */
MUST_USE Status hub_resolve_at(const char *name_or_path, const char *revision, HubNeed need,
                               Path *folder);

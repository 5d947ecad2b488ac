/* Which names may reach a URL or a path in the cache. */
#pragma once

#include "base/text.h"

/* Passes the name of a Hub repository. Anything else, `name` being no folder, is reported as the
 * local path that it must have been meant for. */
MUST_USE Status name_check_repository(const char *name);

/* Whether `name` is a commit's or a blob's hash. */
bool name_is_hash(const char *name);

/* Whether `name` stays inside the folder that it is joined to. */
bool name_is_plain_file(const char *name);

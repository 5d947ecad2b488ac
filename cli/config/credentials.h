/* A checker's command or URL as a config holds it: with ${env:NAME} in the place of credentials.
 *
 * A credential can look like anything. So a value is kept only if each of its words is known to be
 * none, or is the value of a variable such as JUDGE_API_KEY; otherwise all of it is withheld. */
#pragma once

#include "base/text.h"

/* What is withheld whole is named after `flag`, unless a variable holds it already. */
void credentials_withhold(Text *shown, const char *flag, const char *value);

/* Fails if a variable is not set. */
MUST_USE Status credentials_restore(Text *value, const char *shown);

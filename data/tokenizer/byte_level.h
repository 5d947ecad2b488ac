/* GPT-2's alphabet, which spells each byte as one visible character: a space is "Ġ". */
#pragma once

#include "base/text.h"

void byte_level_spell(Text *spelling, Str bytes);

/* Appends the bytes that `spelling` stands for. If it has a character from outside the alphabet, as
 * an added token may, it stands for itself. */
void byte_level_read(Text *bytes, Str spelling);

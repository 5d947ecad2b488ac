/* Finds the final answer in all that a model wrote, or in a data set's worked solution. */
#pragma once

#include "reward/numbers.h"

/* What follows the thought; nothing, if that was never closed. */
Str final_words(Str written);

/* The text that the last \boxed{}, <answer> or #### marks, or else all of the words. */
Str final_text(Str written);

/* The content of the last code fence, or else all of the words. */
Str final_code(Str written);

/* The marked number, or the one that is called the answer, or else the last. */
bool final_number(Str written, Number *number);
/* The same, but false for an unmarked formula or list, of which no one number is the answer. */
bool final_number_of_label(Str label, Number *number);

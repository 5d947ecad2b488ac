/* Numbers as people and models write them: -1,234.50, $18, 1{,}000, 2.5e3, 3/4 and \frac{3}{4}. */
#pragma once

#include <stdint.h>

#include "base/text.h"

typedef struct {
    double value;
    bool is_whole;   /* as it is written, but for zeros after a point */
    uint64_t digits; /* of a whole one, modulo 2^64; they tell apart what a double cannot */
    Str spelling;
} Number;

/* Finds the first that starts at byte *at or later, and moves *at past it. Digits that belong to a
 * name or a unit, as in H2O and m^2, are none. */
bool number_next(Str text, size_t *at, Number *number);

/* Whole numbers must be the same, and others within rounding. */
bool numbers_equal(Number a, Number b);

/* What the codes of a MomentBlock stand for, as shares of its scale: bitsandbytes' dynamic maps.
 *
 * Magnitudes from 1e-7 to 1 fall into seven decades. Each is cut into equal cells, twice as many as
 * the one below it has, and a code stands for the middle of a cell. Two more stand for 0 and 1. The
 * lowest decade has two cells; for a first moment, which spends a bit on its sign, it has one.
 *
 * The n cells of a decade have the levels n to 2n - 1. No product here feeds a sum unless it is
 * exact, so a compiler that fuses the two gives the same codes. */
#pragma once

#include <float.h>
#include <math.h>

#include "engine/device/ops.h"

/* Each is the number of cells in its lowest decade. */
typedef enum { MOMENT_FIRST = 1, MOMENT_SECOND = 2 } MomentKind;

enum { DECADES = 7, CODE_OF_ONE = 255, SIGNED_CODE_OF_ZERO = 127 };

typedef struct {
    int cells;
    float start; /* magnitudes above it are nearer to one of its codes than to a lower one */
    float offset,
        slope;  /* a magnitude's level is (magnitude + offset) * slope, cut to an integer */
    float unit; /* a level's magnitude is a multiple of it */
} Decade;

/* For a constant `index`, this is a constant. */
KERNEL_INLINE Decade moment_decade(MomentKind kind, int index) {
    const double bottoms[DECADES] = {1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1};
    int cells = kind << index;
    double bottom = bottoms[index], unit = bottom / cells;
    Decade decade = {cells, (float)(index ? bottom + 1.8 * unit : (bottom + 4.5 * unit) / 2),
                     (float)(8 * bottom), (float)(1 / (9 * unit)), (float)unit};
    return decade;
}

/* Shares above it round to 1. There is no code for -1. */
KERNEL_INLINE float moment_start_of_one(MomentKind kind) {
    return (float)(1 - 0.225 / (kind << (DECADES - 1)));
}

/* What makes a block's moments shares of its scale. */
KERNEL_INLINE float moment_inverse(float scale) {
    return scale >= FLT_MIN ? 1 / scale : 0;
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define FOR_DECADES(i) for (int i = 0; i < DECADES; i++)

KERNEL_INLINE int moment_encode(MomentKind kind, float share) {
    float magnitude = fabsf(share);
    Decade own = {0, 0, 0, 0, 0};
    FOR_DECADES(i) {
        if (magnitude > moment_decade(kind, i).start)
            own = moment_decade(kind, i);
    }
    int level = own.cells ? (int)((magnitude + own.offset) * own.slope) : 0;
    level = MAX(MIN(level, 2 * own.cells - 1), own.cells);
    if (share > moment_start_of_one(kind))
        return CODE_OF_ONE;
    if (kind == MOMENT_SECOND)
        return MAX(level - 1, 0);
    return SIGNED_CODE_OF_ZERO + (share < 0 ? -level : level);
}

KERNEL_INLINE float moment_decode(MomentKind kind, int code) {
    int signed_level = kind == MOMENT_SECOND ? code + (code > 0) : code - SIGNED_CODE_OF_ZERO;
    int level = MAX(signed_level, -signed_level), cells = 0;
    float unit = 0;
    FOR_DECADES(i) {
        if (level >= moment_decade(kind, i).cells) {
            cells = moment_decade(kind, i).cells;
            unit = moment_decade(kind, i).unit;
        }
    }
    float magnitude = ((float)(9 * level - 8 * cells) + 4.5f) * unit;
    return code == CODE_OF_ONE ? 1 : signed_level < 0 ? -magnitude : magnitude;
}

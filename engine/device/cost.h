/* The least work that an op takes: its products' operations, and each operand's bytes once. */
#pragma once

#include "engine/device/ops.h"

typedef enum {
#define X(name, Op) OP_##name,
    DEVICE_OPS(X)
#undef X
        OP_COUNT
} OpKind;

extern const char *const op_names[OP_COUNT];

typedef struct {
    double flops, bytes;
} Cost;

/* `visits` is what depends on arrays that are on the device: for attention, the pairs of a token
 * and a position that it sees; for a lookup, the ids within its piece. With 0, the least is
 * assumed. */
Cost cost_of(OpKind kind, const void *op, double visits);
/* Where the host can read the op's arrays: it counts attention's visits from the spans or lanes. */
Cost cost_on_host(OpKind kind, const void *op);

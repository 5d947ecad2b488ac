#include "engine/device/cpu/vector/simd.h"

void KERNEL(install)(Ops *ops) {
#define X(name, Op) ops->name = KERNEL(name);
    ARITHMETIC_OPS(X)
#undef X
}

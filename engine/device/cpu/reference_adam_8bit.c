/* The reference of Adam in 8 bits. Codes are compared exactly, so this one computes in fp32, and is
 * compiled to round each operation by itself. */
#include "engine/device/cpu/reference.h"
#include "engine/device/moment_codes.h"

static void encode(MomentBlock *block, MomentKind kind, const float *moments) {
    block->scale = 0;
    for (int i = 0; i < MOMENT_BLOCK; i++)
        block->scale = fmaxf(block->scale, fabsf(moments[i]));
    for (int i = 0; i < MOMENT_BLOCK; i++)
        block->codes[i] = (uint8_t)moment_encode(kind, moments[i] * moment_inverse(block->scale));
}

void reference_adam_8bit(Stream *stream UNUSED, const Adam8BitOp *op) {
    AdamStep s = op->step;
    for (size_t b = 0; b < op->blocks; b++) {
        float first[MOMENT_BLOCK], second[MOMENT_BLOCK];
        float *gradients = op->gradients + b * MOMENT_BLOCK;
        float *masters = op->masters + b * MOMENT_BLOCK;
        for (int i = 0; i < MOMENT_BLOCK; i++) {
            float g = gradients[i] * s.gradient_scale;
            first[i] = moment_decode(MOMENT_FIRST, op->first[b].codes[i]) * op->first[b].scale;
            second[i] = moment_decode(MOMENT_SECOND, op->second[b].codes[i]) * op->second[b].scale;
            first[i] = first[i] * s.beta1 + (1 - s.beta1) * g;
            second[i] = second[i] * s.beta2 + (1 - s.beta2) * g * g;
            masters[i] = masters[i] * s.keep -
                         s.step * first[i] / (sqrtf(second[i]) * s.second_scale + s.epsilon);
            if (op->clear)
                gradients[i] = 0;
        }
        encode(&op->first[b], MOMENT_FIRST, first);
        encode(&op->second[b], MOMENT_SECOND, second);
    }
    if (op->weights.data)
        type_narrow(op->weights.data, op->weights.type, op->masters, op->blocks * MOMENT_BLOCK);
}

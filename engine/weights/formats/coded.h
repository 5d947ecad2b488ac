/* Tensors that were saved quantized: by bitsandbytes in 4 or 8 bits, in FP8, or in MXFP4. Each is a
 * tensor of codes, with tensors of scales beside it. An element is its code's value times its
 * scale. */
#pragma once

#include "engine/weights/formats/tensors.h"

/* One of each for every element. */
typedef struct {
    uint8_t *codes;
    float *scales;
} Codes;

static inline Codes codes_at(Codes codes, size_t element) {
    return (Codes){codes.codes + element, codes.scales + element};
}

/* Makes each such group one tensor, with the name and the shape of what it stands for. That is
 * [..., out, in] in every family. `fp8_block` is the rows and columns that share a scale, or zeros.
 */
MUST_USE Status coded_tensors_join(TensorFiles *stored, const int fp8_block[2]);

/* The quantized type that has the same codes and scales; TYPE_F32 if there is none. */
DataType coded_type(const StoredTensor *tensor);

MUST_USE Status coded_read(const TensorFiles *stored, const StoredTensor *tensor, size_t first,
                           size_t count, Codes codes);
